"""From a composite and masks to closed organs, or to the reason why one cannot be trusted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from keyhole.capture import closure, front
from keyhole.capture.composite import Composite, Progress
from keyhole.capture.images import Image, grown, inward_px, nearest, overlap, parts, sampled, spread
from keyhole.capture.lens import Depth, Mask
from keyhole.capture.regions import MIN_COVERAGE, MIN_PIXELS, Region, regions
from keyhole.errors import InputError
from keyhole.geometry.mesh_files import LARGEST_M, SMALLEST_M
from keyhole.geometry.refining import volume_m3
from keyhole.geometry.shapes import Mesh

NODES, MAX_NODES = 6000, 30_000  # on an organ's front: usually, and where that many do not fit it
GOOD_ERROR_M, GOOD_OUTLINE, MIN_OUTLINE = 0.0003, 0.97, 0.8
ROUGH_M, OUTSIDE_M, WIDE_GAP_M = 0.001, 0.002, 0.005
BORDER_PX = 24


@dataclass(frozen=True, eq=False)
class Organ:
    """In the camera's optical frame. The arrays that follow `mesh` have a value for each of its vertices."""

    name: str
    mask: Mask  # its silhouette, with what hides it
    seen: Mask  # without that
    measured: Mask  # the pixels that its front was fitted to
    mesh: Mesh
    modelled: Mask  # the back, and the front where that had no depth
    lying: Mask  # on its support
    colours: Image
    error_m: Image  # of each measured pixel: from the mesh to the depth, along the normal; positive inside
    warnings: tuple[str, ...]

    @property
    def volume_m3(self) -> float:
        return volume_m3(self.mesh)


def reconstruct(composite: Composite, masks: Mapping[str, Mask], progress: Progress = lambda _: None) -> list[Organ]:
    found = regions(composite, masks)
    beside = (composite.depth_m > 0) & ~grown(np.any([r.whole for r in found.values()], axis=0), front.RIM_PX)
    organs, beneath_m = {}, np.zeros(composite.lens.shape, np.float32)
    # The largest first, since a smaller one may lie on it.
    for name in sorted(found, key=lambda name: -found[name].whole.sum()):
        progress(f"Closing {name}")
        builder = _Builder(composite, name, found[name], beside, beneath_m)
        closed = builder.closed()
        organs[name] = builder.organ(closed)
        beneath_m = np.where(found[name].whole & (closed.drawn_m > 0), closed.drawn_m, beneath_m)
    return [organs[name] for name in masks]


class _Closed(NamedTuple):
    sheet: closure.Sheet
    cap: closure.Cap
    mesh: Mesh
    drawn_m: Depth  # through the recording's camera
    error_m: Image


