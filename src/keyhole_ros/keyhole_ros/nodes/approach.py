"""Plans and executes each arm's approach to its port with moveit_py, then hands over to the guard."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from crtk_msgs.msg import StringStamped
from geometry_msgs.msg import Point, Pose
from keyhole_msgs.msg import GuardStatus
from moveit.core.robot_state import RobotState
from moveit.planning import MoveItPy
from moveit_msgs.msg import CollisionObject
from shape_msgs.msg import Mesh, MeshTriangle

from keyhole.cell import Cell
from keyhole.errors import InputError
from keyhole.loop import moveit, topics
from keyhole.robots.arm import Arm
from keyhole.robots.description import prefixed
from keyhole_ros import messages, runtime
from keyhole_ros.runtime import RELIABLE, Process, wall_ns


class ApproachNode(Process):
    def __init__(self) -> None:
        super().__init__("approach")
        self._cell, self._statuses = Cell.load(self.cell_path), dict[str, GuardStatus]()
        self._commands = {
            n: self.create_publisher(StringStamped, f"{n}/{topics.GUARDED_COMMAND}", RELIABLE) for n in self._cell.arms
        }
        self._planners: list[Any] = []
        for name in self._cell.arms:
            self.listen(GuardStatus, f"{name}/{topics.STATUS}", partial(self._statuses.__setitem__, name))

    def _until(self, condition: Callable[[], Any]) -> None:
        while not condition():
            if self.stopping:
                raise InterruptedError("stopped during the approach")
            self.wait(0.05)

    def _fill_scene(self, scene: Any, arm: Arm) -> None:
        for name, mesh in moveit.obstacles(self._cell):
            shape = Mesh(vertices=[Point(x=x, y=y, z=z) for x, y, z in mesh.vertices.tolist()])
            shape.triangles = [MeshTriangle(vertex_indices=face) for face in mesh.faces.tolist()]
            scene.apply_collision_object(
                messages.stamped(CollisionObject(id=name, meshes=[shape], mesh_poses=[Pose()]), 0)
            )
        for link, name in moveit.allowed_contacts(self._cell, arm):
            scene.allowed_collision_matrix.set_entry(link, name, True)

    def _approach(self, arm: Arm) -> None:
        planner = MoveItPy(
            f"{arm.name}_moveit",
            name_space=self.get_namespace().rstrip("/"),
            config_dict=moveit.configuration(self._cell, arm),
        )
        self._planners.append(planner)
        monitor = planner.get_planning_scene_monitor()
        with monitor.read_write() as scene:
            self._fill_scene(scene, arm)
        group, goal = planner.get_planning_component(arm.name), RobotState(planner.get_robot_model())
        goal.set_to_default_values()
        # By name: moveit_py is built for NumPy 1, and crashes on any call that takes an array under NumPy 2.
        names = [prefixed(arm, joint) for joint in arm.robot.joint_names]
        goal.joint_positions = dict(zip(names, moveit.goal(arm).tolist(), strict=True))
        goal.update()
        group.set_start_state_to_current_state()
        group.set_goal_state(robot_state=goal)
        if not (result := group.plan()):
            raise InputError(f"MoveIt found no way for {arm.name} to its port (error {result.error_code.val})")
        if self.stopping or not planner.execute(result.trajectory, controllers=[]):
            raise InterruptedError(f"the approach of {arm.name} was not completed")
        self.get_logger().info(f"{arm.name} is at its port")

    def _send(self, arm: str, command: str, until: Callable[[GuardStatus], bool]) -> None:
        self._commands[arm].publish(messages.state_command(wall_ns(), command))
        self._until(lambda: until(self._statuses[arm]))

    def run(self) -> int:
        arms, statuses = self._cell.arms, self._statuses
        self._until(
            lambda: all(
                n in statuses and statuses[n].joints and self._commands[n].get_subscription_count() for n in arms
            )
        )
        parked = [arm for arm in arms.values() if arm.port is not None and statuses[arm.name].mode == "free"]
        for arm in parked:
            if arm.spec.backend == "ros2_control":
                self._approach(arm)
        first = next(iter(arms))
        self._send(first, "enable", lambda status: not status.reason.startswith("not enabled"))
        for arm in parked:
            self._send(arm.name, "dock", lambda status: status.mode == "inserted")
        while not self.stopping:
            self.wait(0.2)
        return 0


def main() -> None:
    try:
        runtime.main(ApproachNode)
    except SystemExit as ended:
        sys.stdout.flush()
        os._exit(int(ended.code or 0))  # moveit_py crashes in its own destructors


if __name__ == "__main__":
    main()
