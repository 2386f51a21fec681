"""The per-pixel median of many frames, which leaves out what is masked, missing or in front for a while."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from keyhole.capture.images import nearest
from keyhole.capture.lens import Depth, Mask, Picture

COUNT_M = 1e-4
MASKED, MISSING = 0xFFFE, 0xFFFF  # sorted after every depth
MIN_SPREAD_M, MIN_LAYER_GAP_M = 0.0015, 0.005
FAR_SHARE = 0.2  # of a pixel's samples must agree, to be believed behind the median
OTHER_COLOUR, LINGERING_PX = 30, 8
_BAND_PIXELS = 8192  # are reduced at a time, which keeps their samples in the processor's cache


class Reduced(NamedTuple):
    colour: Picture
    depth_m: Depth
    support: NDArray[np.float32]
    masked: Mask
    contested: Mask


def ranked(values: NDArray[Any], rank: NDArray[np.uint8]) -> NDArray[Any]:
    """What sorting along the first axis would put at `rank`, found bit by bit for all pixels at once."""
    found = np.zeros(values.shape[1:], values.dtype)
    for bit in reversed(range(8 * values.itemsize)):
        step = values.dtype.type(1 << bit)
        found += step * (_count(values < found + step) <= rank)
    return found


def _count(flags: NDArray[np.bool_]) -> NDArray[np.uint8]:
    return flags.view(np.uint8).sum(axis=0, dtype=np.uint8)


def _noise_per_m(counts: NDArray[np.uint16]) -> float:
    """A stereo camera's noise is this times the square of the depth."""
    some = np.where(counts[:, ::8, ::8] < MASKED, counts[:, ::8, ::8] * np.float32(COUNT_M), np.nan)
    steps = np.abs(np.diff(some, axis=0)) / some[1:] ** 2
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) / 0.954 if len(steps) else 0.0  # the median of |a - b| for unit normal a and b


def _near(counts: NDArray[np.uint16], centre: NDArray[np.uint16], noise_per_m: float) -> NDArray[np.bool_]:
    spread = np.maximum(4 * noise_per_m * (centre * COUNT_M) ** 2, MIN_SPREAD_M) / COUNT_M
    low, high = ((centre + side).clip(0, MASKED - 1).astype(np.uint16) for side in (-spread, spread))
    return (counts >= low) & (counts <= high)


def _gap_m(counts: NDArray[np.uint16], noise_per_m: float) -> NDArray[np.float64]:
    """What makes two depths different things."""
    return np.maximum(12 * noise_per_m * (counts * COUNT_M) ** 2, MIN_LAYER_GAP_M)


def _mean(colours: Picture, chosen: Mask) -> NDArray[np.float64]:
    return (colours * chosen[..., None]).sum(axis=0) / np.maximum(_count(chosen), 1)[:, None]


def _bands(pixels: int) -> list[slice]:
    return [slice(at, at + _BAND_PIXELS) for at in range(0, pixels, _BAND_PIXELS)]


def _field(
    counts: NDArray[np.uint16], colours: Picture, shape: list[int], noise_per_m: float
) -> tuple[NDArray[np.uint16], Mask]:
    """Each pixel's count, and where that is an instrument's because the field has none."""
    pixels = counts.shape[1]
    median, far = np.empty((2, pixels), np.uint16)
    agreed, share = np.empty(pixels, bool), np.empty(pixels, np.float32)
    for band in _bands(pixels):
        own = counts[:, band].copy()
        have = _count(own < MASKED)
        last, share[band] = np.maximum(have, 1) - 1, have / np.maximum(_count(own != MASKED), 1)
        median[band], far[band] = ranked(own, have // 2), ranked(own, (last * (1 - FAR_SHARE / 2)).astype(np.uint8))
        agreed[band] = _count(_near(own, far[band], noise_per_m)) >= np.maximum(FAR_SHARE * have, 2)
    valid, passing = (median < MASKED).reshape(shape), np.zeros(shape, bool)
    if not valid.any():
        return median, passing.ravel()
    gap = _gap_m(median, noise_per_m).reshape(shape) / COUNT_M
    field, behind = (image.reshape(shape).astype(np.int32) for image in (median, far))
    # An instrument is always in front, so one that lingers for most of the time gives way to the layer behind it.
    # An edge flickers between two layers too, but in a narrow line.
    layered = (behind - field > gap) & agreed.reshape(shape)
    # Tissue that was pressed down for a while is two layers as well, but of one colour.
    own, tints = counts[:, layered.ravel()], colours[:, layered.ravel()]
    front, back = (_mean(tints, _near(own, layer[layered.ravel()], noise_per_m)) for layer in (median, far))
    layered[layered] = np.abs(front - back).max(axis=1, initial=0) > OTHER_COLOUR
    wide = layered & (cv2.blur(layered.astype("f4"), (9, 9)) > 0.45 * cv2.blur(valid.astype("f4"), (9, 9)))
    if wide.any():
        (cover, away_px), under = nearest(field, wide), nearest(behind, wide)[0]
        covered = (away_px < LINGERING_PX) & (np.abs(field - cover) < gap) & (under - field > gap)
        field, passing = np.where(covered & layered, behind, field), covered & ~layered
    # Where tissue never has depth, a passing instrument's is the only one: it is seldom there, and above all around.
    steady = (share >= 0.7 * np.median(share[share > 0])).reshape(shape) & ~passing
    if steady.any():
        around = cv2.erode(nearest(field, steady)[0].astype(np.uint16), np.ones((9, 9)))
        passing |= ~steady & (around - field > gap)
    return field.astype(np.uint16).ravel(), passing.ravel()


def reduced(counts: NDArray[np.uint16], colours: NDArray[np.uint8]) -> Reduced:
    """From up to 255 frames of depth in `COUNT_M`, and of colour."""
    (total, *shape), noise_per_m = counts.shape, _noise_per_m(counts)
    counts, colours = counts.reshape(total, -1), colours.reshape(total, -1, 3)
    (field, passing), pixels = _field(counts, colours, shape, noise_per_m), counts.shape[1]
    depth_m, support = np.empty((2, pixels), np.float32)
    colour, (masked, contested) = np.empty((pixels, 3), np.uint8), np.empty((2, pixels), bool)
    for band in _bands(pixels):
        own = counts[:, band].copy()
        # The mean of the samples near the median is not pushed forward by instruments, nor stuck on whole counts.
        near = _near(own, field[band], noise_per_m) & ~passing[band]
        agreeing, missing = _count(near), own == MISSING
        depth_m[band] = (own * near).sum(axis=0, dtype=np.uint32) * COUNT_M / np.maximum(agreeing, 1)
        support[band], masked[band] = agreeing / total, (agreeing == 0) & (_count(own == MASKED) > total // 2)
        before = (field[band] - _gap_m(field[band], noise_per_m) / COUNT_M).clip(0).astype(np.uint16)
        contested[band] = (agreeing > 0) & (_count(own < before) > agreeing // 2)
        shown = near | ((agreeing == 0) & (missing | ~missing.any(axis=0)))
        left_out, middle = ~shown * np.uint8(255), _count(shown) // 2
        for channel in range(3):
            colour[band, channel] = ranked(colours[:, band, channel] | left_out, middle)
    images: list[Any] = [image.reshape(shape) for image in (depth_m, support, masked, contested)]
    return Reduced(colour.reshape(*shape, 3), *images)
