"""`keyhole up` against the simulated dVRK, which runs apart from the graph as a real one would."""

import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from graphs import Graph, has_ended, hostile_script, write_cell

from geometry_msgs.msg import PoseStamped, WrenchStamped  # isort: skip
from keyhole_msgs.msg import GuardStatus  # isort: skip
from sensor_msgs.msg import JointState, Joy  # isort: skip
from std_msgs.msg import String  # isort: skip

from keyhole import Cell
from keyhole.episodes import exact

pytestmark = pytest.mark.wall_clock
CELL = {
    "rate": 250,
    "arms": {"PSM1": {"robot": "psm_classic", "backend": "dvrk", "base": {"xyz": [0, 0, 0.2]}}},
    "masters": {"MTMR": {"arm": "PSM1", "scale": 0.5}},
    "anatomy": {"floor": {"box": {"size": [0.3, 0.3, 0.02]}, "pose": {"xyz": [0, 0, 0.05]}}},
}


@contextmanager
def lab(folder, *options, cell=CELL, homed=True, **parameters):
    path = write_cell(folder, cell)
    with Graph(folder, "up", path, *options) as graph:
        values = [
            word
            for key, value in (parameters | {"cell": path, "homed": homed}).items()
            for word in ("-p", f"{key}:={value}")
        ]
        dvrk = subprocess.Popen(
            [sys.executable, "-m", "keyhole_ros.nodes.dvrk_simulator", "--ros-args", *values], env=graph.environment
        )
        try:
            graph.dvrk, graph.cell = dvrk, Cell.load(path)
            yield graph
        finally:
            dvrk.kill()
            dvrk.wait()


def press(graph, pedal, value=1):
    graph.send(pedal, Joy(buttons=[value]))


def push_into_the_floor(graph, arm="PSM1", pedal="/console/operator_present"):
    """Returns the MTM's forces."""
    forces, hand = graph.watch(WrenchStamped, "/MTMR/body/measured_cf"), graph.watch(PoseStamped, "/MTMR/measured_cp")
    press(graph, pedal)
    graph.status(arm, state="following")
    graph.until(lambda: hand)
    hand[-1].pose.position.z -= 0.05
    hand[-1].pose.position.x += 0.1
    graph.send("/MTMR/sim/hand", hand[-1])
    graph.until(lambda: forces and forces[-1].wrench.force.z > 0.5, "a force on the MTM")
    return forces


def test_a_session_from_power_on_through_a_tool_change(tmp_path):
    with lab(tmp_path, homed=False, delay=0.01, loss=0.02) as graph:
        commands = graph.watch(JointState, "/PSM1/setpoint_js")
        graph.until(lambda: commands)
        statuses = graph.watch(GuardStatus, "/PSM1/guarded/status")
        graph.until(lambda: statuses and "DISABLED" in statuses[-1].reason, "the controller hearing the dVRK")

        def refused():
            graph.command("PSM1", "enable")  # DDS drops a message that comes before both ends have matched
            graph.pause(0.3)
            return "not homed" in statuses[-1].reason

        graph.until(refused, "a refusal")
        graph.command("PSM1", "home")
        graph.command("PSM1", "enable")
        graph.status("PSM1", reason="no target")
        assert np.ptp([message.position for message in commands], axis=0).max() < 1e-6

        def tip(joints):
            return graph.cell.arms["PSM1"].robot.tip_pose(joints)[:3, 3]

        graph.aim("PSM1", (0.01, 0, 0.08))
        graph.stream("/PSM1/guarded/jaw/servo_jp", lambda: JointState(position=[1.0]))
        graph.status("PSM1", lambda status: abs(status.joints[-1] - 1) < 0.01 and tip(status.joints)[0] > 0.0098)
        graph.streams.clear()

        graph.send("/PSM1/sim/tool", String(data=""))
        graph.status("PSM1", state="fault")
        graph.send("/PSM1/sim/tool", String(data="LARGE_NEEDLE_DRIVER:400006"))
        graph.pause(0.3)
        graph.command("PSM1", "enable")
        graph.status("PSM1", state="holding", reason="no target")

        graph.send("/PSM1/sim/fault", String(data="PID tracking error"))
        graph.status("PSM1", state="fault", reason="PSM1 is FAULT")
        subprocess.run([sys.executable, "-m", "keyhole", "send", "PSM1", "enable"], env=graph.environment, check=False)
        graph.status("PSM1", state="holding", reason="no target")
        subprocess.run(
            [sys.executable, "-m", "keyhole", "touch", "PSM1", tmp_path / "s.csv"], env=graph.environment, check=True
        )
        assert tip(np.loadtxt(tmp_path / "s.csv", delimiter=",", skiprows=1)) == pytest.approx(
            (0.01, 0, 0.08), abs=0.0005
        )

        graph.dvrk.kill()
        graph.status("PSM1", state="fault", reason="older than 50 ms")
        assert len(graph.finish(interrupt=True)["failures"]) == 3


