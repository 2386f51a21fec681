"""Cloning, PPO and checkpoints."""

# ruff: noqa: F811

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from keyhole.errors import InputError
from keyhole.learning import cloning, network, recording
from keyhole.learning.checkpoint import Checkpoint
from keyhole.learning.contract import CATHETER
from test_commands import keyhole  # noqa: F401

torch.set_num_threads(1)


def demonstrations(count=4, steps=100):
    """The catheter turns at the rate that `target` shows, and is fed while the image is bright."""
    random, episodes = np.random.default_rng(0), []
    for k in range(count):
        groups = {group: random.normal(size=(steps, len(names))) for group, names in CATHETER.groups.items()}
        bright, actions = random.integers(2, size=steps), np.zeros((steps, 4))
        actions[:, 0], actions[:, 1] = 0.06 * bright, groups["target"][:, 0].clip(-1.5, 1.5)
        images = np.broadcast_to(255 * bright[:, None, None, None], (steps, 32, 32, 3)).astype(np.uint8)
        episodes.append(
            recording.Recording(CATHETER, "teleop", True, f"p{k}", actions, groups, {"fluoroscopy": images})
        )
    return episodes


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloned")
    cloning.clone(demonstrations(), folder, inputs=["target", "image"], chunk=1, steps=60)
    return folder / "policy.safetensors"


def test_a_clone_learns_from_state_and_images_and_runs_in_numpy_as_in_torch(cloned):
    unseen, checkpoint = demonstrations(5)[-1], Checkpoint.load(cloned)
    parts = unseen.groups | unseen.images
    actions = checkpoint.actions(parts)[:, 0]
    assert (np.abs(actions - unseen.actions).mean(axis=0) / CATHETER.limits < 0.12).all() and not actions[:, 2:].any()
    network.restore(model := network.build(about := checkpoint.description), checkpoint, cloned, resume=False)
    assert about.in_units(model.predict(about.encoded(parts), deterministic=True)[0])[:, 0] == pytest.approx(
        actions, abs=1e-5
    )


def test_resumed_cloning_ends_where_an_unbroken_run_does(keyhole):
    recording.write(Path("demos.hdf5"), demonstrations())
    arguments = ("train", "clone", "demos.hdf5", "--steps", 20, "--out", "run")
    keyhole(*arguments)
    whole = Path("run/policy.safetensors").read_bytes()
    for path in sorted(Path("run/checkpoints").iterdir())[4:]:
        path.unlink()
    assert "that run had another chunk" in keyhole(*arguments, "--resume", "--chunk", 2)[1]
    assert keyhole(*arguments, "--resume")[0] == 0 and Path("run/policy.safetensors").read_bytes() == whole
    exported = keyhole("train", "export", sorted(Path("run/checkpoints").iterdir())[-1])[1]["checkpoint"]
    assert Path(exported).read_bytes() == whole


def test_ppo_starts_from_the_clone_logs_and_resumes(keyhole, cloned):
    arguments = ("train", "ppo", cloned, "--envs", 2, "--max-steps", 8, "--out", "run")
    assert keyhole(*arguments, "--steps", 16)[1]["steps"] == 16
    first, last = (Checkpoint.load(path).tensors for path in sorted(Path("run/checkpoints").iterdir())[::3])
    start = Checkpoint.load(cloned).tensors
    assert all((first[name] == start[name]).all() for name in start)  # the critic learns first
    assert 0 < np.abs(last["dense2.weight"] - start["dense2.weight"]).max() < 0.01
    assert keyhole(*arguments, "--steps", 20, "--resume")[1]["steps"] == 20
    assert [stage["stage"] for stage in Checkpoint.load(Path("run")).description.history] == ["cloning", "ppo"]
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train/value_loss")] == [4, 8, 12, 16, 20]
    assert "monitor/success_rate" in events.Tags()["scalars"]
    assert json.loads(Path("run/progress.json").read_text())["step"] == 20
    assert not [path for path in Path("run").rglob("*") if path.suffix in (".zip", ".pt", ".pkl")]
    assert "a folder of its own" in keyhole("train", "ppo", "run", "--out", "run")[1]


def test_a_checkpoint_is_refused_for_another_task_or_other_inputs(keyhole, cloned):
    assert "it does not fit appendix" in keyhole("evaluate", "appendix", "--policy", cloned)[1]
    checkpoint = Checkpoint.load(cloned)
    other = checkpoint.description.model_copy(update={"inputs": {"target": ("a", "b", "c")}})
    Checkpoint(other, checkpoint.tensors).save(Path("other"))
    assert "its input target" in keyhole("evaluate", "catheter", "--policy", "other")[1]


def test_a_pickle_or_a_damaged_checkpoint_is_refused(cloned, tmp_path):
    checkpoint, path = Checkpoint.load(cloned), tmp_path / "policy"
    changes = [{"dense0.bias": np.full(128, np.nan)}, {"dense1.weight": np.zeros((128, 3))}]
    for write, cause in [
        (lambda: torch.save(checkpoint.tensors, path), "never a pickle"),
        (lambda: path.write_bytes(cloned.read_bytes()[:-9]), "not a checkpoint"),
        (lambda: safetensors.numpy.save_file(checkpoint.tensors, path), "no input contract"),
        (lambda: Checkpoint(checkpoint.description.model_copy(update={"version": 2}), {}).save(path), "upgrade"),
        *(
            (lambda c=c: Checkpoint(checkpoint.description, checkpoint.tensors | c).save(path), "weights")
            for c in changes
        ),
    ]:
        write()
        with pytest.raises(InputError, match=cause):
            Checkpoint.load(path)
