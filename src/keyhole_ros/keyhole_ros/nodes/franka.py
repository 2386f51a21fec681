"""The driver of one FR3 or Panda. It is a process of its own, because one busy thread beside it loses cycles."""

import time
from typing import Any

import numpy as np

from keyhole.arms.franka import Franka
from keyhole.cell import Cell
from keyhole_ros import messages, runtime
from keyhole_ros.driver import Driver
from keyhole_ros.runtime import Every, Process, wall_ns

LOW_SUCCESS_RATE = 0.9


class FrankaNode(Process):
    def __init__(self) -> None:
        super().__init__("franka")
        cell = Cell.load(self.cell_path)
        arm = cell.arms[self.parameter("arm", "", "The arm's name in the cell.")]
        self._franka = Franka(arm, cell.period_s, self._exchange)
        self._driver = Driver(self, arm, self._on_command, self._on_state_command)
        self._enabled, self._state_due, self._diagnostics_due = False, Every(max(cell.period_s, 0.002)), Every(1.0)

    def _on_command(self, command: Any) -> None:
        if self._enabled:
            self._franka.push(command)

    def _on_state_command(self, command: str) -> None:
        if command == "enable" and (self._franka.fault or not self._enabled):
            self._franka.recovering = True
        self._enabled = command == "enable" or (self._enabled and command != "disable")

    def _exchange(self, state: Any) -> None:
        franka, time_ns = self._franka, wall_ns()
        self.wait(0)
        if self._state_due(time_ns * 1e-9):
            self._driver.publish(time_ns, np.array(state.q), np.array(state.dq))
        elif self._diagnostics_due(time_ns * 1e-9) and (rates := franka.success_rates[-10:]):
            rate = sum(rates) / len(rates)
            level = messages.OK if rate >= LOW_SUCCESS_RATE else messages.WARN
            self.diagnose(
                time_ns, [(f"{self._driver.arm.name} driver", level, "", {"command_success_rate": round(rate, 4)})]
            )
        else:
            self._driver.report(
                time_ns, "ENABLED" if self._enabled and not franka.recovering else "DISABLED", franka.fault
            )

    def run(self) -> int:
        try:
            while not self.done(busy=False):  # a motion ends inside `spin`, and only at rest
                self._franka.spin()
        except Exception as error:  # the network, whose exception each binding names differently
            self._driver.report(wall_ns(), "DISABLED", f"the connection was lost: {error}")
            time.sleep(0.1)
            return 1
        if rates := self._franka.success_rates[1:]:
            self.get_logger().info(
                f"command success rate: mean {np.mean(rates):.4f}, worst of any 100 cycles {min(rates):.2f}"
            )
        return 0


def main() -> None:
    runtime.main(FrankaNode, priority=runtime.DRIVER_PRIORITY)


if __name__ == "__main__":
    main()
