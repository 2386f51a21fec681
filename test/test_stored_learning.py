"""What release 0.1.0 stored still opens whole. The archive is never made again; the values are that release's."""

# ruff: noqa: F811

import json
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from keyhole.endovascular.twin_files import load_twin
from keyhole.errors import InputError
from keyhole.learning import lerobot_reading, recording
from keyhole.learning.checkpoint import Checkpoint
from keyhole.learning.contract import CATHETER
from test_commands import keyhole  # noqa: F401

ANATOMIES = ["procedural patient 861396411 e2e880", "procedural patient 1065160868 cda79f"]
LESSONS = [[0.05457543, -1.5, -0.96660674, 0], [0.05887147, 1.5, -0.41610113, 0]]  # each episode's last
ROUTES = [[0.36346421, 0.00113239], [0.30261153, 0.00089648]]  # and first
GREYS = [157.3772, 146.4924]
COLLECT = ("collect", "catheter", "--episodes", 2, "--max-steps", 4, "--images", 32, "--noise", 0.3, "--keep-failures")


@pytest.fixture(autouse=True)
def stored(keyhole):
    with tarfile.open(Path(__file__).with_name("stored") / "learning_0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")


def test_the_twin_opens(keyhole):
    """Its scan is a tube of 400 HU along z, 6.6 mm wide, in voxels of 2 mm."""
    twin = load_twin("twin")
    assert (twin.name, twin.access, twin.goals, twin.body_m) == ("tube", "aorta_1", ("aorta_2",), (0.012, 0.012))
    assert twin.route().points[[0, -1]] == pytest.approx(np.array([[0, 0, 0.106], [0, 0, 0.164]]), abs=1e-6)
    assert twin.lumen.depth_m([[0.002, 0, 0.13], [0.005, 0, 0.13]]) == pytest.approx([0.0017, -0.0012], abs=5e-4)
    volume = twin.make_attenuation()
    assert volume.values.shape == (36, 10, 10) and np.unique(volume.values) == pytest.approx([0, 0.00068, 0.0044])
    assert volume.origin == pytest.approx([-0.009, -0.009, 0.1]) and twin.world_from_patient[0, 3] == -0.135
    assert keyhole("navigate", "twin", "--size", 32)[1]["successes"] == 1


def assert_whole(episodes, grey_error):
    assert [(e.anatomy, e.mode, e.success, len(e.actions)) for e in episodes] == [
        (name, "expert", False, 4) for name in ANATOMIES
    ]
    assert all(episode.groups.keys() == CATHETER.groups.keys() for episode in episodes)
    assert np.array([episode.lessons[-1] for episode in episodes]) == pytest.approx(np.array(LESSONS), abs=1e-7)
    assert np.array([e.groups["route"][0] for e in episodes]) == pytest.approx(np.array(ROUTES), abs=1e-7)
    assert [np.mean(list(e.images["fluoroscopy"])) for e in episodes] == pytest.approx(GREYS, abs=grey_error)


def test_the_recording_opens_and_its_run_resumes(keyhole):
    assert keyhole(*COLLECT, "--out", "collected", "--resume")[1]["steps"] == 8
    keyhole("dataset", "import", "collected", "--keep-failures", "--out", "copied")
    for folder in ("collected", "copied"):
        with recording.read([Path(folder)]) as episodes:
            assert_whole(episodes, 1e-3)
            assert episodes[0].actions[-1] == pytest.approx([0.04090246, -1.2692883, -0.26018694, 0])
            assert np.mean(episodes[1].images["fluoroscopy_attenuation"]) == pytest.approx(0.15750575)
            assert len(episodes[0].diagnostics) == 4


@pytest.mark.parametrize("folder", ["lerobot_v3", "lerobot_v2"])
def test_the_dataset_opens(folder):
    assert_whole(lerobot_reading.read(Path(folder)), 3)  # H.264 is lossy


def test_the_checkpoint_acts_as_it_did():
    checkpoint = Checkpoint.load(Path("policy.safetensors"))
    checkpoint.description.require(CATHETER, "stored")
    assert checkpoint.description.anatomies == (ANATOMIES[0],)
    acted = checkpoint.actions({"route": np.array([[0.1, 0.001]])})[0, 0]
    assert acted == pytest.approx([0.03690547, 0.00360864, 0.96473953, 0], abs=1e-5)


def test_the_trace_replays(keyhole):
    status, score = keyhole("navigate", "--script", "navigated")
    assert (status, score["results"][0]["steps"], score["results"][0]["goal"]) == (0, 3, "right_renal_1")
    assert score["replay_deviation"] < 1e-6


@pytest.mark.parametrize(
    ("file", "old", "arguments"),
    [
        ("twin/patient_twin.yaml", b"schema_version: 1", ("twin", "show", "twin")),
        ("twin/branches.yaml", b"version: 1", ("twin", "show", "twin")),
        ("collected/plan.json", b'"version": 1', (*COLLECT, "--out", "collected", "--resume")),
        ("lerobot_v3/meta/keyhole.json", b'"version": 1', ("train", "clone", "lerobot_v3")),
        ("policy.safetensors", b'\\"version\\":1', ("train", "export", "policy.safetensors")),
    ],
)
def test_a_newer_version_is_refused_by_name(keyhole, file, old, arguments):
    Path(file).write_bytes(Path(file).read_bytes().replace(old, old[:-1] + b"7"))
    status, message = keyhole(*arguments)
    assert status == 2 and file in message and "version 7" in message and "upgrade" in message


def test_a_newer_recording_is_refused_by_name():
    with h5py.File("collected/episodes.hdf5", "r+") as file:
        file["data"].attrs["keyhole_version"] = 7
    with pytest.raises(InputError, match="episodes.hdf5: episodes of version 7.*upgrade"):
        recording.describe(Path("collected"))


def test_a_run_that_another_release_began_resumes(keyhole):
    plan = Path("collected/plan.json")
    plan.write_text(json.dumps(json.loads(plan.read_text()) | {"keyhole": "0.0.9"}))
    assert keyhole(*COLLECT, "--out", "collected", "--resume")[0] == 0
