"""Zeroes an MTM's wrench when its sender falls silent. The dVRK itself would keep it for ever."""

import time

from geometry_msgs.msg import WrenchStamped

from keyhole import realtime
from keyhole.loop import topics
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import RELIABLE, Process, wall_ns

SILENCE_S = 0.1
REPEATS = 20  # the dVRK can lose a command
OWN = "watchdog"  # the frame_id of this node's own messages


class ForceWatchdogNode(Process):
    def __init__(self) -> None:
        super().__init__("force_watchdog")
        topic = f"{self.parameter('arm', '', 'The name of the MTM.')}/{topics.MTM_FORCE}"
        self._zero = self.create_publisher(WrenchStamped, topic, RELIABLE)
        self._heard_s, self._owed = 0.0, 0
        self.listen(WrenchStamped, topic, self._on_wrench)

    def _on_wrench(self, message: WrenchStamped) -> None:
        # Even after a zero: that may be the one that the dVRK lost.
        if message.header.frame_id != OWN:
            self._heard_s, self._owed = time.monotonic(), REPEATS

    def run(self) -> int:
        while not self.done(busy=self._owed > 0):
            self.wait(0.01)
            if self._owed and time.monotonic() - self._heard_s > SILENCE_S:
                self._owed -= 1
                self._zero.publish(messages.wrench(wall_ns(), (0, 0, 0), OWN))
                time.sleep(0.005)
        return 0


def main() -> None:
    runtime.main(ForceWatchdogNode, priority=realtime.CONTROL_PRIORITY - 2)


if __name__ == "__main__":
    main()
