import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from keyhole import Cell
from keyhole.capture import synthetic
from keyhole.capture.composite import compose
from keyhole.capture.folders import CameraFile
from keyhole.capture.frames import decoded, png
from keyhole.capture.lens import DepthImager, Lens
from keyhole.capture.masks import tube
from keyhole.capture.recordings import open_recording
from keyhole.episodes.capture_arms import Arms, PlacedCamera
from keyhole.errors import InputError
from keyhole.geometry.poses import moved, pose
from keyhole.geometry.raster import Pinhole

BENT = Lens(Pinhole(160, 96, 90.0, 91.0, 78.0, 49.0), "inverse_brown_conrady", (-0.055, 0.06, 0.002, -0.003, -0.02))
STRAIGHT = Lens(Pinhole(160, 96, 84.0, 84.0, 81.0, 47.0))
V, U = np.indices(BENT.shape)
COLOUR = np.dstack([U, V * 2, 0 * U + 200]).astype(np.uint8)
OFFSET_M = 0.015


def slope_m(lens, offset_m=0.0):
    """The plane z = 0.2 + 0.2 x + 0.1 y, from an imager `offset_m` along x."""
    x, y, _ = np.moveaxis(lens.points(U, V, 1.0), -1, 0)
    return ((0.2 + 0.2 * offset_m) / (1 - 0.2 * x - 0.1 * y)).astype(np.float32)


def check(path, bias_m=2e-5, frames=3, **choice):
    recording = open_recording(path, **choice)
    composite = compose(recording)
    error_m = (composite.depth_m - slope_m(BENT))[composite.depth_m > 0]
    assert composite.frames == frames
    assert recording.lens.pinhole == BENT.pinhole
    assert recording.lens.coefficients == pytest.approx(BENT.coefficients)
    assert np.array_equal(composite.colour, COLOUR)
    assert len(error_m) > 0.9 * U.size
    assert abs(error_m.mean()) < bias_m
    assert np.abs(error_m).max() < 0.0008  # the truncated millimetre, or half of a pixel of the slope


@pytest.fixture
def rs():
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)


@pytest.mark.parametrize("model", ["brown_conrady", "inverse_brown_conrady", "modified_brown_conrady"])
def test_a_lens_projects_as_the_sdk_does(rs, model):
    lens, i = Lens(BENT.pinhole, model, BENT.coefficients), rs.intrinsics()
    i.width, i.height, i.fx, i.fy, i.ppx, i.ppy = vars(lens.pinhole).values()
    i.model, i.coeffs = getattr(rs.distortion, model), list(lens.coefficients)
    for u, v in ((0, 0), (159, 10), (40, 95), (80, 48)):
        assert rs.rs2_project_point_to_pixel(i, lens.points(u, v, 0.2).tolist()) == pytest.approx((u, v), abs=1e-3)


def test_depth_is_aligned_through_both_lenses_and_the_turn_between_them():
    placed = pose((OFFSET_M, 0.001, 0.002), (0.01, -0.02, 0.01))
    rays, normal = STRAIGHT.points(U, V, 1.0) @ placed[:3, :3].T, np.array([-0.2, -0.1, 1])
    measured = ((0.2 - placed[:3, 3] @ normal) / (rays @ normal)).astype(np.float32)
    aligned = DepthImager(STRAIGHT, placed).aligned(measured, BENT)
    assert (aligned[10:-10, 20:-20] > 0).mean() > 0.99
    assert abs((aligned - slope_m(BENT))[aligned > 0].mean()) < 5e-5


def test_the_sdks_own_recording(rs, tmp_path):
    shots = [(COLOUR, slope_m(STRAIGHT, OFFSET_M))] * 5
    path = synthetic.write_with_sdk(tmp_path / "field.db3", BENT, STRAIGHT, shots, OFFSET_M)
    check(path, 5e-5, frames=5)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match="field.db3"):
        compose(open_recording(path))


