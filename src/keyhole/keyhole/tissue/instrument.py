"""An arm's instrument as the tissue feels it: capsules, and jaws that stall on what they pinch."""

import math
from typing import Literal

import numpy as np

from keyhole.compiled import Array, Record, inner, kernel, record
from keyhole.geometry.poses import Floats
from keyhole.geometry.vectors import Vec, add, along, put, put_row, rotate, row, scale, vec
from keyhole.robots import urdf
from keyhole.robots.arm import Arm
from keyhole.robots.kinematics import in_world, new_poses, place
from keyhole.tissue.touching import HOLD

JAW_FRICTION = 0.8  # of their serrated faces, which closed jaws hide
SQUEEZE = 0.8  # jaws stall at this share of the opening at which both first pressed
SHUT_RAD = 0.15  # scissors have cut
LET_GO_RAD = 0.03
EASE_RAD = 0.02  # in a frame
THIN_RAD = 0.3  # closed jaws are one rod. This far open, each is half of it

PART = record(frame=int, ends=(2, 3))
# The hinge's pose: jaws close along y, and point along z.
HINGE = record(frame=int, in_frame=(4, 3), length=float, radius=float, origin=3, axes=(3, 3))


class Instrument:
    """`tools` are its rows of the tissue's capsules, with the jaws last. `first` is the number of the first."""

    def __init__(self, arm: Arm, tools: Array, first: int) -> None:
        robot, self.tools, self.first = arm.robot, tools, first
        rigid, jaws = self.bodies(arm)
        self.cuts, self._frames = bool(arm.spec.tool and arm.spec.tool.cuts), robot.chain.frames
        self._parts = np.array([(body.frame, (body.capsule.a, body.capsule.b)) for body in rigid], PART)
        self._poses, self._hinges = new_poses(len(self._frames)), np.zeros(len(jaws) // 2, HINGE)
        tools["radius"][: len(rigid)] = [body.capsule.radius for body in rigid]
        for hinge in self._hinges:
            tip, jaw = robot.chain.links[urdf.TIP_LINK], jaws[0].capsule
            hinge["frame"], hinge["length"], hinge["radius"] = tip.frame, np.linalg.norm(jaw.b - jaw.a), jaw.radius
            hinge["in_frame"] = tip.in_frame[:3].T
            hinge["in_frame"][3] -= hinge["length"] * hinge["in_frame"][2]
        self.has_jaws, self.opening, self.closing = bool(jaws), 0.0, False
        self._felt = 0.0
        self.pinched_at = 0.0  # the opening at which both jaws pressed, while they do
        self.holds, self.offsets, self.held = np.zeros(0, HOLD), np.zeros((0, 3)), -1
        self.move(arm.start)
        tools["before"] = tools["after"]

    @staticmethod
    def bodies(arm: Arm) -> tuple[list[Record], list[Record]]:
        """The instrument's rigid capsules, and its jaws."""
        every = [arm.robot.bodies[i] for i in arm.robot.instrument_bodies]
        jaws = [body for body in every if body.link in ("jaw_1_link", "jaw_2_link")]
        return [body for body in every if body.link not in ("jaw_1_link", "jaw_2_link")], jaws

    def move(self, q: Floats) -> None:
        """The next frame takes it to these variables."""
        if self.has_jaws:
            opening = max(float(q[-1]), 0.0)
            self.opening, self.closing = opening, opening < self.opening - 1e-6
        # Jaws that have let go of something do not snap shut on it.
        felt = self._felt = max(self.opening, SQUEEZE * self.pinched_at, self._felt - EASE_RAD)
        _place(self._frames, self._poses, q, self._parts, self._hinges, felt, self.tools)
        if self.held >= 0:
            _carry(self._hinges, self.offsets, self.holds)

    def wish(self, pinching: bool) -> Literal["grasp", "release", "cut"] | None:
        """After a frame. `pinching` is whether both jaws press on one piece."""
        if not self.pinched_at:
            pinching |= self.cuts and bool(self.tools["ghost"][-2:].any())
            self.pinched_at = self.opening * (pinching and self.opening > (SHUT_RAD if self.cuts else LET_GO_RAD))
            return None
        stalled = self.opening <= SQUEEZE * self.pinched_at
        if self.held >= 0:
            return "release" if self.opening > SQUEEZE * self.pinched_at + LET_GO_RAD else None
        if self.cuts and self.opening < SHUT_RAD:
            return "cut"
        if self.opening > self.pinched_at:
            return "release"
        return "grasp" if stalled and pinching and not self.cuts else None

    @property
    def capsules(self) -> list[tuple[Floats, float]]:
        """The two ends and the radius of each."""
        return list(zip(self.tools["after"], self.tools["radius"].tolist(), strict=True))

    @property
    def hinge(self) -> tuple[Floats, Floats]:
        """Its origin, and its axes as rows."""
        return self._hinges["origin"][0].copy(), self._hinges["axes"][0].copy()

    def in_hinge(self, points: Floats) -> Floats:
        origin, axes = self.hinge
        return (points - origin) @ axes.T

    def in_mouth(self, points: Floats, pad_m: float) -> Array:
        """Which points the jaws sweep as they close from where they pinched."""
        x, y, z = self.in_hinge(points).T
        length, radius = self._hinges["length"][0], self._hinges["radius"][0]
        wide = np.abs(y) <= np.maximum(z, 0) * math.tan(min(self.pinched_at, 2) / 2) + pad_m
        return wide & (z >= -pad_m) & (np.hypot(y, z) <= length + pad_m) & (np.abs(x) <= radius / 2 + pad_m)

    def hold(self, body: int, cells: Array, corners: Array, points: Floats, places: Floats) -> None:
        """Take the nodes that are at `points` to `places` in the next frame, and carry them from there."""
        self.held, self.offsets, self.holds = body, self.in_hinge(places), np.zeros(len(points), HOLD)
        self.holds["cell"], self.holds["corner"], self.holds["tool"] = cells, corners, self.first + len(self.tools) - 1
        self.holds["after"] = points

    def enter_cut(self) -> None:
        self.tools["ghost"][-2:] = True

    def release(self) -> None:
        self.held, self.holds, self.pinched_at = -1, self.holds[:0], 0.0


@inner
def _sweep(tool: Record, a: Vec, b: Vec) -> None:
    for end in range(2):
        put_row(tool.before, end, row(tool.after, end))
        put_row(tool.after, end, b if end else a)


@kernel
def _place(frames: Array, poses: Array, q: Array, parts: Array, hinges: Array, opening: float, tools: Array) -> None:
    place(frames, 1, len(frames), q, poses)
    for k in range(len(parts)):
        pose = poses[parts[k].frame]
        _sweep(tools[k], in_world(pose, row(parts[k].ends, 0)), in_world(pose, row(parts[k].ends, 1)))
    for h in range(len(hinges)):
        hinge, pose = hinges[h], poses[hinges[h].frame]
        put(hinge.origin, in_world(pose, row(hinge.in_frame, 3)))
        for axis in range(3):
            put_row(hinge.axes, axis, rotate(pose.axes, row(hinge.in_frame, axis)))
        back = 0.5 * hinge.radius * min(1.0, opening / THIN_RAD)  # so that a jaw's face stays on its true plane
        for k in range(2):
            cosine, sine, side = math.cos(0.5 * opening), math.sin(0.5 * opening), 2.0 * k - 1.0
            root = add(vec(hinge.origin), rotate(hinge.axes, scale((0.0, side * cosine, -sine), back)))
            tool = tools[len(parts) + k]
            tool.radius, tool.friction = hinge.radius - back, JAW_FRICTION * 2.0 * back / hinge.radius
            _sweep(tool, root, along(root, rotate(hinge.axes, (0.0, side * sine, cosine)), hinge.length))


@kernel
def _carry(hinges: Array, offsets: Array, holds: Array) -> None:
    for k in range(len(holds)):
        put(holds[k].before, vec(holds[k].after))
        put(holds[k].after, add(vec(hinges[0].origin), rotate(hinges[0].axes, row(offsets, k))))
