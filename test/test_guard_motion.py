"""Walls, the port and the limits, and the cases that trip other solvers. Each runs on DAQP and on OSQP."""

import numpy as np
import pytest

import rig
from keyhole.episodes.score import score
from keyhole.loop import offline
from keyhole.spec.script import Script
from keyhole.trials import comparisons, stress
from rig import PORT, START, Rig, arm, dragged, sphere

LIVER = {"phantom": "liver", "pose": {"xyz": [0.5, 0, 0.02]}}
WALLS = {
    "sphere": sphere(),
    "capsule": {"capsule": {"radius": 0.003, "length": 0.2}, "pose": {"xyz": [0.51, 0, 0.06], "rpy": [1.57, 0, 0]}},
    "box": {"box": {"size": [0.1, 0.1, 0.02]}, "pose": {"xyz": [0.5, 0, 0.04], "rpy": [0.2, 0.1, 0]}},
    "plane": {"plane": {"normal": [0.2, 0, 1]}, "pose": {"xyz": [0.5, 0, 0.05]}},
    "liver": LIVER,
    "field": LIVER | {"field": {"spacing": 0.0015}},
    "vessel": {"phantom": "vessel", "pose": {"xyz": [0.512, 0, 0.06], "rpy": [0, 0, 1.57]}},
    "membrane": {"phantom": "membrane", "pose": {"xyz": [0.5, 0, 0.05]}},
}


@pytest.fixture(params=["daqp", "osqp"])
def cell(request):
    # OSQP takes a millisecond a step through qpsolvers, so it runs at a lower rate.
    options = {"solver": request.param, "rate": 500 if request.param == "daqp" else 125}
    return lambda one=None, **sections: rig.cell(one, **options, **sections)


@pytest.mark.parametrize("wall", WALLS)
@pytest.mark.parametrize("robot", ["fr3", "panda", "psm_si"])
def test_the_instrument_slides_at_the_margin_and_stays_in_its_port(cell, robot, wall):
    run = Rig(cell(arm(robot=robot), anatomy={"wall": WALLS[wall]})).go(dragged, 3)
    assert 0.004 - 0.00005 <= run.clearance("wall").min() <= 0.004 + 0.0005
    assert run.port_error() < 0.00005 and run.step.state == "following"
    assert np.linalg.norm(np.diff(run.tips, axis=0), axis=1).max() * run.cell.rate <= 0.1
    run.assert_smooth()


def test_a_pressed_tip_comes_to_the_nearest_free_point(cell):
    centre, target = np.array([0.5, 0, 0.02]), np.array([0.51, 0.005, 0.045])
    run = Rig(cell(anatomy={"ball": sphere(margin=0.01)})).go(target, 5)
    assert run.tips[-1] == pytest.approx(
        centre + 0.0525 * (target - centre) / np.linalg.norm(target - centre), abs=2e-5
    )


def test_the_middle_of_the_shaft_is_protected(cell):
    run = Rig(cell(arm(start={"tip": [0.5, 0, 0.0]}), anatomy={"node": sphere((0.515, 0, 0.08), 0.002)})).go(
        [0.58, 0, 0], 3
    )
    assert run.clearance("node").min() == pytest.approx(0.004, abs=5e-5)
    assert np.linalg.norm(run.tips[-1] - [0.515, 0, 0.08]) > 0.05


@pytest.mark.parametrize("robot", ["fr3", "panda", "psm_classic"])
def test_an_arm_with_dynamics_keeps_margin_and_port(robot):
    cell = rig.cell(arm(robot=robot, backend="mujoco"), anatomy={"liver": LIVER})
    jumps = [(0, 0.5, 0, 0.0), (1.2, 0.56, 0.03, 0.0), (2.4, 0.44, -0.03, 0.0), (3.6, 0.5, 0, 0.13)]
    rows = np.array([(t + late, *tip, np.nan, np.nan) for t, *tip in jumps for late in (0, 1.2)])
    summary = score(cell, offline.run(cell, offline.scripted(cell, Script({"a": rows}), 2400), 2400)).summary
    assert summary["failures"] == []
    assert (
        0.0037 <= summary["arms"]["a"]["min_clearance"] <= 0.0047 and summary["arms"]["a"]["max_port_error"] <= 0.0005
    )


def test_a_smooth_free_path_is_tracked():
    assert comparisons.tracking().figures["RMS error"] < 0.000048


def test_a_target_that_jumps_across_a_thin_wall_is_not_followed_through_it(cell):
    run = Rig(cell(arm(limits={"tip_speed": 0.5}), anatomy={"sheet": WALLS["membrane"] | {"margin": 0}}))
    run.go(lambda t: [0.5, 0, 0.1 if int(t * 3) % 3 == 2 else -0.1], 2)
    assert -0.00005 <= run.clearance("sheet").min() <= 0.0005 and run.tips[:, 2].min() > 0.04


