"""Under upstream's own tools: launch, ros2_control, MoveIt, rosbag2, tf2 and RViz."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import polars
import psutil
import pytest

import rig
from graphs import Client, free_domain, write_cell, write_script
from keyhole import Cell, folders
from keyhole.episodes import exact

pytestmark = [
    pytest.mark.wall_clock,
    pytest.mark.skipif(
        not shutil.which("ros2") or "keyhole_bringup" not in os.environ.get("AMENT_PREFIX_PATH", ""),
        reason="needs a full ROS 2 install, with this workspace built and sourced",
    ),
]
PLOUGH = [(1, 0.49, 0, 0.03), (3, 0.52, 0.01, 0.03)]


def needs(package):
    from ament_index_python.packages import get_packages_with_prefixes

    if package not in get_packages_with_prefixes():
        pytest.skip(f"needs the ROS package {package}")


class Launch(Client):
    def __init__(self, folder, name, **arguments):
        super().__init__(free_domain())
        self.out, self.log = folder / "out", folder / "launch.log"
        words = [f"{key}:={value}" for key, value in (arguments | {"out": self.out, "domain": self.domain}).items()]
        with self.log.open("w") as log:
            command = ["ros2", "launch", "keyhole_bringup", f"{name}.launch.py", *words]
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, stdin=subprocess.DEVNULL, env=self.environment
            )

    def tool(self, *words, seconds=30):
        return subprocess.run(
            ["timeout", "-s", "INT", str(seconds), "ros2", *map(str, words)],
            capture_output=True,
            text=True,
            env=self.environment,
            check=False,
        ).stdout

    def finish(self, interrupt=False, clean=True):
        if interrupt:
            self.process.send_signal(signal.SIGINT)
        self.process.wait(180)
        assert not clean or not re.search(r"process has died|Traceback|escalating", self.log.read_text())
        return json.loads((self.out / "score.json").read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for process in (*psutil.Process(self.process.pid).children(recursive=True), self.process):
                process.kill()
        print(self.log.read_text()[-6000:], file=sys.stderr)
        self.close()


def test_a_simulation_in_a_namespace_and_its_bag_suit_upstreams_tools(tmp_path):
    with Launch(tmp_path, "sim", namespace="or1", script=write_script(tmp_path, PLOUGH, "left")) as launch:
        assert launch.finish()["failures"] == []
        info = launch.tool("bag", "info", launch.out / "bag")
        count = len(polars.read_csv(launch.out / "traces/left.csv"))
        assert int(re.search(r"/or1/left/measured_js \|.*Count: (\d+)", info)[1]) >= count > 1900
        from sensor_msgs.msg import JointState

        played = launch.watch(JointState, "/or1/left/measured_js", 5000)
        launch.tool("bag", "play", launch.out / "bag", "--rate", 3, "--delay", 1)
        launch.until(lambda: len(played) > 1000)


def test_parameters_and_tf_agree_with_upstreams_tools(tmp_path):
    from tf2_msgs.msg import TFMessage

    with Launch(tmp_path, "sim", teleop="true", cell=folders.shipped("config/fixtures.yaml")) as launch:
        launch.status("right")
        assert "cell_as_run.yaml" in launch.tool("param", "get", "--no-daemon", "--spin-time", 3, "/controller", "cell")
        for arm, x in (("left", "0.470"), ("right", "0.540")):
            assert re.search(
                rf"Translation: \[{x}, -?0.000, 0.100\]",
                launch.tool("run", "tf2_ros", "tf2_echo", "world", f"{arm}_tip_link", seconds=5),
            )
        from std_msgs.msg import String

        from graphs import LATCHED

        description = launch.watch(String, "/robot_description", LATCHED)
        ours, theirs = launch.watch(TFMessage, "/tf"), launch.watch(TFMessage, "/their_tf")
        launch.until(lambda: description)
        (tmp_path / "cell.urdf").write_text(description[0].data)
        remaps = [
            word for name in ("tf", "tf_static", "robot_description") for word in ("-r", f"/{name}:=/their_{name}")
        ]
        launch.tool(
            "run",
            "robot_state_publisher",
            "robot_state_publisher",
            tmp_path / "cell.urdf",
            "--ros-args",
            *remaps,
            seconds=4,
        )
        launch.until(lambda: ours and theirs)
        mine = {edge.child_frame_id: edge.transform for edge in ours[-1].transforms}
        assert len(theirs[-1].transforms) == 10 + 11
        for edge in theirs[-1].transforms:
            p, q, own = edge.transform.translation, edge.transform.rotation, mine[edge.child_frame_id]
            assert (p.x, p.y, p.z) == pytest.approx((own.translation.x, own.translation.y, own.translation.z), abs=1e-9)
            assert abs(sum(getattr(q, k) * getattr(own.rotation, k) for k in "xyzw")) == pytest.approx(1)
        assert launch.finish(interrupt=True)["passed"]


@pytest.mark.parametrize(("name", "arm"), [("dvrk", "PSM1"), ("sim_in_loop", "simulated_psm")])
def test_the_dvrk_launch_files_run_a_script_in_rehearsal(tmp_path, name, arm):
    script = write_script(tmp_path, [(1, 0.01, 0, 0.03)], arm)
    with Launch(tmp_path, name, rehearse="true", enable="true", script=script) as launch:
        score = launch.finish()
    assert score["failures"] == [] and score["arms"][arm]["interventions"] == 1


@pytest.mark.parametrize("hardware", ["mock", "simulated"])
def test_the_hostile_script_passes_through_ros2_control(tmp_path, hardware):
    needs("joint_state_topic_hardware_interface")
    with Launch(tmp_path, "ros2_control", hardware=hardware) as launch:
        score = launch.finish()
    print(score["arms"], file=sys.stderr)
    assert score["failures"] == [] and score["arms"]["left"]["min_clearance"] < 0.0046


@pytest.mark.parametrize("hardware", ["mock", "simulated"])
def test_a_steady_move_never_reverses_and_killing_the_controller_stops_it(tmp_path, hardware):
    needs("joint_state_topic_hardware_interface")
    raw = {
        "arms": {"a": rig.arm(backend="ros2_control", limits={"tip_speed": 0.02})},
        "anatomy": {"ball": rig.sphere()},
    }
    with Launch(
        tmp_path,
        "ros2_control",
        hardware=hardware,
        cell=write_cell(tmp_path, raw),
        script=write_script(tmp_path, [(0.1, 0.5, 0, 0), (60, 0.5, 0, 0)]),
    ) as launch:
        launch.status("a", lambda status: status.clearance < 0.009)
        next(p for p in psutil.Process(launch.process.pid).children() if p.name() == "controller").kill()
        assert "the controller node died, with status -9" in launch.finish(clean=False)["failures"]
    cell, q = (
        Cell.load(launch.out / "cell_as_run.yaml"),
        polars.read_csv(launch.out / "traces/a.csv")[:, 1:8].to_numpy(),
    )
    z = cell.tips(q)[:, 0, 2]
    assert np.diff(z[(z < 0.098) & (z > 0.073)]).max() <= 0 and np.ptp(z[-50:]) < 1e-5
    assert exact.clearances_m(cell.arms["a"], q, cell.anatomy["ball"].wall(cell.arms["a"])).min() > 0.0037


def test_a_viewer_that_dies_is_launched_again(tmp_path):
    def scenes():
        return {
            p for p in psutil.process_iter(["name", "ppid"]) if p.info == {"name": "scene", "ppid": launch.process.pid}
        }

    with Launch(tmp_path, "sim", teleop="true") as launch:
        launch.status("left")
        launch.pause(2)
        (first,) = scenes()
        first.kill()
        launch.until(lambda: scenes() - {first})
        launch.pause(4)
        launch.status("left")
        assert launch.finish(interrupt=True, clean=False)["failures"] == []


def test_an_arm_of_six_joints_is_guarded_by_configuration_alone(tmp_path):
    needs("joint_trajectory_controller")
    text = (
        folders.shipped("urdf/fr3.urdf")
        .read_text()
        .replace('"fr3_joint7" type="revolute"', '"fr3_joint7" type="fixed"')
    )
    (tmp_path / "six.urdf").write_text(text.replace("fr3", "six"))
    cell = write_cell(
        tmp_path, {"arms": {"a": rig.arm(robot="six.urdf", backend="ros2_control")}, "anatomy": {"ball": rig.sphere()}}
    )
    with Launch(tmp_path, "ros2_control", cell=cell, script=write_script(tmp_path, PLOUGH)) as launch:
        score = launch.finish()
    assert score["failures"] == [] and score["arms"]["a"]["min_clearance"] < 0.005


def test_the_tissue_launch_file_grasps_and_cuts(tmp_path):
    with Launch(tmp_path, "tissue") as launch:
        score = launch.finish()
    assert score["failures"] == [] and [event["kind"] for event in score["events"]] == ["grasp", "cut"]


def test_moveit_brings_the_arm_to_its_port_and_the_guard_takes_over(tmp_path):
    needs("moveit_py")
    with Launch(
        tmp_path, "moveit", script=write_script(tmp_path, [(2, 0.5, 0, 0.09), (4, 0.49, 0, 0.03)], "left")
    ) as launch:
        score = launch.finish()
    assert "left is at its port" in launch.log.read_text()
    assert (
        score["failures"] == []
        and score["arms"]["left"]["min_clearance"] < 0.0046
        and score["arms"]["left"]["path_length"] > 0.4
    )


def test_the_real_crtk_client_drives_a_simulated_psm(tmp_path):
    if not (importlib.util.find_spec("crtk") and importlib.util.find_spec("PyKDL")):
        pytest.skip("needs the ROS package crtk_python_client")
    program = """
