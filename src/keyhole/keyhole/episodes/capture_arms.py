"""Where a cell's arms were during a camera's recording: to mask their instruments, and to place a camera on one."""

from pathlib import Path

import numpy as np

from keyhole.capture.frames import Frame
from keyhole.capture.lens import Depth, Lens, Mask
from keyhole.capture.masks import tube
from keyhole.cell import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.from_bag import episode_from_bag
from keyhole.errors import InputError
from keyhole.geometry.poses import Floats, pose
from keyhole.geometry.shapes import Mesh
from keyhole.loop.episode import resampled
from keyhole.spec.values import PoseSpec

ALLOWANCE_M = 0.003  # for calibration, open jaws and the time between the two recordings' clocks
MAX_GAP_S = 0.25


class Arms:
    def __init__(self, cell: Cell, bag: Path) -> None:
        episode = episode_from_bag(Bag(bag), cell)
        self._cell, self._bag, self._tracks, self._began_s = cell, bag, episode.tracks, episode.began_s

    def _joints(self, arm: str, time_ns: int) -> Floats:
        track, t_s = self._tracks[arm], time_ns * 1e-9 - self._began_s
        if np.abs(track.t_s - t_s).min() > MAX_GAP_S:
            raise InputError(
                f"{self._bag}: has no joints of {arm} at {t_s:.2f} s into its {track.t_s[-1]:.2f} s, when a frame was "
                "taken. Record both at once, by the same clock"
            )
        return resampled(track.t_s, track.q, np.array([t_s]))[0]

    def flange_pose(self, arm: str, time_ns: int) -> Floats:
        return self._cell.arms[arm].robot.flange_pose(self._joints(arm, time_ns))

    def instruments(self, time_ns: int) -> list[Mesh]:
        """In world, and thicker than they are."""
        tubes = []
        for name, arm in self._cell.arms.items():
            q = self._joints(name, time_ns)
            tip, (a, b) = arm.robot.tip_pose(q)[:3, 3], arm.robot.ends(arm.robot.shaft, q)
            ends = [(a, b)] + [(b, tip)] * bool(np.linalg.norm(tip - b) > 1e-4)  # a PSM's wrist bends
            tubes += [tube(*pair, arm.robot.shaft.capsule.radius + ALLOWANCE_M) for pair in ends]
        return tubes


class PlacedCamera:
    """A cell's camera, with `given` in place of its pose if that is not None."""

    def __init__(self, cell: Cell, name: str, lens: Lens, arms: Arms | None, given: Floats | None) -> None:
        spec = cell.spec.cameras.get(name)
        if given is None and (spec is None or "pose" not in spec.model_fields_set):
            raise InputError(
                f"{cell.path}: cameras.{name}.pose: missing, and without it the organs would be guarded in the wrong "
                "place; `keyhole calibrate camera` finds it"
            )
        self._lens, self._arms, self._carrier = lens, arms, spec.arm if spec and given is None else None
        at = spec.pose if spec else PoseSpec()
        self._pose = pose(at.xyz, at.rpy) if given is None else given
        if self._carrier and arms is None:
            raise InputError(f"{cell.path}: the camera rides on {self._carrier}; give that arm's bag with --joints")

    def pose_at(self, time_ns: int) -> Floats:
        carrier = self._arms.flange_pose(self._carrier, time_ns) if self._arms and self._carrier else np.eye(4)
        return carrier @ self._pose

    def instruments(self, frame: Frame, depth_m: Depth) -> Mask:
        """Where they are in a frame, unless tissue is in front of them."""
        assert self._arms is not None
        into_camera = np.linalg.inv(self.pose_at(frame.time_ns))
        drawn_m = self._lens.render(
            [mesh.placed(into_camera) for mesh in self._arms.instruments(frame.time_ns)]
        ).depth_m
        return (drawn_m > 0) & ((depth_m == 0) | (depth_m > drawn_m - ALLOWANCE_M))
