"""The catheter's launch file, under upstream's own launch, rosbag2 and RViz."""

import shutil
import subprocess
import time

import numpy as np
import pytest

from test_launch import Launch, needs, pytestmark  # noqa: F401


def test_a_script_ends_the_launch_and_its_bag_suits_rosbag2(tmp_path):
    (tmp_path / "feed.csv").write_text("t,insertion_velocity_mps\n1,0.03\n")
    with Launch(tmp_path, "catheter", script=tmp_path / "feed.csv", namespace="lab") as launch:
        score = launch.finish()
        listed = launch.tool("bag", "info", launch.out / "bag")
    assert score["passed"] and score["results"][0]["steps"] == 30
    assert "/lab/carm/image_raw" in listed and "keyhole_msgs/msg/CatheterState" in listed


def test_rviz_shows_the_vessels_and_the_arm_without_an_error(tmp_path, monkeypatch):
    needs("rviz2")
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    from PIL import ImageGrab

    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x800x24"]
    screen = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    monkeypatch.setenv("DISPLAY", display := f":{screen.stdout.readline().strip()}")
    monkeypatch.setenv("LIBGL_ALWAYS_SOFTWARE", "1")

    def shows_vessels():
        time.sleep(1)
        (image := ImageGrab.grab(xdisplay=display).convert("RGB")).save(tmp_path / "rviz.png")
        red, green, _ = np.asarray(image)[:, 500:].astype(int).T
        return ((red > green + 20) & (red < 200)).sum() > 2000

    try:
        with Launch(tmp_path, "catheter", mode="teleop", arm="panda", rviz="true", record="false") as launch:
            launch.until(shows_vessels, "the vessels in RViz")
            launch.pause(3)
            assert shows_vessels()
            assert launch.finish(interrupt=True, clean=False)["passed"] and "[ERROR] [1" not in launch.log.read_text()
    finally:
        screen.kill()
        screen.wait()
