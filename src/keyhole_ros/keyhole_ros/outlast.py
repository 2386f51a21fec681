"""Runs a command, and passes a request to end on to it only when the arms have had time to stop."""

import signal
import subprocess
import sys
import threading
from typing import Any

from keyhole.realtime import end_with_parent

STOP_S = 2.5


def main() -> int:
    process = subprocess.Popen(sys.argv[1:], start_new_session=True, preexec_fn=end_with_parent)

    def later(*_: Any) -> None:
        timer = threading.Timer(STOP_S, process.send_signal, [signal.SIGINT])
        timer.daemon = True
        timer.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, later)
    return process.wait()


if __name__ == "__main__":
    sys.exit(main())
