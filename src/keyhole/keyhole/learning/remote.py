"""Clients of policy servers: GR00T's, on ZeroMQ, and openpi's, on WebSocket. Both pack with msgpack."""

import io
import os
from collections.abc import Sized
from typing import Any
from urllib.parse import SplitResult, urlsplit

import msgpack
import numpy as np

from keyhole.errors import InputError, unknown
from keyhole.learning.checkpoint import resized
from keyhole.learning.contract import Array, Contract, Observation, PolicyError, joined

TOKEN = "KEYHOLE_POLICY_TOKEN"
MAX_REPLY_BYTES, MAX_REPLY_ITEMS = 64_000_000, 100_000
GROOT_PORT, OPENPI_PORT = 5555, 8000
GROOT_PIXELS, OPENPI_PIXELS = 256, 224


def _array(data: bytes, kind: Any, shape: Any) -> Array:
    if not isinstance(kind, str) or np.dtype(kind).kind not in "fiub":
        raise ValueError("an array is not of numbers")  # msgpack-numpy would unpickle an array of objects
    return np.frombuffer(data, kind).reshape(shape)


def _decoded(item: dict[Any, Any]) -> Any:
    """An array in any of the three encodings."""
    if item.get("__ndarray_class__"):
        return np.lib.format.read_array(io.BytesIO(item["as_npy"]), allow_pickle=False)
    if b"nd" in item:
        return _array(item[b"data"], None if item.get(b"kind") else item[b"type"], item.get(b"shape", ()))
    if b"__ndarray__" in item:
        return _array(item[b"data"], item[b"dtype"], item[b"shape"])
    return item


def _unpacked(data: bytes, address: str) -> Any:
    items = 0

    def counted(container: Sized) -> Any:
        """A byte of msgpack can become 64 of Python's."""
        nonlocal items
        if (items := items + len(container)) > MAX_REPLY_ITEMS:
            raise ValueError(f"it is over the limit of {MAX_REPLY_ITEMS:,} items")
        return container

    try:
        return msgpack.unpackb(
            data,
            object_hook=lambda item: _decoded(counted(item)),
            list_hook=counted,
            max_array_len=MAX_REPLY_ITEMS // 10,
            max_map_len=MAX_REPLY_ITEMS // 10,
        )
    except Exception as error:  # msgpack and NumPy's header parser raise whatever they meet
        raise PolicyError(f"{address}: the server's answer cannot be read: {error!r}") from None


def _as_npy(array: Array) -> dict[Any, Any]:
    np.save(data := io.BytesIO(), array, allow_pickle=False)
    return {"__ndarray_class__": True, "as_npy": data.getvalue()}


def _as_msgpack_numpy(array: Array) -> dict[Any, Any]:
    return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}


def _as_openpi(array: Array) -> dict[Any, Any]:
    return {b"__ndarray__": True, b"dtype": array.dtype.str, b"shape": array.shape, b"data": array.tobytes()}


class Groot:
    """The server's modality configuration says what it is sent, and which of GR00T's two encodings it speaks."""

    def __init__(self, url: SplitResult, contract: Contract, timeout_s: float, instruction: str) -> None:
        self._address, self._contract, self._instruction = url.geturl(), contract, instruction
        self._endpoint, self._timeout_s = f"tcp://{url.netloc}" + f":{GROOT_PORT}" * (url.port is None), timeout_s
        self._socket: Any = None
        self._encode = _as_msgpack_numpy
        configs = self._call("get_modality_config")
        try:
            self._keys = {kind: list(config["as_json"]["modality_keys"]) for kind, config in configs.items()}
            history = [
                kind for kind in self._keys if kind != "action" and configs[kind]["as_json"]["delta_indices"] != [0]
            ]
            if "__ModalityConfig_class__" in configs["action"]:
                self._encode = _as_npy
        except (AttributeError, KeyError, TypeError):
            raise PolicyError(f"{self._address}: the server gave no modality configuration of GR00T's") from None
        if history:
            raise PolicyError(f"{self._address}: the model wants past {history[0]}, and only the present is sent")
        for kind, known in (
            ("video", [contract.camera]),
            ("state", contract.groups),
            ("action", contract.action_groups),
        ):
            for key in self._keys.setdefault(kind, []):
                if key not in list(known):
                    raise PolicyError(f"{self._address}: not a model of {contract.task}: {unknown(kind, key, known)}")
        if missing := [group for group in contract.action_groups if group not in self._keys["action"]]:
            raise PolicyError(f"{self._address}: the model gives no action for {', '.join(missing)}")
        self.inputs = (*self._keys["state"], *self._keys["video"])
        self.pixels = GROOT_PIXELS * bool(self._keys["video"])

    def _call(self, endpoint: str, **data: Any) -> Any:
        import zmq

        request = {"endpoint": endpoint} | ({"data": data} if data else {})
        request |= {"api_token": os.environ[TOKEN]} if TOKEN in os.environ else {}
        try:
            if self._socket is None:
                socket: Any = zmq.Context.instance().socket(zmq.REQ)
                self._socket = socket
                socket.rcvtimeo = socket.sndtimeo = max(1, round(self._timeout_s * 1e3))
                socket.linger, socket.maxmsgsize, socket.ipv6 = 0, MAX_REPLY_BYTES, "[" in self._endpoint
                socket.connect(self._endpoint)
            self._socket.send(msgpack.packb(request, default=self._encode))
            answer = self._socket.recv()
        except zmq.ZMQError as error:
            self.close()  # or the late answer would be taken for the next request's
            cause = f"no answer within {self._timeout_s:g} s" if isinstance(error, zmq.Again) else error
            raise PolicyError(f"{self._address}: {cause}") from None
        reply = {"error": "no cause given"} if answer == b"ERROR" else _unpacked(answer, self._address)
        if isinstance(reply, dict) and "error" in reply:
            raise PolicyError(f"{self._address}: the server failed: {str(reply['error'])[:500]!r}")
        return reply

    def reset(self, seed: int) -> None:
        self._call("reset", options=None)

    def __call__(self, observation: Observation) -> Array:
        parts = self._contract.split(observation)
        sent = {
            "video": {key: parts[key][None, None] for key in self._keys["video"]},
            "state": {key: parts[key][None, None].astype(np.float32) for key in self._keys["state"]},
            "language": {key: [[self._instruction]] for key in self._keys.get("language", [])},
        }
        reply = self._call("get_action", observation=sent, options=None)
        try:
            groups = self._contract.action_groups
            return np.hstack(
                [reply[0][group].reshape(reply[0][group].shape[1], len(groups[group])) for group in groups]
            )
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise PolicyError(f"{self._address}: the answer is no chunk of {self._contract.task}: {error!r}") from None

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