def test_hostile_teleoperation_passes_with_delay_and_loss(tmp_path):
    cell = {"arms": CELL["arms"], "anatomy": {"liver": {"phantom": "liver", "pose": {"xyz": [0, 0, 0.03]}}}}
    script = hostile_script(tmp_path, (0, 0, 0.16), "PSM1")
    with lab(tmp_path, "--enable", "--script", script, cell=cell, delay=0.02, loss=0.05, period=0.005) as graph:
        score = graph.soak()
    assert score["failures"] == [] and score["arms"]["PSM1"]["min_clearance"] < 0.005


def test_after_the_controller_stalls_its_late_commands_do_not_come_at_once(tmp_path):
    with lab(tmp_path, "--enable") as graph:
        sent_ns = []
        graph.node.create_subscription(
            JointState, "/PSM1/servo_jp", lambda _, info: sent_ns.append(info["source_timestamp"]), 1000
        )
        graph.until(lambda: sent_ns)
        (controller := graph.nodes()["controller"]).suspend()
        graph.pause(0.15)
        controller.resume()
        wanted = len(sent_ns) + 60
        graph.until(lambda: len(sent_ns) > wanted)
    assert np.subtract(sent_ns[20:], sent_ns[:-20]).min() * 1e-9 > 19 * 0.75 / CELL["rate"]


def test_a_quick_tap_is_not_a_held_pedal_and_both_versions_pedals_work(tmp_path):
    with lab(tmp_path, "--enable") as graph:
        graph.status("PSM1", reason="no target")
        press(graph, "/footpedals/coag", 2)
        graph.pause(1.0)
        graph.status("PSM1", state="holding")
        forces = push_into_the_floor(graph, pedal="/footpedals/coag")
        for pedal in ("/console/clutch", "/footpedals/clutch"):
            press(graph, pedal)
            graph.status("PSM1", state="holding")
            press(graph, pedal, 0)
            graph.status("PSM1", state="following")
        assert max(np.hypot(force.wrench.force.x, force.wrench.force.z) for force in forces) <= 2.0
        assert graph.finish(interrupt=True)["failures"] == []


@pytest.mark.parametrize("victim", ["controller", "MTMR_master", "MTMR_force_w", "recorder", "starter"])
def test_killing_any_process_leaves_the_arm_at_rest_and_no_force_on_the_mtm(tmp_path, victim):
    with lab(tmp_path, "--enable", delay=0.02, loss=0.05) as graph:
        joints = graph.watch(JointState, "/PSM1/measured_js")
        graph.status("PSM1", reason="no target")
        forces = push_into_the_floor(graph)
        nodes = graph.nodes()
        (graph.process if victim == "starter" else nodes[victim]).kill()
        graph.until(lambda: all(map(has_ended, nodes.values())))
        graph.pause(0.3)
        q, psm = np.array([message.position for message in joints]), graph.cell.arms["PSM1"]
        assert np.ptp(q[-10:], axis=0).max() < 1e-4 and forces[-1].wrench.force.z == 0
        assert exact.clearances_m(psm, q, graph.cell.anatomy["floor"].wall(psm)).min() > 0.0037


def test_a_real_mtm_drives_a_simulated_psm_and_a_late_simulator_is_stale(tmp_path):
    cell = CELL | {"arms": {"PSM1": CELL["arms"]["PSM1"] | {"backend": "mujoco"}}}
    with lab(tmp_path, "--enable", cell=cell) as graph:
        graph.status("PSM1", reason="no target")
        push_into_the_floor(graph)
        simulator = graph.nodes()["simulator"]
        simulator.suspend()
        graph.status("PSM1", state="fault", reason="older than 50 ms")
        simulator.resume()
        score = graph.finish(interrupt=True)
    assert len(score["failures"]) == 1 and score["arms"]["PSM1"]["min_clearance"] > 0.0037
