import meshio
import nibabel
import nrrd
import numpy as np
import pytest
import trimesh

import rig
from keyhole import Cell, InputError
from keyhole.geometry import phantoms
from keyhole.geometry.labels import load_voxels
from keyhole.geometry.mesh_files import load_mesh
from keyhole.geometry.poses import moved, pose
from keyhole.geometry.refining import volume_m3
from keyhole.trials import stress

FORMS = {"a.stl": {}, "b.STL": {"file_type": "stl_ascii"}, "a.obj": {}, "a.ply": {}, "b.ply": {"encoding": "ascii"}}
FORMS |= {"a.vtk": {}, "b.vtk": {"binary": False}, "a.vtu": {}, "a.msh": {"file_format": "gmsh22", "binary": False}}
# Extents [mm], as measured with other libraries when the files were collected.
MESHES = {
    "openhelp_liver_mm.stl": (181.5, 190.6, 173.0),
    "openhelp_kidney_ascii_mm.stl": (81.9, 112.9, 61.4),
    "gallbladder_mm.stl": (90.1, 57.2, 50.7),
    "liver_flat_m.stl": (230.7, 195.7, 53.9),
    "liver_messy_mm.stl": (162.6, 203.5, 198.0),
    "tissue_slab_tets_m.msh": (120.1, 8.0, 120.0),
    "ucl_liver_mm.vtk": (221.3, 214.0, 190.3),
    "ucl_tumour_mm.vtk": (60.1, 60.6, 62.7),
    "ucl_portal_vein_mm.vtk": (115.2, 142.6, 70.0),
    "liver_strips_mm.vtp": (153.1, 105.3, 84.0),
    "liver_coloured_mm.ply": (231.8, 153.7, 168.1),
    "intraop_patch_open_mm.stl": (125.3, 125.3, 63.1),
    "sofa_liver_cm.obj": (63.9, 49.1, 44.1),
    "gallbladder_tets_mm.vtk": (79.8, 51.7, 48.2),  # less the one node that is in no element
}
LABELS = {
    "abdomen_ct_labels.nii.gz": "gallbladder",
    "chest.seg.nrrd": "Right Lung",
    "chest_overlapping.seg.nrrd": "overlapping sphere",
}


def write(path, scale=1000.0):
    mesh = phantoms.liver(600).welded
    if path.suffix in (".vtk", ".vtu", ".msh"):
        meshio.Mesh(mesh.vertices * scale, [("triangle", mesh.faces)]).write(path, **FORMS[path.name])
    else:
        trimesh.Trimesh(mesh.vertices * scale, mesh.faces, process=False).export(path, **FORMS[path.name])
    return mesh


@pytest.mark.parametrize("name", FORMS)
def test_each_format_gives_the_same_triangles_and_is_refused_when_truncated(tmp_path, name):
    mesh, loaded = write(tmp_path / name), load_mesh(tmp_path / name, "mm")
    assert loaded.vertices[loaded.faces] == pytest.approx(mesh.vertices[mesh.faces], abs=1e-7)
    whole = (tmp_path / name).read_bytes()
    for share in (0.02, 0.3, 0.6, 0.75, 0.9):
        (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=f"{name}.*truncated"):
            load_mesh(tmp_path / name, "mm")


def test_a_size_that_no_anatomy_has_names_the_units_that_fit(tmp_path):
    write(tmp_path / "a.stl")
    with pytest.raises(InputError, match="`units: mm` .* would fit"):
        load_mesh(tmp_path / "a.stl", None)
    write(tmp_path / "a.stl", scale=1.0)
    with pytest.raises(InputError, match="`units: m` .* would fit"):
        load_mesh(tmp_path / "a.stl", "mm")


@pytest.mark.parametrize("name", ["a.stl", "a.obj", "a.ply", "a.vtk"])
def test_a_non_finite_vertex_is_refused(tmp_path, name):
    write(tmp_path / name, scale=np.array([1000, 1000, np.nan]))
    with pytest.raises(InputError, match="non-finite"):
        load_mesh(tmp_path / name, "mm")


@pytest.fixture
def volume():
    labels = np.zeros((12, 10, 8), np.uint8)
    labels[2:5, 3:7, 1:3], labels[8, 8, 6] = 5, 9
    return labels, pose([10, -20, 30], [0.3, 0.2, -0.5]) @ np.diag([1.5, 2, 3, 1])


def centres(voxels):
    points = moved(voxels.affine, np.argwhere(voxels.mask))
    return points[np.lexsort(points.round(6).T)]


