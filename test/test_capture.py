import itertools
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from keyhole.capture import realsense, synthetic
from keyhole.capture.composite import compose
from keyhole.capture.feed import Feed
from keyhole.capture.folders import PERIOD_NS
from keyhole.capture.lens import Lens
from keyhole.capture.recordings import open_recording
from keyhole.errors import InputError
from keyhole.geometry.poses import pose
from keyhole.geometry.raster import Pinhole
from keyhole.spec.camera import CameraSpec

LENS = Lens(Pinhole(64, 48, 60.0, 61.0, 31.0, 23.0), "inverse_brown_conrady", (-0.05, 0.06, 0.0, 0.0, -0.02))
COLOUR, DEPTH_M = np.full((48, 64, 3), (200, 90, 10), np.uint8), np.full((48, 64), 0.1237, np.float32)


@pytest.fixture
def usb(monkeypatch, tmp_path):
    """The real SDK, with a recording where the camera would be, and a cable that can be pulled."""
    rs = pytest.importorskip("pyrealsense2", exc_type=ImportError)
    path = synthetic.write_with_sdk(tmp_path / "camera.db3", LENS, LENS, [(COLOUR, DEPTH_M)] * 30)
    bus = SimpleNamespace(cameras={"123": "Intel RealSense D405"}, opened=[])

    class Config(SimpleNamespace):
        def enable_device(self, serial):
            self.serial = serial

        def enable_stream(self, *_):
            pass

    class Pipeline:
        def __init__(self, _):
            self.real = rs.pipeline()
            self.stop = self.real.stop

        def start(self, wanted):
            if wanted.serial not in bus.cameras:
                raise RuntimeError("No device connected")
            self.serial, config = wanted.serial, rs.config()
            bus.opened.append(self.serial)
            bus.clock = itertools.count(synthetic.EPOCH_NS, PERIOD_NS)
            config.enable_device_from_file(str(path), False)
            config.resolve(self.real).get_device().as_playback().set_real_time(False)
            return self.real.start(config)

        def try_wait_for_frames(self, _):
            return self.real.try_wait_for_frames(60_000) if self.serial in bus.cameras else (False, None)

    def devices():
        return [
            SimpleNamespace(get_info={rs.camera_info.serial_number: serial, rs.camera_info.name: name}.get)
            for serial, name in bus.cameras.items()
        ]

    # On a busy machine the playback skips frames, which a take would rightly count as time.
    monkeypatch.setattr(realsense, "_time_ns", lambda _: next(bus.clock))
    own = {"config": Config, "pipeline": Pipeline, "context": lambda: SimpleNamespace(query_devices=devices)}
    monkeypatch.setattr(realsense, "sdk", lambda: SimpleNamespace(**vars(rs) | own))
    return bus


def test_a_take_survives_unplugging_and_keeps_tenths_of_a_millimetre(usb, tmp_path):
    feed = Feed(CameraSpec(), out=tmp_path / "take", duration_s=0.3)
    assert all(feed.poll() for _ in range(4))
    usb.cameras = {"456": "Intel RealSense D405"}
    assert not any(feed.poll() for _ in range(realsense.SILENT_POLLS + 2))
    assert "RealSense 123 is lost" in feed.trouble
    usb.cameras["123"] = "Intel RealSense D405"
    while not feed.ended:
        feed.poll()
    feed.close()
    assert (feed.trouble, usb.opened) == ("", ["123", "123"])
    take = compose(open_recording(tmp_path / "take"))
    assert take.frames == 10
    assert take.depth_m == pytest.approx(DEPTH_M, abs=1e-6)
    assert take.lens.coefficients == pytest.approx(LENS.coefficients)


@pytest.mark.parametrize(
    ("cameras", "serial", "cause"),
    [
        ({}, None, "no RealSense camera is connected"),
        ({"1": "D405", "2": "D405"}, None, "1 .D405., 2"),
        ({"1": "D405"}, 7, "`serial`"),
    ],
)
def test_without_one_clear_camera_nothing_is_written(usb, tmp_path, cameras, serial, cause):
    usb.cameras = cameras
    with pytest.raises(InputError, match=cause):
        Feed(CameraSpec(serial=serial), out=tmp_path / "take")
    assert not (tmp_path / "take").exists()


