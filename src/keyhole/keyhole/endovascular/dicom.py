"""One CT series from a folder of DICOM files. The slices' positions alone give their order and spacing."""

import itertools
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.errors import InvalidDicomError

from keyhole.errors import InputError, require_file
from keyhole.geometry.labels import MAX_VOXELS
from keyhole.geometry.poses import Floats, pose

MAX_FILES, MAX_SIDE, MAX_SLICE_BYTES = 20_000, 4096, 100_000_000
UNEVEN = 0.1  # of the spacing: how far a slice may be from its place
_PLACING = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_SHARED = ("SeriesInstanceUID", "Modality", "Rows", "Columns", *_PLACING[1:])
_TAGS: Any = [*_SHARED, _PLACING[0], "NumberOfFrames", "ImageType", "RescaleSlope", "RescaleIntercept"]


def read_series(folder: Path) -> tuple[NDArray[np.float32], Floats]:
    """Hounsfield units as (column, row, slice), and the map from that index to LPS [m]."""
    with warnings.catch_warnings(action="ignore"):  # anonymised headers often break the standard's rules
        slices = _headers(folder)
        _require_one_series(folder, slices)
        first = slices[0]
        across, down = np.reshape(np.array(first.ImageOrientationPatient, float), (2, 3))
        slices.sort(key=lambda one: float(np.array(one.ImagePositionPatient, float) @ np.cross(across, down)))
        positions = np.array([one.ImagePositionPatient for one in slices], float)
        between_rows, between_columns = map(float, first.PixelSpacing)
        affine = pose(positions[0])
        affine[:3, :3] = np.column_stack([across * between_columns, down * between_rows, _step(folder, positions)])
        if not abs(np.linalg.det(affine)) > 1e-9:
            raise InputError(f"{folder}: its voxel spacing or orientation is zero or non-finite")
        shape = (len(slices), first.Rows, first.Columns)
        if math.prod(shape) > MAX_VOXELS or max(shape[1:]) > MAX_SIDE:
            raise InputError(f"{folder}: {shape} voxels is over the limit of {MAX_VOXELS:,}, or {MAX_SIDE} a side")
        for one in slices:
            require_file(Path(one.filename), MAX_SLICE_BYTES)
        plane = _hounsfield(slices[0])  # first, as a header can declare pixels that its file does not hold
        values = np.empty(shape, np.float32)
        for k, one in enumerate(slices):
            values[k] = _hounsfield(one) if k else plane
    return values.T, np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine


def _hounsfield(one: Any) -> NDArray[Any]:
    try:
        stored = pydicom.pixels.pixel_array(one.filename).reshape(one.Rows, one.Columns)
        return stored * float(one.get("RescaleSlope", 1)) + float(one.get("RescaleIntercept", 0))
    except Exception as error:  # the decoders raise whatever they meet
        raise InputError(f"{one.filename}: its pixels cannot be read: {error}") from None


def _headers(folder: Path) -> list[Any]:
    """Of the slices. Other files, reports and scout views are left out."""
    paths = list(itertools.islice((path for path in folder.rglob("*") if path.is_file()), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise InputError(f"{folder}: it holds more than {MAX_FILES:,} files; name the folder of one series")
    slices = []
    for path in sorted(paths):
        try:
            one = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=_TAGS)
            frames, kinds = int(one.get("NumberOfFrames") or 1), one.get("ImageType") or ()
            lengths = [np.array(one.get(key) or (), float).size for key in _PLACING]
            placed = lengths == [3, 6, 2] and bool(one.get("Rows") and one.get("Columns"))
        except InvalidDicomError:
            if path.suffix.lower() == ".dcm" and not path.name.startswith("."):
                raise InputError(f"{path}: not a DICOM file; it may be truncated or damaged") from None
            continue
        except Exception as error:  # the parser raises whatever it meets
            raise InputError(f"{path}: cannot be read; it may be truncated or damaged: {error}") from None
        if frames > 1 and one.get("Modality") == "CT":
            raise InputError(f"{path}: multi-frame DICOM is not read; convert it to NIfTI, as with dcm2niix")
        if placed and "LOCALIZER" not in kinds:
            slices.append(one)
    if len(slices) < 2:
        raise InputError(f"{folder}: it holds neither ct.nii.gz nor two or more DICOM slices")
    return slices


def _require_one_series(folder: Path, slices: list[Any]) -> None:
    first = slices[0]
    for one in slices:
        for key in _SHARED:
            a, b = first.get(key), one.get(key)
            if a != b and not (key in _PLACING and np.allclose(a, b, atol=1e-3)):
                raise InputError(
                    f"{folder}: mixed series: {Path(first.filename).name} and {Path(one.filename).name} differ in "
                    f"{key}; put one series in a folder of its own"
                )
    if (first.get("Modality") or "CT") != "CT":
        raise InputError(f"{folder}: its values are not Hounsfield units: the modality is {first.Modality!s:.16}")


def _step(folder: Path, positions: Floats) -> Floats:
    """From one slice to the next [mm]. Under a tilted gantry it is not along their normal."""
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise InputError(
            f"{folder}: mixed series or repeated slices: two lie at z = {positions[gaps.argmin(), 2]:g} mm"
        )
    if gaps.max() > (1 + 2 * UNEVEN) * gaps.min():
        a, b = positions[gaps.argmax() :][:2, 2]
        raise InputError(
            f"{folder}: missing slices: those at z = {a:g} and {b:g} mm are {gaps.max():.3g} mm apart, "
            f"and others {gaps.min():.3g} mm"
        )
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    if np.abs(positions[0] + step * np.arange(len(positions))[:, None] - positions).max() > 2 * UNEVEN * gaps.min():
        raise InputError(f"{folder}: mixed series: the slices do not lie evenly along one line")
    return step
