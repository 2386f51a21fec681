"""`keyhole sim`: real rclpy nodes in separate processes."""

import os
import signal
import subprocess
import sys

import numpy as np
import polars
import psutil
import pytest
from scipy.spatial.transform import Rotation

import rig
from graphs import LATCHED, Graph, write_cell, write_script

from crtk_msgs.msg import OperatingState  # isort: skip
from diagnostic_msgs.msg import DiagnosticArray  # isort: skip
from geometry_msgs.msg import PoseStamped, TwistStamped, WrenchStamped  # isort: skip
from keyhole_msgs.srv import SelectFixtures  # isort: skip
from sensor_msgs.msg import JointState  # isort: skip
from std_msgs.msg import String  # isort: skip
from tf2_msgs.msg import TFMessage  # isort: skip
from visualization_msgs.msg import MarkerArray  # isort: skip

from keyhole import Cell
from keyhole.episodes.bag_reading import Bag
from keyhole.loop import isolation

PLOUGH = [(0, 0.5, 0, 0.1), (0.6, 0.49, 0, 0.02), (2, 0.53, 0.01, 0.02)]


def cell_file(folder, arm=None, **sections):
    return write_cell(
        folder, {"arms": {"a": arm or rig.arm(backend="mujoco")}, "anatomy": {"ball": rig.sphere()}} | sections
    )


def test_a_script_passes_on_a_busy_machine_with_every_step_recorded(tmp_path):
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        breathing = {"ball": rig.sphere(moving={"breathing": {"amplitude": [0, 0, 0.002]}})}
        with Graph(
            tmp_path, "sim", cell_file(tmp_path, anatomy=breathing), "--script", write_script(tmp_path, PLOUGH)
        ) as graph:
            graph.status("a", state="following")
            graph.nodes()["controller"].suspend()  # for far longer than any limit on staleness
            graph.pause(0.5)
            graph.nodes()["controller"].resume()
            score = graph.finish()
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert score["failures"] == [] and 0.0037 <= score["arms"]["a"]["min_clearance"] < 0.006
    assert score["arms"]["a"]["max_port_error"] < 0.0005 and score["arms"]["a"]["unguarded_min_clearance"] < -0.02
    t_s = polars.read_csv(graph.out / "traces/a.csv")["t"].to_numpy()
    assert np.diff(t_s) == pytest.approx(0.002) and t_s[0] == 0 and t_s[-1] > 2.9
    bag = Bag(graph.out)
    list(bag.batches(lambda *_: False))
    assert not [
        t for t in bag.types if t.endswith("state_command") or (t.endswith("servo_jp") and "/guarded/" not in t)
    ]


def test_an_operator_drives_every_topic(tmp_path):
    sections = {
        "anatomy": {"ball": rig.sphere(), "lid": {"plane": {}, "pose": {"xyz": [0, 0, 0.08]}}},
        "sets": {"deep": [], "shallow": ["lid"]},
    }
    cell = Cell.load(path := cell_file(tmp_path, rig.arm(tool="grasper"), **sections))
    robot = cell.arms["a"].robot

    def at(tip, within=2e-4):
        return lambda status: np.linalg.norm(robot.tip_pose(status.joints)[:3, 3] - tip) < within

    with Graph(tmp_path, "sim", path, "--teleop") as graph:
        forces, diagnostics = (
            graph.watch(WrenchStamped, "/a/guarded/feedback_cf"),
            graph.watch(DiagnosticArray, "/diagnostics"),
        )
        states = graph.watch(OperatingState, "/a/guarded/operating_state", LATCHED)
        assert list(graph.status("a", state="holding", reason="no target").joints) == pytest.approx(
            cell.arms["a"].start, abs=1e-12
        )

        graph.aim("a", (0.5, 0, 0.05))
        status = graph.status("a", at((0.5, 0, 0.0665)), state="following", nearest="ball")
        assert status.clearance == pytest.approx(0.004, abs=2e-4) and status.warning > 0.95
        graph.until(lambda: forces and forces[-1].wrench.force.z == pytest.approx(3, abs=0.01))

        graph.aim("a", rig.START, name="rival")
        graph.status("a", at((0.5, 0, 0.0665)), reason="another publisher")
        graph.streams.pop("/a/guarded/servo_tip")
        graph.pause(0.5)
        graph.status("a", at((0.5, 0, 0.0665)), state="holding")
        graph.command("a", "take_over")
        graph.status("a", at(rig.START), state="following")
        graph.streams.clear()

        select = graph.node.create_client(SelectFixtures, "/select_fixtures")
        graph.until(select.service_is_ready)
        graph.pause(1.2)
        answers = [select.call_async(SelectFixtures.Request(name=name)) for name in ("shalow", "shallow")]
        graph.until(lambda: all(answer.done() for answer in answers))
        assert "did you mean 'shallow'" in answers[0].result().message and answers[1].result().success
        down = TwistStamped()
        down.twist.linear.z = -0.05
        graph.stream("/a/guarded/servo_cv", lambda: down)
        graph.status("a", at((0.5, 0, 0.0865)), fixture_set="shallow", nearest="lid")
        graph.streams.clear()
        graph.status("a", state="holding")

        target, start = PoseStamped(), Rotation.from_matrix(robot.tip_pose(cell.arms["a"].start)[:3, :3])
        p, o = target.pose.position, target.pose.orientation
        (p.x, p.y, p.z), (o.x, o.y, o.z, o.w) = (
            rig.START.tolist(),
            (Rotation.from_rotvec([0.2, 0, 0]) * start).as_quat().tolist(),
        )
        graph.stream("/a/guarded/servo_cp", lambda: target)
        graph.stream("/a/guarded/jaw/servo_jp", lambda: JointState(position=[0.6]))
        assert graph.status(
            "a", lambda s: at(rig.START)(s) and s.joints[-1] > 0.599
        ).rejected_rotation.x == pytest.approx(0.2, abs=1e-6)

        graph.command("a", "pause")
        graph.status("a", state="holding", reason="clutch")
        graph.command("a", "resume")
        p.x = float("nan")
        graph.status("a", state="fault", reason="not finite")
        graph.until(
            lambda: (
                states[-1].state == "FAULT" and any("not finite" in s.message for d in diagnostics for s in d.status)
            )
        )
        p.x = 0.51
        graph.command("a", "enable")
        graph.status("a", at((0.51, 0, 0.1)), state="following")
        assert "not finite" in graph.finish(interrupt=True)["failures"][0]


