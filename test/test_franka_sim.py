"""`keyhole up` through pylibfranka against franka-sim, with its limits enforced. docs/franka.md has the set-up."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import pytest

from graphs import SOAK_S, Graph, has_ended, hostile_script, write_cell, write_script
from keyhole import Cell
from keyhole.episodes import exact
from keyhole.loop import isolation
from test_launch import Launch

SERVER = os.environ.get("FRANKA_SIM_SERVER")
CELL = {
    "arms": {"a": {"robot": "fr3", "backend": "franka", "address": "127.0.0.1", "port": {"xyz": [0.53, 0.02, 0.17]}}},
    "anatomy": {"liver": {"phantom": "liver", "pose": {"xyz": [0.53, 0.02, 0.06]}}},
}
pytestmark = [
    pytest.mark.wall_clock,
    pytest.mark.skipif(
        not SERVER or [name for _, name in socket.if_nameindex()] != ["lo"],
        reason="needs FRANKA_SIM_SERVER, and a network namespace of its own: the server listens on every interface",
    ),
]


@pytest.fixture(autouse=True)
def discovery_as_in_a_lab(monkeypatch):
    """This namespace has only loopback anyway. The simulations' profile announces each node to 32 ports in turn."""
    own = {key: value for key, value in os.environ.items() if "PROFILES_FILE" not in key}
    own["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "SUBNET"
    monkeypatch.setattr(isolation, "isolated_environment", lambda domain: own | {"ROS_DOMAIN_ID": str(domain)})


@pytest.fixture(autouse=True)
def cores_kept_awake():
    """A virtual machine's idle core can take milliseconds to wake. These loops yield to any other work."""
    spin = ["chrt", "--idle", "0", "sh", "-c", "while :; do :; done"]
    loops = [subprocess.Popen(["taskset", "-c", str(core), *spin]) for core in os.sched_getaffinity(0)]
    yield
    for loop in loops:
        loop.kill()
        loop.wait()


@contextmanager
def franka_sim(folder):
    with (folder / "server.log").open("w") as log:
        command = [SERVER, "--no-gripper", "--enforce-motion-limits", "--enforce-comm-constraints"]
        own = os.environ | {"PYTHONPATH": ""}  # a sourced workspace would give it another NumPy
        # Above every node, as a robot has a computer of its own.
        server = subprocess.Popen(["chrt", "-f", "70", *command], stdout=log, stderr=log, env=own)
        try:
            check = SERVER.replace("run-franka-sim-server", "franka-sim-check")
            subprocess.run([check, "--timeout", "60"], check=True, env=own)
            yield server
        finally:
            server.kill()
            server.wait()


def dock(graph):
    graph.status("a", mode="free", reason="send enable")
    graph.command("a", "enable")
    graph.status("a", reason="send dock")
    graph.command("a", "dock")
    graph.status("a", mode="inserted")


def test_hostile_teleoperation_trips_no_reflex(tmp_path):
    script = hostile_script(tmp_path, (0.53, 0.02, 0.17))
    with franka_sim(tmp_path), Graph(tmp_path, "up", write_cell(tmp_path, CELL), "--script", script) as graph:
        dock(graph)
        score = graph.soak()
    assert score["failures"] == [] and score["arms"]["a"]["min_clearance"] < 0.005


def test_a_robot_whose_clock_stalls_holds_the_controller_back(tmp_path):
    with franka_sim(tmp_path) as server, Graph(tmp_path, "up", write_cell(tmp_path, CELL)) as graph:
        dock(graph)
        graph.aim("a", (0.55, 0.02, 0.0))
        for _ in range(30):  # it loses a third of its time, which would leave it a second behind
            server.send_signal(signal.SIGSTOP)
            time.sleep(0.025)
            server.send_signal(signal.SIGCONT)
            graph.pause(0.04)
        graph.status("a", lambda status: status.clearance < 0.005 or status.state == "fault")
        score = graph.finish(interrupt=True)
    assert score["failures"] == [] and score["arms"]["a"]["min_clearance"] < 0.005


def test_stalls_of_the_loop_trip_no_reflex(tmp_path):
    script = hostile_script(tmp_path, (0.53, 0.02, 0.17))
    with franka_sim(tmp_path), Graph(tmp_path, "up", write_cell(tmp_path, CELL), "--script", script) as graph:
        dock(graph)
        loop, random = graph.nodes()["a_loop"], np.random.default_rng(0)
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(80))  # or the stalls would be longer than meant
        try:
            for _ in range(round(5 * SOAK_S)):
                loop.suspend()
                time.sleep(random.uniform(0.001, 0.014))
                loop.resume()
                time.sleep(0.17)
        finally:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        assert graph.soak()["failures"] == []


def test_after_a_reflex_the_arm_withdraws_and_docks_again(tmp_path):
    with franka_sim(tmp_path), Graph(tmp_path, "up", write_cell(tmp_path, CELL)) as graph:
        dock(graph)
        graph.aim("a", (0.55, 0.02, 0.0))
        graph.status("a", lambda status: status.clearance < 0.02)
        (loop := graph.nodes()["a_loop"]).suspend()
        time.sleep(0.035)
        loop.resume()
        graph.status("a", state="fault", reason="reflex")
        graph.streams.clear()
        graph.command("a", "withdraw")
        graph.status("a", mode="free", reason="send dock")
        graph.command("a", "dock")
        graph.status("a", mode="inserted")
        score = graph.finish(interrupt=True)
    assert len(score["failures"]) == 1 and score["arms"]["a"]["max_port_error"] < 0.0005


def test_the_launch_file_docks_and_runs_a_script(tmp_path):
    if not shutil.which("ros2"):
        pytest.skip("needs a full ROS 2 install, with this workspace built and sourced")
    script = write_script(tmp_path, [(3, 0.53, 0.02, 0.05)])
    with franka_sim(tmp_path), Launch(tmp_path, "franka", cell=write_cell(tmp_path, CELL), script=script) as launch:
        dock(launch)
        score = launch.finish()
    assert score["failures"] == [] and score["arms"]["a"]["min_clearance"] < 0.005


@pytest.mark.parametrize("victim", ["controller", "a_franka", "a_loop", "recorder", "starter"])
def test_killing_a_process_leaves_the_arm_at_rest_outside_the_anatomy(tmp_path, victim):
    import pylibfranka

    cell = Cell.load(path := write_cell(tmp_path, CELL))
    with franka_sim(tmp_path), Graph(tmp_path, "up", path) as graph:
        dock(graph)
        graph.aim("a", (0.54, 0.02, 0.0))
        graph.status("a", lambda status: status.clearance < 0.009)
        nodes = graph.nodes()
        (nodes | {"starter": graph.process})[victim].kill()
        if victim != "starter":
            said = "its 1 kHz loop died" if victim == "a_loop" else f"the {victim} node died of SIGKILL"
            assert said in str(graph.finish()["failures"])
        graph.until(lambda: all(map(has_ended, nodes.values())))
        state, arm = pylibfranka.Robot("127.0.0.1", pylibfranka.RealtimeConfig.kIgnore).read_once(), cell.arms["a"]
        assert np.abs(state.dq).max() < 0.002 and state.robot_mode == pylibfranka.RobotMode.Idle
        assert exact.clearances_m(arm, np.array([state.q]), cell.anatomy["liver"].wall(arm))[0] > 0.0037
        assert exact.port_errors_m(arm, np.array([state.q]))[0] < 0.0005
