"""Holding, faults and enabling, and how measured joints are used."""

import numpy as np
import pytest

import rig
from keyhole import Guard, InputError
from rig import START, Rig, arm, sphere

DEEP = [0.53, 0.01, 0.0]


def rushing(seconds=0.33, **sections):
    """At full speed, a moment from a wall."""
    return Rig(rig.cell(anatomy={"ball": sphere()}, **sections)).go(DEEP, seconds)


def assert_stopped_well(run):
    assert run.step.at_rest and (run.q[-1] == run.q[-10]).all()
    assert run.clearance("ball").min() >= 0.00395 and run.port_error() < 0.00005
    run.assert_smooth()


def test_silence_holds_after_100_ms_and_the_next_target_resumes():
    run = rushing(0.2)
    assert run.go(None, 0.096).step.state == "following"
    assert run.go(None, 0.006).step.state == "holding"
    assert_stopped_well(run.go(None, 0.5))
    assert run.go(START, 0.002).step.state == "following"


@pytest.mark.parametrize("seconds", [0.05, 0.2, 0.33, 0.4, 0.6])
def test_the_clutch_stops_the_arm_from_any_point(seconds):
    run = rushing(seconds).go(DEEP, 0.6, clutch=True)
    assert run.step.state == "holding"
    assert_stopped_well(run)


def bad_joints(change, **options):
    return lambda guard, q: guard.step(change(q), np.array([DEEP]), **options)


CAUSES = {
    "target of a is not finite": lambda guard, q: guard.step(q, [[0.5, np.nan, 0]]),
    "a is not finite": lambda guard, q: guard.step(q, [DEEP], orientations=[[0, 0, 0, 0]]),
    "of a is not finite": lambda guard, q: guard.step(q, [DEEP], jaws=[np.inf]),
    "joint of a is not finite": bad_joints(lambda q: q * np.inf),
    "older than 50 ms": bad_joints(lambda q: q, age_s=0.051),
    "not following": bad_joints(lambda q: q + np.eye(7)[0] * 0.011),
    "commanded": lambda guard, q: guard.stop() or guard.step(q, [DEEP]),
}


@pytest.mark.parametrize("reason", CAUSES)
def test_a_fault_stops_the_arm_says_why_and_ends_only_by_enable(reason):
    run = rushing()
    step = CAUSES[reason](run.guard, run.log[-1])
    run.log.append(step.q)
    assert step.state == "fault" and reason in run.guard.fault
    assert run.go(START, 0.6).step.state == "fault"
    assert_stopped_well(run)
    run.guard.enable()
    assert run.go(None, 0.05).step.state == "holding" and run.guard.fault is None
    run.go(START, 2).assert_smooth()
    assert run.tips[-1] == pytest.approx(START, abs=1e-5)


def test_a_shaft_pushed_out_of_its_port_faults_even_if_the_tip_is_right():
    run, elsewhere = (
        Rig(rig.cell()).go(START, 0.01),
        rig.cell(arm(port={"xyz": [0.5, 0.00505, 0.15]}, start={"tip": [0.5, 0.001, 0.1]})),
    )
    fresh = Guard(run.cell)
    assert fresh.step(elsewhere.start, [START]).state == "fault" and "from its port" in fresh.fault


@pytest.mark.parametrize("seconds", [0.05, 0.2, 0.33, 0.4])
@pytest.mark.parametrize("answer", [None, np.nan])
def test_a_solver_that_fails_leaves_the_checked_stop(monkeypatch, seconds, answer):
    run = rushing(seconds, solver="osqp")
    monkeypatch.setattr("qpsolvers.solve_qp", lambda *_, **__: answer and np.full(7, answer))
    assert run.go(DEEP, 0.5).step.state == "fault" and "solver" in run.guard.fault
    assert_stopped_well(run)


def test_a_solver_that_lies_cannot_break_a_fixture(monkeypatch):
    run, random = rushing(solver="osqp"), np.random.default_rng(0)
    monkeypatch.setattr("qpsolvers.solve_qp", lambda *_, **__: random.normal(0, 1, 7))
    run.go(DEEP, 1).assert_smooth()
    assert run.clearance("ball").min() >= 0.00395 and run.port_error() < 0.00005 and run.guard.rejected_steps > 50


