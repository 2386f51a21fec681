"""The whole graph under load for `KEYHOLE_SOAK_S`, beside a second simulation, while nodes are killed."""

import contextlib
import itertools
import subprocess
import sys
import threading
import time

import msgspec
import numpy as np
import polars
import psutil
import viser
from websockets.sync.client import connect

import rig
from graphs import SOAK_S, Graph, hostile_script, write_cell
from test_operating import console_port

CELL = {
    "arms": {"a": rig.arm(backend="mujoco")},
    "anatomy": {"liver": {"phantom": "liver", "pose": {"xyz": [0.5, 0, 0.04]}}},
}
# viser counts a tab as a viewer only once it has said where its camera is.
CAMERA = {"type": "ViewerCameraMessage", "wxyz": (1.0, 0.0, 0.0, 0.0), "fov": 1.0, "near": 0.01, "far": 10.0}
CAMERA |= {"position": (1.0, 1.0, 1.0), "look_at": (0.0, 0.0, 0.0), "up_direction": (0.0, 0.0, 1.0)}
CAMERA |= {"image_height": 600, "image_width": 800}
MAX_GROWTH_BYTES = 5e6
ROUND_S = 120


@contextlib.contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            yield
        finally:
            hog.kill()


def open_tab(graph):
    """Takes all that the console sends, until the console ends."""
    options = {"subprotocols": [f"viser-v{viser.__version__}"], "proxy": None, "max_size": None, "open_timeout": 100}

    def read(tab, sizes):
        with tab, contextlib.suppress(Exception):
            sizes.extend(map(len, tab))

    def loads():
        """The port opens before the console is built, and a page from then is reloaded."""
        tab, sizes = connect(f"ws://127.0.0.1:{console_port(graph)}/", **options), []
        tab.send(msgspec.msgpack.encode(CAMERA))
        threading.Thread(target=read, args=(tab, sizes), daemon=True).start()
        end_s = time.monotonic() + 30
        graph.until(lambda: len(sizes) > 20 or time.monotonic() > end_s)
        return len(sizes) > 20  # the scene comes in about ten, and the plots then twice a second

    graph.until(loads, "the console's updates")


def operate(graph, random, seconds):
    end_s = time.monotonic() + seconds
    while time.monotonic() < end_s:
        graph.aim("a", rig.PORT + random.uniform([-0.06, -0.06, -0.16], [0.06, 0.06, -0.04]))
        graph.pause(random.uniform(0.3, 2))
        graph.status("a")


def kill_and_await(graph, name):
    (victim := graph.nodes()[name]).kill()
    graph.until(lambda: graph.nodes().get(name, victim) != victim, f"a new {name}")


def crash_a_second_simulation(folder, victim):
    with Graph(folder, "sim", write_cell(folder, CELL), "--script", hostile_script(folder, rig.PORT)) as other:
        other.status("a", state="following")
        other.pause(1)
        other.nodes()[victim].kill()
        score = other.finish()
    assert f"the {victim} node died of SIGKILL" in score["failures"] and score["arms"]["a"]["min_clearance"] > 0.0037


def test_viewers_come_back_and_nothing_is_violated_lost_or_left(tmp_path):
    random, began_s, memory = np.random.default_rng(0), time.monotonic(), []
    others = set(psutil.Process().children(recursive=True))
    with busy_core(), Graph(tmp_path, "sim", write_cell(tmp_path, CELL), "--teleop") as graph:
        open_tab(graph)
        for k, victim in enumerate(itertools.cycle(["controller", "simulator", "recorder", "script"])):
            graph.aim("a", [0.5, 0, 0])
            graph.status("a", lambda status: status.clearance < 0.005)
            crash_a_second_simulation(tmp_path / f"other_{k}", victim)
            for name in ("console", "scene", "handheld"):
                kill_and_await(graph, name)
            open_tab(graph)
            if time.monotonic() - began_s > SOAK_S / 2:
                break
            operate(graph, random, min(ROUND_S, SOAK_S / 2))
        for _ in range(4):  # nothing is killed now, so that a leak in any node would show
            operate(graph, random, SOAK_S / 8)
            memory.append({name: node.memory_full_info().uss for name, node in graph.nodes().items()})
            print({name: round(size / 1e6, 1) for name, size in memory[-1].items()})
        score = graph.finish(interrupt=True)
    print(k + 1, "rounds;", score)
    assert score["failures"] == [] and set(psutil.Process().children(recursive=True)) <= others
    assert {name: size for name, size in memory[-1].items() if size > memory[1][name] + MAX_GROWTH_BYTES} == {}
    t_s = polars.read_csv(graph.out / "traces/a.csv", columns=["t"])["t"].to_numpy()
    assert t_s[0] == 0 and np.abs(np.diff(t_s) - 0.002).max() < 1e-6