def test_a_real_bag_is_aligned_as_the_sdk_aligns_it(rs, data):
    path, config, pipeline = data / "rgbd" / "d435_office_one_frame.bag", rs.config(), rs.pipeline()
    config.enable_device_from_file(str(path), False)
    config.resolve(pipeline).get_device().as_playback().set_real_time(False)
    pipeline.start(config)
    frames = rs.align(rs.stream.color).process(pipeline.wait_for_frames(60_000))
    theirs_m = np.asarray(frames.get_depth_frame().get_data()) * 0.001
    pipeline.stop()
    ours_m = compose(open_recording(path)).depth_m
    both = (ours_m > 0) & (theirs_m > 0)
    assert both.mean() > 0.95
    assert np.median(np.abs(ours_m / np.where(both, theirs_m, 1) - 1)[both]) < 0.005


def declaring(side):
    """A small JPEG whose header gives another size."""
    data = cv2.imencode(".jpg", COLOUR)[1].tobytes()
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + side.to_bytes(2) * 2 + data[at + 4 :]


def test_a_folder_from_windows_plays_in_the_order_of_its_numbers(tmp_path):
    path = synthetic.write_folder(tmp_path, BENT, [(COLOUR, slope_m(BENT) + n / 100) for n in range(11)])
    for name in ("color", "depth"):
        for number, file in enumerate(sorted((path / name).iterdir())):
            file.rename(file.with_name(f"frame {number}.PNG"))
        (path / name / "Thumbs.db").write_bytes(b"of Explorer")
        (path / name).rename(path / name.title())
    (path / "Camera.JSON").write_text((path / "camera.json").read_text().upper(), "utf-8-sig", newline="\r\n")
    (path / "camera.json").unlink()
    recording = open_recording(path)
    depths_m = [recording.read(frame)[1][0, 0] for frame in recording.frames()]
    assert depths_m == pytest.approx(slope_m(BENT)[0, 0] + np.arange(11) / 100, abs=1e-4)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8), st.lists, max_leaves=6
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(list(CameraFile.model_fields)), JSON, max_size=2))
def test_any_camera_file_gives_a_lens_that_projects_or_is_refused_by_name(tmp_path_factory, changes):
    path = synthetic.write_folder(tmp_path_factory.mktemp("field"), BENT, [(COLOUR[:1], slope_m(BENT)[:1])])
    (path / "camera.json").write_text(json.dumps(json.loads((path / "camera.json").read_text()) | changes))
    try:
        lens = open_recording(path).lens
    except InputError as error:
        assert "camera.json" in str(error)
    else:
        assert lens.pixels(lens.points(3, 5, 0.2)) == pytest.approx((3, 5), abs=0.5)


@given(st.sampled_from([".png", ".jpg"]), st.integers(0, 200), st.binary(max_size=4), st.booleans())
def test_a_damaged_image_is_decoded_within_the_limit_or_refused_by_name(suffix, at, patch, cut):
    data = cv2.imencode(suffix, COLOUR[:16, :16])[1].tobytes()
    try:
        assert max(decoded("frame", data[:at] + patch + data[at + len(patch) :] * (not cut)).shape) <= 4096
    except InputError as error:
        assert str(error).startswith("frame: ")


