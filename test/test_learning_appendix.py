"""The task `appendix`."""

# ruff: noqa: F811

from pathlib import Path

import numpy as np
import pytest

from keyhole import Cell, folders
from keyhole.learning import recording, screening
from keyhole.learning.envs import Env
from keyhole.spec.reading import yaml_text
from test_commands import keyhole  # noqa: F401


def test_the_expert_passes_every_stage_in_chunks_of_eight(keyhole):
    status, result = keyhole("evaluate", "appendix", "--policy", "expert", "--episodes", 1, "--record")
    assert (status, result["successes"]) == (0, 1) and all(gate["successes"] for gate in result["gates"].values())
    assert result["safety"] == {"inside_abort_limit": 1} | dict.fromkeys(screening.MISHAPS, 0)
    # The cut is at 40% of the length of an organ that tapers a little.
    assert result["channels"]["severed"]["median"] == pytest.approx(0.58, abs=0.05)
    with recording.read([Path(result["out"])]) as (episode,):
        changes = np.flatnonzero(np.diff(episode.actions, axis=0).any(axis=1)) + 1
        assert len(changes) > 10 and not (changes % 8).any()
        assert np.ptp(episode.groups["grasper"][episode.groups["guidance"][:, 8] == 1, 2]) > 0.012
    assert Path(result["out"], "report.html").read_text().count('src="data:image/png') == 3


def test_a_policy_that_dives_at_a_wall_is_held_by_the_guard(tmp_path):
    raw = Cell.load(folders.shipped("config/tissue.yaml")).as_dict()
    raw["tissue"] = {"appendix": raw["tissue"]["appendix"] | {"cell_size": 0.003}}
    raw["table"]["margin"] = 0.025
    (tmp_path / "cell.yaml").write_text(yaml_text(raw))
    env, over = Env("appendix", cell=tmp_path / "cell.yaml", max_steps=48), False
    env.reset(seed=0)
    while not over:
        observation, _, _, over, info = env.step(np.tile([0, 0, -1e6, 1e6, 0] * 2, (8, 1)))
    assert observation["state"][2::5] == pytest.approx(0.025 + 0.0025, abs=0.001)
    assert not (info["broke_wall"] or info["broke_port"] or info["faulted"]) and info["min_wall_gap"] < 0.001


def test_a_sweep_shows_what_a_gate_hides():
    common = dict.fromkeys((*screening.CHANNELS, *screening.MISHAPS, "steps"), 0)
    outcomes = [common | {"success": False, "anatomy": "a", "cutter_jaw": jaw} for jaw in (0.1, 0.18, 0.35, 0.9)]
    outcomes[0]["max_port_error"] = 0.0051
    found = screening.summary(outcomes, None)
    assert found["gates"]["close"]["successes"] == 1 and found["safety"]["inside_abort_limit"] == 3
    assert dict(found["gates"]["close"]["sweep"]) == {0.05: 0, 0.1: 1, 0.15: 1, 0.2: 2, 0.3: 2, 0.4: 3, 0.5: 3}
    assert found["channels"]["cutter_jaw"]["worst"] == 0.9
