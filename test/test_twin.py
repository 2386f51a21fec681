"""Twins from scans as people store them, and the scans that are refused."""

import itertools
import json
import shutil

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from pydicom.dataset import FileMetaDataset
from scipy import ndimage

from keyhole.cli.main import main
from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.twin_building import build
from keyhole.endovascular.twin_files import load_twin
from keyhole.errors import InputError
from keyhole.geometry.poses import moved, pose
from keyhole.spec.reading import read_yaml, yaml_text

SHAPE, TO_RAS = (44, 30, 44), np.diag([-1, -1, 1, 1])
LPS = pose((-40, -20, 100)) @ np.diag([2, 2, 2.5, 1])  # [mm]
MARKER, FORK = np.array([28.0, 0, 190]), np.array([0.0, 9, 150])
ENDS = {1: (0, 9, 60), 2: (-26, 9, 192), 3: (14, 9, 240)}  # the first and the last are beyond the scan


def phantom(affine=LPS, shape=SHAPE):
    """Hounsfield units and labels: a vessel that forks, in a body with a bead of metal on its upper left front."""
    points = moved(affine, np.stack(np.indices(shape), axis=-1))
    ct, labels = (
        np.where(np.hypot((points[..., 0] - 3) / 42, (points[..., 1] - 9) / 28) < 1, 30, -1000),
        np.zeros(shape, "u1"),
    )
    for label, end in ENDS.items():
        along = np.clip((points - FORK) @ (end - FORK) / np.sum((end - FORK) ** 2), 0, 1)
        labels[
            np.linalg.norm(points - FORK - along[..., None] * (end - FORK), axis=-1) < (8.01 if label == 1 else 4.5)
        ] = label
    ct[labels > 0], ct[np.linalg.norm(points - MARKER, axis=-1) < 5] = 400, 3000
    return ct.astype("i2"), labels


def save(path, values, affine=LPS):
    if path.suffix == ".nrrd":
        header = {
            "space": "left-posterior-superior",
            "space directions": affine[:3, :3].T,
            "space origin": affine[:3, 3],
        }
        nrrd.write(str(path), values, header)
    else:
        nibabel.save(nibabel.Nifti1Image(values, TO_RAS @ affine), path)
    return path


def stored(values, order, flips):
    affine = LPS.copy()
    for axis in flips:
        values, affine = np.flip(values, axis), affine @ pose(np.eye(3)[axis] * (SHAPE[axis] - 1))
        affine[:3, axis] *= -1
    return np.ascontiguousarray(values.transpose(order)), affine[:, [*order, 3]]


def series(folder, values, affine=LPS, uid="1.2.3", prefix="", **more):
    """With the traps of real ones: names and numbers against the order, and a thickness that is not the spacing."""
    folder.mkdir(exist_ok=True)
    spacing = np.linalg.norm(affine[:3, :2], axis=0)
    for k in range(values.shape[2]):
        one = pydicom.Dataset()
        one.file_meta = FileMetaDataset()
        one.SOPClassUID, one.SeriesInstanceUID, one.Modality = pydicom.uid.CTImageStorage, uid, "CT"
        one.set_pixel_data(np.ascontiguousarray(values[:, :, k].T + 1024).astype("u2"), "MONOCHROME2", 16)
        one.RescaleSlope, one.RescaleIntercept, one.SliceThickness, one.InstanceNumber = 1, -1024, 7, 99 - k
        one.ImagePositionPatient, one.PixelSpacing = moved(affine, (0, 0, k)).round(4).tolist(), spacing[::-1].tolist()
        one.ImageOrientationPatient = (affine[:3, :2] / spacing).T.ravel().round(6).tolist()
        one.update(more)
        one.save_as(folder / f"{prefix}{99 - k}.dcm", enforce_file_format=True)
    return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, (ct, labels) = tmp_path_factory.mktemp("scan"), phantom()
    arguments = [save(folder / "ct.nii.gz", ct), "--vessels", save(folder / "labels.nii", labels), "--label", 1, 2, 3]
    assert main(["twin", "build", *map(str, arguments), "--out", str(folder / "twin")]) == 0
    return folder


def marker_in_image(twin, *options):
    assert main(["xray", str(twin), "--size", "128", *options, "--out", str(twin / "image.npy")]) == 0
    image = np.load(twin / "image.npy")
    return np.array(ndimage.center_of_mass(image > 0.8 * image.max()))


