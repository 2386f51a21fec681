"""Episodes, the expert and the modes, without ROS."""

import json
import math

import numpy as np
import pytest

from keyhole import folders
from keyhole.cli.main import main
from keyhole.endovascular.carrier import DRIVE, STROKE_M
from keyhole.endovascular.expert import expert
from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.planning import Planner
from keyhole.endovascular.procedural import patient
from keyhole.endovascular.twin_building import build
from keyhole.episodes.catheter_wall import WallGauge
from keyhole.errors import InputError
from keyhole.loop import catheter_controls as controls
from keyhole.loop.catheter_plan import plan
from keyhole.loop.catheter_session import COMMAND_STEPS, Session
from keyhole.robots.robot import Robot
from keyhole.spec.catheter import CarmSpec, CatheterSpec


def run(episode, policy, shapes=None):
    while not (episode.arrived or episode.timed_out):
        episode.step(policy(episode))
        if shapes is not None:
            shapes.append(episode.nodes_in_patient)
    return episode


def navigate(capsys, out, *options, status=0):
    assert main(["navigate", "--size", "64", "--json", "--out", str(out), *map(str, options)]) == status
    printed = capsys.readouterr()
    return json.loads(printed.out) if status < 2 else printed.err


def test_patients_differ_repeat_and_put_their_goals_beyond_two_choices():
    twins = [patient(seed) for seed in range(20)]
    assert len({twin.centreline.points.sum() for twin in twins}) == 20
    assert np.array_equal(patient(7).centreline.points, twins[7].centreline.points)
    assert min(twin.route(goal).choices for twin in twins for goal in twin.goals) >= 3  # the aorta's fork is one


def test_the_expert_arrives_where_pushing_takes_the_wrong_branch():
    for seed in range(3):
        twin = patient(seed)
        assert run(Navigation(twin, seed=seed), Planner()).arrived
        assert not run(Navigation(twin, seed=seed), lambda episode: (0.06 * (episode.steps < 220), 0, 0, 0)).arrived


def test_the_expert_enters_a_real_arch_branch_inside_the_wall(data):
    twin, shapes = build(data / "ct/arch").twin, []
    assert len(twin.goals) == 4
    episode = run(Navigation(twin, CatheterSpec(goal="subclavian_artery_left")), Planner(), shapes)
    assert episode.arrived and WallGauge(twin.lumen).penetration_m(shapes, 0.0005) < 0.0002


def test_state_reward_and_success_are_the_sources():
    episode, near = Navigation(patient(1), CatheterSpec(start="near")), []
    assert episode.state[:4] == pytest.approx((0, 0, 0, math.pi / 4))
    assert episode.route.length_m - episode.rod.inserted_m == pytest.approx(0.12)
    route, arcs = episode.route, episode.route.table[:, 4]
    fine = np.linspace(0, arcs[-1], 8000)
    points, radii = (
        np.column_stack([np.interp(fine, arcs, c) for c in route.points.T]),
        np.interp(fine, arcs, route.radii),
    )
    policy = Planner()
    while not episode.arrived:
        before_m = episode.state[7]
        episode.step(policy(episode))
        near.append(np.linalg.norm(episode.state[4:7]) <= 0.008)
        if episode.steps % 10 == 0:
            distances = np.linalg.norm(episode.nodes_in_patient[:, None] - points, axis=2)
            lateral, at = distances.min(axis=1), distances.argmin(axis=1)
            assert episode.state[7:] == pytest.approx((arcs[-1] - fine[at[-1]], lateral[-1]), abs=5e-5)
            costs = 0.1 * max(lateral[-1] / radii[at[-1]] - 0.5, 0) + 400 * max((lateral - radii[at]).max(), 0)
            progress = 400 * np.clip(before_m - episode.state[7], -0.0025, 0.0025)
            assert episode.reward == pytest.approx((progress - costs) / 30, abs=2e-4)
    assert near[-16:] == [False] + [True] * 15


def test_actions_are_clamped_and_one_that_is_not_finite_moves_nothing():
    episode = Navigation(patient(0))
    for _ in range(60):
        episode.step((9, -9, 9, 9))
    assert episode.state[:4] == pytest.approx((0.12, -3, 1.5, math.pi / 2))
    before = episode.nodes
    for action in ((math.nan, 0, 0, 0), (0, 0, 0)):
        with pytest.raises(InputError, match="step 60: an action is four finite numbers"):
            episode.step(action)
    assert np.array_equal(episode.nodes, before)


def test_the_table_keeps_the_tip_in_view_and_its_marker_is_where_the_state_says():
    episode = Navigation(patient(2), CatheterSpec(shaft_mu=0), CarmSpec(size=256))
    while not (episode.arrived or episode.timed_out):
        episode.step((*expert(episode)[:3], -0.15))
        pixel = episode.carm.view().pixels(episode.nodes_in_patient[-1])
        assert np.abs(pixel - 127.5).max() < 110
        if episode.steps % 40 == 0:
            frame = episode.frame()
            shadow = frame.integrals - episode.twin.projector()([frame.view])[0]
            assert math.dist(np.unravel_index(shadow.argmax(), shadow.shape)[::-1], pixel) < 2.5


