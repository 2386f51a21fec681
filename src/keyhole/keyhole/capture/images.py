"""Small operations on masks and on images with holes."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from keyhole.capture.lens import Mask

Image = NDArray[Any]


def grown(mask: Mask, pixels: int) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * pixels + 1, 2 * pixels + 1))
    return cv2.dilate(mask.astype(np.uint8), disc) > 0


def inward_px(mask: Mask) -> Image:
    """From each pixel of a mask to the nearest one outside it."""
    return cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def nearest(image: Image, known: Mask) -> tuple[Image, Image]:
    """At each pixel, the value of the nearest `known` one, and how far that is [pixels]."""
    away_px, (v, u) = ndimage.distance_transform_edt(~known, return_indices=True)
    return image[v, u], away_px


def spread(image: Image, known: Mask) -> Image:
    """The `known` values, continued smoothly over the rest, from coarse to fine."""
    values = np.where(known, image, 0).astype(np.float32)
    if known.all() or not known.any():
        return values
    half = ((known.shape[1] + 1) // 2, (known.shape[0] + 1) // 2)
    total, weight = (cv2.resize(part, half, interpolation=cv2.INTER_AREA) for part in (values, known.astype("f4")))
    coarse = spread(total / np.maximum(weight, 1e-6), weight > 1e-6)
    filled: Image = cv2.resize(coarse, known.shape[::-1], interpolation=cv2.INTER_LINEAR)
    for _ in range(12):
        filled = cv2.blur(np.where(known, values, filled), (3, 3))
    return np.where(known, values, filled)


def sampled(image: Image, u: Image, v: Image) -> Image:
    return ndimage.map_coordinates(image, (v, u), np.float64, order=1, mode="nearest")


def parts(mask: Mask) -> tuple[Image, Image]:
    """A number for each connected part, 0 outside, and the area of each, with none for 0."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return labels, np.append(0, stats[1:, cv2.CC_STAT_AREA])


def overlap(a: Mask, b: Mask) -> float:
    """Intersection over union."""
    return float((a & b).sum() / max((a | b).sum(), 1))
