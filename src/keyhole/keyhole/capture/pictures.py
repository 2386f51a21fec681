"""Pictures of a composite and its organs."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from keyhole.capture.composite import Composite
from keyhole.capture.images import grown, inward_px
from keyhole.capture.lens import Mask, Picture
from keyhole.capture.organs import Organ
from keyhole.geometry.poses import pose
from keyhole.geometry.raster import Pinhole, render
from keyhole.geometry.shapes import Mesh

PALETTE = ((255, 214, 10), (76, 201, 240), (128, 237, 153), (255, 143, 200), (255, 159, 28), (199, 160, 255))
MODELLED = (150, 170, 200)
WHITE, RED, BLUE, GREY = (255, 255, 255), (209, 73, 91), (11, 107, 203), (120, 120, 120)


def _blended(under: Any, over: Any, share: Any) -> Picture:
    return (np.asarray(under) * (1 - share) + np.asarray(over) * share).astype(np.uint8)


def with_masks(colour: Picture, masks: Mapping[str, Mask]) -> Picture:
    picture = colour.copy()
    for number, mask in enumerate(masks.values()):
        tint = PALETTE[number % len(PALETTE)]
        picture[mask] = _blended(picture[mask], tint, 0.25)
        picture[grown(mask, 1) & grown(~mask, 1)] = tint
    for name, mask in masks.items():
        (width, height), _ = cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.55, 1)
        v, u = divmod(int(inward_px(np.pad(mask, 1))[1:-1, 1:-1].argmax()), mask.shape[1])
        u, v = max(2, min(u - width // 2, mask.shape[1] - width - 2)), max(height + 4, v - 12)
        cv2.rectangle(picture, (u - 3, v - height - 3), (u + width + 3, v + 5), (20, 20, 20), cv2.FILLED)
        cv2.putText(picture, name, (u, v), cv2.FONT_HERSHEY_SIMPLEX, 0.55, WHITE, 1, cv2.LINE_AA)
    return picture


def depth(composite: Composite) -> Picture:
    known = composite.depth_m > 0
    near_m, far_m = np.percentile(composite.depth_m[known], [0.5, 99.5])
    levels = ((far_m - composite.depth_m) / max(far_m - near_m, 1e-3)).clip(0, 1) * 255
    return cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1] * known[..., None]


def coverage(composite: Composite) -> Picture:
    picture = _blended(BLUE, WHITE, composite.support[..., None])
    picture[composite.depth_m == 0] = RED
    return picture


def errors(organs: Sequence[Organ], full_scale_m: float) -> Picture:
    picture = np.full((*organs[0].mask.shape, 3), 60, np.uint8)
    for organ in organs:
        picture[organ.seen], share = GREY, (organ.error_m[organ.measured, None] / full_scale_m).clip(-1, 1)
        picture[organ.measured] = _blended(WHITE, np.where(share > 0, BLUE, RED), np.abs(share))
    return picture


def silhouettes(organs: Sequence[Organ], ids: Picture) -> Picture:
    picture = np.full((*ids.shape, 3), 60, np.uint8)
    for number, organ in enumerate(organs, 1):
        picture[(ids == number) & organ.mask] = (225, 225, 225)
        picture[(ids == number) & ~organ.mask] = RED
    picture[(ids == 0) & np.any([organ.mask for organ in organs], axis=0)] = BLUE
    return picture


def from_the_side(organs: Sequence[Organ]) -> Picture:
    """With what is modelled in a colour of its own."""
    points = np.vstack([organ.mesh.bounds for organ in organs])
    centre, across_m = (points.min(axis=0) + points.max(axis=0)) / 2, float(np.ptp(points, axis=0).max())
    meshes, colours = [], []
    for organ in organs:
        modelled = organ.modelled[organ.mesh.faces].any(axis=1)
        meshes += [Mesh(organ.mesh.vertices, organ.mesh.faces[part]) for part in (~modelled, modelled)]
        colours += [np.percentile(organ.colours, 80, axis=0), MODELLED]
    eye = pose(centre, (1.35, 0, 0)) @ pose((0, 0, -3 * across_m))
    camera = Pinhole(1696, 800, 4200, 4200, 847.5, 399.5)
    view = render(camera, meshes, np.array(colours) / 220, eye, background=(1, 1, 1))
    return np.asarray(cv2.resize(view.colour, (848, 400), interpolation=cv2.INTER_AREA))
