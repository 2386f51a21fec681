"""A message type's full definition and hash, as a bag stores them."""

from functools import cache
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from rosbags.typesys import Stores, get_types_from_msg, get_typestore


@cache
def _store() -> Any:
    return get_typestore(Stores.ROS2_JAZZY)


@cache
def describe(kind: Any) -> tuple[str, str, str]:
    """The type's name, such as `sensor_msgs/msg/JointState`, its definition and its hash."""
    package, store = kind.__module__.split(".")[0], _store()
    name = f"{package}/msg/{kind.__name__}"
    if name not in store.fielddefs:
        text = Path(get_package_share_directory(package), "msg", f"{kind.__name__}.msg").read_text(encoding="utf-8")
        store.register(get_types_from_msg(text, name))
    return name, store.generate_msgdef(name, ros_version=2)[0], store.hash_rihs01(name)