def test_a_folder_and_its_faults(tmp_path):
    path = synthetic.write_folder(tmp_path / "field", BENT, [(COLOUR, slope_m(BENT))] * 3)
    (path / "color" / "._0.png").write_bytes(b"from a Mac")
    check(path)
    with pytest.raises(InputError, match="holds a recording already"):
        synthetic.write_folder(path, BENT, [])
    camera, depth = json.loads((path / "camera.json").read_text()), min((path / "depth").iterdir())
    for file, content, cause in (
        (path / "camera.json", json.dumps(camera | {"depth_scale": 1000}).encode(), "camera.json: depth_scale"),
        (path / "camera.json", json.dumps(camera | {"fx": None}).encode(), "camera.json: fx: missing"),
        (path / "camera.json", json.dumps(camera | {"width": 128}).encode(), "intrinsics are for 128 × 96"),
        (path / "camera.json", json.dumps(camera | {"distortion": [-9, 0]}).encode(), "folds the image"),
        (path / "camera.json", b"{'fx': 1}", "not valid JSON"),
        (path / "camera.json", b'{"fx": 1, "FX": 2}', "fx is given twice"),
        (path / "camera.json", b'{"width": 1' + b"0" * 5000 + b"}", "camera.json"),
        (depth, declaring(5000), "over the limit of 4096 pixels"),
        (depth, declaring(65_000), "over the limit of 4096 pixels"),
        (depth, png(COLOUR), "must be a 16-bit PNG"),
        (depth, depth.read_bytes()[:300], "truncated or damaged"),
    ):
        whole = file.read_bytes()
        file.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            compose(open_recording(path))
        file.write_bytes(whole)
    shutil.rmtree(path / "depth")
    with pytest.raises(InputError, match="depth/ has 0"):
        open_recording(path)


class Bag:
    """Writes what realsense-ros publishes."""

    def __init__(self, path):
        self.ros1 = path.suffix == ".bag"
        self.store = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.ROS2_JAZZY)
        if self.ros1:
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )
        storage = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
        self.writer = rosbag1.Writer(path) if self.ros1 else rosbag2.Writer(path, version=9, storage_plugin=storage)
        self.writer.open()
        self.connections, self.time_ns = {}, synthetic.EPOCH_NS

    def make(self, kind, *values):
        return self.store.types[kind.replace("/", "/msg/")](*values)

    def header(self, frame):
        stamp = self.make("builtin_interfaces/Time", *divmod(self.time_ns, 10**9))
        return self.make("std_msgs/Header", *[0] * self.ros1, stamp, frame)

    def write(self, topic, message):
        kind = message.__msgtype__
        if topic not in self.connections:
            self.connections[topic] = self.writer.add_connection(topic, kind, typestore=self.store)
        serialize = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        self.writer.write(self.connections[topic], self.time_ns, serialize(message, kind))

    def image(self, topic, frame, lens, encoding, pixels):
        if topic.endswith(("compressed", "compressedDepth")):
            data = np.frombuffer(bytes(12 * topic.endswith("Depth")) + png(pixels), np.uint8)
            self.write(topic, self.make("sensor_msgs/CompressedImage", self.header(frame), f"{encoding}; png", data))
        else:
            rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(96, -1), ((0, 0), (0, 8)))
            fields = 96, 160, encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1], rows.ravel()
            self.write(topic, self.make("sensor_msgs/Image", self.header(frame), *fields))
        p, roi = lens.pinhole, self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        k = np.array([p.fx, 0, p.cx, 0, p.fy, p.cy, 0, 0, 1])
        fields = 96, 160, "plumb_bob", np.array(lens.coefficients), k, np.zeros(9), np.zeros(12), 0, 0, roi
        self.write(
            topic.split("/image")[0] + "/camera_info", self.make("sensor_msgs/CameraInfo", self.header(frame), *fields)
        )

    def place(self, child, x):
        at = self.make("geometry_msgs/Vector3", x, 0, 0), self.make("geometry_msgs/Quaternion", 0, 0, 0, 1)
        edge = self.header("link"), child, self.make("geometry_msgs/Transform", *at)
        self.write("/tf_static", self.make("tf2_msgs/TFMessage", [self.make("geometry_msgs/TransformStamped", *edge)]))


