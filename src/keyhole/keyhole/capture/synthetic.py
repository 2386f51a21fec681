"""Recordings of scenes whose truth is known, with the faults of a D405, in each format that Keyhole reads."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from keyhole.capture.folders import COUNT_M, PERIOD_NS, FolderWriter
from keyhole.capture.frames import png
from keyhole.capture.images import grown
from keyhole.capture.lens import Depth, Lens, Mask, Picture
from keyhole.capture.masks import tube
from keyhole.capture.realsense import sdk
from keyhole.geometry import phantoms
from keyhole.geometry.poses import Floats, pose
from keyhole.geometry.raster import Pinhole, View
from keyhole.geometry.shapes import Mesh, grid_mesh, unit_sphere

COLOUR = Lens(Pinhole(848, 480, 434.0, 433.5, 421.2, 243.1), "inverse_brown_conrady", (-0.055, 0.06, 3e-4, 6e-4, -0.02))
DEPTH = Lens(Pinhole(848, 480, 428.0, 428.0, 425.4, 237.9))
BASELINE_M, DISPARITY_NOISE_PX = 0.018, 0.1  # which makes 0.5 mm of noise at 20 cm
ORGAN_COLOURS = ((0.55, 0.16, 0.14), (0.4, 0.55, 0.25), (0.95, 0.62, 0.58), (0.9, 0.78, 0.5))
DRAPE, STEEL = (0.2, 0.42, 0.55), (0.8, 0.8, 0.82)
EPOCH_NS = 1_800_000_000_000_000_000

Shot = tuple[Picture, Depth]


def lying(mesh: Mesh, x_m: float, y_m: float, table_m: float, yaw: float = 0.0) -> Mesh:
    """On its flattest side, on a table that faces the camera."""
    axes = np.linalg.svd(mesh.vertices - mesh.vertices.mean(axis=0), full_matrices=False)[2]
    turn = np.eye(4)
    turn[:3, :3] = axes * np.linalg.det(axes)
    turned = mesh.placed(pose(rpy=(0, 0, yaw)) @ turn)
    (left, top, _), (right, bottom, far) = turned.bounds
    return turned.placed(pose((x_m - (left + right) / 2, y_m - (top + bottom) / 2, table_m - far)))


def ellipsoid(radii_m: Any) -> Mesh:
    return grid_mesh(unit_sphere(48) * radii_m, wrap=True)


def four_organs(table_m: float = 0.2) -> dict[str, Mesh]:
    along, around = np.meshgrid(np.linspace(0, np.pi, 60), np.arange(24) * np.pi / 12, indexing="ij")
    x, radius = -0.028 * np.cos(along), 0.004 * np.sin(along).round(12) ** 0.3
    bent = np.stack([x, 0.008 * np.sin(70 * x) + radius * np.cos(around), radius * np.sin(around)], axis=-1)
    return {
        "liver": lying(phantoms.liver(), -0.055, -0.005, table_m, 0.3),
        "gallbladder": lying(ellipsoid((0.025, 0.014, 0.012)), 0.075, -0.055, table_m, 0.5),
        "caecum": lying(ellipsoid((0.034, 0.024, 0.016)), 0.095, 0.005, table_m, -0.4),
        "appendix": lying(grid_mesh(bent, wrap=True), 0.07, 0.06, table_m),
    }


class Scene:
    """Organs in the optical frame, on a draped table. Depth is measured through `depth_lens`."""

    def __init__(self, organs: Mapping[str, Mesh], table_m: float, lens: Lens = COLOUR, depth_lens: Lens | None = None):
        self.organs, self.lens, self.depth_lens, self.table_m = organs, lens, depth_lens or lens, table_m
        x, y = np.meshgrid(*[np.linspace(-1.6, 1.6, 40) * table_m] * 2)
        self._meshes = [*organs.values(), grid_mesh(np.stack([x, y, 0 * x + table_m], axis=-1), wrap=False)]
        self._colours = [ORGAN_COLOURS[n % len(ORGAN_COLOURS)] for n in range(len(organs))] + [DRAPE]

    @cached_property
    def truth(self) -> View:
        return self.lens.render(self._meshes, self._colours)

    @property
    def masks(self) -> dict[str, Mask]:
        return {name: self.truth.ids == number for number, name in enumerate(self.organs, 1)}

    def instruments(self, frame: int) -> list[Mesh]:
        """Two shafts, which sweep over the organs."""
        height_m, size_m = min(mesh.bounds[0, 2] for mesh in self.organs.values()) - 0.006, self.table_m
        tips = [(0.45 * math.sin(frame / 17 + side), 0.3 * math.cos(frame / 11 + 2 * side)) for side in (-1, 1)]
        return [
            tube(np.array([side * 0.7, -0.3, 0.3]) * size_m, np.array([x * height_m, y * height_m, height_m]), 0.0025)
            for side, (x, y) in zip((-1, 1), tips, strict=True)
        ]

    def shots(self, count: int, seed: int = 0, missing: float = 0.1) -> Iterator[Shot]:
        """Noise grows with the square of depth, and neighbours share it. Half of its variance is the same in every
        frame. `missing` of the pixels are in patches that never have depth; others lack it at random, beside
        edges as a stereo camera's shadow, and where the surface is seen at over 80°. Some at edges fly."""
        random, shape = np.random.default_rng(seed), self.depth_lens.shape

        def field(sigma_px: float) -> Floats:
            noise = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), sigma_px)
            return noise / noise.std()

        still_m, patches, pattern = self.depth_lens.render(self._meshes).depth_m, field(3), field(2)
        holes = patches < np.quantile(patches, missing)
        texture = 1 + 0.06 * cv2.resize(field(2), self.lens.shape[::-1])[..., None]
        for frame in range(count):
            tools = self.instruments(frame)
            view, near_m = self.lens.render(tools, STEEL), self.depth_lens.render(tools).depth_m
            colour = np.where(view.ids[..., None], view.colour, self.truth.colour * texture)
            colour += 2 * random.standard_normal(colour.shape, np.float32)
            depth_m = np.where(near_m > 0, near_m, still_m)
            disparity_px = self.depth_lens.focal_px * BASELINE_M / depth_m
            # What the right imager cannot see: something nearer, to the right, falls on the same pixel of it.
            right_px = np.arange(shape[1], dtype=np.float32) - disparity_px
            shadow = np.minimum.accumulate(right_px[:, ::-1], axis=1)[:, ::-1] < right_px - 0.5
            steep = np.hypot(*np.gradient(depth_m)) * self.depth_lens.focal_px > 5.7 * depth_m
            chance = random.random(shape, np.float32)
            disparity_px = np.where(grown(steep, 1) & (chance > 0.7), cv2.blur(disparity_px, (5, 5)), disparity_px)
            disparity_px += DISPARITY_NOISE_PX * 0.5**0.5 * (pattern + field(1.5))
            lost = holes | shadow | (chance < 0.05) | (steep & (chance < 0.7))
            yield colour.clip(0, 255).astype(np.uint8), self.depth_lens.focal_px * BASELINE_M / disparity_px * ~lost

    def write_masks(self, folder: Path) -> list[str]:
        """Returns the arguments that name them."""
        for name, mask in self.masks.items():
            (folder / f"{name}.png").write_bytes(png(mask * np.uint8(255)))
        return [word for name in self.organs for word in ("--mask", f"{name}:{folder / name}.png")]


