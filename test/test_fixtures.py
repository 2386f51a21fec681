"""Each kind of fixture, against a closed form."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rig
from keyhole import Cell, InputError
from keyhole.episodes import exact
from keyhole.fixtures import Barrier, Custom, Fixture, register_fixture
from keyhole.geometry.poses import pose
from keyhole.trials import comparisons
from rig import PORT, START, Rig, arm, sphere

ROBOTS = ["fr3", "psm_classic"]


def tilts(run):
    return exact.tilts_rad(run.arm, run.variables(), np.array([0, 0, -1.0]))


@pytest.mark.parametrize("robot", ROBOTS)
@pytest.mark.parametrize(
    ("shape", "nearest"),
    [
        ({"sphere": {"radius": 0.02}}, 0.02 * np.array([0.6, 0, -0.8])),
        ({"box": {"size": [0.02, 0.02, 0.04]}}, [0.01, 0, -0.02]),
        ({"capsule": {"radius": 0.01, "length": 0.2}}, [0.01, 0, -0.04]),
    ],
)
def test_the_tip_stays_in_a_keep_in_region(robot, shape, nearest):
    region = {"type": "keep_in", "pose": {"xyz": list(START)}} | shape
    run = Rig(rig.cell(arm(robot=robot), fixtures={"region": region})).go(START + np.array([0.03, 0, -0.04]), 4)
    assert run.tips[-1] - START == pytest.approx(nearest, abs=5e-5)


@pytest.mark.parametrize("robot", ROBOTS)
def test_a_cone_bounds_the_shafts_direction(robot):
    run = Rig(rig.cell(arm(robot=robot), fixtures={"cone": {"type": "cone", "half_angle": 0.2}}))
    run.go(lambda t: [0.5 + 0.06 * np.cos(t), 0.06 * np.sin(t), 0.05], 4)
    assert tilts(run).max() == pytest.approx(0.2, abs=2e-4)


def test_a_5_mm_shaft_in_a_6_mm_hole_stops_short_of_34_degrees():
    run = Rig(rig.cell(arm(port={"xyz": list(PORT), "diameter": 0.006}))).go([0.62, 0, 0.08], 4)
    assert 32.5 < math.degrees(tilts(run).max()) < math.degrees(math.acos(5 / 6))
    assert (exact.port_errors_m(run.arm, run.q) <= (0.006 - 0.005 / np.cos(tilts(run))) / 2).all()


def test_insertion_depth_is_limited_both_ways():
    run = (
        Rig(rig.cell(arm(port={"xyz": list(PORT), "min_depth": 0.03, "max_depth": 0.08})))
        .go([0.5, 0, 0], 2)
        .go([0.5, 0, 0.3], 2)
    )
    depths = np.linalg.norm(run.tips - PORT, axis=1)
    assert (depths.min(), depths.max()) == pytest.approx((0.03, 0.08), abs=3e-5)


def test_guidance_holds_the_path_and_its_stiffness_scales_the_error():
    guided, softer, unguided = comparisons.guidance().figures.values()
    assert guided < 0.0001 and unguided > 0.02 and softer == pytest.approx(0.2 * unguided, rel=0.05)


def test_a_wall_outranks_guidance_to_a_point():
    run = Rig(rig.cell(anatomy={"ball": sphere()}, fixtures={"aim": {"type": "guidance", "point": [0.5, 0, 0.04]}})).go(
        [0.6, 0.1, 0.1], 3
    )
    assert run.tips[-1] == pytest.approx([0.5, 0, 0.0665], abs=2e-5)


@pytest.mark.parametrize("velocity_given", [True, False])
@pytest.mark.parametrize("shape", [sphere((0.5, 0, 0.045)), {"phantom": "liver", "pose": {"xyz": [0.5, 0, 0.05]}}])
def test_the_instrument_gives_way_to_a_moving_organ(shape, velocity_given):
    run = Rig(rig.cell(anatomy={"organ": shape | {"moving": {"topic": "organ"}}}))
    rest, t_s = np.array(shape["pose"]["xyz"]), np.arange(2500) / 500
    poses = np.array([pose(rest + np.array([0, 0, 0.01 * np.sin(2 * t)]), (0, 0.1 * np.sin(2 * t), 0)) for t in t_s])
    for k in range(0, 2500, 10):  # poses at 50 Hz
        rate = 2 * np.cos(2 * t_s[k])
        run.guard.move(
            "organ",
            poses[k],
            **({"velocity": [0, 0, 0.01 * rate], "spin": [0, 0.1 * rate, 0]} if velocity_given else {}),
        )
        run.go([0.5, 0, 0.06], 0.02)
    clearance = exact.clearances_m(run.arm, run.q[2:-1], run.cell.anatomy["organ"].wall(run.arm), poses)
    assert 0.004 <= clearance.min() < 0.005 and np.ptp(run.tips[500:, 2]) > 0.015 and run.step.state == "following"
    assert run.go([0.5, 0, 0.06], 0.04).step.state == "fault" and "pose of organ is older" in run.guard.fault


def least_apart(run, bodies):
    (first, second), (p, q) = run.cell.arms.values(), (run.variables(k) for k in (0, 1))
    gaps = [
        exact._to_segment(*first.robot.ends(a, p), *second.robot.ends(b, q)) - a.capsule.radius - b.capsule.radius
        for a in first.robot.bodies
        for b in second.robot.bodies
        if bodies(a, b)
    ]
    return np.min(gaps)


@pytest.mark.parametrize("solver", ["daqp", "osqp"])
def test_two_exactly_parallel_shafts_keep_apart(solver):
    # One points down and the other up, so that the arms themselves are far apart.
    upper = arm(port=None, start={"tip": [0.48, 0, 0.1]})
    lower = arm(
        port=None, base={"xyz": [1.0, 0, 0.35], "rpy": [np.pi, 0, np.pi]}, start={"joints": list(rig.cell(upper).start)}
    )
    run = Rig(Cell.from_dict({"arms": {"a": upper, "b": lower}, "solver": solver, "rate": 250}))
    tips = run.cell.tips(run.cell.start)
    assert run.cell.arms["a"].start_direction == pytest.approx(-run.cell.arms["b"].start_direction, abs=1e-9)
    turns = [Rotation.from_matrix(a.robot.tip_pose(a.start)[:3, :3]).as_quat() for a in run.cell.arms.values()]
    run.go(tips + np.array([[0.04, 0, 0], [-0.04, 0, 0]]), 2, orientations=turns).assert_smooth()
    assert least_apart(run, lambda a, b: a.instrument and b.instrument) == pytest.approx(0.002, abs=5e-5)


def test_arms_keep_apart_and_a_held_one_is_not_pushed():
    other = arm(port=None, start={"tip": [0.75, 0, 0.1]}, base={"xyz": [1.25, 0, 0], "rpy": [0, 0, np.pi]})
    run = Rig(Cell.from_dict({"arms": {"a": arm(port=None), "b": other}}))
    down = Rotation.from_matrix(run.arm.robot.tip_pose(run.arm.start)[:3, :3]).as_quat()
    run.go([[0.9, 0, 0.1], [0, 0, 0]], 4, clutch=[False, True], orientations=[down, None])
    assert run.step.states == ("following", "holding") and np.ptp(run.q[:, 7:], axis=0).max() < 1e-9
    assert least_apart(run, lambda a, b: not (a.instrument and b.instrument)) == pytest.approx(0.02, abs=5e-5)


def test_an_arm_keeps_off_itself_and_the_table():
    run = Rig(rig.cell(arm(port=None), table={"height": 0.0})).go([0.4, 0, -0.2], 3).go([0, 0, 0.05], 8)
    assert run.tips[:, 2].min() == pytest.approx(0.0045, abs=5e-5)
    base = run.arm.robot.bodies[0]
    gap = exact._to_segment(*run.arm.robot.ends(run.arm.robot.shaft, run.q), base.capsule.a, base.capsule.b)
    assert gap.min() - base.capsule.radius - 0.0025 == pytest.approx(0.02, abs=5e-5)


def test_roll_is_followed_and_the_swing_that_the_port_forbids_is_returned():
    run = Rig(rig.cell())
    start = Rotation.from_matrix(run.arm.robot.tip_pose(run.arm.start)[:3, :3])
    rolled = start * Rotation.from_rotvec([0, 0, 0.7])
    run.go(START, 2, orientations=[(Rotation.from_rotvec([0.3, 0, 0]) * rolled).as_quat()])
    assert run.arm.robot.tip_pose(run.q[-1])[:3] == pytest.approx(
        np.column_stack([rolled.as_matrix(), START]), abs=1e-4
    )
    assert run.step.rejected[0] == pytest.approx([0.3, 0, 0], abs=1e-6)
    run.go(START, 2, rolls=[-0.4])
    assert (start.inv() * Rotation.from_matrix(run.arm.robot.tip_pose(run.q[-1])[:3, :3])).as_rotvec() == pytest.approx(
        [0, 0, -0.4], abs=1e-4
    )


def test_a_wrist_reaches_a_whole_pose_and_its_jaws_are_protected():
    run = Rig(
        rig.cell(
            arm(robot="psm_classic"),
            anatomy={"beside": {"plane": {"normal": [-1, 0, 0]}, "pose": {"xyz": [0.53, 0, 0]}}},
        )
    )
    asked = Rotation.from_rotvec([0.3, -0.5, 0.4]) * Rotation.from_matrix(run.arm.robot.tip_pose(run.arm.start)[:3, :3])
    run.go([0.51, 0, 0.08], 3, orientations=[asked.as_quat()], jaws=[1.2])
    assert run.arm.robot.tip_pose(run.q[-1])[:3] == pytest.approx(
        np.column_stack([asked.as_matrix(), [0.51, 0, 0.08]]), abs=1e-4
    )
    assert run.step.jaws == pytest.approx([1.2], abs=1e-4) and not run.step.rejected.any()
    run.go([0.55, 0, 0.08], 3, orientations=[asked.as_quat()], jaws=[1.2])
    assert run.clearance("beside").min() == pytest.approx(0.004, abs=5e-5)


def test_warning_and_force_rise_at_a_wall_and_are_bounded():
    run = Rig(rig.cell(anatomy={"ball": sphere()}))
    readings = [run.go([0.5, 0, z], 1.5).guard.feedback()[0] for z in (0.1, 0.0715, 0.0625, 0.0)]
    assert [r.warning for r in readings] == pytest.approx([0, 0.5, 1, 1], abs=1e-3)
    assert np.array([r.force_n for r in readings]) == pytest.approx(
        np.outer([0, 0, 300 * 0.004, 3], [0, 0, 1]), abs=0.01
    )
    assert [r.clearance_m for r in readings] == pytest.approx([0.0375, 0.009, 0.004, 0.004], abs=1e-5)
    assert not run.go(None, 0.2).guard.feedback()[0].force_n.any()


def test_sets_switch_without_a_jump_and_leave_unlisted_walls_on():
    anatomy = {"ball": sphere(), "lid": {"plane": {}, "pose": {"xyz": [0, 0, 0.075]}}}
    run = Rig(rig.cell(anatomy=anatomy, sets={"deep": [], "shallow": ["lid"]})).go([0.5, 0, 0], 0.21)
    run.guard.select("shallow")  # at speed, and too near to stop at the new margin
    caught_m = run.go([0.5, 0, 0], 1).tips[-1, 2]
    assert 0.075 < caught_m < 0.0815 and run.step.state == "following"
    assert run.go(START, 1).go([0.5, 0, 0], 1).tips[-1, 2] == pytest.approx(0.0815, abs=2e-5)
    run.guard.select("deep")
    assert run.go([0.5, 0, 0], 1).tips[-1, 2] == pytest.approx(0.0665, abs=2e-5)
    run.assert_smooth()
    with pytest.raises(InputError, match="did you mean 'deep'"):
        run.guard.select("depe")


class Bowl(Fixture):
    """Keeps the tip above z = floor + curvature r²."""

    floor: float
    curvature: float = 5.0

    def rules(self, arm):
        yield Custom(arm.index, self.barriers)

    def barriers(self, shaft):
        x, y, z = shaft.end - [0.5, 0, 0]
        slope = np.array([-2 * self.curvature * x, -2 * self.curvature * y, 1])
        length = np.linalg.norm(slope)
        yield Barrier((z - self.floor - self.curvature * (x * x + y * y)) / length, shaft.end, slope / length)


def test_a_users_fixture_holds_and_its_failure_stops_the_arm(monkeypatch):
    register_fixture("bowl", Bowl)
    run = Rig(rig.cell(fixtures={"mine": {"type": "bowl", "floor": 0.07}})).go(rig.dragged, 3)
    x, y, z = (run.tips - [0.5, 0, 0]).T
    assert (z - 0.07 - 5 * (x * x + y * y)).min() == pytest.approx(0, abs=5e-5)
    monkeypatch.setattr(np.linalg, "norm", None)
    assert run.go(START, 0.5).step.at_rest and "a fixture raised" in run.guard.fault
    run.assert_smooth()


def test_a_fixture_from_another_package_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text("[keyhole.fixtures]\nlab_bowl = test_fixtures:Bowl\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert isinstance(rig.cell(fixtures={"mine": {"type": "lab_bowl", "floor": 0.07}}).rules["mine"][0], Custom)


@pytest.mark.parametrize("robot", ROBOTS)
def test_a_cone_holds_a_shaft_that_starts_exactly_on_its_axis(robot):
    """What is left across the axis is then only rounding, which can point along it."""
    random = np.random.default_rng(0)
    for k in range(12):
        tip = [0.5, 0, random.uniform(0.07, 0.12)] if k % 2 else START + random.uniform(-0.005, 0.005, 3)
        run = Rig(rig.cell(arm(robot=robot, start={"tip": list(tip)}, port={"xyz": list(PORT), "max_tilt": 0.15})))
        run.go([0.53, 0.01, 0.08], 1.5)
        assert exact.tilts_rad(run.arm, run.variables(), run.arm.start_direction).max() == pytest.approx(
            0.15, abs=0.002
        )
