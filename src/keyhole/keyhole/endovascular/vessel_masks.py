"""Which voxels of a CT are vessel, and what each is called, from masks or label volumes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from keyhole.endovascular.scans import Scan, in_metres, resample
from keyhole.endovascular.volume import Volume, occupied_box
from keyhole.errors import InputError, unknown
from keyhole.geometry.labels import is_volume, plain_name, read_volume, select_labels
from keyhole.geometry.poses import pose

# TotalSegmentator's names. With no label given, those that are present and not empty are taken.
ARTERIES = (
    *("aorta", "iliac_artery_left", "iliac_artery_right", "brachiocephalic_trunk"),
    *("subclavian_artery_left", "subclavian_artery_right", "common_carotid_artery_left", "common_carotid_artery_right"),
    *("celiac_trunk", "superior_mesenteric_artery"),
)
MAX_STRUCTURES = 255
MIN_OVERLAP = 0.5


class Vessels(NamedTuple):
    labels: NDArray[np.uint8]  # on the CT's grid: 0, or 1 + an index of `names`
    names: list[str]


def stem(path: Path) -> str:
    return path.name.split(".")[0]


def read_vessels(paths: Sequence[Path], labels: Sequence[str], ct: Volume) -> Vessels:
    """Each path is a mask, a label volume, or a folder of masks. `labels` are numbers or names."""
    vessels = Vessels(np.zeros(ct.values.shape, np.uint8), [])
    for path in paths:
        before = len(vessels.names)
        for source, name, scan in _in_folder(path, labels) if path.is_dir() else _in_file(path, labels):
            if scan.values.any() or labels or not path.is_dir():
                place(vessels, source, name, scan, ct)
        if len(vessels.names) == before:
            raise InputError(f"{path}: every artery's mask is absent or empty; name the vessels with --label")
    return vessels


def _in_folder(folder: Path, labels: Sequence[str]) -> Iterator[tuple[Path, str, Scan]]:
    files = {plain_name(stem(path)): path for path in sorted(folder.iterdir()) if is_volume(path) and stem(path)}
    for name in [plain_name(label) for label in labels] or [name for name in ARTERIES if name in files]:
        if name not in files:
            raise InputError(f"{folder}: {unknown('label', name, files)}")
        yield from _in_file(files[name], ())


def _in_file(path: Path, labels: Sequence[str]) -> Iterator[tuple[Path, str, Scan]]:
    volume = read_volume(path)
    affine, layers = in_metres(volume.affine, volume.units), volume.layers
    if not labels:
        labels = [name for name in ARTERIES if any((layers[k] == v).any() for k, v in volume.names.get(name, []))]
    if not labels:
        values = np.unique(layers[layers != 0])
        if len(values) > 1 or len(layers) > 1:
            held = ", ".join(list(volume.names)[:60] or [f"{value:g}" for value in values[:60]])
            raise InputError(f"{path}: say which are vessels with --label; it holds: {held}")
        yield path, plain_name(stem(path)), Scan(layers[0] != 0, affine)
    by_value = {str(value): name for name, places in volume.names.items() for _, value in places}
    for label in labels:
        name = by_value.get(label, f"label_{label}") if label.isdecimal() else plain_name(label)
        yield path, name, Scan(select_labels(path, volume, [label]), affine)


def place(vessels: Vessels, source: Path, name: str, scan: Scan, ct: Volume) -> None:
    if not scan.values.any():
        raise InputError(f"{source}: the vessel label is empty")
    if len(vessels.names) == MAX_STRUCTURES:
        raise InputError(f"{source}: over the limit of {MAX_STRUCTURES} vessel labels")
    box = occupied_box(scan.values)
    scan = Scan(scan.values[box].astype(np.uint8), scan.affine @ pose([side.start for side in box]))
    corners, reach = (scan.corners() - ct.origin) / ct.spacing, np.abs(scan.affine[:3, :3]).sum(axis=1) / ct.spacing
    low = np.clip(np.floor(corners.min(axis=0) - reach), 0, ct.counts).astype(int)
    high = np.clip(np.ceil(corners.max(axis=0) + reach) + 1, 0, ct.counts).astype(int)
    inside = np.zeros((0, 0, 0), bool)
    if (high > low).all():
        inside = resample(scan, ct.origin + low * ct.spacing, ct.spacing, high - low, 0, 0) != 0
    share = inside.sum() * ct.spacing.prod() / (scan.values.sum() * abs(np.linalg.det(scan.affine)))
    if share < MIN_OVERLAP:
        raise InputError(
            f"{source}: the mask does not overlap its CT: {share:.0%} of {name} lies within the scan. "
            "They may be of different patients, or one may have lost its origin or orientation"
        )
    vessels.names.append(name)
    vessels.labels[tuple(slice(a, b) for a, b in zip(low[::-1], high[::-1], strict=True))][inside] = len(vessels.names)
