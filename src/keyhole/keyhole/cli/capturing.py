"""`keyhole capture`."""

import os
import shlex
from argparse import Namespace

from keyhole.cli.output import Result
from keyhole.errors import InputError
from keyhole.loop import starter
from keyhole.loop.graph import Node


def capture(options: Namespace) -> Result:
    starter.require_ros()
    if options.duration is not None and not 0 < options.duration < float("inf"):
        raise InputError(f"--duration must be above 0, got {options.duration}")
    if options.domain is not None and not 0 <= options.domain <= 232:
        raise InputError(f"a ROS domain is from 0 to 232, got {options.domain}")
    words = {key: getattr(options, key) for key in ("recording", "out", "cell", "camera", "serial")}
    parameters = {key: str(value) for key, value in words.items() if value is not None}
    environment = os.environ | ({} if options.domain is None else {"ROS_DOMAIN_ID": str(options.domain)})
    node = Node("capture", parameters | {"duration": options.duration or 0.0, "loop": options.loop})
    if problems := starter.run_graph([node], environment):
        raise InputError(problems[0])  # the node has said why
    if options.out is None:
        return Result({}, "Nothing was recorded; --out DIR records.")
    frames = sum(1 for _ in options.out.glob("depth/*.png"))
    text = f"Recorded {frames} frames.\nNext: keyhole reconstruct {shlex.quote(str(options.out))} --pick"
    return Result({"frames": frames, "out": str(options.out)}, text, frames > 0)