def test_a_recording_plays_on_the_drivers_topics(tmp_path):
    from sensor_msgs.msg import CameraInfo, Image
    from tf2_msgs.msg import TFMessage

    from graphs import LATCHED, Client, free_domain, write_cell
    from keyhole_ros import messages

    at = {"xyz": [0.5, 0, 0.2], "rpy": [3.0, 0.1, 0.2]}
    recording = synthetic.write_folder(tmp_path / "field", LENS, [(COLOUR, DEPTH_M)] * 3)
    cell, client = write_cell(tmp_path, {"cameras": {"camera": {"pose": at}}}), Client(free_domain())
    command = [sys.executable, "-m", "keyhole", "capture", recording, "--loop", "--cell", cell, "--json"]
    with subprocess.Popen(
        [*command, "--out", tmp_path / "copy"], env=client.environment, stdout=subprocess.PIPE
    ) as run:
        try:
            names = "color/image_raw", "aligned_depth_to_color/image_raw", "aligned_depth_to_color/image_metres"
            heard = [client.watch(Image, f"/camera/camera/{name}", 5) for name in names]
            heard.append(client.watch(CameraInfo, "/camera/camera/color/camera_info", 5))
            static = client.watch(TFMessage, "/tf_static", LATCHED)
            client.until(lambda: all(len(each) > 3 for each in heard) and len(static) == 2, "every topic")
        finally:
            run.terminate()
            client.close()
        assert json.loads(run.stdout.read())["frames"] == 3
    colour, depth, metres, info = (each[0] for each in heard)
    assert {message.header.frame_id for message in (colour, depth, metres, info)} == {"camera_color_optical_frame"}
    assert (colour.encoding, colour.step, bytes(colour.data)) == ("rgb8", 192, COLOUR.tobytes())
    assert (depth.encoding, set(np.frombuffer(depth.data, "<u2"))) == ("16UC1", {123})
    assert np.frombuffer(metres.data, "<f4") == pytest.approx(0.1237)
    assert (info.distortion_model, tuple(info.d)) == ("plumb_bob", LENS.coefficients)
    assert list(info.k) == [60, 0, 31, 0, 61, 23, 0, 0, 1]

    edges = [edge for message in static for edge in message.transforms]
    parents = {edge.child_frame_id: edge for edge in edges}
    assert len(parents) == len(edges)

    def in_world(frame):
        edge = parents.get(frame)
        step = edge and messages.matrix(edge.transform.translation, edge.transform.rotation)
        return np.eye(4) if frame == "world" else in_world(edge.header.frame_id) @ step

    assert in_world("camera_depth_optical_frame") == pytest.approx(pose(**at))
    assert in_world("camera_link")[:3, 0] == pytest.approx(pose(**at)[:3, 2])  # a link looks along its x


@pytest.mark.skipif(
    not shutil.which("ros2"), reason="needs a full ROS 2 install, with this workspace built and sourced"
)
def test_the_launch_file_records_alone_and_beside_a_cells_arms(tmp_path):
    from graphs import write_cell, write_script
    from test_launch import Launch, needs

    needs("keyhole_bringup")
    recording = synthetic.write_folder(tmp_path / "field", LENS, [(COLOUR, DEPTH_M)] * 3)
    with Launch(tmp_path, "capture", recording=recording) as launch:
        launch.process.wait(180)
        assert open_recording(launch.out / "recording").count == 3
    arm = {"robot": "fr3", "backend": "ideal", "port": {"xyz": [0.5, 0, 0.15]}}
    cell, script = write_cell(tmp_path, {"arms": {"a": arm}}), write_script(tmp_path, [(1, 0.5, 0, 0.1)])
    with Launch(tmp_path, "capture", recording=recording, cell=cell, script=script) as launch:
        assert launch.finish()["passed"]
        assert open_recording(launch.out / "earlier_1" / "recording").count == 3