@pytest.mark.parametrize("target", [(5, 0, 0), (0.5, 0, 9), (0.5, 0, -9), (-1e300, 1e300, 0), tuple(PORT)])
def test_an_unreachable_target_is_followed_to_rest_and_left_again(cell, target):
    run = Rig(cell()).go(target, 9)
    assert run.step.state == "following" and np.linalg.norm(run.tips[-1] - run.tips[-25]) < 0.001
    chain = run.arm.robot.chain
    assert (run.q >= chain.lower).all() and (run.q <= chain.upper).all() and run.port_error() < 0.00005
    run.go(START, 9).assert_smooth()
    assert run.tips[-1] == pytest.approx(START, abs=1e-4)


def test_a_singular_start_can_be_left(cell):
    run = Rig(cell(arm(port=None, start={"joints": [0, 0, 0, -0.4670024, 0, 2.0, 0]})))
    assert np.linalg.svd(run.arm.robot.chain.jacobian("tip_link", run.q[0]))[1][-1] < 1e-6
    run.go([0.5, 0.1, 0.5], 12).assert_smooth()
    assert run.tips[-1] == pytest.approx([0.5, 0.1, 0.5], abs=1e-4)


def test_redundancy_draws_a_joint_away_from_its_limit():
    start = [2.5, -0.4, -2.3, -2.0, 0, 2.0, 2.8]
    run = Rig(rig.cell(arm(port=None, start={"joints": start})))
    tip = run.tips[0]
    run.go(lambda t: tip + 0.02 * np.array([np.sin(2 * t), np.cos(2 * t) - 1, 0]), 6)
    assert run.q[-1, 0] < 2.3 and run.q[-1, 6] < 2.6


@pytest.mark.parametrize("wall", ["sphere", "box", "plane", "liver", "field"])
@pytest.mark.parametrize("below_m", [0.002, 0.012], ids=["in the margin", "in the organ"])
def test_a_start_inside_a_wall_can_leave_and_never_goes_deeper(cell, wall, below_m):
    top = Rig(rig.cell(anatomy={"wall": WALLS[wall]})).go([0.5, 0, 0.04], 2).tips[-1]
    start = top + below_m * (top - PORT) / np.linalg.norm(top - PORT)
    run = (
        Rig(cell(arm(start={"tip": list(start)}), anatomy={"wall": WALLS[wall]}))
        .go([0.5, 0.003, -0.1], 0.5)
        .go([0.6, 0, 0], 0.3)
    )
    run.go(START, 2.5).assert_smooth()
    clearance = run.clearance("wall")
    assert clearance[0] < 0.003 and clearance.min() >= clearance[0] - 0.00005
    assert run.tips[-1] == pytest.approx(START, abs=1e-4)
    assert Rig.go(run, [0.5, 0, 0], 2).clearance("wall")[-1] >= 0.00395


def test_a_start_past_a_joint_limit_can_leave_and_never_goes_deeper(cell):
    run = Rig(cell(arm(port=None, start={"joints": [0, 0, 0, -3.06, 0, 3.0, 0]})))
    run.go([0.1, 0, 0], 1).go([0.5, 0, 0.1], 5).assert_smooth()
    assert run.q[:, 3].min() >= -3.06 - 2e-6 and run.q[-1, 3] > -3.0
    assert run.tips[-1] == pytest.approx([0.5, 0, 0.1], abs=1e-4)


def test_duplicate_and_parallel_rows_change_nothing(cell):
    plane = WALLS["plane"]
    lower = plane | {"pose": {"xyz": [0.5, 0, 0.0499999]}}
    once, many = (
        Rig(cell(anatomy=walls)).go(dragged, 2.5) for walls in ({"a": plane}, {"a": plane, "b": plane, "c": lower})
    )
    assert many.tips == pytest.approx(once.tips, abs=2e-5) and many.guard.slack_steps == 0


@pytest.mark.parametrize(
    "crease",
    [
        {"a": sphere((0.48, 0, 0.03), 0.022), "b": sphere((0.52, 0, 0.03), 0.022)},
        {
            n: WALLS["box"] | {"pose": {"xyz": [0.5, 0, 0.03], "rpy": [0, tilt, 0]}}
            for n, tilt in (("a", 0.5), ("b", -0.5))
        },
        {"a": LIVER | {"pose": {"xyz": [0.483, 0, 0.02]}}},
        {"a": WALLS["field"] | {"pose": {"xyz": [0.483, 0, 0.02]}}},
    ],
    ids=["two organs", "a valley", "a mesh's groove", "a field's groove"],
)
def test_a_tip_pressed_into_a_crease_does_not_chatter(cell, crease):
    run = Rig(cell(anatomy=crease)).go([0.501, 0, -0.05], 8)
    last = run.tips[-round(run.cell.rate) :]
    assert np.linalg.norm(np.diff(last, 2, axis=0), axis=1).max() * run.cell.rate**2 < 0.05  # m/s²
    assert min(run.clearance(name)[-1] for name in crease) == pytest.approx(0.004, abs=0.0003)


@pytest.mark.parametrize("solver", ["daqp", "osqp"])
def test_random_hostile_episodes_pass(solver):
    outcomes = [stress.episode(seed, solver=solver) for seed in range(24 if solver == "daqp" else 3)]
    assert (
        stress.summary(outcomes)["failed"] == [] and sum(outcome.touched for outcome in outcomes) >= len(outcomes) / 3
    )
