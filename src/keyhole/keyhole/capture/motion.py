"""Notices a camera that moved. An instrument changes some of the view; a camera's motion shifts all of it.

Edges show a large shift, which would lose a tracker. Tracked corners then show a small one.
"""

from itertools import groupby
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from keyhole.capture.lens import Mask
from keyhole.capture.median import ranked

COLUMNS = 212  # frames are compared at about this width
MAX_SHIFT = 0.375  # of a pixel at that width: 1.5 pixels of 848
GONE, IN_PLACE = 0.3, 0.6  # the share of the edges that face one way which are where they were
MIN_EDGE_PIXELS, DIRECTIONS = 8, 4
MIN_DEPTH_STEP, MIN_CONTRAST = 0.001, 0.015  # both relative
MAX_APPROACH = 0.005  # of the distance
ABOVE_FIELD = 0.015  # of the distance
MAX_DISTURBED, END_FRAMES = 0.3, 3
MAX_SLIP_RAD = 0.0028  # 1.2 pixels of a D405's 848, and 0.56 mm at 20 cm
TRACKED_FOCAL_PX, MAX_JITTER_PX = 220, 0.25  # corners are tracked at about this scale, and this steadily
MIN_CORNERS, MAX_CORNERS = 4, 100
DEPTH_GAIN = 30.0  # 3% of the distance is as black is to grey
DARK = 5.0  # is added to every grey, so that noise in the dark is no contrast

Images = NDArray[Any]  # float32, one for each frame, with NaN where there is no value


def moved(counts: NDArray[np.uint16], colours: NDArray[np.uint8], no_depth: int, focal_px: float) -> Mask:
    """Which frames show another view than most do. `no_depth` marks an instrument; a greater count is a hole."""
    if len(counts) < 2:
        return np.zeros(len(counts), bool)
    other, factor = _displaced(counts, colours, no_depth), max(1, round(focal_px / TRACKED_FOCAL_PX))
    if len(same := np.flatnonzero(~other)) > 1:
        by_colour = [_relief(_grey(colours[n], counts[n] != no_depth, factor), 1.0) for n in same]
        by_depth = [_relief(_small(counts[n], counts[n] < no_depth, factor), DEPTH_GAIN) for n in same]
        limit_px = max(MAX_SLIP_RAD * focal_px, 1.0) / factor
        # Not their union: where two views are equally common, each may take another as the usual one.
        other[same] = max((_slips_px(np.array(reliefs)) > limit_px for reliefs in (by_colour, by_depth)), key=np.sum)
    return other


def _relief(image: Images, gain: float) -> NDArray[np.uint8]:
    """Each pixel as a share of those around it, about 128, which exposure leaves as it is."""
    known = np.isfinite(image)
    total, weight = (cv2.blur(part, (15, 15)) for part in (np.where(known, image, 0), known.astype(np.float32)))
    share = np.where(known, image * weight / np.maximum(total, 1e-6) - 1, 0)
    return (128 + 128 * gain * share).clip(0, 255).astype(np.uint8)