def test_the_centreline_follows_the_vessels_to_their_cut_and_closed_ends(made):
    twin = load_twin(made / "twin")
    ends = {name: twin.centreline.points[node] * 1000 for name, node in twin.centreline.ends.items()}
    assert twin.access == "label_1" and set(twin.goals) == {"label_2", "label_3"}
    assert ends["label_1"] == pytest.approx((0, 9, 99), abs=1.5)
    assert ends["label_2"] == pytest.approx(ENDS[2], abs=2.5)
    assert ends["label_3"] == pytest.approx((9, 9, 208), abs=1.5)
    route = twin.route("label_2")
    assert route.choices == 1 and route.length_m == pytest.approx(0.051 + np.hypot(0.026, 0.042), rel=0.04)
    assert route.radii[[2, -3]] == pytest.approx([0.008, 0.0045], abs=0.001)
    assert twin.lumen.depth_m([[0, 0.009, 0.096], [0.006, 0.009, 0.096], [0.009, 0.009, 0.12]]).clip(
        -1e-4, 1e-4
    ) == pytest.approx([1e-4, 1e-4, -1e-4])


def test_the_files_are_the_sources_schema(made):
    manifest, metadata = (
        read_yaml(made / "twin/patient_twin.yaml"),
        json.loads((made / "twin/metadata.json").read_text()),
    )
    mu, hounsfield = (
        np.load(made / "twin" / manifest["artifacts"][key]) for key in ("attenuation_volume", "hu_volume")
    )
    assert mu.dtype == hounsfield.dtype == np.float32 and np.array_equal(hounsfield, phantom()[0].T)
    assert np.unique(mu) == pytest.approx([0, 0.00066, 0.0044, 0.02])
    assert np.array(manifest["transforms"]["voxel_to_patient_mm"]) == pytest.approx(LPS)
    centre_m = moved(LPS, (np.array(SHAPE) - 1) / 2) / 1000
    world = moved(np.array(manifest["transforms"]["world_from_patient_m"]), centre_m + np.eye(4, 3))
    assert world == pytest.approx(np.array([[0, -1, 0.85], [0, 0, -0.15], [1, 0, 0.85], [0, 0, 0.85]]))
    assert metadata["shape_zyx"] == list(SHAPE[::-1]) and metadata["hu_to_mu"]["preset"] == "interventional"
    linear = build(made / "ct.nii.gz", [made / "labels.nii"], ["1"], "linear").twin.make_attenuation().values
    assert np.unique(linear) == pytest.approx([0, 0.00515, 0.007, 0.02])


def test_the_patients_left_is_on_the_right_and_the_angles_are_dicoms(made):
    # From the volume's centre the bead is 25 mm left, 9 mm forward and 36.25 mm up. A pixel is 2.4 mm there.
    assert marker_in_image(made / "twin") == pytest.approx(63.5 + np.array([-36.25, 25]) / 2.4 * 510 / 519, abs=0.5)
    assert marker_in_image(made / "twin", "--angle", "90")[1] == pytest.approx(63.5 - 9 / 2.4 * 510 / 535, abs=0.5)
    cranial = -(36.25 * np.cos(0.5236) - 9 * np.sin(0.5236)) / 2.4 * 510 / (510 + 36.25 / 2 + 9 * np.cos(0.5236))
    assert marker_in_image(made / "twin", "--tilt", "30")[0] == pytest.approx(63.5 + cranial, abs=0.5)
    assert len(list((made / "twin").glob("earlier_*/image.npy"))) == 2


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_every_storage_order_gives_the_same_twin(made, tmp_path, order):
    from keyhole.endovascular.scans import read_ct, upright

    (ct, labels), reference = phantom(), load_twin(made / "twin")
    for flips in itertools.chain(*(itertools.combinations(range(3), n) for n in range(4))):
        path = save(tmp_path / ("ct.nrrd" if len(flips) == 1 else "ct.nii"), *stored(ct, order, flips))
        volume = upright(read_ct(path), path)
        assert np.array_equal(volume.values, ct.T) and volume.origin == pytest.approx(LPS[:3, 3] / 1000)
    mask = save(tmp_path / "labels.nrrd", *stored(labels, order[::-1], [order[0]]))
    twin = build(path, [mask], ["1", "2", "3"]).twin
    assert twin.centreline.points == pytest.approx(reference.centreline.points, abs=1e-7)
    assert np.abs(twin.lumen.grid - reference.lumen.grid).max() < 1e-6


