"""The catheter's and learning's readers: small files that declare huge sizes, and seeded properties."""

import io
import json
from pathlib import Path

import h5py
import msgpack
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pyarrow import parquet

from keyhole.endovascular.channels import ACTION_LIMITS, ACTION_NAMES
from keyhole.errors import InputError
from keyhole.learning import lerobot, lerobot_reading, recording, remote
from keyhole.learning.checkpoint import Checkpoint, Description
from keyhole.learning.contract import CATHETER
from keyhole.loop.catheter_traces import read_script
from test_learning_data import numbered

FEW = settings(max_examples=40)
VALUES = st.recursive(
    st.none() | st.integers(-3, 70) | st.floats() | st.sampled_from(["", "catheter", "route", "<f4", "O"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["route", "step"]), inner),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("limits")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("diagnostics/x", {"shape": (100_000, 4096), "dtype": "f8"}, "over the limit of 20 times"),
        ("obs/fluoroscopy", {"shape": (100_000, 2048, 2048, 3), "dtype": "u1"}, "over the limit of 1100 times"),
        ("diagnostics/x", {"shape": (100_000,), "maxshape": (None,), "chunks": (10**8,), "dtype": "f8"}, "chunks over"),
    ],
)
def test_a_recording_that_declares_more_than_it_holds_is_refused(tmp_path, name, options, cause):
    recording.write(path := tmp_path / "a.hdf5", [numbered(0, 1)])
    with h5py.File(path, "r+") as file:
        demo = file["data/demo_0"]
        del demo["obs/fluoroscopy"]
        for key in ("actions", *(f"obs/{key}" for key in demo["obs"])):
            demo.create_dataset(key, (100_000, demo.pop(key).shape[1]), "f4")
        demo.create_dataset(name, **options)
    assert path.stat().st_size < 50_000
    with pytest.raises(InputError, match=f"a.hdf5.*{cause}"), recording.read([path]):
        pass


def test_a_dataset_with_a_huge_table_or_another_video_is_refused(tmp_path):
    lerobot.export([numbered(0, 3)], tmp_path, "v3.0")
    info = json.loads((tmp_path / "meta/info.json").read_text())
    info["features"]["observation.images.fluoroscopy"]["shape"] = [64, 64, 3]
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    with pytest.raises(InputError, match="file-000.mp4: .*not of the size"):
        list(lerobot_reading.read(tmp_path)[0].images["fluoroscopy"])
    parquet.write_table(pa.table({"action": np.zeros(11_000_000, bool)}), tmp_path / "data/chunk-000/file-000.parquet")
    with pytest.raises(InputError, match="file-000.parquet: over the limit"):
        lerobot_reading.read(tmp_path)


def test_a_reply_that_unpacks_to_much_more_is_refused():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**13,)})
    for reply in ([[[]] * 1000] * 1000, [0] * 10**6, {"__ndarray_class__": True, "as_npy": header.getvalue()}):
        with pytest.raises(InputError, match="server: the server's answer cannot be read"):
            remote._unpacked(msgpack.packb(reply), "server")


@given(st.binary(max_size=40) | st.builds(msgpack.packb, VALUES), VALUES, VALUES)
def test_any_reply_gives_actions_within_their_limits_or_is_refused(data, kind, shape):
    array = {b"__ndarray__": True, b"dtype": kind, b"shape": shape, b"data": data}
    for reply in (data, msgpack.packb(array)):
        try:
            rows = CATHETER.checked(remote._unpacked(reply, "server"), "server")
        except InputError as error:
            assert str(error).startswith("server: ")
        else:
            assert (np.abs(rows) <= CATHETER.limits).all()


@given(st.sampled_from(list(Description.model_fields)), VALUES)
def test_a_checkpoint_with_any_field_changed_acts_within_its_limits_or_is_refused(key, value):
    from safetensors.numpy import save

    about = {"version": 1, "task": "catheter", "inputs": {"route": CATHETER.groups["route"]}, "chunk": 1}
    about |= {"mean": [0, 0], "spread": [1, 1], "actions": CATHETER.actions, "limits": CATHETER.limits, "channels": [0]}
    shapes = {"dense0": (2, 4), "dense1": (2, 2), "dense2": (1, 2)}
    tensors = {f"{name}.weight": np.ones(shape) for name, shape in shapes.items()}
    tensors |= {f"{name}.bias": np.ones(shape[0]) for name, shape in shapes.items()}
    try:
        checkpoint = Checkpoint.parse(save(tensors, {"keyhole": json.dumps(about | {key: value})}), Path("policy"))
        checkpoint.description.require(CATHETER, "policy")
    except InputError as error:
        assert str(error).startswith("policy: ")
    else:
        assert (np.abs(checkpoint.actions({"route": np.ones((1, 2))})) <= CATHETER.limits).all()


@FEW
@given(arrays(st.sampled_from(["u1", "<f4", ">f4"]), st.tuples(*[st.integers(1, 5)] * 3)))
def test_hdf5s_own_filters_read_back_any_frames(frames):
    episode = numbered(0, len(frames))
    episode.images = {"any": frames[:, ::-1]}
    with h5py.File(io.BytesIO(recording.packed(episode))) as file:
        assert np.array_equal(file["demo/obs/any"], frames[:, ::-1], equal_nan=True)


@FEW
@given(
    st.lists(st.tuples(st.integers(1, 90), *[st.floats(-1, 1)] * 4), min_size=1, max_size=5),
    st.permutations(range(5)),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_script_gives_each_step_its_rows_velocities_however_it_is_saved(folder, rows, order, marks, end):
    steps, actions = np.array(rows)[:, 0].astype(int), np.array(rows)[:, 1:] * ACTION_LIMITS
    numbers = np.column_stack([np.cumsum(steps) / 30, actions]).tolist()
    lines = [["T", *ACTION_NAMES], *([repr(value).replace(".", marks[1]) for value in row] for row in numbers)]
    (path := folder / "script.csv").write_bytes(
        end.join(marks[0].join(line[k] for k in order) for line in lines).encode("utf-8-sig")
    )
    script = read_script(path)
    taken = [script.actions[script.row(step + 1)] for step in range(steps.sum())]
    assert np.array_equal(taken, np.repeat(actions, steps, axis=0))
