"""A whole command's time and peak memory, in a new process."""

import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from keyhole.errors import InputError

_PROGRAM = """
import atexit, sys
from keyhole.bench.commands import peak_bytes
from keyhole.cli.main import main
atexit.register(lambda: print(peak_bytes()))
sys.exit(main())
"""


def peak_bytes() -> int:
    """Of this program alone. `getrusage` would count what its parent had when it started."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def timed(case: str, arguments: str, folder: Path) -> dict[str, Any]:
    began_s = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _PROGRAM, *arguments.split()], cwd=folder, capture_output=True)
    seconds = time.perf_counter() - began_s
    if done.returncode:
        raise InputError(f"keyhole {arguments} did not pass: {(done.stderr + done.stdout).decode()}")
    return {"case": case, "seconds": seconds, "peak_bytes": int(done.stdout.split()[-1]), "peers": {}}