class Openpi:
    pixels = GROOT_PIXELS  # rendered as in a dataset, then scaled down as in openpi's training

    def __init__(self, url: SplitResult, contract: Contract, timeout_s: float, instruction: str) -> None:
        self._address, self._contract, self._instruction = url.geturl(), contract, instruction
        scheme, port = url.scheme.replace("openpi", "ws"), f":{OPENPI_PORT}" * (url.scheme == "openpi" and not url.port)
        self._endpoint, self._timeout_s = f"{scheme}://{url.netloc}{port}{url.path}", timeout_s
        self._socket: Any = None
        self.inputs = (*contract.served, contract.camera)
        self._call(None)

    def _call(self, request: dict[str, Any] | None) -> Any:
        from websockets import WebSocketException
        from websockets.sync.client import connect

        try:
            if self._socket is None:
                self._socket = connect(
                    self._endpoint,
                    additional_headers={"Authorization": f"Api-Key {os.environ[TOKEN]}"}
                    if TOKEN in os.environ
                    else None,
                    compression=None,
                    proxy=None,
                    max_size=MAX_REPLY_BYTES,
                    open_timeout=self._timeout_s,
                    close_timeout=0.1,
                    ping_interval=None,  # the server answers no ping while it infers
                )
                self._socket.recv(self._timeout_s)  # its metadata
            if request is None:
                return None
            self._socket.send(msgpack.packb(request, default=_as_openpi))
            answer = self._socket.recv(self._timeout_s)
        except (OSError, WebSocketException) as error:
            self.close()
            cause = f"no answer within {self._timeout_s:g} s" if isinstance(error, TimeoutError) else error
            raise PolicyError(f"{self._address}: {cause}") from None
        if isinstance(answer, str):
            self.close()
            raise PolicyError(f"{self._address}: the server failed: {answer.strip()[-500:]!r}")
        return _unpacked(answer, self._address)

    def reset(self, seed: int) -> None:
        """The protocol has no such call."""

    def __call__(self, observation: Observation) -> Array:
        parts = self._contract.split(observation)
        request = {
            "observation/state": joined(parts, self._contract.served),
            "observation/image": resized(parts[self._contract.camera], OPENPI_PIXELS),
            "prompt": self._instruction,
        }
        reply = self._call(request)
        if not isinstance(reply, dict) or "actions" not in reply:
            raise PolicyError(f"{self._address}: the server's answer has no `actions`")
        return reply["actions"]

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


SCHEMES: dict[str, type[Groot | Openpi]] = {"groot": Groot, "tcp": Groot, "openpi": Openpi, "ws": Openpi, "wss": Openpi}


def connect(address: str, contract: Contract, timeout_s: float, instruction: str | None = None) -> Groot | Openpi:
    try:
        url = urlsplit(address)
        if url.username is not None:
            raise InputError(
                f"{url.scheme}://{url.hostname}: an address is shown in reports; put the secret in {TOKEN}"
            )
        if url.scheme not in SCHEMES:
            raise InputError(f"{address}: {unknown('kind of server', url.scheme, SCHEMES)}")
        if not url.hostname or url.port == 0:
            raise ValueError
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{address}: expected groot://HOST:PORT or openpi://HOST:PORT") from None
    return SCHEMES[url.scheme](url, contract, timeout_s, instruction or contract.instruction)
