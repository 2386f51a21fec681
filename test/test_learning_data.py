"""Recordings, their import, and the LeRobot exports."""

# ruff: noqa: F811

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import av
import h5py
import numpy as np
import polars
import pytest

from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.procedural import patient
from keyhole.endovascular.twin_files import load_twin
from keyhole.errors import InputError
from keyhole.learning import lerobot, lerobot_reading, recording
from keyhole.learning.contract import CATHETER
from test_commands import keyhole  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning")
VIDEO = "observation.images.fluoroscopy"


def numbered(first, steps, success=True):
    """An episode in which every value, and every image's grey, is the frame's number in the dataset."""
    n = np.arange(first, first + steps)
    groups = {group: np.tile(n[:, None], len(names)).astype(np.float32) for group, names in CATHETER.groups.items()}
    images = np.broadcast_to(8 * n[:, None, None, None], (steps, 32, 48, 3)).astype(np.uint8)
    actions = np.tile(n[:, None] / 1000, 4)
    return recording.Recording(CATHETER, "teleop", success, f"p{first}", actions, groups, {"fluoroscopy": images})


@pytest.fixture
def episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot, "FILE_FRAMES", 20)
    recording.write(tmp_path / "a.hdf5", [numbered(0, 7), numbered(20, 3, success=False), numbered(7, 11)])
    recording.write(tmp_path / "b.hdf5", [numbered(18, 9)])
    return tmp_path / "a.hdf5", tmp_path / "b.hdf5"


def test_each_recorded_action_follows_the_observation_in_its_row(keyhole):
    _, result = keyhole(
        "collect", "catheter_arm", "--episodes", 1, "--max-steps", 12, "--images", 64, "--keep-failures"
    )
    with h5py.File(result["file"]) as file:
        assert dict(file["data"].attrs).items() >= {"workflow": "endoluminal_navigation_arm", "total": 1}.items()
        demo = file["data/demo_0"]
        actions, joints = demo["actions"][()], demo["obs/joint_pos"][()]
        assert (demo.attrs["num_samples"], demo.attrs["success"], joints.shape) == (12, False, (12, 11))
        assert demo["obs/fluoroscopy"].shape == (12, 64, 64, 3) and demo["obs/fluoroscopy"].chunks == (1, 64, 64, 3)
        assert demo["obs/fluoroscopy_attenuation"].dtype == np.float32 and demo["diagnostics/tip_world_m"].shape == (
            12,
            3,
        )
    # Rotation and bend are the integrals of their rates, so row t + 1 is row t moved on by action t.
    assert not joints[0, :3].any() and np.abs(actions[:, 1:3]).max() > 0.1
    assert np.diff(joints[:, 1:3], axis=0) == pytest.approx(actions[:-1, 1:3] / 30, abs=1e-6)
    status, result = keyhole("collect", "catheter", "--episodes", 1, "--max-steps", 3)
    assert (status, result["recorded"]) == (1, 0)


def test_noise_disturbs_the_catheter_but_not_what_is_imitated(keyhole):
    arguments = ("collect", "catheter", "--episodes", 1, "--max-steps", 5, "--keep-failures")
    files = [Path(keyhole(*arguments, "--noise", noise)[1]["file"]) for noise in (0, 0.5)]
    with recording.read(files) as (clean, noisy):
        assert (noisy.lessons[0] == clean.actions[0]).all() and (noisy.actions[0] != clean.actions[0]).any()
        assert not noisy.actions[:, 3].any()


def test_v3_has_every_frame_where_its_metadata_says(keyhole, episodes):
    status, result = keyhole("dataset", "export", *episodes, "--out", "set")
    assert (status, result["episodes"], result["frames"], result["anatomies"]) == (0, 3, 27, 3)
    info, rows = json.loads(Path("set/meta/info.json").read_text()), polars.read_parquet("set/meta/episodes/*/*")
    assert info["features"]["observation.state"]["shape"] == [9] and rows["data/file_index"].to_list() == [0, 0, 1]
    for row in rows.iter_rows(named=True):
        place = {"chunk_index": 0, "file_index": row["data/file_index"], "video_key": VIDEO}
        table = polars.read_parquet("set/" + info["data_path"].format(**place)).filter(
            episode_index=row["episode_index"]
        )
        numbers = np.arange(row["dataset_from_index"], row["dataset_to_index"])
        assert (table["index"].to_numpy() == numbers).all() and (
            numbers == table["observation.state"].to_numpy().T
        ).all()
        with av.open("set/" + info["video_path"].format(**place)) as video:
            greys = {round(frame.time, 4): frame.to_ndarray(format="rgb24").mean() for frame in video.decode(video=0)}
        shown = [greys[round(row[f"videos/{VIDEO}/from_timestamp"] + t, 4)] for t in table["timestamp"]]
        assert shown == pytest.approx(8 * numbers, abs=3)
    stats, greys = json.loads(Path("set/meta/stats.json").read_text()), 8 * np.arange(27) / 255
    assert stats["observation.state"]["std"][0] == pytest.approx(np.arange(27).std())
    assert [stats[VIDEO][name][0][0][0] for name in ("mean", "std", "max")] == pytest.approx(
        [greys.mean(), greys.std(), greys.max()]
    )


