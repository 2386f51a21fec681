"""The catheter's ROS graph and its console, as their clients see them."""

import json
import math
import time
import urllib.error
import urllib.request

import numpy as np
import pytest
from keyhole_msgs.msg import CatheterCommand, CatheterState
from sensor_msgs.msg import Joy
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from graphs import PATIENCE_S, Graph, write_cell
from keyhole.console.catheter_panel import STALE_S, FluoroscopyPanel
from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.procedural import patient
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.catheter_score import run_and_score
from keyhole.loop.catheter_plan import plan
from keyhole.spec.catheter import CarmSpec, CatheterSpec
from keyhole_ros import messages

CARM = {"size": 128, "tilt": 0.2, "second_plane": {"orbit": -0.4}}
ACTION = (0.05, 1.0, -0.5, 0.5)


@pytest.fixture(scope="module", autouse=True)
def compiled(tmp_path_factory):
    """So that no node compiles while a test waits for it."""
    changes = {"catheter": {"arm": "panda"}, "carm": {"size": 64}}
    run_and_score(plan(None, changes, tmp_path_factory.mktemp("warm"), "teleop", duration_s=0.1), print)


def test_in_lockstep_the_images_frames_and_state_of_a_step_agree(tmp_path):
    cell = write_cell(tmp_path, {"catheter": {"arm": "panda"}, "carm": CARM})
    with Graph(
        tmp_path, "navigate", "--cell", cell, "--mode", "lockstep", "--duration", 0.3, "--record", "all"
    ) as graph:
        states = graph.watch(CatheterState, "/catheter/state")

        def answer():
            rates = dict(zip(("insertion_velocity", "rotation_rate", "bend_rate", "orbit_rate"), ACTION, strict=True))
            return CatheterCommand(header=states[-1].header, **rates)

        graph.until(lambda: states, "a state")
        graph.stream("/catheter/command", answer)
        score = graph.finish()
    assert score["passed"] and score["replay_deviation"] == 0 and score["results"][0]["steps"] == 9

    bag, by_stamp = Bag(graph.out), {}
    for topic, _, batch in bag.batches(lambda topic, _: "static" not in topic and "description" not in topic):
        for message in (bag.decode(topic, data) for data in batch):
            header = message.transforms[0].header if topic == "/tf" else message.header
            by_stamp.setdefault(messages.nanoseconds(header.stamp), {})[topic] = message
    steps = {step["/catheter/state"].step: step for step in by_stamp.values() if len(step) == 8}
    assert len(steps) >= 5
    episode = Navigation(patient(0), CatheterSpec(arm="panda"), CarmSpec(**CARM))
    for number in range(10):
        for plane, name in enumerate(("carm", "carm_b")):
            frame = episode.frame(plane)
            if number not in steps:
                continue
            step, state = steps[number], steps[number]["/catheter/state"]
            assert np.array_equal(state.state, episode.state) and np.array_equal(state.action, episode.action)
            assert np.array_equal(step[f"/{name}/image_raw"].data.reshape(128, 128), frame.image)
            assert np.array_equal(step[f"/{name}/attenuation"].data.view("f4").reshape(128, 128), frame.attenuation)
            edges = {
                t.child_frame_id: messages.matrix(t.transform.translation, t.transform.rotation)
                for t in step["/tf"].transforms
            }
            camera = edges["patient"] @ edges[step[f"/{name}/camera_info"].header.frame_id]
            u, v, w = (
                step[f"/{name}/camera_info"].p.reshape(3, 4) @ np.linalg.inv(camera) @ (*messages.xyz(state.tip), 1)
            )
            assert math.dist((u / w, v / w), frame.view.pixels(episode.nodes_in_patient[-1])) < 1e-6
        episode.step(ACTION)


def test_a_gamepad_drives_in_teleop(tmp_path):
    with Graph(tmp_path, "navigate", "--mode", "teleop", "--size", 64) as graph:
        states = graph.watch(CatheterState, "/catheter/state")
        graph.until(lambda: states, "a state")
        graph.stream("/joy", lambda: Joy(axes=[0.0, 1.0], buttons=[1, 0, 0, 0, 1]))
        graph.until(lambda: states[-1].state[0] > 0.005 and "contrast" in states[-1].look, "insertion")
        score = graph.finish(interrupt=True)
    assert score["passed"] and score["replay_deviation"] == 0


def test_the_console_holds_keys_only_while_its_own_page_repeats_them():
    panel = FluoroscopyPanel("127.0.0.1", 0)
    address = panel.address.replace("http", "ws")
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert '"held": ["w", "s"' in opener.open(panel.address).read().decode()
        with pytest.raises(urllib.error.HTTPError, match="403"):
            opener.open(urllib.request.Request(panel.address, headers={"Host": "elsewhere.example"}))
        with pytest.raises(InvalidStatus, match="403"):
            connect(address, origin="http://elsewhere.example", proxy=None)
        with connect(address, proxy=None) as page:
            panel.show(1, np.zeros((8, 8, 1), np.uint8))
            assert page.recv(PATIENCE_S)[:3] == b"\x01\xff\xd8"
            sent_s, words = time.monotonic(), []
            page.send(json.dumps({"keys": ["w", "a"], "feed": 0.02}))
            page.send(json.dumps({"words": "reset"}))
            while not words and time.monotonic() < sent_s + PATIENCE_S:
                words += panel.words()
                time.sleep(0.01)
            assert words == ["reset"] and panel.velocities(sent_s)[:2].tolist() == [0.02, -1.5]
            assert not panel.velocities(time.monotonic() + STALE_S).any()
    finally:
        panel.close()