class _Builder:
    """Works in a window around one organ's mask, which reaches past the image's edge."""

    def __init__(self, composite: Composite, name: str, region: Region, beside: Mask, beneath_m: Image) -> None:
        self._composite, self._name, self._region = composite, name, region
        rows, columns = (np.flatnonzero(region.whole.any(axis=axis)) for axis in (1, 0))
        self._window = np.s_[rows[0] : rows[-1] + 2 * BORDER_PX + 1, columns[0] : columns[-1] + 2 * BORDER_PX + 1]
        self._corner = columns[0] - BORDER_PX, rows[0] - BORDER_PX
        self._whole, self._depth_m = self._cropped(region.whole), self._cropped(composite.depth_m)
        seen = self._cropped(region.seen & ~composite.masked)
        self._pixel_m = float(np.median(self._depth_m[seen & (self._depth_m > 0)])) / composite.lens.focal_px
        self._known, self._noise_m = front.believable(self._depth_m, seen, self._pixel_m)
        if self._known.sum() < MIN_COVERAGE / 2 * seen.sum():
            raise InputError(f"{name}: too little depth: what its mask has is scattered, and is no surface")
        measured = np.zeros(np.add(composite.lens.shape, 2 * BORDER_PX), bool)
        measured[self._window] = self._known
        self._measured = measured[BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX]
        # The image's edge is no silhouette: the organ keeps its thickness there.
        open_px = inward_px(np.pad(region.whole, BORDER_PX, "edge"))[self._window]
        self._open_px = np.minimum(open_px, min(self._whole.shape) / 2) * self._whole
        self._beneath_m = self._cropped(beneath_m) * self._whole
        self._support_m = _support(self._depth_m, self._cropped(beside), self._known, self._beneath_m)

    def _cropped(self, image: Image) -> Image:
        return np.pad(image, BORDER_PX)[self._window]

    def closed(self) -> _Closed:
        """On a coarse grid if that fits the depth and the outline, since every vertex costs the simulation time."""
        usual, finest = (math.ceil(math.sqrt(self._whole.sum() / nodes)) for nodes in (NODES, MAX_NODES))
        for step_px in dict.fromkeys([max(usual, 2), finest]):
            closed = self._closed_on(step_px)
            outline = overlap(closed.drawn_m > 0, self._region.whole) if closed else 0.0
            if closed and outline > GOOD_OUTLINE and self._mean_m(closed) < GOOD_ERROR_M + self._noise_m:
                break
        if closed is None or outline < MIN_OUTLINE:
            raise InputError(f"{self._name}: its mask is too thin or too ragged to be closed")
        if not SMALLEST_M <= (across_m := np.ptp(closed.mesh.bounds, axis=0).max()) <= LARGEST_M:
            raise InputError(
                f"{self._name}: is {across_m:.3g} m across, as no organ is; check its mask and depth_scale"
            )
        if not closed.cap.stands_out and self._composite.contested[self._measured].mean() > 0.5:
            raise InputError(
                f"{self._name}: moved: in some frames its mask shows only what it lay on. "
                "Choose still frames with --first and --frames"
            )
        return closed

    def _closed_on(self, step_px: int) -> _Closed | None:
        lens, sheet = self._composite.lens, closure.sheet(self._whole, step_px)
        if not len(sheet.faces):
            return None
        plate = front.fit(self._depth_m, self._known, self._whole, step_px, self._noise_m / self._pixel_m)
        v, u = np.indices(self._whole.shape)
        cap = closure.cap(self._whole, self._open_px, plate.at(u, v), self._support_m, self._pixel_m, self._noise_m)
        back_m = np.where(self._beneath_m > 0, np.minimum(cap.depth_m, self._beneath_m), cap.depth_m)
        front_m = plate.at(sheet.u, sheet.v)
        depths_m = [front_m, np.maximum(sampled(back_m, sheet.u, sheet.v), front_m + self._pixel_m)]
        points = lens.points(sheet.u + self._corner[0], sheet.v + self._corner[1], depths_m)
        mesh = Mesh(points.reshape(-1, 3).astype(np.float32).astype(np.float64), closure.closed_faces(sheet))
        drawn_m = lens.render([Mesh(mesh.vertices, sheet.faces)]).depth_m
        both, error_m = self._measured & (drawn_m > 0), np.zeros(lens.shape, np.float32)
        around = tuple(slice(max(0, w.start - 2 * BORDER_PX), w.stop) for w in self._window)  # without its padding
        slope = np.hypot(*np.gradient(nearest(drawn_m[around], drawn_m[around] > 0)[0]))[both[around]]
        slope *= lens.focal_px / drawn_m[both]
        error_m[both] = (drawn_m - self._composite.depth_m)[both] / np.hypot(1, slope)
        return _Closed(sheet, cap, mesh, drawn_m, error_m)

    def _mean_m(self, closed: _Closed) -> float:
        return float(np.abs(closed.error_m[self._measured]).mean())

    def organ(self, closed: _Closed) -> Organ:
        sheet, never = closed.sheet, np.zeros(len(closed.sheet.u), bool)
        at = np.rint(sheet.v).astype(int), np.rint(sheet.u).astype(int)
        channels = [nearest(self._cropped(self._composite.colour[..., k]), self._known) for k in range(3)]
        gap_px = channels[0][1]
        return Organ(
            self._name,
            self._region.whole,
            self._region.seen,
            self._measured & (closed.drawn_m > 0),
            closed.mesh,
            modelled=np.append(gap_px[at] > front.RIM_PX, ~never),
            lying=np.append(never, closed.cap.lying[at]),
            colours=np.tile(np.column_stack([channel[at] for channel, _ in channels]), (2, 1)),
            error_m=closed.error_m,
            warnings=self._warnings(closed, gap_px[self._whole].max()),
        )

    def _warnings(self, closed: _Closed, gap_px: float) -> tuple[str, ...]:
        depth_m, (seen, whole), gap_m = self._composite.depth_m, self._region, gap_px * self._pixel_m
        outside = seen & (depth_m > 0) & (depth_m < closed.drawn_m - OUTSIDE_M - 5 * (self._noise_m + self._pixel_m))
        found = {
            "something measured in its mask stands out of its surface, and is not guarded": (
                parts(~grown(~outside, 1))[1].max() >= MIN_PIXELS
            ),
            "it is cut off by the edge of the image, and ends there": whole[[0, -1]].any() or whole[:, [0, -1]].any(),
            "it does not stand out from its surroundings, so its thickness is a guess": not closed.cap.stands_out,
            f"its front is interpolated up to {gap_m * 1e3:.0f} mm from any depth": (
                gap_m > WIDE_GAP_M and gap_px > 2 * front.RIM_PX
            ),
            "parts of it were covered for much of the time, or moved": (
                self._composite.contested[self._measured].mean() > 0.1
            ),
            f"its depth is rough: {self._mean_m(closed) * 1e3:.1f} mm from its surface on average": (
                self._mean_m(closed) > ROUGH_M
            ),
        }
        return tuple(f"{self._name}: {text}." for text, true in found.items() if true)


def _support(depth_m: Image, beside: Mask, known: Mask, beneath_m: Image) -> Image | None:
    """What the organ lies on: the organ beneath it, or else what is seen around it, continued under it."""
    rim_m = nearest(depth_m, known)[0]
    under = beneath_m > 0
    # What rises well above the rim is a neighbour, and holds nothing up.
    low = beside & (depth_m > rim_m - 0.25 * np.ptp(depth_m[known]) - 0.002)
    if not (low | under).any():
        return None
    smooth_m = ndimage.median_filter(nearest(depth_m, low)[0], 5) if low.any() else depth_m
    return spread(np.where(under, beneath_m, smooth_m), low | under)
