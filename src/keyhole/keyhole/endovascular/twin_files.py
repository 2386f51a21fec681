"""Opening a twin's folder: ours, or one of Isaac for Healthcare's, whose schema 1 ours extends."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from keyhole.endovascular.centreline import Centreline
from keyhole.endovascular.lumen import Lumen
from keyhole.endovascular.procedural import patient
from keyhole.endovascular.twin import Twin
from keyhole.endovascular.volume import TISSUE_HU, Volume, trunk_m
from keyhole.errors import InputError, require_file, unknown
from keyhole.geometry.labels import MAX_VOXELS
from keyhole.geometry.poses import Floats
from keyhole.spec.catheter import CatheterSpec
from keyhole.spec.reading import check, read_yaml
from keyhole.spec.values import METRES_PER_UNIT, File, Number, Section, Size

MANIFEST = "patient_twin.yaml"
SCHEMA, BRANCHES_VERSION = 2, 1  # the newest that are read
MAX_POINTS = 2_000_000  # of a centreline; it may have 13 times as many edges, as a voxel skeleton can

Row = tuple[Number, Number, Number, Number]
Matrix = tuple[Row, Row, Row, Row]


class _Manifest(BaseModel):
    """Keys that are not named here are another program's, and are left alone."""

    schema_version: Literal[1, 2]
    patient_id: str | int
    coordinate_frame: Literal["DICOM_LPS", "LPS", "RAS"]
    artifacts: dict[str, File]
    transforms: dict[str, Matrix] = {}


class _Layout(BaseModel):
    """The `output` of schema 2's volume.yaml."""

    world_frame: Literal["LPS", "RAS"]
    world_unit: Literal["m", "mm", "micron"]
    array_index_to_world: Matrix


class Branches(Section):
    """What Keyhole adds. Names and the access site may be edited."""

    version: Literal[1]
    access: str
    goals: list[str]
    ends: dict[str, Annotated[int, Field(ge=0)]]
    trunk: tuple[Size, Size]
    lumen_origin: tuple[Number, Number, Number]


def twin_of(spec: CatheterSpec, seed: int = 0) -> Twin:
    """The cell's patient. Without one, the procedural patient of this seed."""
    return load_twin(spec.twin) if spec.twin else patient(seed if spec.patient is None else spec.patient)


def _versioned(path: Path, key: str, newest: int) -> dict[str, Any]:
    raw = read_yaml(path)
    if raw.get(key) in tuple("123456789"):
        raw[key] = int(raw[key])
    if isinstance(raw.get(key), int) and raw[key] > newest:
        raise InputError(f"{path}: a twin of {key} {raw[key]}, and this Keyhole reads up to {newest}; upgrade it")
    return raw


def _array(path: Path, *shape: int | None, most: int = MAX_VOXELS) -> NDArray[Any]:
    require_file(path, 8 * most + 4096)
    try:
        array = np.lib.format.open_memmap(path, "r")
    except Exception as error:  # the parser raises whatever it meets
        raise InputError(f"{path}: not a plain .npy array; it may be truncated or damaged: {error}") from None
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    if not fits or array.dtype.kind not in "biuf" or array.size > most:
        wanted = ", ".join(str(side or "n") for side in shape)
        raise InputError(
            f"{path}: expected numbers of the shape ({wanted}), at most {most:,}; got {array.dtype} of {array.shape}"
        )
    return np.asarray(array)


def _finite(path: Path, *shape: int | None, least: float = -np.inf, most: int = MAX_VOXELS) -> NDArray[Any]:
    array = _array(path, *shape, most=most)
    if array.size and not (least <= array.min() and np.isfinite([array.min(), array.max()]).all()):
        raise InputError(f"{path}: a value is non-finite or negative")
    return array


def load_twin(path: Path | str) -> Twin:
    """`path` is the manifest, or its folder."""
    path = Path(path) / MANIFEST if Path(path).is_dir() else Path(path)
    manifest = check(_Manifest, _versioned(path, "schema_version", SCHEMA), path)

    def artifact(key: str) -> Path:
        if key not in manifest.artifacts:
            raise InputError(f"{path}: artifacts.{key}: missing")
        return manifest.artifacts[key]

    return (_schema_1 if manifest.schema_version == 1 else _schema_2)(path, manifest, artifact)


def _rigid(path: Path, key: str, matrix: Any) -> Floats:
    matrix = np.array(matrix)
    if not (np.allclose(matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=1e-4) and np.linalg.det(matrix) > 0):
        raise InputError(f"{path}: transforms.{key}: must be a rotation and a translation")
    return matrix


