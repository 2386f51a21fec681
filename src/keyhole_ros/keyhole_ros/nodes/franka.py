"""The driver of one FR3 or Panda: it carries commands to the 1 kHz loop, and its readings back."""

import time
from itertools import islice

import numpy as np
from rosgraph_msgs.msg import Clock

from keyhole import realtime
from keyhole.arms import franka_loop
from keyhole.arms.franka_loop import Reading
from keyhole.cell import Cell
from keyhole.loop import topics
from keyhole_ros import messages, runtime
from keyhole_ros.driver import Driver
from keyhole_ros.runtime import NEWEST, Process, wall_ns

LOW_SUCCESS_RATE = 0.9
MAX_BACKLOG_S = 0.008
NAP_S = 0.0035  # waking costs more than a message does, so each turn carries two
MAX_READINGS = 8  # in one turn, so that a backlog holds up no command


class FrankaNode(Process):
    def __init__(self) -> None:
        super().__init__("franka")
        cell = Cell.load(self.cell_path)
        self._arm = cell.arms[self.parameter("arm", "", "The arm's name in the cell.")]
        self._link = franka_loop.start(self._arm, cell.period_s)
        # A command that the link drops is a missing one, and the arm then runs the last one's stop.
        self._driver = Driver(self, self._arm, self._link.send_plan, self._link.send)
        self._busy_until = self.create_publisher(Clock, f"{self._arm.name}/{topics.BUSY_UNTIL}", NEWEST)
        self._diagnostics_due, self._moving = realtime.Every(1.0), False
        self._rate_sum, self._rate_count, self._worst_rate = 0.0, 0, 1.0

    def _publish(self, reading: Reading) -> None:
        time_ns, rate = wall_ns(reading.monotonic_ns), reading.success_rate
        self._driver.publish(time_ns, np.array(reading.q), np.array(reading.dq))
        self._driver.report(time_ns, "ENABLED" if reading.enabled else "DISABLED", reading.fault)
        self._moving = reading.moving
        if (excess_s := reading.backlog_s - MAX_BACKLOG_S) > 0:
            self._busy_until.publish(messages.clock(time_ns + round(excess_s * 1e9)))
        if rate is None:
            return
        self._rate_sum, self._rate_count = self._rate_sum + rate, self._rate_count + 1
        self._worst_rate = min(self._worst_rate, rate)
        if self._diagnostics_due(time_ns * 1e-9):
            level = messages.OK if rate >= LOW_SUCCESS_RATE else messages.WARN
            self.diagnose(time_ns, [(f"{self._arm.name} driver", level, "", {"command_success_rate": round(rate, 4)})])

    def _carry(self) -> str | None:
        """Returns why the loop has ended, if it has."""
        link = self._link
        time.sleep(NAP_S)
        self.wait(0)
        for message in islice(link.receive(), MAX_READINGS):
            if isinstance(message, str):
                return message
            self._publish(Reading(*message))
        return "its 1 kHz loop died" if link.closed else None

    def run(self) -> int:
        ended = None
        while not (ended or self.done(busy=self._moving)):
            ended = self._carry()
        if ended:
            self._driver.report(wall_ns(), "DISABLED", ended)
            time.sleep(0.1)  # for that to leave
        if self._rate_count:
            mean, worst = self._rate_sum / self._rate_count, self._worst_rate
            self.get_logger().info(f"command success rate: mean {mean:.4f}, worst of any 100 cycles {worst:.2f}")
        return int(bool(ended))


def main() -> None:
    runtime.main(FrankaNode, priority=realtime.DRIVER_PRIORITY)


if __name__ == "__main__":
    main()