def _slips_px(reliefs: NDArray[np.uint8]) -> Images:
    """How far most of each frame's corners are from where they usually are, to a tenth of a pixel. NaN if few show."""
    usual = ranked(reliefs, np.array(len(reliefs) // 2, np.uint8))
    corners = cv2.goodFeaturesToTrack(usual, MAX_CORNERS, 0.05, max(usual.shape) / 40, blockSize=7)
    if corners is None:
        return np.full(len(reliefs), np.nan)
    tracks = [cv2.calcOpticalFlowPyrLK(usual, own, corners, corners.copy(), None, None, (15, 15), 1) for own in reliefs]
    places, found, misfits = (np.reshape(part, (len(reliefs), len(corners), -1)) for part in zip(*tracks, strict=True))
    misfits = np.where(found, misfits, np.nan)
    places = np.where(misfits < 2 * _quantile(misfits, 0.5) + 2, places, np.nan)  # or else something covers it
    # A corner of noise, or of an instrument, is somewhere else in every frame.
    steady = _quantile(np.linalg.norm(np.diff(places, axis=0), axis=2), 0.5) < MAX_JITTER_PX
    slips_px = np.linalg.norm(places - _quantile(places, 0.5), axis=2).T
    slips_px[~steady] = np.nan
    enough = np.isfinite(slips_px).sum(axis=0) >= max(MIN_CORNERS, steady.sum() / 2)
    return np.where(enough, _quantile(slips_px, 0.5), np.nan)


def _displaced(counts: NDArray[np.uint16], colours: NDArray[np.uint8], no_depth: int) -> Mask:
    """Which frames have their edges elsewhere: by several pixels, or wholly."""
    factor = max(1, round(counts.shape[2] / COLUMNS))
    # Inverse depth, in which a stereo camera's noise is the same everywhere.
    nearness = np.array([1 / _small(c, c < no_depth, factor) for c in counts])
    nearness /= _quantile(nearness.ravel()[::7], 0.5)
    greys = [_grey(colour, own != no_depth, factor) for colour, own in zip(colours, counts, strict=True)]
    # Contrast to the surroundings, which exposure and shadows leave as it is.
    contrasts = np.array([grey / cv2.blur(np.nan_to_num(grey, nan=DARK), (7, 7)) for grey in greys])
    steps = _least_step(nearness, MIN_DEPTH_STEP), _least_step(contrasts, MIN_CONTRAST)
    # All the frames give a view, and so does each third. One of them is likely to be clear of instruments and motion.
    total = len(counts)
    third, every = ((length - 1) // 2 * 2 + 1 for length in (max(total // 3, 1), total))  # odd, so that one view wins
    anchors = [slice(every), *(slice(start, start + third) for start in (0, (total - third) // 2, total - third))]
    verdicts = [_compared(nearness, contrasts, anchor, steps) for anchor in anchors]
    return max(verdicts, key=lambda verdict: (verdict[0].sum(), -verdict[1].sum()))[1]


def _compared(nearness: Images, contrasts: Images, anchor: slice, steps: tuple[float, float]) -> tuple[Mask, Mask]:
    """Which frames show the view of the `anchor` frames, and which another. Some show too little to tell."""
    usual = _quantile(nearness[anchor], 0.5)
    approach = np.abs(_quantile((nearness / usual - 1).reshape(len(nearness), -1)[:, ::3].T, 0.5)) > MAX_APPROACH
    # An instrument stands above all that is near it, or is too near or too shiny to have depth.
    ceiling = cv2.dilate(np.nan_to_num(usual), np.ones((21, 21))) * (1 + ABOVE_FIELD)
    above = ((nearness > ceiling) & (ceiling > 0)) | (np.isnan(nearness) & np.isfinite(usual))
    # So does anything that only covers: a camera's shift uncovers as much.
    step = max(ABOVE_FIELD, 2 * steps[0])
    nearer, farther = nearness > usual + step, nearness < usual - step
    above |= nearer & (farther.sum(axis=(1, 2)) < 0.05 * nearer.sum(axis=(1, 2)))[:, None, None]
    hidden = np.array([cv2.dilate(own.view(np.uint8), np.ones((7, 7))) > 0 for own in above])
    by_depth = _shares_in_place(nearness, usual, hidden, steps[0])
    by_colour = _shares_in_place(contrasts, _quantile(contrasts[anchor], 0.5), hidden, steps[1])

    def shifted(shares: Images) -> Mask:
        """A shaft that has left takes the edges of one direction with it. A shift spares those of only one."""
        judged = np.isfinite(shares).sum(axis=0)
        return (judged >= 2) & (2 * (shares < GONE).sum(axis=0) >= judged)

    # Light changes only colour, and shafts can be all the edges that depth has: either, if it is sure, overrules.
    sure = (by_depth > IN_PLACE).all(axis=0) | (by_colour > IN_PLACE).all(axis=0)
    other = approach | ((shifted(by_depth) | shifted(by_colour)) & ~sure)
    return ~other & ((np.fmax(by_depth, by_colour) > IN_PLACE).sum(axis=0) >= 2), other


def lasting(frames_moved: Mask) -> bool:
    """Whether the view did not come back. Masks and the camera's pose may belong to either end of a recording."""
    end = END_FRAMES if len(frames_moved) >= 8 * END_FRAMES else 1
    return bool(frames_moved.mean() > MAX_DISTURBED or frames_moved[:end].all() or frames_moved[-end:].all())


def advice(frames_moved: Mask, first: int, stride: int) -> str:
    runs = [list(run) for state, run in groupby(range(len(frames_moved)), frames_moved.__getitem__) if not state]
    longest = max(runs, key=len, default=[0])
    start, length = first + longest[0] * stride, (len(longest) - 1) * stride + 1
    when = first + (longest[-1] + 1 if frames_moved[longest[-1] + 1 :].any() else longest[0]) * stride
    return (
        f"the camera moved, or the whole field did, at about frame {when}, and frames of two views would blend into "
        f"wrong organs. Record again, or use the longest still part: --first {start} --frames {length}"
    )


def _small(image: NDArray[Any], valid: Mask, factor: int) -> Images:
    size = (image.shape[1] // factor, image.shape[0] // factor)
    total, weight = (
        cv2.GaussianBlur(cv2.resize(part.astype(np.float32), size, interpolation=cv2.INTER_AREA), (0, 0), 0.7)
        for part in (image * valid, valid)
    )
    return total / np.where(weight > 0.3, weight, np.float32(np.nan))


def _grey(colour: NDArray[np.uint8], valid: Mask, factor: int) -> Images:
    return _small(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), valid, factor) + DARK


def _quantile(values: Images, share: float) -> Images:
    """Along the first axis, without NaN. NumPy's own goes pixel by pixel."""
    rank = (np.maximum(np.isfinite(values).sum(axis=0) - 1, 0) * share).round().astype(int)
    return np.take_along_axis(np.sort(values, axis=0), rank[None], axis=0)[0]


def _least_step(images: Images, floor: float) -> float:
    """The change from one frame to the next that is more than noise."""
    return float(np.fmax(5 * _quantile(np.abs(np.diff(images[:, ::3, ::3], axis=0)).ravel(), 0.5), floor))


def _shares_in_place(images: Images, usual: Images, hidden: Mask, least_step: float) -> Images:
    """For each direction and frame, the share of the edges of `usual` that are in place. NaN if few can be seen."""
    down, right = np.gradient(usual)
    slope = np.nan_to_num(np.hypot(right, down))
    edges = (slope * MAX_SHIFT > least_step) & (slope > 0.7 * cv2.dilate(slope, np.ones((3, 3))))
    direction = np.rint(np.arctan2(down[edges], right[edges]) / np.pi * DIRECTIONS) % DIRECTIONS
    shifts = np.where(hidden[:, edges], np.nan, np.abs(images[:, edges] - usual[edges]) / slope[edges])
    shares = []
    for own in (shifts[:, direction == k] for k in range(DIRECTIONS)):
        seen = np.isfinite(own).sum(axis=1)
        enough = seen >= max(MIN_EDGE_PIXELS, own.shape[1] / 4)
        shares.append((own < MAX_SHIFT).sum(axis=1) / np.where(enough, seen, np.nan))
    return np.array(shares)