@pytest.mark.parametrize("layout", ["v3.0", "v2.1"])
def test_an_export_reads_back_and_keeps_an_earlier_one(keyhole, episodes, layout):
    for _ in range(2):
        keyhole("dataset", "export", *episodes, "--format", layout, "--out", "set")
    Path("data").mkdir()
    assert "choose another folder" in keyhole("dataset", "export", *episodes, "--out", ".")[1]
    found = lerobot_reading.read(Path("set"))
    assert [e.anatomy for e in found] == ["p0", "p7", "p18"] and Path("set/earlier_1/meta/info.json").exists()
    assert np.concatenate([e.groups["guidance"][:, 0] for e in found]).tolist() == list(range(27))
    assert [frame.mean() for e in found for frame in e.images["fluoroscopy"]] == pytest.approx(8 * np.arange(27), abs=3)


def test_v2_has_groots_groups(keyhole):
    keyhole(
        "collect", "catheter_arm", "--episodes", 1, "--max-steps", 3, "--images", 32, "--keep-failures", "--out", "a"
    )
    assert "none of its 1 episodes succeeded" in keyhole("dataset", "export", "a")[1]
    keyhole("dataset", "export", "a", "--format", "v2.1", "--keep-failures", "--out", "set")
    modality = json.loads(Path("set/meta/modality.json").read_text())
    spans = {
        kind: {name: (at["start"], at["end"]) for name, at in modality[kind].items()} for kind in ("state", "action")
    }
    assert spans["state"] == {"catheter": (0, 3), "carm": (3, 4), "arm": (4, 11), "target": (11, 14), "route": (14, 16)}
    assert spans["action"] == {"catheter": (0, 3), "carm": (3, 4)}
    assert modality["video"] == {"fluoroscopy": {"original_key": VIDEO}}
    assert {"q01", "q99"} <= json.loads(Path("set/meta/stats.json").read_text())["action"].keys()