def write_folder(path: Path, lens: Lens, shots: Iterable[Shot], count_m: float = COUNT_M) -> Path:
    writer = FolderWriter(path, lens, count_m)
    for number, shot in enumerate(shots):
        writer.write(EPOCH_NS + number * PERIOD_NS, *shot)
    writer.close()
    return path


def write_with_sdk(path: Path, lens: Lens, depth_lens: Lens, shots: Iterable[Shot], offset_m: float = 0.0) -> Path:
    """Through the SDK's own recorder, from a software device. The depth imager is `offset_m` right of colour."""
    rs = sdk()
    device = rs.software_device()
    sensor, profiles = device.add_sensor("Stereo Module"), []
    streams = ((rs.stream.color, rs.format.rgb8, 3, lens), (rs.stream.depth, rs.format.z16, 2, depth_lens))
    for uid, (kind, layout, size, own) in enumerate(streams):
        i, stream = rs.intrinsics(), rs.video_stream()
        i.width, i.height, i.fx, i.fy, i.ppx, i.ppy = vars(own.pinhole).values()
        i.model, i.coeffs = getattr(rs.distortion, own.model), list(own.coefficients)
        stream.type, stream.uid, stream.fps, stream.bpp, stream.fmt = kind, uid, 30, size, layout
        stream.index, stream.width, stream.height, stream.intrinsics = 0, i.width, i.height, i
        profiles.append(sensor.add_video_stream(stream))
    extrinsics = rs.extrinsics()
    extrinsics.rotation, extrinsics.translation = np.eye(3).ravel().tolist(), [offset_m, 0, 0]
    profiles[1].register_extrinsics_to(profiles[0], extrinsics)
    sensor.add_read_only_option(rs.option.depth_units, COUNT_M)
    recorder, alive = rs.recorder(str(path), device), list[Any]()
    sensor.open(profiles)
    sensor.start(rs.frame_queue(1))
    for number, (colour, depth_m) in enumerate(shots):
        for profile, pixels in zip(profiles, (colour, np.rint(depth_m / COUNT_M).astype(np.uint16)), strict=True):
            frame = rs.software_video_frame()
            frame.pixels, frame.stride, frame.bpp = pixels, pixels[0].nbytes, pixels[0, 0].nbytes
            frame.timestamp, frame.domain = (EPOCH_NS + number * PERIOD_NS) / 1e6, rs.timestamp_domain.global_time
            frame.frame_number, frame.depth_units = number, COUNT_M
            frame.profile = profile.as_video_stream_profile()
            sensor.on_video_frame(frame)
            alive.append(pixels)
        # The recorder writes on a thread of its own, and drops what is left when it ends. Pausing waits for it.
        recorder.pause()
        recorder.resume()
        del alive[:-8]
    sensor.stop()
    sensor.close()
    del recorder
    return path
