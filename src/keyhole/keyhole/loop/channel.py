"""What the controller knows of one arm."""

import math

import numpy as np

from keyhole.geometry.poses import Floats
from keyhole.loop.procedures import Steps
from keyhole.loop.requests import Request
from keyhole.loop.sources import Arbiter
from keyhole.robots.arm import Arm

NOTICE_S = 3.0
NOTHING = [math.nan] * 4
KNOWN_TOOL = "LARGE_NEEDLE_DRIVER"
MAX_MODEL_ERROR_M = 0.001


class Channel:
    def __init__(self, arm: Arm, joints: Floats, part: slice) -> None:
        self.arm, self.joints, self.part = arm, joints[part], part
        self.request, self.arbiter, self.jaw_arbiter = Request(arm), Arbiter(), Arbiter()
        self.measured_s, self.jaw, self.jaw_seen = -math.inf, 0.0, not arm.robot.has_jaw or arm.spec.simulated
        self.paused, self.notice, self.notice_until_s = False, "", -math.inf
        self.mode = "inserted" if arm.spec.simulated else "free"  # until its joints tell
        self.unreported: list[float] = []  # each step's request, for the next status
        self.procedure: Steps | None = None
        # What the robot says of itself.
        self.state, self.homed, self.error = "ENABLED" if arm.spec.simulated else "silent", True, ""
        self.bad_names, self.tool = "", ""
        self.reported_flange: Floats | None = None  # a dVRK's local/measured_cp

    @property
    def variables(self) -> Floats:
        return np.append(self.joints, self.jaw) if self.arm.robot.has_jaw else self.joints

    def note_request(self, now_s: float, live: bool) -> None:
        tip, turn, jaw = self.request.tip, self.request.orientation, self.request.jaw
        self.unreported += [now_s, *(tip.tolist() if live and tip is not None else NOTHING[:3])]
        self.unreported += [*(NOTHING if turn is None else turn.tolist()), math.nan if jaw is None else jaw]

    def tell(self, text: str, now_s: float) -> None:
        self.notice, self.notice_until_s = text, now_s + NOTICE_S

    def problem(self) -> str | None:
        """Why the robot cannot be commanded, if it cannot."""
        name, tool = self.arm.name, self.arm.spec.tool
        if self.state != "ENABLED":
            return f"{name} is {self.state}" + (f": {self.error}" if self.error and self.state == "FAULT" else "")
        if not self.homed:
            return f"{name} is not homed; send home, which moves it"
        if self.bad_names:
            return f"the joint states of {name} name {self.bad_names}, not {', '.join(self.arm.robot.joint_names)}"
        if self.tool and not self.tool.startswith(KNOWN_TOOL) and tool is None:
            return f"{name} holds a {self.tool}; give its jaws' length as `tool: {{jaw_length: …}}`"
        return None

    def model_problem(self) -> str | None:
        """With the arm at rest: whether the dVRK puts its tool where the model does."""
        if self.reported_flange is None:
            return None
        in_base = np.linalg.inv(self.arm.base) @ self.arm.robot.flange_pose(self.joints)
        # A lab may move the reported point along the jaws, with `tooltip_offset`.
        x, y, z = (self.reported_flange - in_base[:3, 3]) @ in_base[:3, :3]
        reach_m = np.linalg.norm(
            self.arm.robot.tip_pose(self.joints)[:3, 3] - self.arm.robot.flange_pose(self.joints)[:3, 3]
        )
        error_m = math.hypot(x, y, z - min(max(z, 0.0), reach_m))
        if not error_m <= MAX_MODEL_ERROR_M:
            found = f"{self.arm.name} reports its tool {error_m * 1e3:.1f} mm from where the model has it"
            return f"{found}: another tool or arm is fitted"
        return None
