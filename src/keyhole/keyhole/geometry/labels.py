"""One structure of a label volume: NIfTI, NRRD or Slicer's .seg.nrrd. Its frame is LPS, in metres."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyhole.errors import MAX_GZIP_RATIO, InputError, require_file, unknown
from keyhole.geometry.mesh_files import MAX_BYTES, check_size
from keyhole.geometry.poses import Floats, moved, pose
from keyhole.geometry.shapes import Mesh, triangulated
from keyhole.spec.values import METRES_PER_UNIT

MAX_VOXELS = 600_000_000


@dataclass(frozen=True, eq=False)
class Voxels:
    """A structure as the union of its voxels' boxes. `affine` maps an index to that voxel's centre."""

    mask: NDArray[np.bool_]
    affine: Floats
    cut_by_edge: bool

    @cached_property
    def surface(self) -> Mesh:
        """The boxes' outer faces, exactly."""
        padded = np.pad(self.mask, 1).view(np.int8)
        lattice = np.add(self.mask.shape, 1)
        quads = []
        for axis in range(3):
            change = np.diff(padded, axis=axis)[tuple(slice(None) if k == axis else slice(1, -1) for k in range(3))]
            index = np.nonzero(change)
            strides = np.array([lattice[1] * lattice[2], lattice[2], 1])
            u, v = strides[(axis + 1) % 3], strides[(axis + 2) % 3]
            corners = (np.column_stack(index) @ strides)[:, None] + [0, u, u + v, v]
            inward = (change[index] > 0) == (np.linalg.det(self.affine) > 0)
            quads.append(np.where(inward[:, None], corners[:, ::-1], corners))
        used, faces = np.unique(np.vstack(quads), return_inverse=True)
        points = np.column_stack(np.unravel_index(used, tuple(lattice))) - 0.5
        return Mesh(moved(self.affine, points), triangulated(faces.reshape(-1, 4)))


@dataclass(frozen=True)
class _Volume:
    layers: NDArray[Any]  # (layer, i, j, k)
    affine: Floats  # to LPS, in `units`
    units: str
    names: dict[str, list[tuple[int, int]]]  # each name's (layer, value)


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz", ".nrrd"))


def read_volume(path: Path) -> _Volume:
    require_file(path, MAX_BYTES)
    try:
        volume = _read_nrrd(path) if path.suffix.lower() == ".nrrd" else _read_nifti(path)
    except InputError:
        raise
    except Exception as error:  # the readers raise whatever their parser meets
        raise InputError(
            f"{path}: cannot be read; it may be truncated or damaged: {str(error) or type(error).__name__}"
        ) from None
    affine = volume.affine
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-30:
        raise InputError(f"{path}: its voxel spacing or orientation is zero or non-finite")
    if volume.layers.dtype.kind == "f" and not np.isfinite(volume.layers).all():
        raise InputError(f"{path}: a voxel is non-finite")
    return volume


