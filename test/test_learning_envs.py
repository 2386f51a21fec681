"""The Gymnasium environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from keyhole.errors import InputError
from keyhole.learning.envs import Env, Envs

# Actions are in metres and radians, as everywhere else.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*symmetric and normalized")


@pytest.mark.parametrize(("task", "pixels"), [("catheter", 0), ("catheter_arm", 64), ("appendix", 32)])
def test_gymnasiums_checker_passes(task, pixels):
    env = gymnasium.make(f"keyhole.learning.envs:keyhole/{task}-v0", pixels=pixels, max_steps=9)
    check_env(env.unwrapped, skip_render_check=task != "catheter_arm")
    assert env.observation_space["state"].shape == (10 if task == "appendix" else 15,)
    assert "guidance" not in env.observation_space.keys()  # noqa: SIM118


def test_the_reward_and_the_success_rule_are_the_sources():
    env = Env("catheter", start="near")
    state, near, over = env.reset(seed=0)[0]["state"], [], False
    while not over:
        before, (observation, reward, over, truncated, info) = state, env.step(env.attempt.expert())
        state, episode = observation["state"], env.attempt.episode
        _, offsets, radii = episode.route.locate(episode.nodes_in_patient)
        progress = np.clip(before[7] - state[7], -0.0025, 0.0025)
        stray, wall = max(offsets[-1] - radii[-1] / 2, 0) / radii[-1], max((offsets - radii).max(), 0)
        assert reward == pytest.approx((400 * progress - 0.1 * stray - 400 * wall) / 30, abs=1e-6) and not truncated
        near.append(np.linalg.norm(state[4:7]) <= 0.008)
    assert info["is_success"] and near[-16:] == [False] + [True] * 15


def test_the_shaped_reward_pays_for_arriving_and_bounds_the_penalties():
    env = Env("catheter", start="near", shaped=True)
    state, over = env.reset(seed=0)[0]["state"], False
    while not over:
        before, (observation, reward, over, _, _) = state, env.step(env.attempt.expert())
        state = observation["state"]
        gained = 400 * np.clip(before[7] - state[7], -0.0025, 0.0025) / 30 + 2 * over
        assert reward == pytest.approx(max(env.attempt.reward + 2 * over, gained - 0.004), abs=1e-6)


@pytest.mark.parametrize("mode", list(AutoresetMode)[:2])
def test_the_vector_environment_agrees_with_gymnasiums_own(mode):
    options = {"max_steps": 5, "chunk": 2, "guidance": True}
    ours = gymnasium.make_vec("keyhole/catheter-v0", 2, autoreset_mode=mode, **options)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: Env("catheter", **options)] * 2, autoreset_mode=mode)
    assert isinstance(ours, Envs) and data_equivalence(ours.reset(seed=3)[0], theirs.reset(seed=3)[0], exact=True)
    ours.action_space.seed(0)
    first = [attempt.anatomy for attempt in ours.attempts]
    for _ in range(5):
        actions = ours.action_space.sample()
        assert data_equivalence(ours.step(actions)[:4], theirs.step(actions)[:4], exact=True)
    assert len({*first, *(attempt.anatomy for attempt in ours.attempts)}) == 4


@pytest.mark.parametrize("action", [[0, np.nan, 0, 0], [0, 0, 0], "push"])
def test_a_bad_action_moves_nothing(action):
    env = Env("catheter")
    env.reset(seed=0)
    with pytest.raises(InputError):
        env.step(action)
    assert env.attempt.episode.steps == 0
