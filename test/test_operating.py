"""The console in a real browser, the handheld devices, and what is done with a recording."""

import json
import os
import pty
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import psutil
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import rig
from graphs import Graph, write_cell, write_script

from geometry_msgs.msg import PoseStamped  # isort: skip
from sensor_msgs.msg import Image, Joy, JoyFeedback  # isort: skip

from keyhole import Cell
from keyhole.cli.main import main
from keyhole.console.access import Gate

CELL = {
    "arms": {"a": rig.arm(tool="grasper")},
    "anatomy": {"floor": {"box": {"size": [0.2, 0.2, 0.02]}, "pose": {"xyz": [0.5, 0, 0.06]}}},
}


def console_port(graph):
    def listening():
        node = graph.nodes().get("console")
        return node and [c.laddr for c in node.net_connections("tcp") if c.status == psutil.CONN_LISTEN]

    ((host, port),) = graph.until(listening)
    assert host == "127.0.0.1"
    return port


def keyhole(capsys, *arguments):
    status = main([*map(str, arguments), "--json"])
    printed = capsys.readouterr()
    return json.loads(printed.out) if status < 2 else printed.err


def test_the_console_in_chromium(tmp_path, capsys):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    sync_playwright = pytest.importorskip("playwright.sync_api").sync_playwright
    with Graph(tmp_path, "sim", "--teleop") as graph, sync_playwright() as playwright:
        graph.status("left")
        quiet = [
            "--disable-background-networking",
            "--disable-quic",
            "--enable-unsafe-swiftshader",
            "--no-proxy-server",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1100, "height": 760})
        page.set_default_timeout(60_000)
        page.goto(f"http://127.0.0.1:{console_port(graph)}/")
        page.get_by_text("Drag the handle").wait_for()
        page.get_by_role("button", name="Record a clip").click()
        page.get_by_role("button", name="Recording").wait_for()
        graph.send("/carm/image_raw", Image(height=2, width=2, step=2, encoding="mono8", data=[0, 90, 180, 255]))
        page.get_by_text("X-ray").wait_for()

        def drag_down():
            """The camera looks at the tip, and the handle's z arrow stands above it."""
            view = page.locator("canvas").first.bounding_box()
            x, y = view["x"] + view["width"] / 2, view["y"] + view["height"] / 2 - 55
            page.mouse.move(x, y, steps=3)
            page.mouse.down()
            page.mouse.move(x, y + 170, steps=5)

        page.screenshot(path=tmp_path / "start.png")
        drag_down()
        page.get_by_text("At the liver").wait_for()
        page.wait_for_timeout(1500)
        page.screenshot(path=tmp_path / "wall.png")
        page.get_by_role("button", name="Recording").dispatch_event("click")
        page.get_by_role("button", name="Record a clip").wait_for()
        graph.status("left", state="following")
        page.close()  # with the mouse still down
        graph.status("left", state="holding")

        page = browser.new_page(viewport={"width": 1100, "height": 760})
        page.goto(f"http://127.0.0.1:{console_port(graph)}/")
        page.get_by_role("button", name="Stop").click()
        page.get_by_text("A stop was commanded").wait_for()
        page.get_by_role("button", name="Enable").click()
        page.get_by_text("Drag the handle").wait_for()
        browser.close()
        score = graph.finish(interrupt=True)
    assert len(score["failures"]) == 1 and 0.0037 < score["arms"]["left"]["min_clearance"] < 0.005
    clip = keyhole(capsys, "score", graph.out / "clips/clip_1", "--out", tmp_path / "clip")
    assert clip["passed"] and clip["arms"]["left"]["interventions"] == 1 and clip["duration"] < score["duration"]


def test_off_loopback_the_console_needs_its_token():
    gate, host = Gate("192.0.2.7"), {"Host": "192.0.2.7:8080"}
    assert gate.refusal(host) and gate.refusal(host | {"Cookie": "keyhole_token=guess"})
    assert gate.refusal(host | {"Cookie": f"keyhole_token={gate.token}", "Origin": "http://192.0.2.7:8080"}) is None