@pytest.mark.skipif("KEYHOLE_LEROBOT_PYTHON" not in os.environ, reason="names a Python 3.12 that has lerobot[dataset]")
@pytest.mark.parametrize("layout", ["v3.0", "v2.1"])
def test_lerobot_itself_loads_the_export(keyhole, episodes, layout, tmp_path):
    keyhole("dataset", "export", *episodes, "--format", layout, "--instruction", "Go", "--out", "set")
    python, offline = os.environ["KEYHOLE_LEROBOT_PYTHON"], {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    if layout == "v2.1":
        convert = [
            "lerobot.scripts.convert_dataset_v21_to_v30",
            "--repo-id=local/set",
            "--root=set",
            "--push-to-hub=false",
        ]
        subprocess.run([python, "-m", *convert], env=offline, check=True)
    code = f"""
import json
from lerobot.datasets.lerobot_dataset import LeRobotDataset
rows = LeRobotDataset("local/set", root="set", video_backend="pyav")
print(json.dumps([[float(rows[k][key].mean()) for key in ("observation.state", "action", "{VIDEO}")] for k in range(len(rows))]))
assert rows[26]["task"] == "Go"
"""  # noqa: E501
    printed = subprocess.run([python, "-c", code], env=offline, check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(printed) / np.array([1, 1e-3, 8 / 255]) == pytest.approx(
        np.tile(np.arange(27), (3, 1)).T, abs=0.4
    )


def i4h_twin(folder, twin):
    """Its centreline as a bare skeleton, with no named ends."""
    folder.mkdir(parents=True)
    line, blank = twin.centreline, np.ones((2, 2, 2), np.float32)
    arrays = {"attenuation_volume": blank, "vessel_mask": blank, "centerline_edges": line.edges}
    arrays |= {"centerline_points": line.points * 1000, "centerline_radii": line.radii * 1000}
    for key, array in arrays.items():
        np.save(folder / f"{key}.npy", array)
    transforms = {"voxel_to_patient_mm": np.eye(4).tolist(), "world_from_patient_m": twin.world_from_patient.tolist()}
    manifest = {"schema_version": 1, "patient_id": twin.name, "coordinate_frame": "DICOM_LPS", "transforms": transforms}
    (folder / "patient_twin.yaml").write_text(json.dumps(manifest | {"artifacts": {k: f"{k}.npy" for k in arrays}}))


def i4h_file(folder, seed, channels=4):
    """A straight push, as the i4h runner stores it. Returns what Keyhole's own simulation observed before each step."""
    i4h_twin(folder / "twin", patient(seed))
    episode = Navigation(replace(load_twin(folder / "twin"), make_lumen=patient(seed).make_lumen))
    actions, states, tips = np.outer(np.arange(1, 7), [0.01, 0.1, 0, 0.05]), [], []
    for action in actions:
        episode.step(action)
        states.append(episode.state), tips.append(episode.tip)
    kept = [0, 1, 2, 3] if channels == 4 else [0, 1, 3]
    images = np.zeros((6, 8, 8, 3), np.uint8)
    images[:, :, 0] = np.arange(1, 7)[:, None, None]
    (folder / "run.json").write_text(json.dumps({"patient_twin": "twin/patient_twin.yaml"}))
    with h5py.File(folder / "demos.hdf5", "w") as file:
        file.create_group("data/_attempt")
        demo = file.create_group("data/demo_10")
        demo.attrs.update(success=True, mode="teleop")
        demo["actions" if channels == 4 else "obs/actions"] = actions[:, kept].astype(np.float32)
        demo["obs/joint_pos"], demo["diagnostics/tip_world_m"] = np.array(states)[:, kept], tips
        demo["diagnostics/tip_target_distance_m"] = np.linalg.norm(np.array(states)[:, 4:7], axis=1)
        demo["obs/fluoroscopy"], demo["obs/fluoroscopy_attenuation"] = images, images[..., :1].astype(np.float32)
    return actions, np.array(states)


def test_import_shifts_mirrors_and_gives_each_patient_its_own_route(keyhole, tmp_path):
    truths = [i4h_file(tmp_path / "one", 1), i4h_file(tmp_path / "two", 2, channels=3)]
    assert "dataset import" in keyhole("dataset", "export", "one/demos.hdf5")[1]
    assert keyhole("dataset", "inspect", "one/demos.hdf5")[1]["episodes"] == 1
    _, result = keyhole("dataset", "import", "one", "two/demos.hdf5")
    with recording.read([Path(result["file"])]) as found:
        for episode, (actions, states) in zip(found, truths, strict=True):
            assert episode.actions == pytest.approx(actions[1:])
            assert np.hstack([episode.groups[group] for group in CATHETER.served]) == pytest.approx(
                states[:-1], abs=1e-6
            )
            for frames in episode.images.values():
                assert frames[:, 0, -1].reshape(5, -1)[:, 0].tolist() == [1, 2, 3, 4, 5] and not frames[:, :, 0].any()
    _, result = keyhole("dataset", "import", "one", "--alignment", "before")
    with recording.read([Path(result["file"])]) as (episode,):
        assert episode.actions == pytest.approx(truths[0][0])
    assert "mm from the route of" in keyhole("dataset", "import", "one", "--twin", "two/twin")[1]
    assert "it was not aimed at" in keyhole("dataset", "import", "one", "--goal", "end_2")[1]
    assert (
        "can choose from catheter,carm,target,route"
        in keyhole("train", "clone", result["file"], "--inputs", "state")[1]
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("actions", np.full((7, 4), np.nan), "actions is not finite in row 0"),
        ("obs/route", np.zeros((6, 2)), "has 6 rows, and the actions have 7"),
        ("obs/joint_pos", np.zeros((7, 5)), "expected 4 columns"),
        ("obs/fluoroscopy", np.zeros((7, 8, 8)), "must be uint8"),
        ("obs/target", h5py.ExternalLink("b.hdf5", "data/demo_0/obs/target"), "links to elsewhere"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(episodes, name, value, cause):
    with h5py.File(episodes[0], "r+") as file:
        del file[f"data/demo_0/{name}"]
        file[f"data/demo_0/{name}"] = value
    with pytest.raises(InputError, match=f"a.hdf5.*{cause}"), recording.read(episodes):
        pass


def test_a_cut_off_file_is_refused(keyhole, episodes):
    episodes[0].write_bytes(episodes[0].read_bytes()[:5000])
    assert "a.hdf5: not a readable HDF5 file" in keyhole("dataset", "inspect", episodes[0])[1]