def test_the_panda_carries_the_drive_along_the_table_and_lags_a_little():
    episode = Navigation(patient(0), CatheterSpec(arm="panda"))
    robot = Robot("panda", DRIVE, episode.carrier.base)
    start = robot.tip_pose(episode.joints)
    episode.step((0.06, 0, 0, 0))
    assert 0 < episode.insertion_m < 0.0015
    assert run(episode, Planner()).arrived and episode.insertion_m < STROKE_M
    moved = robot.tip_pose(episode.joints) - start
    assert np.linalg.norm(moved[:3, 3]) == pytest.approx(episode.insertion_m, abs=0.001)
    assert moved[0, 3] > 0.8 * episode.insertion_m and np.abs(moved[:3, :3]).max() < 0.02


def test_a_demo_is_scored_and_replays_exactly(tmp_path, capsys):
    demo = navigate(capsys, tmp_path / "demo", "--mode", "demo", "--episodes", 2, "--seed", 5, "--arm")
    assert (demo["episodes"], demo["successes"]) == (2, 2) and 0 < demo["max_penetration"] < 0.0002
    assert demo["realtime_factor"] > 0 and "data:image/jpeg" in (tmp_path / "demo/report.html").read_text()
    again = navigate(capsys, tmp_path / "again", "--mode", "replay", "--script", tmp_path / "demo")
    assert again["replay_deviation"] == 0 and again["successes"] == 2
    assert again["results"][1]["dose"] == pytest.approx(demo["results"][1]["dose"])
    other = navigate(capsys, tmp_path / "other", "--script", tmp_path / "demo/traces/episode_0.csv", status=1)
    assert "from its recording" in other["failures"][0]  # it has no arm
    assert "another folder" in navigate(capsys, tmp_path / "demo", "--script", tmp_path / "demo", status=2)


def test_the_other_modes_and_earlier_results(tmp_path, capsys):
    assert navigate(capsys, tmp_path, "--mode", "validate_fluoroscopy")["successes"] == 1
    idle = navigate(capsys, tmp_path, "--mode", "idle", "--duration", 0.5)["results"][0]
    assert idle["steps"] == 15 and idle["image_change"] < 1e-5 and idle["dose"]["time"] == pytest.approx(0.5)
    assert json.loads((tmp_path / "earlier_1/score.json").read_text())["mode"] == "validate_fluoroscopy"
    pushed = navigate(capsys, tmp_path, "--script", folders.shipped("config/catheter_push.csv"), "--duration", 2)
    assert pushed["results"][0]["steps"] == 60


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--goal", "left_renl_1"), "did you mean 'left_renal_1"),
        (("--mode", "replay"), "needs a script"),
        (("--mode", "dmo"), "did you mean 'demo'"),
        (("--episodes", 0), "episodes are from 1"),
        (("--size", 5), "carm.size"),
        (("absent.yaml",), "absent.yaml: no such file"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, capsys, options, cause):
    assert cause in navigate(capsys, tmp_path / "out", *options, status=2) and not (tmp_path / "out").exists()


def test_an_operators_command_lapses_and_reset_starts_over(tmp_path):
    session = Session(plan(None, {"carm": {"size": 64}}, tmp_path, "teleop"))
    start = session.episode.nodes
    session.command(controls.from_keys("wdce", 0.009) + controls.from_keys(["t", "arrowup"], 0.009))
    for _ in range(30):
        session.step()
    carm, held_s = session.episode.carm, COMMAND_STEPS / 30
    assert session.episode.state[:4] == pytest.approx(
        np.array([0.009, 1.5, 1.5, 0.3]) * held_s + (0, 0, 0, math.pi / 4)
    )
    assert carm.tilt_rad == pytest.approx(0.3 * held_s) and not carm.following
    for words in ("preset RAO 30", "contrast", "level 0.25", "guidance true"):
        session.control(words)
    assert (carm.orbit_rad, carm.look.view, carm.look.level, carm.look.guidance) == (
        -math.pi / 6,
        "contrast",
        0.25,
        True,
    )
    for words in ("level 7", "preset XY", "dance"):
        with pytest.raises(InputError, match="catheter/control"):
            session.control(words)
    with pytest.raises(InputError, match="not finite"):
        session.command(np.full(8, math.nan))
    session.control("reset")
    session.step()
    session.close()
    assert session.number == 1 and np.array_equal(session.episode.nodes, start)


def test_a_gamepad_needs_its_dead_mans_button():
    sticks = [-0.5, 1, 0, 0.05, -1, 0, 0, 0]
    assert not controls.from_gamepad(sticks, [0] * 8).any() and not controls.from_gamepad(sticks, []).any()
    assert controls.from_gamepad(sticks, [0, 0, 0, 0, 1])[:4] == pytest.approx((0.06, 0.375, -1.5, 0))