def test_any_axis_order_and_format_gives_the_same_voxels_in_lps(tmp_path, volume):
    labels, ras = volume
    image = nibabel.Nifti1Image(labels, ras)
    nibabel.save(image, tmp_path / "a.nii.gz")
    nibabel.save(image.as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "b.nii")
    lps = np.diag([-1, -1, 1, 1]) @ ras
    for name, space, affine in (("c.nrrd", "RAS", ras), ("d.seg.nrrd", "left-posterior-superior", lps)):
        nrrd.write(
            str(tmp_path / name),
            labels,
            {"space": space, "space directions": affine[:3, :3].T, "space origin": affine[:3, 3]},
        )
    expected = moved(lps, np.argwhere(labels == 5)) / 1000
    for name in ("a.nii.gz", "b.nii", "c.nrrd", "d.seg.nrrd"):
        assert centres(load_voxels(tmp_path / name, [5], None)) == pytest.approx(
            expected[np.lexsort(expected.round(6).T)], abs=1e-7
        )


@pytest.mark.parametrize(
    ("label", "cause"), [(7, "absent or empty.*5, 9"), (0, "absent"), ("liver", "unknown label"), (None, "say which")]
)
def test_a_label_that_is_not_there_is_refused(tmp_path, volume, label, cause):
    nibabel.save(nibabel.Nifti1Image(*volume), tmp_path / "a.nii.gz")
    with pytest.raises(InputError, match=cause):
        Cell.from_dict({"anatomy": {"x": {"file": "a.nii.gz", "label": label}}}, tmp_path)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
def test_a_truncated_volume_is_refused(tmp_path, name):
    labels = np.random.default_rng(0).integers(0, 3, (20, 20, 20), np.uint8)
    if name.endswith("nrrd"):
        nrrd.write(str(tmp_path / name), labels, {"space": "LPS", "space directions": np.eye(3)})
    else:
        nibabel.save(nibabel.Nifti1Image(labels, np.eye(4)), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    with pytest.raises(InputError, match="truncated"):
        load_voxels(tmp_path / name, [1], None)


def test_a_label_volume_is_guarded_at_its_voxels_faces(tmp_path):
    labels = np.zeros((30, 30, 10), np.uint8)
    labels[:, :, :4] = 1
    nibabel.save(nibabel.Nifti1Image(labels, np.diag([3, 3, 5, 1])), tmp_path / "slab.nii")
    slab = {"file": "slab.nii", "pose": {"xyz": [0.545, 0.045, 0.03]}}
    run = rig.Rig(Cell.from_dict({"arms": {"a": rig.arm()}, "anatomy": {"slab": slab}}, tmp_path)).go(rig.dragged, 3)
    top_m = 0.03 + 3.5 * 0.005
    assert 0 <= run.tips[:, 2].min() - (top_m + 0.004 + 0.0025) < 0.0002


def entry(data, name):
    if name in LABELS:
        return {"file": str(data / "anatomy" / name), "label": LABELS[name]}
    return {"file": str(data / "anatomy" / name), "units": name.rsplit("_", 1)[1].split(".")[0]}


@pytest.mark.parametrize("name", [*MESHES, *LABELS])
def test_real_anatomy_loads_and_is_guarded(data, name):
    shape = Cell.from_dict({"anatomy": {"x": entry(data, name)}}).anatomy["x"].shape
    if name in MESHES:
        assert np.ptp(shape.bounds, axis=0) * 1e3 == pytest.approx(MESHES[name], abs=0.06)
    outcomes = [stress.episode(seed, [entry(data, name)]) for seed in (1, 2)]
    assert [outcome.problems for outcome in outcomes] == [[], []]


def test_real_labels_by_name_and_number(data):
    abdomen, layered = data / "anatomy/abdomen_ct_labels.nii.gz", data / "anatomy/chest_overlapping.seg.nrrd"
    assert (load_voxels(abdomen, ["aorta"], None).mask == load_voxels(abdomen, [52], None).mask).all()
    assert (
        load_voxels(abdomen, ["liver"], None).cut_by_edge and not load_voxels(abdomen, ["pancreas"], None).cut_by_edge
    )
    with pytest.raises(InputError, match="several layers"):
        load_voxels(layered, [1], None)
    old = load_mesh(data / "anatomy/sofa_liver_tets_cm.msh", "cm")  # its makers' figures
    assert len(old.faces) == 276 and abs(volume_m3(old)) == pytest.approx(36.6e-6, rel=0.002)
