"""Which pixels are each organ's, and whether they have enough depth to be trusted."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from keyhole.capture import front
from keyhole.capture.composite import Composite
from keyhole.capture.images import grown, inward_px, nearest, overlap, parts
from keyhole.capture.lens import Mask
from keyhole.capture.sam import Prompt
from keyhole.errors import InputError

MIN_PIXELS, SPECK = 30, 0.02  # a part or a hole below this share of an organ is a flaw of its mask
MIN_COVERAGE, MAX_FAR_FROM_DEPTH = 0.3, 0.35
HOLE_PX = 4  # a point with next to no depth this near is on a hole
BRIDGE_M = 0.008  # an organ is taken to continue under an instrument twice this wide
ON_TOP_M = 0.002  # an organ that stands this far above the one around it lies on it


class Region(NamedTuple):
    seen: Mask
    whole: Mask  # with what hides it


def check_prompts(composite: Composite, prompts: Sequence[Prompt]) -> None:
    for prompt in (prompt for prompt in prompts if prompt.inside):
        around = composite.depth_m[tuple(slice(max(0, at - HOLE_PX), at + HOLE_PX + 1) for at in prompt.pixel)]
        if not composite.depth_m[prompt.pixel] and (around > 0).mean() < 0.1:
            cause = "an instrument always hides it" if composite.masked[prompt.pixel] else "no frame has depth there"
            raise InputError(f"{prompt}: the point is on a hole: {cause}. Choose another point on {prompt.name}")


def regions(composite: Composite, masks: Mapping[str, Mask]) -> dict[str, Region]:
    """Where masks overlap, the smaller organ is taken to be the one that is seen."""
    seen, taken = dict[str, Mask](), np.zeros(composite.lens.shape, bool)
    for name in sorted(masks, key=lambda name: masks[name].sum()):
        for other in (other for other in seen if overlap(masks[other], masks[name]) > 0.8):
            raise InputError(f"{other} and {name} are the same region of the image; give each its own point or mask")
        seen[name] = _without_specks(name, masks[name] & ~taken)
        taken |= seen[name]
        _require_depth(composite, name, seen[name] & ~composite.masked)
    return {name: Region(mask, _completed(composite, mask, taken & ~mask)) for name, mask in seen.items()}


def _without_specks(name: str, mask: Mask) -> Mask:
    labels, areas = parts(mask)
    if areas.max() < MIN_PIXELS:
        raise InputError(
            f"{name}: its mask is {'too small' if mask.any() else 'empty'}; {MIN_PIXELS} pixels are needed"
        )
    return (areas >= max(MIN_PIXELS, SPECK * areas.max()))[labels]


def _require_depth(composite: Composite, name: str, mask: Mask) -> None:
    known = mask & (composite.depth_m > 0)
    coverage = known.sum() / max(mask.sum(), 1)
    advice = "A D405 needs 7 cm or more, and loses depth on glare"
    if coverage < MIN_COVERAGE or known.sum() < MIN_PIXELS / 2:
        raise InputError(
            f"{name}: too little depth: {coverage:.0%} of its mask has any, and {MIN_COVERAGE:.0%} must. {advice}"
        )
    if (far := (inward_px(~known)[mask] > max(0.15 * math.sqrt(mask.sum()), 3)).mean()) > MAX_FAR_FROM_DEPTH:
        raise InputError(f"{name}: too little depth: {far:.0%} of its mask is far from any that was measured. {advice}")


def _completed(composite: Composite, mask: Mask, others: Mask) -> Mask:
    """With what hides the organ. A gap through which something farther shows, as in a loop of bowel, stays."""
    depth_m = composite.depth_m
    known = mask & (depth_m > 0)
    if (composite.masked & grown(mask, front.RIM_PX + 2)).any():
        reach_px = BRIDGE_M * composite.lens.focal_px / np.median(depth_m[known])
        closed = inward_px(inward_px(~mask) <= reach_px) > reach_px
        mask = mask | (closed & grown(composite.masked, 2) & ~others)
    outside = cv2.connectedComponents(np.pad(~mask, 1, constant_values=True).view(np.uint8), connectivity=4)[1]
    labels, areas = parts(~mask & (outside != outside[0, 0])[1:-1, 1:-1])
    if len(areas) == 1:
        return mask
    height_m = np.where(depth_m > 0, nearest(depth_m, known)[0] - depth_m, np.nan)
    measured, below, deep, raised, other = (
        np.bincount(labels.ravel(), flags.ravel())
        for flags in (depth_m > 0, height_m < 0, height_m < -2 * ON_TOP_M, height_m > ON_TOP_M, others)
    )
    gap = (areas >= MIN_PIXELS) & (np.where(areas < SPECK * mask.sum(), deep, below) > measured / 2)
    filled = np.where(other > 0, raised > measured / 2, ~gap)
    return mask | (filled & (areas > 0))[labels]
