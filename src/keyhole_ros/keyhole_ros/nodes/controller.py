"""The fixture controller: targets and joint states in, guarded joint commands out."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from keyhole_msgs.msg import Surface
from keyhole_msgs.srv import SelectFixtures
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from keyhole import realtime
from keyhole.cell import Cell
from keyhole.loop import topics
from keyhole.loop.controller import Controller, Status
from keyhole.loop.world import READING_S
from keyhole.realtime import Every
from keyhole_ros import messages, runtime, tissue_topics
from keyhole_ros.anatomy_poses import AnatomyPoses
from keyhole_ros.arm_topics import ArmTopics
from keyhole_ros.runtime import ANY, RELIABLE, Process, wall_ns

STATUS_S, DIAGNOSTICS_S, GRAPH_S = 0.02, 1.0, 0.25
MAX_STOP_S = 5.0
MAX_CATCH_UP_NS, MAX_PAUSE_NS = 200_000_000, 20_000_000
OVERSLEEP_NS = 2_000_000  # waking costs more than a step does, and a Franka's driver has commands in hand
DVRK_GAP = 0.75  # of a period, at least, between commands: a dVRK has no queue, and would leap through late ones
DISCOVERY_S = 1.0  # before real arms are enabled, so that a second publisher is seen first
SILENT_S = 1.0  # of the wall clock without a simulator's states, after which a closing graph has no arm to stop


class ControllerNode(Process):
    """In a pure simulation each set of joint states is one step, so a busy machine slows time and nothing else."""

    def __init__(self) -> None:
        super().__init__("controller")
        cell = Cell.load(self.cell_path)
        self._enable = self.parameter("enable", False, "Whether to enable real arms without waiting for an operator.")
        self._controller, self._lockstep = Controller(cell), cell.spec.lockstep
        self._arms = [ArmTopics(self, self._controller, channel) for channel in self._controller.channels.values()]
        self._poses = AnatomyPoses(self, self._controller)
        for name in (name for name in cell.tissue if cell.rules[name]):
            self.listen(Surface, topics.tissue_wall(name), partial(self._on_surface, name), RELIABLE)
        frankas = [name for name, arm in cell.arms.items() if arm.spec.backend == "franka"]
        for name in frankas:
            self.listen(Clock, f"{name}/{topics.BUSY_UNTIL}", self._on_busy)
        self._busy_until_ns, self._oversleep_ns = 0, OVERSLEEP_NS * (len(frankas) == len(cell.arms))
        any_dvrk = any(arm.spec.backend == "dvrk" for arm in cell.arms.values())
        self._woke_ns, self._least_gap_ns = 0, round(DVRK_GAP * cell.period_s * 1e9) * any_dvrk
        self._deferred: Callable[[], None] | None = None
        on_joints, qos = (self._on_simulated_joints, RELIABLE) if self._lockstep else (self._on_joints, ANY)
        for name in cell.arms:  # last, so that a step sees every target that came with its joint states
            self.listen(
                JointState,
                f"{name}/{topics.MEASURED_JS}",
                partial(on_joints, name, messages.JointReader()),
                qos,
                info=True,
                raw=True,
            )
        self.create_service(SelectFixtures, topics.SELECT_FIXTURES, self._on_select)
        self._exclusive = [f"{name}/{topic}" for name in cell.arms for topic in (topics.MEASURED_JS, topics.SERVO_JP)]
        self._time_ns, self._heard_s = -1 if self._lockstep else wall_ns(), time.monotonic()
        self._stamps_ns = dict.fromkeys(cell.arms, -1)
        self._step_times_s: list[float] = []
        self._latencies_s: list[float] = []
        self._status_due, self._diagnostics_due, self._graph_due = Every(STATUS_S), Every(DIAGNOSTICS_S), Every(GRAPH_S)
        self._unsent: list[tuple[ArmTopics, int, Status, list[float], list[float]]] = []
        self._reported: object = None
        self._conflict: str | None = None

    def _on_select(self, request: Any, response: Any) -> Any:
        problem = self._controller.select(request.name)
        response.success, response.message = problem is None, problem or ""
        self._report()
        return response

    def _on_surface(self, name: str, message: Surface) -> None:
        self._controller.on_surface(name, *tissue_topics.arrays(message), messages.seconds(message))
        deferred, self._deferred = self._deferred, None
        if deferred is not None:
            deferred()

    def _on_busy(self, message: Clock) -> None:
        until_ns = min(messages.nanoseconds(message.clock), wall_ns() + MAX_PAUSE_NS)
        self._busy_until_ns = max(self._busy_until_ns, until_ns)

    def _on_joints(self, arm: str, read: messages.JointReader, data: bytes, _: Any) -> None:
        stamp_ns, names, positions = read(data)
        spec = self._controller.cell.spec.arms[arm]
        if stamp_ns or spec.backend != "dvrk":  # where zero marks invalid data
            # A simulator that falls behind stamps its states with its own time, which makes them stale.
            self._controller.on_joints(arm, names, positions, 1e-9 * (stamp_ns if spec.simulated else wall_ns()))

    def _on_simulated_joints(self, arm: str, read: messages.JointReader, data: bytes, info: dict[str, Any]) -> None:
        (stamp_ns, names, positions), controller = read(data), self._controller
        if not 0 <= stamp_ns - max(self._time_ns, 0) <= 1.5e9 * controller.cell.period_s:
            return  # not this simulation's next instant: a real robot's, perhaps
        controller.on_joints(arm, names, positions, stamp_ns * 1e-9)
        self._stamps_ns[arm], self._heard_s = stamp_ns, time.monotonic()
        if stamp_ns * 1e-9 - controller.surfaces_s > max(2 * READING_S, controller.cell.period_s):
            self._deferred = partial(self._on_simulated_joints, arm, read, data, info)  # a large message is slower
            return
        if min(self._stamps_ns.values()) < stamp_ns or (controller.last is None and self._check_graph()):
            return
        repeated = stamp_ns == self._time_ns  # the simulator missed the command, and asks again
        if (step := controller.last if repeated else controller.step(stamp_ns * 1e-9)) is None:
            return
        for topics_of_arm in self._arms:
            topics_of_arm.command(stamp_ns, step)
        if not repeated:
            self._latencies_s.append((time.time_ns() - info["received_timestamp"]) * 1e-9)
            self._step_times_s.append(controller.step_s)
            self._time_ns = stamp_ns
            self._after_step()

    def _tick(self) -> None:
        """One period of the wall clock. Late steps are made up, unless a driver has enough in hand."""
        controller, now_ns = self._controller, wall_ns()
        due_ns = max(self._time_ns + round(1e9 * controller.cell.period_s), now_ns - MAX_CATCH_UP_NS)
        due_ns = max(due_ns, self._busy_until_ns)
        if (early_ns := max(due_ns, self._woke_ns + self._least_gap_ns) - now_ns) > 0:
            time.sleep((early_ns + self._oversleep_ns) * 1e-9)
        self._woke_ns = wall_ns()
        self.wait(0)
        self._poses.look_up()
        self._time_ns = due_ns
        if (step := controller.step(due_ns * 1e-9)) is not None:
            stop = controller.guard.stop_plan() if any(arm.with_stop for arm in self._arms) else None
            for arm in self._arms:
                arm.command(due_ns, step, stop)
            self._step_times_s.append(controller.step_s)
        self._after_step()

    def _after_step(self) -> None:
        """At most one slow job a step, just after its command has gone, when the next is farthest off."""
        controller, now_s = self._controller, self._time_ns * 1e-9
        while controller.to_robots:
            name, command = controller.to_robots.pop()
            self._arms[controller.cell.arms[name].index].to_robot.publish(
                messages.state_command(self._time_ns, command)
            )
        if controller.commanding and controller.last and self._reported != controller.last.states:
            self._report()
            self._reported = controller.last.states
        elif self._unsent:
            ArmTopics.report(*self._unsent.pop())
        elif self._status_due(now_s):
            self._read_statuses()
        elif self._graph_due(time.monotonic()):
            self._check_graph()
        elif self._diagnostics_due(now_s):
            self._diagnose(self._read_statuses())

    def _check_graph(self) -> str | None:
        self._conflict = self._conflict or self.second_publisher(self._exclusive)
        if self._conflict:
            self._controller.guard.stop(self._conflict)
        return self._conflict

    def _read_statuses(self) -> list[Status]:
        statuses, timings = self._controller.statuses(), (self._step_times_s, self._latencies_s)
        self._unsent[:0] = [
            (arm, max(self._time_ns, 0), status, *timings) for arm, status in zip(self._arms, statuses, strict=True)
        ]
        self._step_times_s, self._latencies_s = [], []
        return statuses

    def _report(self) -> None:
        statuses = self._read_statuses()
        while self._unsent:
            ArmTopics.report(*self._unsent.pop())
        self._diagnose(statuses)
        if statuses[0].state == "fault" and self._reported != ("fault",) * len(statuses):
            self.get_logger().error(f"fault: {statuses[0].reason}")

    def _diagnose(self, statuses: list[Status]) -> None:
        levels = {"following": messages.OK, "holding": messages.WARN, "fault": messages.ERROR}
        entries = [
            (
                arm.name,
                levels[s.state],
                f"{s.state}: {s.reason}".rstrip(": "),
                {"source": s.source, "slack_steps": s.slack_steps},
            )
            for arm, s in zip(self._arms, statuses, strict=True)
        ]
        self.diagnose(max(self._time_ns, 0), entries)

    def _wait_for_simulator(self) -> None:
        self._poses.look_up()
        self.wait(0.05)
        if (time.monotonic() - self._heard_s > 0.04 or self._controller.last is None) and self._graph_due(
            time.monotonic()
        ):
            self._check_graph()
            self._report()

    def run(self) -> int:
        controller, advance = self._controller, self._wait_for_simulator if self._lockstep else self._tick
        enable_at_s = time.monotonic() + DISCOVERY_S if self._enable else math.inf
        while not (self.stopping or self._conflict):
            advance()
            if time.monotonic() > enable_at_s:
                controller.enable(within_s=math.inf)
                enable_at_s = math.inf
        controller.closing, began_s, resting = True, time.monotonic(), 0
        # A lost message must not be the last: the command at rest is repeated.
        while controller.commanding and controller.last and resting < 10 and time.monotonic() - began_s < MAX_STOP_S:
            resting = resting + 1 if controller.last.at_rest else 0
            if self._lockstep and (resting or time.monotonic() - self._heard_s > SILENT_S):
                if not resting:
                    controller.guard.stop("the joint states stopped while the arm was moving")
                break
            advance()
        self._report()
        time.sleep(0.1)  # for that last status to leave
        if self._conflict:
            self.get_logger().error(f"{self._conflict}; stopping")
        return int(self._conflict is not None)


def main() -> None:
    runtime.main(ControllerNode, priority=realtime.CONTROL_PRIORITY)


if __name__ == "__main__":
    main()