def _schema_1(path: Path, manifest: _Manifest, artifact: Any) -> Twin:
    for key in {"voxel_to_patient_mm", "world_from_patient_m"} - set(manifest.transforms):
        raise InputError(f"{path}: transforms.{key}: missing")
    affine = np.array(manifest.transforms["voxel_to_patient_mm"])[:3] / 1000
    origin, spacing = affine[:, 3], np.diag(affine).copy()
    askew = np.abs(affine[:, :3] - np.diag(spacing)).max() > 1e-3 * spacing.min()
    if askew or not 1e-5 < spacing.min() <= spacing.max() < 0.05 or manifest.coordinate_frame == "RAS":
        raise InputError(f"{path}: transforms.voxel_to_patient_mm: must be diagonal and positive, in mm on LPS axes")
    mu_path, free = artifact("attenuation_volume"), (None, None, None)
    grid = Volume(_array(mu_path, *free), origin, spacing)
    radii = _finite(artifact("centerline_radii"), None, most=MAX_POINTS).astype(float) / 1000
    points = _finite(artifact("centerline_points"), len(radii), 3).astype(float) / 1000
    edges = _finite(artifact("centerline_edges"), None, 2, least=0, most=26 * MAX_POINTS).astype(np.int64)
    radii = np.maximum(radii, 1e-4)
    if edges.max(initial=-1) >= len(points):
        raise InputError(f"{artifact('centerline_edges')}: an edge names a point that does not exist")
    if "branches" in manifest.artifacts:
        branches = _branches(artifact("branches"), len(points))
        centreline = Centreline(points, edges, radii, branches.ends)
        access, goals, body_m = branches.access, tuple(branches.goals), branches.trunk
        make_lumen = partial(_stored_lumen, artifact("lumen_field"), np.array(branches.lumen_origin))
    else:
        centreline, access, goals = _main_route(points, edges, radii)
        hounsfield = manifest.artifacts.get("hu_volume")
        body = grid.with_values(_array(hounsfield, *grid.values.shape)) if hounsfield else grid
        body_m = trunk_m(body, TISSUE_HU if hounsfield else 0.0)
        make_lumen = partial(_lumen_from_mask, artifact("vessel_mask"), grid)
    return Twin(
        str(manifest.patient_id),
        centreline,
        access,
        goals,
        grid.centre,
        _rigid(path, "world_from_patient_m", manifest.transforms["world_from_patient_m"]),
        body_m,
        make_lumen,
        lambda: Volume(_finite(mu_path, *free, least=0), origin, spacing),
    )


def _branches(path: Path, points: int) -> Branches:
    branches = check(Branches, _versioned(path, "version", BRANCHES_VERSION), path)
    if max(branches.ends.values(), default=-1) >= points:
        raise InputError(f"{path}: ends: one names a point that does not exist")
    for key, names in (("access", [branches.access] * bool(branches.ends)), ("goals", branches.goals)):
        for name in names:
            if name not in branches.ends:
                raise InputError(f"{path}: {key}: {unknown('end', name, branches.ends)}")
    return branches


def _stored_lumen(path: Path, origin: Floats) -> Lumen:
    """It is stored in counts of a micrometre."""
    return Lumen(np.multiply(_finite(path, None, None, None, least=0), 1e-6, dtype=np.float32, order="C"), origin)


def _lumen_from_mask(path: Path, grid: Volume) -> Lumen:
    from keyhole.endovascular.hollowing import lumen_of

    mask = _array(path, *grid.values.shape)
    if not mask.any():
        raise InputError(f"{path}: the vessel label is empty")
    return lumen_of(grid.with_values(mask), path)


def _main_route(points: Floats, edges: NDArray[np.int64], radii: Floats) -> tuple[Centreline, str, tuple[str, ...]]:
    """A bare skeleton's ends are numbered from the feet up. Its one goal is the costliest from the lowest."""
    tips = np.flatnonzero(np.bincount(edges.ravel()) == 1)
    ends = {f"end_{k}": int(tip) for k, tip in enumerate(tips[np.argsort(points[tips, 2], kind="stable")], 1)}
    centreline = Centreline(points, edges, radii, ends)
    if len(ends) < 2:
        return centreline, "", ()
    costs = np.nan_to_num(centreline.costs_from(ends["end_1"])[0], posinf=-1)
    return centreline, "end_1", (max(ends, key=lambda name: costs[ends[name]]),)


def _schema_2(path: Path, manifest: _Manifest, artifact: Any) -> Twin:
    """The scan is as it was acquired, so the twin is built anew from it and its mask."""
    from keyhole.endovascular.scans import Scan, require_hounsfield, upright
    from keyhole.endovascular.twin_building import assemble
    from keyhole.endovascular.vessel_masks import Vessels, place

    described = artifact("volume_metadata")
    layout = check(_Layout, read_yaml(described).get("output"), described, "output")
    flip, metres = -1 if layout.world_frame == "RAS" else 1, (METRES_PER_UNIT | {"micron": 1e-6})[layout.world_unit]
    affine = np.diag([flip * metres, flip * metres, metres, 1]) @ np.array(layout.array_index_to_world)
    if not 1e-15 < abs(np.linalg.det(affine)) < 1e-4:
        raise InputError(f"{described}: output.array_index_to_world: its voxels are not those of a CT")
    values = _finite(artifact("hu_volume"), None, None, None)
    require_hounsfield(artifact("hu_volume"), values)
    ct, vessels = upright(Scan(values, affine), path), None
    if "vessel_mask" in manifest.artifacts:
        vessels = Vessels(np.zeros(ct.values.shape, np.uint8), [])
        mask = Scan(_array(artifact("vessel_mask"), *values.shape) != 0, affine)
        place(vessels, artifact("vessel_mask"), "vessel", mask, ct)
    return assemble(str(manifest.patient_id), ct, vessels, "interventional", path).twin
