"""What ros2_control needs to know of a cell's arms: their hardware tags and their controllers."""

import xml.etree.ElementTree as ET
from collections.abc import Sequence
from typing import Any

from keyhole import folders
from keyhole.errors import InputError
from keyhole.robots.arm import Arm
from keyhole.spec.reading import read_yaml

BROADCASTER = "joint_state_broadcaster"


def simulator_topics(arm: str) -> tuple[str, str]:
    """Of commands and states, between the topic-based hardware interface and the MuJoCo arm."""
    return f"{arm}/hardware/commands", f"{arm}/hardware/states"


def _interface(arm: Arm) -> str:
    # On a real Franka a trajectory controller on the position interface trips the reflexes.
    return "effort" if arm.spec.ros2_control.hardware == "real" else "position"


def hardware_tag(arm: Arm) -> ET.Element:
    settings, (commands, states) = arm.spec.ros2_control, simulator_topics(arm.name)
    if settings.prefix is not None:
        raise InputError(f"{arm.name}: ros2_control.prefix is for a stack of your own; leave it out with `hardware`")
    plugin, parameters = {
        "mock": ("mock_components/GenericSystem", {"calculate_dynamics": "true"}),
        "simulated": (
            "joint_state_topic_hardware_interface/JointStateTopicSystem",
            {"joint_commands_topic": commands, "joint_states_topic": states, "trigger_joint_command_threshold": "-1"},
        ),
        "real": (
            settings.plugin,
            {
                "robot_ip": arm.spec.address or "",
                "robot_type": arm.spec.robot,
                "prefix": f"{arm.name}_",
                "version": "1.0.0",
            },
        ),
    }[settings.hardware or "mock"]
    tag = ET.Element("ros2_control", name=arm.name, type="system")
    hardware = ET.SubElement(tag, "hardware")
    ET.SubElement(hardware, "plugin").text = plugin
    for name, value in parameters.items():
        ET.SubElement(hardware, "param", name=name).text = value
    for name, start in zip(arm.control_names, arm.start.tolist(), strict=False):
        joint = ET.SubElement(tag, "joint", name=name)
        for interface in ("position", "velocity", "effort") if _interface(arm) == "effort" else ("position",):
            ET.SubElement(joint, "command_interface", name=interface)
        for interface in ("position", "velocity", "effort")[: 2 + (_interface(arm) == "effort")]:
            state = ET.SubElement(joint, "state_interface", name=interface)
            if arm.spec.virtual:
                ET.SubElement(state, "param", name="initial_value").text = repr(
                    start if interface == "position" else 0.0
                )
    return tag


def controllers(arms: Sequence[Arm]) -> dict[str, Any]:
    """The controller manager's parameter file, from `config/ros2_control/controllers.yaml`."""
    shipped = read_yaml(folders.shipped("config/ros2_control/controllers.yaml"))
    manager, nodes = shipped["controller_manager"], {}
    manager[BROADCASTER] = {"type": "joint_state_broadcaster/JointStateBroadcaster"}
    for arm in arms:
        manager[arm.controller_name] = {"type": "joint_trajectory_controller/JointTrajectoryController"}
        own: dict[str, Any] = {
            "joints": arm.control_names,
            "command_interfaces": [_interface(arm)],
            "state_interfaces": ["position", "velocity"],
        }
        if _interface(arm) == "effort":
            if not arm.robot.sheet.effort_stiffness:
                raise InputError(
                    f"{arm.name}: `hardware: real` is for an FR3 or Panda; start another arm's stack yourself"
                )
            gains = zip(
                arm.control_names, arm.stiffness.tolist(), arm.robot.per_joint("effort_damping").tolist(), strict=False
            )
            own["gains"], manager["update_rate"] = {name: {"p": p, "i": 0.0, "d": d} for name, p, d in gains}, 1000
        nodes[arm.controller_name] = shipped["trajectory_controller"] | own
    return {
        f"/**/{name}": {"ros__parameters": values} for name, values in {"controller_manager": manager, **nodes}.items()
    }
