"""From an organ's surface to its lattice, and to a skin that is wound outwards."""

import numpy as np
from numpy.typing import NDArray

from keyhole.errors import InputError
from keyhole.geometry.poses import Floats
from keyhole.geometry.refining import area_vectors, volume_m3
from keyhole.geometry.shapes import Mesh
from keyhole.geometry.solid import inside_votes, is_wound_alike
from keyhole.tissue.lattice import CORNERS, SPLIT, Lattice

MAX_CELLS, MAX_BOX_CELLS = 200_000, 2_000_000
MAX_FACES = 1_000_000
# By default a body costs about as much as this many cells of this size. Larger cells take longer steps.
USUAL_CELLS, USUAL_M = 600, 0.0016
MAX_DOUBT = 0.5  # of the inside: the part on which the rays disagree
THINNEST = 0.25  # of a cell's size: flatter cells would shorten the step too much


def mesh_body(surface: Mesh, axes: Floats, cell_m: float | None) -> tuple[Lattice, Mesh]:
    """The lattice, and the skin wound outwards. The rows of `axes` are the file's own, which boxes are aligned to."""
    surface = surface.welded
    if not 4 <= len(surface.faces) <= MAX_FACES:
        raise InputError(f"a soft body needs from 4 to {MAX_FACES:,} faces, not {len(surface.faces):,}")
    axes = _tightest(surface.vertices, axes)
    spans = surface.vertices @ axes.T
    extent = np.ptp(spans, axis=0)
    cell_m = cell_m or _usual_size(surface, extent)
    counts = np.maximum(np.rint(extent / cell_m), 1).astype(int)
    if counts.prod(dtype=float) > MAX_BOX_CELLS:
        raise InputError(f"cell_size: {cell_m:g} m gives over {MAX_BOX_CELLS:,} cells around it; make it larger")
    sizes = np.maximum(extent / counts, THINNEST * cell_m)
    if (
        counts.prod() > MAX_CELLS and is_wound_alike(surface) and not surface.open_edges
    ):  # before any room is made for them
        _limit(cell_m, int(abs(volume_m3(surface)) / sizes.prod()))
    edges, origin = axes * sizes[:, None], (spans.min(axis=0) + (extent - counts * sizes) / 2) @ axes
    in_samples = Mesh(SPLIT * (surface.vertices - origin) @ np.linalg.inv(edges) - 0.5, surface.faces)
    inside = _inside(in_samples, SPLIT * counts)
    filled = inside.reshape(np.column_stack([counts, [SPLIT] * 3]).ravel()).transpose(0, 2, 4, 1, 3, 5)
    places = np.argwhere(filled.any(axis=(3, 4, 5)))
    _limit(cell_m, len(places))
    corners = np.moveaxis(places[:, None] + (CORNERS > 0), -1, 0)
    numbers, cells = np.unique(np.ravel_multi_index(tuple(corners), counts + 1), return_inverse=True)
    nodes = origin + np.column_stack(np.unravel_index(numbers, counts + 1)) @ edges
    volume = float(inside.sum() * sizes.prod() / SPLIT**3)
    lattice = Lattice(edges, nodes, cells.reshape(-1, 8), filled[tuple(places.T)].reshape(len(places), -1), volume)
    return lattice.without_slivers()[0], Mesh(surface.vertices, _outwards(in_samples, inside))


def _limit(cell_m: float, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"cell_size: {cell_m:g} m gives {cells:,} cells or more, over the limit of {MAX_CELLS:,}")


def _tightest(vertices: Floats, axes: Floats) -> Floats:
    """The principal axes, if the organ lies so askew that their box is much smaller."""
    principal = np.linalg.eigh(np.cov(vertices.T))[1].T
    principal[2] = np.cross(principal[0], principal[1])
    own, turned = (np.ptp(vertices @ each.T, axis=0).prod() for each in (axes, principal))
    return principal if turned < 0.7 * own else axes


def _usual_size(surface: Mesh, extent: Floats) -> float:
    volume = abs(volume_m3(surface)) if is_wound_alike(surface) else 0.3 * extent.prod()
    thickness_m = 2 * volume / np.linalg.norm(area_vectors(surface), axis=1).sum()
    if not thickness_m > 1e-5:
        raise InputError("encloses no volume; a soft body needs a closed surface")
    affordable_m = (volume * USUAL_M / USUAL_CELLS) ** 0.25
    return float(min(affordable_m, 3 * thickness_m, extent.max() / 8))


def _inside(in_samples: Mesh, shape: NDArray[np.int64]) -> NDArray[np.bool_]:
    votes = inside_votes(in_samples, tuple(shape))
    inside = votes >= 4
    if np.count_nonzero((votes > 1) & (votes < 5)) >= MAX_DOUBT * inside.sum():
        cause = f"is open along {in_samples.open_edges} edges" if in_samples.open_edges else "is thinner than its cells"
        raise InputError(
            f"{cause}, and has no clear inside; a soft body needs a closed surface and a smaller cell_size"
        )
    return inside


def _outwards(in_samples: Mesh, inside: NDArray[np.bool_]) -> NDArray[np.int64]:
    faces = in_samples.faces
    if is_wound_alike(in_samples):
        return faces if volume_m3(in_samples) > 0 else faces[:, ::-1]
    normals = area_vectors(in_samples)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    padded, centres = np.pad(inside, 1), in_samples.vertices[faces].mean(axis=1) + 1

    def tissue_at(distance: float) -> NDArray[np.int64]:
        place = np.clip(np.rint(centres + distance * normals).astype(int), 0, np.array(padded.shape) - 1)
        return padded[tuple(place.T)].astype(np.int64)

    inwards = tissue_at(1) + tissue_at(2) > tissue_at(-1) + tissue_at(-2)
    return np.where(inwards[:, None], faces[:, ::-1], faces)
