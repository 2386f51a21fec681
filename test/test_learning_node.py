"""A policy on the topics, and episodes from the bags of such runs."""

# ruff: noqa: F811

import json
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from graphs import Graph, write_cell
from keyhole import Cell, folders
from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.procedural import patient
from keyhole.errors import InputError
from keyhole.learning import recording
from keyhole.learning.contract import PolicyError
from keyhole.learning.pilot import Pilot
from keyhole.learning.policies import Choice
from keyhole.spec.catheter import CarmSpec
from keyhole.spec.cell_file import CellSpec
from test_commands import keyhole  # noqa: F401

POLICIES = """
def dive(observation):
    return [0, 0, -0.03, 0, 0] * 2

def look(observation):
    return [[0.06, observation["fluoroscopy"].mean() / 255, observation["state"][0], 0]] * 2

look.pixels = 64
"""
gate, script = threading.Semaphore(0), []


def gated(observation):
    gate.acquire()
    return script.pop(0)


@contextmanager
def driving(graph, cell, policy):
    Path("policies.py").write_text(POLICIES)
    arguments = ("drive", cell, "--policy", f"policies.py:{policy}", "--domain", graph.domain, "--duration", 3600)
    with subprocess.Popen([sys.executable, "-m", "keyhole", *map(str, arguments)], stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_a_pilot_stands_still_while_it_waits_and_drops_what_was_planned_before_a_pause():
    cell, seen = CellSpec(catheter={}), lambda: {"state": np.zeros(15)}
    pilot = Pilot(Choice.named(f"{__name__}:gated", timeout_s=3600), cell)
    script[:] = [[[0.01, 0, 0, 0]] * 3, [[9, 0, 0, 0]] * 2, [np.nan] * 4]
    assert pilot.action(lambda: None) is None and pilot.action(seen) is None
    pilot.drop()
    gate.release(3)
    while (action := pilot.action(seen)) is None:
        pass
    assert action.tolist() == pilot.action(seen).tolist() == [0.06, 0, 0, 0]
    with pytest.raises(PolicyError, match="not finite"):
        while pilot.action(seen) is None:
            pass
    pilot = Pilot(Choice.named(f"{__name__}:gated", timeout_s=1e-6), cell)
    with pytest.raises(PolicyError, match="no answer within"):
        pilot.action(seen)


def test_a_random_policy_is_refused_for_real_arms():
    with pytest.raises(InputError, match="real arms, and the policy hostile is for simulations"):
        Pilot(Choice.named("hostile"), CellSpec.load(folders.shipped("config/dvrk.yaml")))


def test_a_policy_drives_the_catheter_in_lockstep_and_its_bag_becomes_an_episode(keyhole, tmp_path):
    arguments = ("navigate", "--mode", "lockstep", "--record", "--size", 64, "--duration", 0.2, "--seed", 3)
    with Graph(tmp_path, *arguments) as graph, driving(graph, folders.shipped("config/catheter.yaml"), "look"):
        graph.until(lambda: graph.process.poll() is not None, "the end of the episode")
    assert "none of its 1 episodes succeeded" in keyhole("dataset", "import", graph.out)[1]
    _, result = keyhole("dataset", "import", graph.out, "--images", 64, "--keep-failures")
    twin = Navigation(patient(3), carm=CarmSpec(size=64), seed=3)
    with recording.read([Path(result["file"])]) as (episode,):
        assert len(episode.actions) == 6
        for t, (action, frame) in enumerate(zip(episode.actions, episode.images["fluoroscopy"], strict=True)):
            assert (frame[..., 0] == twin.frame().image).all()
            assert episode.groups["catheter"][t] == pytest.approx(twin.state[:3], abs=1e-6)
            if t % 2 == 0:
                assert action == pytest.approx([0.06, frame.mean() / 255, twin.state[0], 0], abs=1e-6)
                exact = [0.06, frame.mean() / 255, np.float32(twin.state[0]), 0]
            twin.step(exact)


def test_a_policy_on_the_arms_is_held_by_the_guard_and_ends_at_a_fault(keyhole, tmp_path):
    raw = Cell.load(folders.shipped("config/tissue.yaml")).as_dict()
    arms = {name: arm | {"backend": "ideal"} for name, arm in raw["arms"].items()}
    path = write_cell(tmp_path, {"rate": 100, "arms": arms, "table": {"height": 0, "margin": 0.025}})
    robot = Cell.load(path).arms["left"].robot
    with Graph(tmp_path, "sim", path, "--teleop") as graph:
        graph.status("left")
        with driving(graph, path, "dive") as process:
            graph.status("left", lambda status: status.target.z < 0.024 and robot.tip_pose(status.joints)[2, 3] < 0.028)
            graph.command("left", "disable")
            graph.until(lambda: process.poll() is not None, "the end of the policy")
            assert process.returncode == 1 and b"the guard has faulted" in process.stderr.read()
        score = graph.finish(interrupt=True)
    assert abs(score["arms"]["left"]["fixtures"]["the table"]["min_gap"]) < 0.0006
    _, result = keyhole("dataset", "import", graph.out, "--success")
    with recording.read([Path(result["file"])]) as (episode,):
        heights = episode.groups["grasper"][:, 2]
        assert heights[0] > 0.031 and heights[-1] < 0.028
        assert np.diff(heights) == pytest.approx(episode.actions[:-1, 2] / 30, abs=2e-4)
    real = write_cell(
        tmp_path / "real", {"arms": {"left": arms["left"] | {"backend": "franka", "address": "127.0.0.1"}}}
    )
    assert "is for simulations" in json.dumps(keyhole("drive", real, "--policy", "random"))
