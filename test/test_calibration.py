"""Samples are made from a true cell with 0.2 mm of noise, and fitted from a wrong one."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from keyhole import Cell
from keyhole.cli.main import main
from keyhole.geometry.poses import moved, pose
from keyhole.robots.reach import reach

CELL = """\
# Our lab's cell
arms:
  a:
    robot: fr3  # the new one
    backend: franka
    address: 192.0.2.1
    tool: grasper
    port: {xyz: [0.5, 0, 0.15]}
anatomy:
  liver: {phantom: liver, pose: {xyz: [0.5, 0, 0.03]}}
"""
NOISE_M, WITHIN_M = 0.0002, 0.0003


@pytest.fixture
def bench(tmp_path, capsys):
    class Bench:
        path, random = tmp_path / "cell.yaml", np.random.default_rng(3)

        def truth(self, old="", new=""):
            (tmp_path / "truth.yaml").write_text(CELL.replace(old, new))
            return Cell.load(tmp_path / "truth.yaml").arms["a"].robot

        def noise(self, count):
            return self.random.normal(0, NOISE_M, (count, 3))

        def directions(self, count, tilt):
            leaning = np.column_stack([self.random.uniform(-tilt, tilt, (count, 2)), -np.ones(count)])
            return leaning / np.linalg.norm(leaning, axis=1, keepdims=True)

        def joints(self, robot, tips, tilt=0.3, directions=None):
            directions = self.directions(len(tips), tilt) if directions is None else directions
            return np.array([reach(robot, tip, d)[:7] for tip, d in zip(tips, directions, strict=True)])

        def calibrate(self, what, q, points=None):
            header = [f"q{j}" for j in range(1, 8)] + ([] if points is None else list("xyz"))
            np.savetxt(
                tmp_path / "s.csv",
                q if points is None else np.hstack([q, points]),
                delimiter=",",
                header=",".join(header),
                comments="",
            )
            status = main(["calibrate", what, str(self.path), str(tmp_path / "s.csv"), "--json"])
            printed = capsys.readouterr()
            return json.loads(printed.out) if status == 0 else printed.err

    Bench.path.write_text(CELL)
    return Bench()


def test_tool_tip_by_pivoting(bench):
    robot = bench.truth("tool: grasper", "tool: {length: 0.4312, offset: [0.002, -0.001]}")
    result = bench.calibrate("tool", bench.joints(robot, np.array([0.5, 0, 0.1]) + bench.noise(80), tilt=0.45))
    fitted = Cell.load(bench.path).arms["a"].robot
    assert np.linalg.norm(fitted.tip_pose(robot.home)[:3, 3] - robot.tip_pose(robot.home)[:3, 3]) < WITHIN_M
    assert result["residual"] == pytest.approx(NOISE_M * 3**0.5, rel=0.25) and fitted.has_jaw
    assert "# Our lab's cell" in bench.path.read_text() and "# the new one" in bench.path.read_text()
    assert bench.path.with_name("cell.yaml.before_1").read_text() == CELL


def test_port_from_shaft_lines(bench):
    port, directions = np.array([0.48, 0.03, 0.17]), bench.directions(30, 0.5)
    bench.calibrate(
        "port", bench.joints(bench.truth(), port + 0.08 * directions + bench.noise(30), directions=directions)
    )
    assert np.linalg.norm(Cell.load(bench.path).arms["a"].port.xyz - port) < WITHIN_M


def test_base_from_known_points(bench):
    robot = bench.truth("    tool", "    base: {xyz: [0.02, -0.1, 0.01], rpy: [0.01, -0.02, 0.3]}\n    tool")
    points = bench.random.uniform([0.4, -0.1, 0], [0.6, 0.1, 0.15], (20, 3))
    q = bench.joints(robot, points + bench.noise(20))
    bench.calibrate("base", q, points)
    assert np.linalg.norm(Cell.load(bench.path).tips(q)[:, 0] - robot.tip_pose(q)[:, :3, 3], axis=1).max() < WITHIN_M


@pytest.mark.parametrize(("landmarks", "count"), [(True, 20), (False, 250)])
def test_anatomy_from_touched_points(bench, landmarks, count):
    vertices, truth = (
        Cell.load(bench.path).anatomy["liver"].shape.vertices,
        pose([0.505, -0.004, 0.033], [0.04, -0.03, 0.08]),
    )
    touched = bench.random.choice(vertices[vertices[:, 2] > -0.01], count)
    bench.calibrate(
        "anatomy",
        bench.joints(bench.truth(), moved(truth, touched) + bench.noise(count)),
        touched if landmarks else None,
    )
    fitted = Cell.load(bench.path).anatomy["liver"].pose
    assert np.linalg.norm(moved(fitted, vertices) - moved(truth, vertices), axis=1).max() < WITHIN_M


@pytest.mark.parametrize("rides", [False, True])
def test_hand_eye(bench, rides):
    robot, truth = (
        bench.truth(),
        pose([0.04, 0.01, 0.2], [0.1, -0.2, 2.5]) if rides else pose([0.5, 0.05, 0.3], [3.0, 0.1, -1]),
    )
    q = bench.joints(robot, bench.random.uniform([0.38, -0.06, 0.03], [0.5, 0.06, 0.13], (100, 3)), tilt=0.4)
    if rides:
        q[:, 6] = bench.random.uniform(-2, 2, len(q))
        bench.path.write_text(CELL + "cameras:\n  camera: {arm: a}\n")
        seen = (np.linalg.inv(robot.flange_pose(q) @ truth) @ [0.5, 0, 0.05, 1])[:, :3]
    else:
        seen = moved(np.linalg.inv(truth), robot.tip_pose(q)[:, :3, 3])
    bench.calibrate("camera", q, seen + bench.noise(len(q)))
    fitted = Cell.load(bench.path).spec.cameras["camera"].pose
    assert (
        np.linalg.norm(
            Rotation.from_euler("xyz", fitted.rpy).apply(seen) + fitted.xyz - moved(truth, seen), axis=1
        ).max()
        < WITHIN_M
    )


def test_samples_that_cannot_determine_it_are_refused_and_nothing_is_written(bench):
    robot, line = bench.truth(), np.linspace([0.45, 0, 0.1], [0.55, 0, 0.1], 12)
    upright = bench.joints(robot, np.array([0.5, 0, 0.1]) + bench.noise(12), tilt=0.01)
    assert "tilt the instrument" in bench.calibrate("tool", upright)
    assert "tilt the shaft" in bench.calibrate("port", upright)
    assert "not on one line" in bench.calibrate("base", bench.joints(robot, line), line)
    assert "not on one line" in bench.calibrate("camera", bench.joints(robot, line), line)
    assert "needs the columns x, y, z" in bench.calibrate("base", upright)
    assert "touch more points" in bench.calibrate(
        "anatomy", bench.joints(robot, np.array([0.5, 0, 0.06]) + bench.noise(12))
    )
    slipped = bench.joints(robot, np.array([0.5, 0, 0.1]) + 0.01 * (np.arange(30) == 7)[:, None], tilt=0.5)
    assert "the worst is line 9" in bench.calibrate("tool", slipped)
    assert bench.path.read_text() == CELL and not list(bench.path.parent.glob("*before*"))