def test_other_sites_are_refused_and_handheld_devices_need_their_dead_man(tmp_path):
    cell = Cell.load(path := write_cell(tmp_path, CELL))

    def tip():
        return cell.arms["a"].robot.tip_pose(graph.status("a").joints)[:3, 3]

    with Graph(tmp_path, "sim", path, "--teleop") as graph:
        port = console_port(graph)
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://127.0.0.1:{port}/", origin="http://other.example", proxy=None)
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                urllib.request.Request(f"http://127.0.0.1:{port}/", headers={"Host": "other.example"})
            )

        pad, rumbles = (
            Joy(axes=[0.0, 0.0, 0.0, 0.0, -1.0], buttons=[0] * 8),
            graph.watch(JoyFeedback, "/joy/set_feedback"),
        )
        graph.stream("/joy", lambda: pad)
        graph.pause(0.5)
        assert tip() == pytest.approx(rig.START)
        pad.buttons[4] = pad.buttons[1] = 1
        graph.status("a", lambda status: status.clearance < 0.0041 and status.joints[-1] > 0.5)
        graph.until(lambda: rumbles and rumbles[-1].intensity > 0.95)
        graph.streams.clear()  # unplugged, with the button down
        graph.status("a", state="holding")
        graph.until(lambda: rumbles[-1].intensity == 0)

        before, tracker = tip(), PoseStamped()
        graph.stream("/tracker/pose", lambda: tracker)
        graph.pause(0.2)
        graph.stream("/joy", lambda: Joy(buttons=[0, 0, 0, 0, 1]))
        graph.status("a", state="following")
        tracker.pose.position.z = 0.08
        graph.until(lambda: tip() == pytest.approx(before + np.array([0, 0, 0.02]), abs=1e-4))
        graph.streams.clear()
        graph.status("a", state="holding")

        keyboard, terminal = pty.openpty()
        keys = subprocess.Popen([sys.executable, "-m", "keyhole", "keys"], stdin=terminal, env=graph.environment)
        try:
            graph.until(lambda: os.write(keyboard, b"d") and tip()[0] > 0.505)
            graph.status("a", state="holding")
        finally:
            keys.kill()
            keys.wait()
        assert graph.finish(interrupt=True)["passed"]


def test_a_recording_scores_again_replays_and_survives_being_cut(tmp_path, capsys):
    script = write_script(tmp_path, [(1, 0.49, 0, 0.03), (2.5, 0.52, 0.01, 0.03)])
    with Graph(tmp_path, "sim", write_cell(tmp_path, CELL), "--script", script) as graph:
        recorded = graph.finish()["arms"]["a"]
    assert keyhole(capsys, "score", graph.out, "--out", tmp_path / "again")["arms"]["a"] == recorded
    replayed = keyhole(capsys, "replay", graph.out, "--out", tmp_path / "replay")["arms"]["a"]
    for key in ("min_clearance", "max_port_error", "path_length", "interventions"):
        assert replayed[key] == pytest.approx(recorded[key], abs=1e-6 if key == "path_length" else 1e-9)
    wider = write_cell(
        tmp_path / "wider", CELL | {"rate": 250, "anatomy": {"floor": CELL["anatomy"]["floor"] | {"margin": 0.01}}}
    )
    assert keyhole(capsys, "replay", graph.out, "--cell", wider, "--out", tmp_path / "w")["arms"]["a"][
        "min_clearance"
    ] == pytest.approx(0.01, abs=5e-5)

    shutil.copytree(graph.out / "bag", tmp_path / "cut")
    os.truncate(mcap := tmp_path / "cut/bag_0.mcap", mcap.stat().st_size * 3 // 4)
    both = keyhole(capsys, "score", graph.out, tmp_path / "cut", "--out", tmp_path / "both")
    whole, cut = both["runs"].values()
    assert (
        1 < cut["duration"] < whole["duration"] and "2 of 2 runs passed" in (tmp_path / "both/report.html").read_text()
    )


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
def test_a_bag_that_keyhole_did_not_write_is_scored(tmp_path, capsys, storage):
    store, run = get_typestore(Stores.ROS2_JAZZY), rig.Rig(rig.cell()).go([0.5, 0, 0.0755], 1)
    kind, names = "sensor_msgs/msg/JointState", ["finger", *reversed(run.arm.robot.joint_names)]
    with Writer(tmp_path / "bag", version=9, storage_plugin=storage) as writer:
        connection = writer.add_connection("/franka/joint_states", kind, typestore=store)
        for k, q in enumerate(run.q):
            header = store.types["std_msgs/msg/Header"](
                store.types["builtin_interfaces/msg/Time"](1_700_000_000 + k // 500, k % 500 * 2_000_000), "f" * (k % 3)
            )
            message = store.types[kind](header, names, np.array([0, *q[::-1]]), np.zeros(0), np.zeros(0))
            writer.write(connection, k, store.serialize_cdr(message, kind))
    score = keyhole(capsys, "score", tmp_path / "bag", "--cell", write_cell(tmp_path, CELL), "--out", tmp_path / "out")
    assert not score["passed"] and score["arms"]["a"]["min_clearance"] == pytest.approx(0.003, abs=1e-5)
    other = write_cell(tmp_path / "psm", {"arms": {"a": rig.arm(robot="psm_si")}})
    assert "/franka/joint_states" in keyhole(capsys, "score", tmp_path / "bag", "--cell", other)