import time, crtk, PyKDL
ral = crtk.ral("client")
class Arm: pass
psm, guarded = Arm(), Arm()
crtk.utils(psm, ral.create_child("/a")).add_measured_cp()
utils = crtk.utils(guarded, ral.create_child("/a/guarded"))
utils.add_operating_state(); utils.add_servo_cp()
ral.spin(); ral.check_connections(20)
goal = psm.measured_cp(10)[0]
goal.p[2] = 0.03
for _ in range(300):
    guarded.servo_cp(goal); time.sleep(0.01)
print("enabled", guarded.is_enabled(), "z", round(psm.measured_cp()[0].p[2], 3), flush=True)
ral.shutdown()
"""
    raw = {
        "arms": {"a": rig.arm(robot="psm_classic")},
        "anatomy": {"floor": {"plane": {}, "pose": {"xyz": [0, 0, 0.07]}}},
    }
    with Launch(tmp_path, "sim", teleop="true", cell=write_cell(tmp_path, raw)) as launch:
        launch.status("a")
        done = subprocess.run(
            [sys.executable, "-c", program],
            env=launch.environment,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert "enabled True z 0.076" in done.stdout, done.stderr
        assert launch.finish(interrupt=True)["passed"]


def test_a_marker_dragged_in_rviz_moves_the_tip_to_the_wall(tmp_path, monkeypatch):
    needs("rviz2")
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    from PIL import ImageGrab

    screen = subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x800x24"],
        stdout=subprocess.PIPE,
        text=True,
    )
    monkeypatch.setenv("DISPLAY", display := f":{screen.stdout.readline().strip()}")
    monkeypatch.setenv("LIBGL_ALWAYS_SOFTWARE", "1")

    def pixels(low, high):
        (image := ImageGrab.grab(xdisplay=display).convert("RGB")).save(tmp_path / "rviz.png")
        return np.argwhere(((np.asarray(image) >= low) & (np.asarray(image) <= high)).all(axis=-1))

    try:
        with Launch(tmp_path, "sim", teleop="true", rviz="true", record="true") as launch:
            launch.status("left")
            launch.until(
                lambda: time.sleep(1) or len(pixels((120, 50, 40), (210, 120, 100))) > 5000, "the liver in RViz"
            )
            launch.pause(3)
            view = pixels((40, 44, 52), (40, 44, 52))
            y, x = (view.min(axis=0) + view.max(axis=0)) // 2  # the camera looks at the tip
            moves = f"mousemove {x} {y} sleep 1 mousemove {x + 1} {y} sleep 1 mousedown 1"
            moves += f" sleep 1 mousemove {x} {y + 60} sleep 1 mousemove {x} {y + 130}"
            subprocess.run(["xdotool", *moves.split()], check=True)
            launch.status("left", lambda status: status.warning > 0.95, state="following")
            launch.pause(1.5)
            red_x = pixels((150, 0, 0), (255, 40, 40))[:, 1]
            assert not ((red_x > 44) & (red_x < 170)).any()  # the names of displays, which are red if in error
            subprocess.run(["xdotool", "mouseup", "1"], check=True)
            assert launch.finish(interrupt=True, clean=False)["passed"] and "[ERROR] [1" not in launch.log.read_text()
    finally:
        screen.kill()
        screen.wait()