def test_enable_waits_for_rest_and_restarts_from_an_arm_that_was_moved():
    run = rushing(0.2)
    run.guard.stop()
    run.guard.enable()
    assert run.go(None, 0.01).step.state == "fault"
    assert run.go(None, 0.5).step.state == "holding"
    moved = run.cell.start
    assert run.guard.step(moved, None).state == "fault"
    run.guard.enable()
    steps = [run.guard.step(moved, None) for _ in range(5)]
    assert steps[-1].state == "holding" and (steps[-1].q == moved).all()


def test_nothing_moves_without_a_target_or_with_the_tips_own():
    run = Rig(rig.cell(anatomy={"ball": sphere((0.5, 0, 0.056))})).go(None, 0.3).go(START, 0.3)
    assert np.abs(run.q - run.q[0]).max() < 1e-9


def test_a_lasting_error_is_corrected_and_keeps_the_arm_out_of_the_wall():
    cell, sag = rig.cell(anatomy={"ball": sphere()}), np.array([0, 0.001, 0, -0.001, 0, 0, 0])
    guard, measured = Guard(cell), [cell.start]
    for target in [START] * 1500 + [[0.5, 0, 0.03]] * 1500:
        measured.append(guard.step(measured[-1], [target]).q + sag)
    tips = cell.tips(measured)[:, 0]
    assert np.linalg.norm(tips[1] - START) > 0.001 and np.linalg.norm(tips[1500] - START) < 0.00025
    assert tips[:, 2].min() > 0.02 + 0.04 + 0.0025 + 0.00395


@pytest.mark.parametrize(("late_steps", "tip_speed", "most_m"), [(40, 0.04, 0.00002), (80, 0.02, 0.0002)])
def test_an_arm_that_is_only_late_is_not_steered_off_its_port(late_steps, tip_speed, most_m):
    run = Rig(rig.cell(arm(backend="mujoco", limits={"tip_speed": tip_speed})))
    run.log *= 30
    for k in range(2500):
        run.log.append(run.guard.step(run.log[-late_steps], [[0.5 + 0.03 * (-1) ** (k // 300), 0, 0.1]]).q)
    assert run.guard.fault is None and np.ptp(run.tips[:, 0]) > tip_speed / 4 and run.port_error() < most_m


@pytest.mark.parametrize(
    "limits", [{"joint_speed": 0.1}, {"joint_acceleration": 0.5}, {"joint_jerk": 300}, {"tip_speed": 0.005}]
)
def test_limits_from_the_cell_file_hold(limits):
    run = Rig(rig.cell(arm(limits=limits))).go(DEEP, 1).go([0.45, 0, 0.1], 1)
    ((key, limit),) = limits.items()
    order = {"joint_acceleration": 2, "joint_jerk": 3}.get(key, 1)
    rates = np.diff(run.tips if key == "tip_speed" else run.q, order, axis=0) * 500**order
    assert 0.5 * limit < (np.linalg.norm(rates, axis=1) if key == "tip_speed" else np.abs(rates)).max() <= limit


@pytest.mark.parametrize(
    "arguments",
    [
        {"q": [0] * 6},
        {"q": 0.1},
        {"tips": [[1, 2]]},
        {"tips": "up"},
        {"orientations": [[0, 0, 1]]},
        {"rolls": [1], "orientations": [[0, 0, 0, 1]]},
    ],
)
def test_a_refused_call_changes_nothing(arguments):
    run, twin = rushing(0.1), rushing(0.1)
    with pytest.raises(InputError):
        run.guard.step(**{"q": run.log[-1], "tips": [START]} | arguments)
    assert (run.go(None, 0.05).q == twin.go(None, 0.05).q).all()


def test_lists_and_other_array_types_give_the_same_commands():
    cell = rig.cell()
    first, second = (
        Guard(cell).step(cell.start, np.array([[0.5, 0, 0.0625]])),
        Guard(cell).step(list(cell.start), np.float32([0.5, 0, 0.0625])),
    )
    assert (first.q == second.q).all() and (first.q != cell.start).any()
