"""Closes an organ's front with a rounded cap.

Front and back are two depths over one triangulation of the silhouette, with the back always the farther. So the
surface is watertight, wound outwards and free of self-intersections by construction, and no voxel displaces it.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from keyhole.capture.images import Image, inward_px, parts, sampled, spread
from keyhole.capture.lens import Mask
from keyhole.geometry.poses import Floats

DEEPEST = 1.25  # times the silhouette's inner radius, below the rim. More makes real organs too large
EMBEDDED = 0.5  # the same, for an organ that does not stand out from what surrounds it
ROUNDING = 3.0  # the cap is flat from this many times its depth inside the rim


class Sheet(NamedTuple):
    """Triangles over a silhouette, wound to face the camera."""

    u: Floats
    v: Floats
    faces: NDArray[np.int64]
    rim: NDArray[np.int64]  # directed edges, as the faces have them


def sheet(mask: Mask, step_px: int) -> Sheet:
    """A grid, cut along the outline that runs between the mask's pixels and their neighbours."""
    inside_px = np.where(mask, inward_px(mask) - 0.5, 0.5 - inward_px(~mask))
    shape = tuple((side - 1) // step_px + 2 for side in mask.shape)
    v, u = np.indices(shape).reshape(2, -1) * float(step_px)
    level = sampled(cv2.GaussianBlur(inside_px, (0, 0), 0.6), u, v)
    index = np.arange(len(u)).reshape(shape)
    a, b, c, d = (part.ravel() for part in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]))
    faces = np.vstack([np.column_stack([a, b, c]), np.column_stack([a, c, d])])
    inside = level[faces] > 0
    corners = inside.sum(axis=1)

    def odd_one_first(count: int) -> Image:
        turn = (inside[corners == count] == (count == 1)).argmax(axis=1)
        return np.take_along_axis(faces[corners == count], (turn[:, None] + np.arange(3)) % 3, axis=1).T

    (p, q, r), (x, y, z) = odd_one_first(1), odd_one_first(2)  # p, y and z are inside
    cut, place = np.unique(np.hstack([p, p, y, z]) * len(u) + np.hstack([q, r, x, x]), return_inverse=True)
    pq, pr, yx, zx = np.split(place + len(u), np.cumsum([len(p), len(p), len(y)]))
    inner, outer = np.divmod(cut, len(u))
    share = (level[inner] / (level[inner] - level[outer])).clip(0.05, 0.95)  # no triangle collapses
    u, v = (np.append(w, w[inner] + share * (w[outer] - w[inner])) for w in (u, v))
    faces = np.vstack([faces[corners == 3], *map(np.column_stack, ([p, pq, pr], [yx, y, z], [yx, z, zx]))])
    rim = np.vstack([np.column_stack([pq, pr]), np.column_stack([zx, yx])])
    kept = np.unique(faces)
    return Sheet(u[kept], v[kept], np.searchsorted(kept, faces), np.searchsorted(kept, rim))


def closed_faces(front: Sheet) -> NDArray[np.int64]:
    """For the sheet's vertices on the front, followed by the same on the back."""
    count, (a, b) = len(front.u), front.rim.T
    wall = [np.column_stack([b, a, a + count]), np.column_stack([b, a + count, b + count])]
    return np.vstack([front.faces, front.faces[:, ::-1] + count, *wall])


class Cap(NamedTuple):
    depth_m: Image
    lying: Mask  # where each part of it is at its deepest
    stands_out: bool


def cap(mask: Mask, open_px: Image, front_m: Image, support_m: Image | None, pixel_m: float, noise_m: float) -> Cap:
    """The unseen back. With d the distance inside the rim and R its 99.5th percentile, it is √(1 − (1 − d/R)²) deep.

    It goes down to the organ's support, unless that is further off than a ball's would be. `open_px` is d.
    """
    radius_m = float(np.percentile(open_px[mask], 99.5)) * pixel_m
    rim_m = np.maximum(spread(front_m, mask & (inward_px(mask) < 1.5)), front_m)
    height_m = 0.0 if support_m is None else float(np.percentile((support_m - front_m)[mask], 75))
    stands_out = height_m > max(2 * pixel_m, 3 * noise_m)
    if stands_out and support_m is not None:
        room_m = (support_m - rim_m).clip(0, DEEPEST * radius_m)
    else:
        rim_m, room_m = front_m, np.full(mask.shape, EMBEDDED * radius_m)
    rounding_m = np.clip(ROUNDING * np.median(room_m[mask]), 2 * pixel_m, max(radius_m, 2 * pixel_m))
    share = np.sqrt(1 - (1 - (np.maximum(open_px - 0.5, 0) * pixel_m / rounding_m).clip(0, 1)) ** 2)
    labels, areas = parts(mask)
    deepest = ndimage.maximum(share, labels, np.arange(len(areas)))[labels]
    return Cap(rim_m + room_m * share, mask & (share >= 0.97 * deepest), stands_out)