def load_voxels(path: Path, labels: Sequence[int | str] | None, units: str | None) -> Voxels:
    """The union of `labels`, by number or name. A volume with only one label needs none."""
    volume = read_volume(path)
    affine, mask = volume.affine, select_labels(path, volume, labels)
    units = units or volume.units
    check_size(path, float((np.linalg.norm(affine[:3, :3], axis=0) * mask.shape).max()), units)
    spans = [np.flatnonzero(mask.any(axis=others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
    first, last = np.array(spans).T
    return Voxels(
        np.ascontiguousarray(mask[tuple(slice(low, high + 1) for low, high in spans)]),
        np.diag([*[METRES_PER_UNIT[units]] * 3, 1]) @ affine @ pose(first),
        bool((first == 0).any() or (last + 1 == mask.shape).any()),
    )


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def select_labels(path: Path, volume: _Volume, labels: Sequence[int | str] | None) -> NDArray[np.bool_]:
    def present() -> str:
        values = [f"{value:g}" for value in np.unique(volume.layers) if value != 0]
        return ", ".join(values[:60]) + (", …" if len(values) > 60 else "") or "none"

    if labels is None:
        mask = volume.layers != 0
        values = volume.layers[mask]
        if len(mask) > 1 or len(values) == 0 or values.min() != values.max():
            raise InputError(f"{path}: say which `label` to protect; the volume holds: {present()}")
        return mask[0]
    mask = np.zeros_like(volume.layers[0], dtype=bool)
    for label in labels:
        for layer, value in _places(path, volume, label):
            found = volume.layers[layer] == value
            if value == 0 or not found.any():
                raise InputError(f"{path}: label {label!r} is absent or empty; the volume holds: {present()}")
            mask |= found
    return mask


def _places(path: Path, volume: _Volume, label: int | str) -> list[tuple[int, int]]:
    if isinstance(label, str) and plain_name(label) in volume.names:
        return volume.names[plain_name(label)]
    if isinstance(label, str) and not label.strip().isdecimal():
        raise InputError(f"{path}: {unknown('label', label, volume.names)}")
    value = int(label)
    layers = [i for i, layer in enumerate(volume.layers) if len(volume.layers) > 1 and (layer == value).any()]
    if len(layers) > 1:
        names = [name for name, places in volume.names.items() if any(v == value for _, v in places)]
        raise InputError(f"{path}: label {value} is in several layers; choose by name: {', '.join(names)}")
    return [(layers[0] if layers else 0, value)]


def _limit(path: Path, shape: Sequence[int]) -> None:
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(f"{path}: {' × '.join(map(str, shape))} voxels is over the limit of {MAX_VOXELS:,}")


def _read_nifti(path: Path) -> _Volume:
    import nibabel

    image: Any = nibabel.load(path)
    _limit(path, image.shape)
    if math.prod(image.shape) * image.get_data_dtype().itemsize > MAX_GZIP_RATIO * path.stat().st_size:
        raise InputError(f"{path}: is truncated or damaged: it is too small for its {image.shape} voxels")
    if len(image.shape) < 3 or math.prod(image.shape[3:]) != 1:
        raise InputError(f"{path}: expected one 3-D volume, got the shape {image.shape}")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise InputError(f"{path}: its header gives no orientation (qform and sform are both unset)")
    names: dict[str, list[tuple[int, int]]] = {}
    for extension in image.header.extensions:  # TotalSegmentator's table of names
        table = extension.content.decode(errors="replace")
        for key, name in re.findall(r'<Label [^>]*?Key="(\d+)"[^>]*>(?:<!\[CDATA\[)?([^<\]]+)', table):
            names.setdefault(plain_name(name), []).append((0, int(key)))
    layers = np.asanyarray(image.dataobj).reshape(image.shape[:3], order="A")[None]
    units = "m" if image.header.get_xyzt_units()[0] == "meter" else "mm"
    return _Volume(layers, np.diag([-1, -1, 1, 1]) @ image.affine, units, names)


_TO_LPS = {
    **dict.fromkeys(("left-posterior-superior", "lps"), (1, 1, 1, 1)),
    **dict.fromkeys(("right-anterior-superior", "ras"), (-1, -1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (1, -1, 1, 1)),
}


def _read_nrrd(path: Path) -> _Volume:
    import nrrd

    header = nrrd.read_header(str(path))
    _limit(path, header["sizes"])
    space = str(header.get("space", "")).lower()
    if space not in _TO_LPS or "space directions" not in header:
        raise InputError(f"{path}: its header needs `space directions` and an LPS, RAS or LAS `space`")
    directions = np.asarray(header["space directions"], dtype=float)
    spatial = ~np.isnan(directions).all(axis=1)
    if spatial.sum() != 3 or len(spatial) > 4:
        raise InputError(f"{path}: expected a 3-D volume or layers of them, got the shape {header['sizes']}")
    data, _ = nrrd.read(str(path))
    affine = pose(header.get("space origin", (0, 0, 0)))
    affine[:3, :3] = directions[spatial].T
    names: dict[str, list[tuple[int, int]]] = {}
    for key, name in header.items():
        if segment := re.fullmatch(r"Segment(\d+)_Name", key):
            # Before Slicer 4.11 each segment had a layer of its own, with the value 1.
            layer = header.get(f"Segment{segment[1]}_Layer", segment[1] if data.ndim == 4 else 0)
            value = header.get(f"Segment{segment[1]}_LabelValue", 1)
            names.setdefault(plain_name(name), []).append((int(layer), int(value)))
    layers = data[None] if data.ndim == 3 else np.moveaxis(data, int(np.argmin(spatial)), 0)
    units = header.get("space units", ["mm"])[0]
    return _Volume(layers, np.diag(_TO_LPS[space]) @ affine, units if units in METRES_PER_UNIT else "mm", names)
