"""The clients, against servers on loopback that speak each protocol."""

import io
import pickle
import threading
from contextlib import closing, contextmanager

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq
from websockets.sync.server import serve

from keyhole.errors import InputError
from keyhole.learning import remote
from keyhole.learning.contract import CATHETER, CATHETER_ARM, PolicyError

PATIENCE_S = 60  # only ever waited out by a test that fails
CHUNK = np.arange(64, dtype=np.float32).reshape(16, 4) / 1000
OBSERVATION = {
    "state": np.arange(15, dtype=np.float32),
    "arm": -np.arange(7, dtype=np.float32),
    "fluoroscopy": np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8),
}
KEYS = {
    "video": ["fluoroscopy"],
    "state": ["catheter", "carm", "target", "route"],
    "action": ["catheter", "carm"],
    "language": ["annotation.human.task_description"],
}


def as_npy(array):
    np.save(data := io.BytesIO(), array)
    return {"__ndarray_class__": True, "as_npy": data.getvalue()}


def from_npy(item):
    return np.load(io.BytesIO(item["as_npy"])) if "as_npy" in item else item


@contextmanager
def groot(answers, newer=True, keys=KEYS):
    """Each `get_action` takes the next of `answers`. None is one that is withheld until the next request."""
    marker = "__ModalityConfig__" if newer else "__ModalityConfig_class__"
    configs = {kind: {marker: True, "as_json": {"delta_indices": [0], "modality_keys": v}} for kind, v in keys.items()}
    encode, decode = (msgpack_numpy.encode, msgpack_numpy.decode) if newer else (as_npy, from_npy)
    socket, requests, done = zmq.Context.instance().socket(zmq.ROUTER), [], threading.Event()
    port = socket.bind_to_random_port("tcp://127.0.0.1")

    def run():
        late = None
        while not done.is_set():
            if socket.poll(20):
                *sender, data = socket.recv_multipart()
                requests.append(request := msgpack.unpackb(data, object_hook=decode))
                if late:
                    socket.send_multipart([*late, msgpack.packb({"error": "this answer is late"})])
                answer = {"get_modality_config": configs, "reset": {}}.get(request["endpoint"], ...)
                answer = answers.pop(0) if answer is ... else answer
                late = sender if answer is None else None
                if answer is not None:
                    socket.send_multipart([*sender, msgpack.packb(answer, default=encode)])

    (thread := threading.Thread(target=run)).start()
    try:
        yield f"groot://127.0.0.1:{port}", requests
    finally:
        done.set(), thread.join(), socket.close(0)


GOOD = [{"carm": CHUNK[None, :, 3:], "catheter": CHUNK[None, :, :3]}, {}]


@pytest.mark.parametrize("newer", [True, False])
def test_groot_gets_its_groups_in_its_own_encoding(newer, monkeypatch):
    monkeypatch.setenv(remote.TOKEN, "secret")
    with (
        groot([GOOD], newer) as (address, requests),
        closing(remote.connect(address, CATHETER_ARM, PATIENCE_S)) as policy,
    ):
        policy.reset(0)
        assert (policy(OBSERVATION) == CHUNK).all() and policy.pixels == 256
    sent = requests[-1]["data"]["observation"]
    assert [request["api_token"] for request in requests] == ["secret"] * 3
    assert (sent["video"]["fluoroscopy"] == OBSERVATION["fluoroscopy"][None, None]).all()
    state = {"catheter": [[[0, 1, 2]]], "carm": [[[3]]], "target": [[[4, 5, 6]]], "route": [[[7, 8]]]}
    assert {key: value.tolist() for key, value in sent["state"].items()} == state
    assert sent["state"]["route"].dtype == np.float32
    assert sent["language"] == {"annotation.human.task_description": [[CATHETER.instruction]]}


def test_a_late_answer_is_never_taken_for_the_next():
    with groot([None, GOOD]) as (address, requests), closing(remote.connect(address, CATHETER, PATIENCE_S)) as policy:
        policy._socket.rcvtimeo, policy._socket.linger = 1, -1  # so that the request still arrives
        with pytest.raises(PolicyError, match="no answer within"):
            policy(OBSERVATION)
        while len(requests) < 2:
            threading.Event().wait(0.01)
        assert (policy(OBSERVATION) == CHUNK).all()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("an answer was unpickled",)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"error": "out of memory"}, "the server failed: 'out of memory'"),
        ([{"catheter": CHUNK[None], "carm": CHUNK[None]}, {}], "no chunk of catheter"),
        ({b"nd": True, b"type": "|O", b"kind": b"O", b"shape": [1], b"data": pickle.dumps(Trap())}, "not of numbers"),
    ],
)
def test_a_bad_answer_is_refused(answer, cause):
    with (
        groot([answer]) as (address, _),
        closing(remote.connect(address, CATHETER, PATIENCE_S)) as policy,
        pytest.raises(PolicyError, match=cause),
    ):
        policy(OBSERVATION)


def test_another_robots_model_is_refused():
    with (
        groot([], keys=KEYS | {"state": ["single_arm"]}) as (address, _),
        pytest.raises(PolicyError, match="unknown state 'single_arm'"),
    ):
        remote.connect(address, CATHETER, PATIENCE_S)


def test_openpi_answers_fails_and_times_out(monkeypatch):
    monkeypatch.setenv(remote.TOKEN, "secret")
    chunk = {b"__ndarray__": True, b"data": CHUNK.tobytes(), b"dtype": "<f4", b"shape": [16, 4]}
    answers, requests = [msgpack.packb({"actions": chunk}), "Traceback: broken", None], []

    def handle(connection):
        connection.send(msgpack.packb({}))
        for data in connection:
            requests.append(msgpack.unpackb(data) | {"key": connection.request.headers["Authorization"]})
            if (answer := answers.pop(0)) is not None:
                connection.send(answer)

    with serve(handle, "127.0.0.1", 0, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        policy = remote.connect(f"openpi://127.0.0.1:{server.socket.getsockname()[1]}", CATHETER_ARM, PATIENCE_S, "Go")
        assert (policy(OBSERVATION) == CHUNK).all()
        with pytest.raises(PolicyError, match="the server failed: 'Traceback: broken'"):
            policy(OBSERVATION)
        policy._call(None)
        policy._timeout_s = 0.01
        with pytest.raises(PolicyError, match="no answer within 0.01 s"):
            policy(OBSERVATION)
    state = np.frombuffer(requests[0]["observation/state"][b"data"], "<f4")
    assert state.tolist() == [0, 1, 2, 3, *-np.arange(7), 4, 5, 6, 7, 8]
    assert requests[0]["observation/image"][b"shape"] == [224, 224, 3]
    assert (requests[0]["prompt"], requests[0]["key"]) == ("Go", "Api-Key secret")


@pytest.mark.parametrize("address", ["http://127.0.0.1", "groot://", "groot://127.0.0.1:x", "ws://me:secret@127.0.0.1"])
def test_a_bad_address_is_refused_without_showing_a_secret(address):
    with pytest.raises(InputError) as error:
        remote.connect(address, CATHETER, 1)
    assert "secret@" not in str(error.value)