@pytest.mark.parametrize("kind", ["oblique", "tilted gantry"])
def test_an_oblique_scan_is_resampled(tmp_path, kind):
    if kind == "oblique":
        affine = pose((0, 9, 150), (0.3, -0.2, 0.5)) @ np.diag([2, 2, 2.5, 1]) @ pose((-28, -24, -24))
    else:
        affine = pose((-56, -40, 80)) @ np.array([[2, 0, 0, 0], [0, 1.92, 0, 0], [0, 0.56, 2.5, 0], [0, 0, 0, 1]])
    ct, labels = phantom(affine, (56, 48, 48))
    built = build(series(tmp_path / "ct", ct, affine), [save(tmp_path / "mask.nii", (labels > 0).view("u1"), affine)])
    volume = built.hounsfield
    bead = volume.origin + ndimage.center_of_mass(volume.values > 1500)[::-1] * volume.spacing
    assert bead * 1000 == pytest.approx(MARKER, abs=0.6)
    around = [[0.008 * np.cos(a), 0.009 + 0.008 * np.sin(a), 0.12] for a in range(7)]
    assert built.twin.lumen.depth_m(around) == pytest.approx(0, abs=0.001)


def test_dicom_and_contrast_alone_give_the_same_vessels(tmp_path):
    ct, labels = phantom()
    (series(tmp_path / "ct", ct) / "notes.txt").write_text("not a slice")
    built = build(tmp_path / "ct")
    assert np.array_equal(built.hounsfield.values, ct.T) and len(built.twin.goals) == 2
    assert (built.mask.values ^ (labels > 0).T).sum() < 0.1 * np.count_nonzero(labels)


def test_a_subjects_folder_skips_empty_masks_and_closes_a_gap(tmp_path):
    ct, labels = phantom()
    save(tmp_path / "ct.nii.gz", ct)
    (tmp_path / "segmentations").mkdir()
    labels[:, :, 10] = 0
    for name, label in {"aorta": 1, "celiac_trunk": 2, "iliac_artery_left": 9, "portal_vein": 3}.items():
        save(tmp_path / f"segmentations/{name}.nii.gz", (labels == label).view("u1"))
    built = build(tmp_path)
    assert (built.twin.access, built.twin.goals, built.left_out) == ("aorta", ("celiac_trunk",), {})
    assert build(tmp_path, labels=["Aorta", "portal vein"]).twin.goals == ("portal_vein",)
    with pytest.raises(InputError, match="iliac_artery_left.nii.gz: the vessel label is empty"):
        build(tmp_path, labels=["aorta", "iliac_artery_left"])


def _missing(folder, ct):
    (series(folder / "d", ct) / "80.dcm").unlink()
    return [folder / "d"]


