"""The poses of moving anatomy, as they reach the guard."""

from collections import deque

import numpy as np

from keyhole.geometry.poses import Floats, rotation_vector, turned
from keyhole.guard.layout import Layout, place_wall, view

BASELINE_S = 0.015  # a velocity is found over at least this long, so that a tracker's noise stays small


class MovingWall:
    """One structure's walls, of which there is one for each arm."""

    def __init__(self, layout: Layout, name: str) -> None:
        self._shape, self.pose = layout.cell.anatomy[name].shape, layout.cell.anatomy[name].pose
        self._walls = [view(layout.walls, w) for w, owner in enumerate(layout.wall_names) if owner == name]
        self._seen: deque[tuple[float, Floats, Floats]] = deque(maxlen=64)

    def update(self, pose: Floats, velocity: Floats | None, spin: Floats | None, now_s: float, age_s: float) -> None:
        """`pose` held `age_s` ago. `velocity` is that of its origin. What is not given comes from past poses."""
        wall, seen = self._walls[0], self._seen
        axes_before, centre_before = wall["axes"].copy(), wall["origin"].copy()
        place_wall(wall, self._shape, pose)
        centre, then_s = wall["origin"].copy(), now_s - age_s
        while len(seen) > 1 and then_s - seen[1][0] >= BASELINE_S:
            seen.popleft()
        earlier_s, earlier_pose, earlier_centre = seen[0] if seen else (then_s, pose, centre)
        per_s = 1 / (then_s - earlier_s) if then_s - earlier_s > 1e-4 else 0.0
        seen.append((then_s, pose, centre))
        spin = rotation_vector(pose[:3, :3] @ earlier_pose[:3, :3].T) * per_s if spin is None else spin
        if velocity is None:
            velocity = (centre - earlier_centre) * per_s
        elif spin.any():
            velocity = velocity + np.cross(spin, centre - pose[:3, 3])
        axes = wall["axes"] @ turned(spin * age_s)[:3, :3].T if age_s else wall["axes"].copy()
        centre, radius_m = centre + velocity * age_s, float(wall["radius"])
        shift_m = np.linalg.norm(centre - centre_before) + radius_m * np.linalg.norm(axes - axes_before)
        speed = np.linalg.norm(velocity) + radius_m * np.linalg.norm(spin)
        for wall in self._walls:
            wall["axes"], wall["origin"], wall["velocity"], wall["spin"] = axes, centre, velocity, spin
            wall["speed"], wall["age_s"] = speed, age_s
            wall["shift"] += shift_m
        self.pose = pose
