"""The side of an organ that the camera saw: a thin plate, fitted to the depth inside its mask."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from keyhole.capture.images import Image, grown, inward_px, nearest, sampled
from keyhole.capture.lens import Depth, Mask

RIM_PX = 4  # a mask may be this far off, and depth there may be of what lies beside the organ
MAX_RIM_SLOPE, CLIFF_PX = 5.0, 10.0  # in depth, for each pixel's width
ISLAND_PX = 40  # a larger one may be a branch of the organ, which must be guarded
QUIET = 0.1  # noise below this share of a pixel's width is not smoothed
TENSION_PX = 40.0  # across a wider hole the plate flattens, and no longer continues the slope at its edge


@dataclass(frozen=True, eq=False)
class Grid:
    """Values at the pixels (step · column, step · row)."""

    step_px: int
    values: Image

    def at(self, u: Image, v: Image) -> Image:
        return sampled(self.values, u / self.step_px, v / self.step_px)


def believable(depth_m: Depth, mask: Mask, pixel_m: float) -> tuple[Mask, float]:
    """The mask's pixels that have depth, less spikes and what lies beside the organ, and their noise [m]."""
    known = mask & (depth_m > 0)
    filled = nearest(depth_m, known)[0]
    # Second differences, which a slope does not add to. Filled pixels have less noise, and so have no say.
    triples = known[:, :-2] & known[:, 1:-1] & known[:, 2:]
    noise_m = float(np.median(np.abs(np.diff(depth_m, 2)[triples]))) / (0.6745 * 6**0.5) if triples.any() else 0.0
    known &= np.abs(depth_m - cv2.medianBlur(filled, 5)) < 5 * noise_m + 6 * pixel_m
    # A small island of depth, cut off by a cliff on every side, is a false match or part of an instrument.
    steps = ((filled - filled.min()) / pixel_m + 1).clip(0, 30_000).astype(np.int16) * mask
    cliff = round(CLIFF_PX + 5 * noise_m / pixel_m)
    known &= cv2.filterSpeckles(steps, 0, min(ISLAND_PX, int(mask.sum()) // 50), cliff)[0] > 0
    inward = inward_px(mask)
    core = known & (inward > min(RIM_PX, inward.max() / 2))
    if core.any():
        inner_m, away_px = nearest(depth_m, core)
        beside = np.abs(depth_m - inner_m) > MAX_RIM_SLOPE * np.minimum(away_px, RIM_PX) * pixel_m + 5 * noise_m
        known &= ~(beside & (away_px <= 2 * RIM_PX))
    return known, noise_m


def fit(depth_m: Depth, known: Mask, region: Mask, step_px: int, noise_px: float) -> Grid:
    """Least squares, so that it lies neither before nor behind the depth. It spans the holes in `region`."""
    shape = tuple((side - 1) // step_px + 2 for side in region.shape)
    v, u = np.nonzero(region)
    used = np.zeros(shape, bool)
    used[v // step_px, u // step_px] = True
    used = cv2.dilate(used.view(np.uint8), np.ones((3, 3))) > 0
    index, nodes = np.cumsum(used).reshape(shape) - 1, int(used.sum())

    v, u = np.nonzero(known)
    (row, down), (column, right) = np.divmod(v, step_px), np.divmod(u, step_px)
    corners = [(a, b) for a in (0, 1) for b in (0, 1)]
    weights = [(down if a else step_px - down) * (right if b else step_px - right) / step_px**2 for a, b in corners]
    seen = _rows([index[row + a, column + b] for a, b in corners], weights, nodes)

    def energy(*stencil: tuple[int, int, float]) -> sparse.csr_array:
        whole = np.pad(used, ((0, 2), (0, 2)))
        r, c = np.nonzero(np.all([whole[a : a + shape[0], b : b + shape[1]] for a, b, _ in stencil], axis=0))
        terms = _rows([index[r + a, c + b] for a, b, _ in stencil], [np.full(len(r), w) for *_, w in stencil], nodes)
        return terms.T @ terms

    bending = energy((0, 0, 1), (0, 1, -2), (0, 2, 1)) + energy((0, 0, 1), (1, 0, -2), (2, 0, 1))
    bending += 2 * energy((0, 0, 1), (0, 1, -1), (1, 0, -1), (1, 1, 1))
    stretching = energy((0, 0, 1), (0, 1, -1)) + energy((0, 0, 1), (1, 0, -1))
    stiffness = np.clip((noise_px / QUIET) ** 2 / 10, 0.02 * step_px**4, 20.0 + 0.02 * step_px**4)
    # A part of the mask with no depth at all rests on the nearest that there is.
    near_m = nearest(depth_m, known)[0]
    at = np.ix_(*(np.minimum(np.arange(n) * step_px, side - 1) for n, side in zip(shape, region.shape, strict=True)))
    prior = 1e-10
    system = seen.T @ seen + stiffness * (bending / step_px**2 + stretching / TENSION_PX**2) + prior * sparse.eye(nodes)
    factors = splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    values = np.zeros(shape)
    values[used] = factors.solve(seen.T @ depth_m[known].astype(np.float64) + prior * near_m[at][used])
    # A plate rings at a step, such as the edge of a lobe. Only in a hole may it leave the depths around it.
    window, reach = np.ones((4 * step_px + 1,) * 2), ~grown(known, step_px)[at]
    low, high = cv2.erode(near_m, window)[at], cv2.dilate(near_m, window)[at]
    slack_m = np.where(reach, 0.25 * np.ptp(depth_m[known]), 0)
    values = values.clip(np.maximum(low - slack_m, low / 2), high + slack_m)
    return Grid(step_px, nearest(values, used)[0])


def _rows(columns: list[Image], values: list[Image], width: int) -> sparse.csr_array:
    count, each = len(columns[0]), len(columns)
    data = np.column_stack(values).ravel().astype(np.float64), np.column_stack(columns).ravel()
    return sparse.csr_array((*data, np.arange(count + 1) * each), shape=(count, width))