REFUSALS = {
    "does not overlap": lambda f, ct, mask: [
        save(f / "c.nii", ct),
        "--vessels",
        save(f / "m.nii", mask, pose((500, 0, 0)) @ LPS),
    ],
    "label is empty": lambda f, ct, mask: [save(f / "c.nii", ct), "--vessels", save(f / "m.nii", 0 * mask)],
    "'7' is absent or empty": lambda f, ct, mask: [
        save(f / "c.nii", ct),
        "--vessels",
        save(f / "m.nii", mask),
        "--label",
        7,
    ],
    "say which are vessels": lambda f, ct, mask: [save(f / "c.nii", ct), "--vessels", save(f / "m.nii", phantom()[1])],
    "24 to 4024, are not Hounsfield": lambda f, ct, mask: [save(f / "c.nii", ct + 1024)],
    "-1 to 3, are not Hounsfield": lambda f, ct, mask: [save(f / "c.nii", ct / 1000)],
    "modality is MR": lambda f, ct, mask: [series(f / "d", ct, Modality="MR")],
    "mixed series: ": lambda f, ct, mask: [series(series(f / "d", ct), ct, uid="1.2.4", prefix="b")],
    "mixed series or repeated": lambda f, ct, mask: [series(series(f / "d", ct, uid=""), ct, uid="", prefix="b")],
    "missing slices: those at z = 145 and 150": lambda f, ct, mask: _missing(f, ct),
    "no contrast-filled vessel": lambda f, ct, mask: [save(f / "c.nii", np.where(mask, 40, ct).astype("i2"))],
    "or 4096 a side": lambda f, ct, mask: [series(f / "d", ct[..., :2], Rows=17000, Columns=17000)],
    "no such file": lambda f, ct, mask: [f / "absent.nii"],
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_scans_are_refused_by_name_and_nothing_is_written(tmp_path, capsys, cause):
    ct, labels = phantom()
    arguments = REFUSALS[cause](tmp_path, ct, (labels > 0).view("u1"))
    assert main(["twin", "build", *map(str, arguments), "--out", str(tmp_path / "twin")]) == 2
    error = capsys.readouterr().err
    assert cause in error and str(tmp_path) in error and not (tmp_path / "twin").exists()


def test_the_sources_own_twins_open(made, tmp_path):
    """Schema 1 has a bare voxel skeleton; schema 2 leaves the scan as it was stored."""
    from skimage.morphology import skeletonize

    one = shutil.copytree(made / "twin", tmp_path / "one")
    manifest, mask = read_yaml(one / "patient_twin.yaml"), np.load(one / "vessel_mask.npy")
    for key in ("branches", "lumen_field", "lumen_surface"):
        (one / manifest["artifacts"].pop(key)).unlink()
    manifest["artifacts"]["anatomy_usd"] = "patient_anatomy.usdc"
    cells = np.argwhere(skeletonize(mask))
    np.save(one / "centerline_points_mm.npy", moved(LPS, cells[:, ::-1]).astype("f4"))
    np.save(one / "centerline_edges.npy", np.argwhere(np.triu(np.abs(cells - cells[:, None]).max(axis=2) == 1)))
    np.save(one / "centerline_radii_mm.npy", ndimage.distance_transform_edt(mask, (2.5, 2, 2))[*cells.T].astype("f4"))
    (one / "patient_twin.yaml").write_text(yaml_text(manifest))

    two, (ct, labels) = tmp_path / "two", phantom()
    two.mkdir()
    (values, affine), artifacts = stored(ct, (2, 0, 1), [1]), {"hu_volume": "hu.npy", "vessel_mask": "mask.npy"}
    np.save(two / "hu.npy", values)
    np.save(two / "mask.npy", stored(labels, (2, 0, 1), [1])[0])
    output = {"world_frame": "RAS", "world_unit": "mm", "array_index_to_world": (TO_RAS @ affine).tolist()}
    (two / "volume.yaml").write_text(yaml_text({"output": output}))
    manifest = {"schema_version": 2, "patient_id": "p", "coordinate_frame": "RAS", "spatial_unit": "mm"}
    (two / "patient_twin.yaml").write_text(
        yaml_text(manifest | {"artifacts": artifacts | {"volume_metadata": "volume.yaml"}})
    )

    ours = load_twin(made / "twin")
    for twin in map(load_twin, (one, two)):
        assert np.abs(twin.lumen.grid - ours.lumen.grid).max() < 1e-6
        assert np.array_equal(twin.make_attenuation().values, ours.make_attenuation().values)
        assert Navigation(twin).route.points[[0, -1], 2] == pytest.approx([0.104, 0.2], abs=0.012)


def test_a_damaged_twin_is_refused_and_no_pickle_is_loaded(made, tmp_path):
    folder = shutil.copytree(made / "twin", tmp_path / "twin")
    np.save(folder / "centerline_edges.npy", np.array([[0, 10**6]]))
    with pytest.raises(InputError, match="centerline_edges.npy: an edge names a point that does not exist"):
        load_twin(folder)
    np.save(folder / "mu_volume.npy", np.array([{}], object))
    with pytest.raises(InputError, match="mu_volume.npy: not a plain .npy"):
        load_twin(folder)


def test_an_edited_name_that_is_no_end_is_refused(made, tmp_path):
    path = shutil.copytree(made / "twin", tmp_path / "twin") / "branches.yaml"
    path.write_text(yaml_text(read_yaml(path) | {"version": "1", "access": "label1"}))
    with pytest.raises(InputError, match="branches.yaml: access: unknown end 'label1'; did you mean 'label_1'"):
        load_twin(path.parent)


def test_real_scans_line_up_with_their_labels(data):
    slab = build(data / "ct/dicom_slab/series", [data / "ct/dicom_slab/labels.nii.gz"], ["aorta"])
    assert np.median(slab.hounsfield.values[slab.mask.values]) == 151
    assert slab.hounsfield.spacing == pytest.approx([0.0009765625, 0.0009765625, 0.002])
    with pytest.raises(InputError, match="too short"):
        Navigation(slab.twin)
    with pytest.raises(InputError, match="no contrast-filled vessel"):
        build(data / "ct/aortoiliac/ct.nii.gz")
