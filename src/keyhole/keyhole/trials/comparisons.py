"""`keyhole compare`: each fixture beside no fixture, or beside a simpler method."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from keyhole.cell import Cell
from keyhole.episodes import exact, pictures
from keyhole.episodes.score import Curve, score
from keyhole.geometry.phantoms import liver
from keyhole.geometry.poses import Floats
from keyhole.geometry.shapes import Capsule
from keyhole.loop import offline
from keyhole.loop.episode import Episode
from keyhole.robots import urdf
from keyhole.robots.chain import Chain
from keyhole.robots.robot import Robot
from keyhole.spec.script import Script

PORT = [0.5, 0.0, 0.2]
Path = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Found:
    title: str
    note: str
    figures: dict[str, float]  # metres, or cubic metres where the label says "volume"
    picture: str

    def shown(self, label: str) -> str:
        value = self.figures[label]
        return f"{value * 1e6:.1f} cm³" if "volume" in label else f"{value * 1e3:.3f} mm"


def _run(path: Path, seconds: float, robot: str = "fr3", **sections: Any) -> tuple[Cell, Episode]:
    t_s = np.linspace(0, seconds, round(500 * seconds) + 1)
    tips = path(t_s)
    arm = {"robot": robot, "backend": "ideal", "port": {"xyz": PORT}, "start": {"tip": tips[0].tolist()}}
    cell = Cell.from_dict({"arms": {"arm": arm}, **sections})
    script = Script({"arm": np.column_stack([t_s, tips, np.full((len(t_s), 2), np.nan)])})
    return cell, offline.run(cell, offline.scripted(cell, script, len(t_s) - 1), len(t_s) - 1)


def _through(*points: tuple[float, float, float, float]) -> Path:
    t_s, *axes = np.array(points).T
    return lambda at_s: np.column_stack([np.interp(at_s, t_s, axis) for axis in axes])


def wall() -> Found:
    ball = {"sphere": {"radius": 0.04}, "pose": {"xyz": [0.5, 0, 0.05]}, "margin": 0.01}
    path = _through(
        (0, 0.5, 0, 0.13),
        (2, 0.44, 0, 0.08),
        (4, 0.4915, 0, 0.05),
        (5, 0.5, 0.0085, 0.05),
        (8, 0.56, 0.01, 0.08),
        (10, 0.5, 0, 0.13),
    )
    result = score(*_run(path, 10, anatomy={"ball": ball})).arms["arm"]
    curves = {"guarded": result.clearances["ball"]}
    figures = {
        "closest approach, guarded": curves["guarded"].value_m.min(),
        "unguarded": result.unguarded["ball"].value_m.min(),
    }
    note = "The target is driven through a sphere. Clearance is that of the whole shaft."
    return Found(
        "A wall at a 10 mm margin", note, figures, pictures.clearance_chart(curves, [result.unguarded["ball"]])
    )


def guidance() -> Found:
    angles = np.linspace(0, np.pi, 40)
    points = np.column_stack([0.5 - 0.05 * np.cos(angles), 0.02 * np.sin(angles), 0.08 + 0.01 * np.sin(2 * angles)])

    def wandering(t_s: Floats) -> Floats:
        along = np.column_stack(
            [np.interp(np.sin(np.pi * t_s / 24) ** 2, np.linspace(0, 1, 40), axis) for axis in points.T]
        )
        drift = np.column_stack([0 * t_s, 1 + 0.3 * np.sin(2.1 * t_s), 0.4 * np.sin(1.3 * t_s)])
        return along + 0.03 * np.minimum(t_s, 1)[:, None] * drift + 0.0003 * np.sin(55 * t_s)[:, None]

    errors = {}
    for label, stiffness in (("guided", 1.0), ("at stiffness 0.8", 0.8), ("unguided", 0.0)):
        guide = {"type": "guidance", "path": points.tolist(), "stiffness": stiffness}
        cell, episode = _run(wandering, 12, fixtures={"path": guide})
        tips = cell.tips(episode.tracks["arm"].q)[:, 0]
        each = [exact.distances_m(Capsule(a, b, 0), tips, tips) for a, b in pairwise(points)]
        errors[label] = episode.tracks["arm"].t_s, np.min(each, axis=0)
    figures = {f"mean path error, {label}": float(error.mean()) for label, (_, error) in errors.items()}
    note = "The operator wanders about 30 mm off a curved path, with tremor."
    return Found("Guidance along a path", note, figures, pictures.error_chart(errors, "path error (mm)"))


def tracking() -> Found:
    def figure_of_eight(t_s: Floats) -> Floats:
        phase = 1.2 * (t_s - 1 + np.exp(-t_s))
        return np.column_stack(
            [0.5 + 0.03 * np.sin(phase), 0.015 * np.sin(2 * phase), 0.09 + 0.01 * np.cos(1.5 * phase)]
        )

    cell, episode = _run(figure_of_eight, 12)
    track = episode.tracks["arm"]
    error_m = np.linalg.norm(cell.tips(track.q)[:, 0] - figure_of_eight(track.t_s), axis=1)
    note = "A figure of eight, 60 mm wide, at up to 53 mm/s."
    picture = pictures.error_chart({"tip to target": (track.t_s, error_m)}, "error (mm)")
    return Found("Tracking a free path", note, {"RMS error": float(np.sqrt(np.mean(error_m**2)))}, picture)


def port() -> Found:
    path = _through((0, 0.5, 0, 0.1), (2, 0.535, 0.02, 0.09), (5, 0.47, -0.02, 0.08), (7, 0.5, 0, 0.1))
    cell, episode = _run(path, 7, "panda")
    arm, track = cell.arms["arm"], episode.tracks["arm"]
    # A clamp on the tip's velocity, then least squares: nothing in it knows of the port.
    q = [arm.start]
    for target in path(track.t_s[1:]):
        rows = arm.robot.chain.jacobian(urdf.TIP_LINK, q[-1])[:3]
        q.append(q[-1] + np.linalg.lstsq(rows, target - arm.robot.tip_pose(q[-1])[:3, 3])[0])
    errors = {
        "guarded": (track.t_s, exact.port_errors_m(arm, track.q)),
        "Cartesian clamp": (track.t_s, exact.port_errors_m(arm, np.array(q))),
    }
    figures = {f"worst port error, {label}": float(error.max()) for label, (_, error) in errors.items()}
    return Found(
        "A Panda in its port",
        "Both follow the same tip path.",
        figures,
        pictures.error_chart(errors, "port error (mm)"),
    )


def remote_centre() -> Found:
    robot = Robot("psm_classic")
    grid = np.array(
        [(*pose, 0, 0, 0, 0) for pose in product(*np.linspace([-1.2, -0.8], [1.2, 0.8], 5).T, (0.06, 0.14, 0.22))]
    )
    # A loader that drops <mimic> leaves those joints at zero.
    naive = copy.deepcopy(robot.urdf)
    for mimic in naive.iter("mimic"):
        mimic.set("multiplier", "0")
    errors = {}
    for label, chain in (("with mimics", robot.chain), ("without", Chain(naive, np.eye(4)))):
        poses = chain.pose(urdf.SHAFT_LINK, grid)
        errors[label] = (
            np.arange(len(grid), dtype=float),
            np.linalg.norm(np.cross(poses[:, :3, 3], poses[:, :3, 2]), axis=1),
        )
    figures = {f"worst error, {label}": float(error.max()) for label, (_, error) in errors.items()}
    picture = pictures.error_chart(errors, "from the remote centre (mm)", "pose")
    return Found("The PSM's remote centre", "75 poses of yaw, pitch and insertion.", figures, picture)


def organ_models() -> Found:
    mesh, placed = liver(), {"pose": {"xyz": [0.5, 0, 0.06]}, "margin": 0.004}
    radii = np.linalg.norm(mesh.vertices, axis=1)
    models: dict[str, dict[str, Any]] = {
        "inner sphere": {"sphere": {"radius": float(radii.min())}},
        "outer sphere": {"sphere": {"radius": float(radii.max())}},
        "baked field": {"phantom": "liver", "field": True},
        "exact mesh": {"phantom": "liver"},
    }
    path = _through(
        (0, 0.5, 0, 0.165), (2, 0.47, 0, 0.12), (4, 0.46, 0, 0.06), (8, 0.54, 0.01, 0.06), (11, 0.5, 0, 0.165)
    )
    curves = {}
    for label, model in models.items():
        cell, episode = _run(path, 11, anatomy={"organ": model | placed})
        truth = Cell.from_dict({"anatomy": {"organ": models["exact mesh"] | placed}}).anatomy["organ"]
        arm, track = cell.arms["arm"], episode.tracks["arm"]
        curves[label] = Curve(track.t_s, exact.clearances_m(arm, track.q, truth.wall(arm)), 0.004)
    figures = {f"true clearance, {label}": float(curve.value_m.min()) for label, curve in curves.items()}
    corners = mesh.vertices[mesh.faces]
    volume = abs(float(np.linalg.det(corners).sum())) / 6
    figures["volume of the organ"] = volume
    figures["volume that the inner sphere leaves unprotected"] = volume - 4 / 3 * np.pi * radii.min() ** 3
    figures["free volume that the outer sphere denies"] = 4 / 3 * np.pi * radii.max() ** 3 - volume
    note = "The guard is given each model in turn, with a 4 mm margin. Every run is scored on the exact mesh."
    return Found("One organ, four models", note, figures, pictures.clearance_chart(curves))


EXPERIMENTS = (wall, guidance, tracking, port, remote_centre, organ_models)
