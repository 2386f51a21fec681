"""Episodes on Ray: a private instance on loopback, or the user's cluster."""

import ipaddress
import logging
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest import mock

from keyhole.errors import InputError
from keyhole.learning.campaign import MAX_POLICIES
from keyhole.learning.rollout import Job, Played, Player

# Ray reads these when it is imported. Despite its name, the second keeps it on loopback on Linux too.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
RETRIES, CONNECT_S = 3, 5.0
OBJECT_STORE_BYTES = 500_000_000


@contextmanager
def private() -> Iterator[None]:
    """Ray instances that start in this context stay on loopback, want a token, and ask nothing of any other host."""
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with (
        mock.patch.dict(os.environ, QUIET | LOOPBACK | token),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # in case Ray was imported earlier
        # With the dashboard and usage reporting both off, Ray's API server still asks three clouds' metadata
        # addresses where it runs. No setting stops that, and tasks do not need the server.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _on_loopback(address: str) -> bool:
    """Ray itself would try an address that does not answer for many minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit() and 0 < int(port) < 65536) or "/" in host:
        raise InputError(f"--address {address}: expected the HOST:PORT that `ray start --head` printed")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), CONNECT_S) as connection:
            return ipaddress.ip_address(connection.getpeername()[0]).is_loopback
    except OSError as error:
        raise InputError(f"--address {address}: no Ray cluster answers there: {error.strerror or error}") from None


@contextmanager
def connected(workers: int, address: str | None) -> Iterator[None]:
    surroundings: Any = private()
    if address:
        surroundings = mock.patch.dict(os.environ, QUIET | (LOOPBACK if _on_loopback(address) else {}))
    with surroundings:
        import ray

        own = {
            "num_cpus": workers,
            "num_gpus": 0,
            "include_dashboard": False,
            "object_store_memory": OBJECT_STORE_BYTES,
        }
        options: dict[str, Any] = {} if address else own
        try:
            ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **options)
        except (RuntimeError, ConnectionError, ray.exceptions.RayError) as error:
            raise InputError(f"Ray did not start{f' at {address}' if address else ''}: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()


@lru_cache(MAX_POLICIES)
def _player(job: Job) -> Player:
    return Player(job)


def _play(job: Job, index: int, folder: str) -> Played:
    if os.path.isdir(folder):  # noqa: PTH112  (relative names mean what they did to the driver)
        os.chdir(folder)
    return _player(job).play(index)


def play(jobs: Sequence[Job], todo: Sequence[tuple[int, int]]) -> Iterator[tuple[int, Played]]:
    """Yields each job's number with an episode, as they end. One whose worker dies is run again."""
    import ray

    remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_play)
    shared, waiting = [ray.put(job) for job in jobs], list(reversed(todo))
    running: dict[Any, tuple[int, int]] = {}
    while waiting or running:
        while waiting and len(running) < 2 * max(1, ray.cluster_resources().get("CPU", 1)):
            number, index = waiting.pop()
            running[remote.remote(shared[number], index, os.getcwd())] = number, index  # noqa: PTH109
        (ready,), _ = ray.wait(list(running))
        number, index = running.pop(ready)
        try:
            played = ray.get(ready)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise InputError(
                cause if isinstance(cause, InputError) else f"episode {index} failed on Ray: {error}"
            ) from None
        yield number, played