def test_viewers_get_one_tree_and_nothing_listens_beyond_loopback(tmp_path):
    with Graph(tmp_path, "sim", cell_file(tmp_path), "--teleop") as graph:
        latched = {"/tf_static": TFMessage, "/robot_description": String, "/markers": MarkerArray}
        heard = [graph.watch(kind, topic, LATCHED) for topic, kind in latched.items()]
        heard += [
            graph.watch(*pair)
            for pair in ((TFMessage, "/tf"), (JointState, "/joint_states"), (PoseStamped, "/a/measured_cp"))
        ]
        heard.append(graph.watch(MarkerArray, "/live_markers"))
        graph.until(lambda: all(heard))
        static, description, markers, moving, joints, tip, live = (messages[-1] for messages in heard)
        parents = {edge.child_frame_id: edge.header.frame_id for edge in (*static.transforms, *moving.transforms)}
        assert set(parents.values()) - set(parents) == {"world"} and {"a_tip_link", "anatomy_ball"} <= set(parents)
        assert all(f'name="{name}"' in description.data for name in joints.name)
        assert {marker.ns for marker in (*markers.markers, *live.markers)} >= {
            "anatomy",
            "margins",
            "ports",
            "closest points",
        }
        assert tip.pose.position.z == pytest.approx(0.1, abs=1e-4)
        addresses = {c.laddr.ip for node in graph.nodes().values() for c in node.net_connections("inet")}
        assert addresses == {"127.0.0.1"}
        with pytest.raises(ValueError, match="already has domain"):
            isolation.claim_domain(graph.domain)
        assert graph.finish(interrupt=True)["passed"]


@pytest.mark.parametrize("victim", ["controller", "simulator", "recorder", "script"])
def test_when_a_node_dies_the_rest_stop_and_the_run_fails_in_words(tmp_path, victim):
    with Graph(
        tmp_path, "sim", cell_file(tmp_path), "--script", write_script(tmp_path, PLOUGH), "--duration", 600
    ) as graph:
        graph.status("a", lambda status: status.clearance < 0.006)
        graph.nodes()[victim].kill()
        score = graph.finish()
    assert f"the {victim} node died of SIGKILL" in score["failures"]
    assert score["arms"]["a"]["min_clearance"] > 0.0037 and score["arms"]["a"]["max_port_error"] < 0.0005


def test_killing_the_starter_leaves_no_process(tmp_path):
    with Graph(tmp_path, "sim", cell_file(tmp_path), "--teleop") as graph:
        graph.status("a")
        nodes = list(graph.nodes().values())
        graph.process.send_signal(signal.SIGKILL)
        graph.until(lambda: all(not node.is_running() or node.status() == psutil.STATUS_ZOMBIE for node in nodes))


@pytest.mark.parametrize("topic", ["measured_js", "servo_jp"])
def test_a_second_publisher_of_an_arms_topic_stops_the_graph(tmp_path, topic):
    with Graph(tmp_path, "sim", cell_file(tmp_path), "--teleop") as graph:
        graph.status("a")
        graph.node.create_publisher(JointState, f"/a/{topic}", 1)
        assert f"a second node publishes /a/{topic}" in graph.finish()["failures"][0]