def truncated(depth_m):
    return (np.rint(depth_m * 1e4) // 10).astype(np.uint16)


ALIGNED = "aligned_depth_to_color/image_raw"


@pytest.mark.parametrize(
    ("name", "colour", "depth"),
    [
        ("mcap", ("color/image_raw", "rgb8", COLOUR), (ALIGNED, "16UC1", truncated(slope_m(BENT)))),
        ("sqlite", ("color/image_rect_raw", "bgr8", COLOUR[..., ::-1]), (ALIGNED, "32FC1", slope_m(BENT))),
        ("one.bag", ("color/image_raw", "rgb8", COLOUR), (ALIGNED, "16UC1", truncated(slope_m(BENT)).astype(">u2"))),
        (
            "mcap",
            ("color/image_raw/compressed", "rgb8", COLOUR),
            (f"{ALIGNED}/compressedDepth", "16UC1", truncated(slope_m(BENT))),
        ),
        ("sqlite", ("color/image_raw", "rgb8", COLOUR), ("depth/image_rect_raw", "32FC1", slope_m(STRAIGHT, OFFSET_M))),
    ],
)
def test_ros_bags(tmp_path, name, colour, depth):
    bag, aligned = Bag(tmp_path / name), "aligned" in depth[0]
    bag.place("colour", 0.01)
    bag.place("depth", 0.01 + OFFSET_M)
    for _ in range(3):
        bag.image(f"/camera/camera/{colour[0]}", "colour", BENT, *colour[1:])
        bag.image(f"/camera/camera/{depth[0]}", *(("colour", BENT) if aligned else ("depth", STRAIGHT)), *depth[1:])
        bag.time_ns += 33_000_000
    bag.writer.close()
    for path in (tmp_path / name, *(tmp_path / name).glob("*")):
        check(path, 5e-5)


def test_a_bag_of_two_cameras_needs_a_choice(tmp_path):
    bag = Bag(tmp_path / "bag")
    for name, depth_m in (("left", slope_m(BENT)), ("right", slope_m(BENT) * 2)):
        bag.image(f"/camera/{name}/color/image_raw", name, BENT, "rgb8", COLOUR)
        bag.image(f"/camera/{name}/{ALIGNED}", name, BENT, "32FC1", depth_m)
    bag.writer.close()
    with pytest.raises(InputError, match="/camera/left, /camera/right; choose one with --camera"):
        open_recording(tmp_path / "bag")
    check(tmp_path / "bag", frames=1, camera="left")


def test_the_arms_joints_mask_their_instruments(tmp_path):
    at = {"xyz": [0.5, 0.02, 0.2], "rpy": [np.pi, 0, 0.3]}
    port, tip = np.array([0.45, 0, 0.12]), np.array([0.53, 0.01, 0.03])
    arm = {"robot": "fr3", "backend": "ideal", "port": {"xyz": port.tolist()}, "start": {"tip": tip.tolist()}}
    cell = Cell.from_dict({"arms": {"a": arm}, "cameras": {"camera": {"pose": at}}})
    shaft_m = BENT.render([tube(*moved(np.linalg.inv(pose(**at)), [tip + 2 * (port - tip), tip]), 0.0025)]).depth_m
    bag, names = Bag(tmp_path / "bag"), cell.arms["a"].robot.joint_names
    for _ in range(3):
        bag.image("/camera/camera/color/image_raw", "c", BENT, "rgb8", COLOUR)
        bag.image(f"/camera/camera/{ALIGNED}", "c", BENT, "32FC1", np.where(shaft_m > 0, shaft_m, np.float32(0.2)))
        state = bag.header(""), names, cell.start, np.zeros(0), np.zeros(0)
        bag.write("/a/measured_js", bag.make("sensor_msgs/JointState", *state))
        bag.time_ns += 33_000_000
    bag.writer.close()
    camera = PlacedCamera(cell, "camera", BENT, Arms(cell, tmp_path / "bag"), None)
    composite = compose(open_recording(tmp_path / "bag"), instruments=[camera.instruments])
    assert (shaft_m > 0).sum() > 200
    assert composite.masked[shaft_m > 0].all()
    assert not composite.masked[cv2.dilate(shaft_m, np.ones((21, 21))) == 0].any()
    later = synthetic.write_folder(tmp_path / "later", BENT, [(COLOUR, shaft_m)] * 15)
    with pytest.raises(InputError, match="has no joints of a at"):
        compose(open_recording(later), instruments=[camera.instruments])
