"""The guard's distances and the scorer's, against each other, closed forms and brute force."""

import igl
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyhole.episodes import exact
from keyhole.geometry import field, phantoms, shapes
from keyhole.geometry.labels import Voxels
from keyhole.geometry.poses import moved, pose

# A coarse grid makes parallel, touching and collapsed cases common.
POINTS = st.lists(st.tuples(*[st.integers(-3, 3)] * 3), min_size=5, max_size=5).map(lambda p: np.array(p) * 0.01)


def sampled(mesh, a, b, count=4001):
    points = a + np.linspace(0, 1, count)[:, None] * (b - a)
    return np.sqrt(igl.point_mesh_squared_distance(points, mesh.vertices, mesh.faces)[0].min())


@given(POINTS)
def test_segment_to_triangle_matches_dense_sampling(points):
    triangle = shapes.Mesh(points[2:], np.array([[0, 1, 2]]))
    weights = np.array([(i, j, 60 - i - j) for i in range(61) for j in range(61 - i)]) / 60
    on_triangle, axis = weights @ points[2:], points[1] - points[0]
    along = np.clip((on_triangle - points[0]) @ axis / max(axis @ axis, 1e-30), 0, 1)
    brute = np.linalg.norm(points[0] + along[:, None] * axis - on_triangle, axis=1).min()
    distance, on_segment, on_mesh = triangle.tree.nearest(*points[:2])
    assert brute - 0.002 <= distance <= brute + 1e-12  # the samples are under 2 mm apart
    assert np.linalg.norm(on_segment - on_mesh) == pytest.approx(distance, abs=1e-12)


@pytest.mark.parametrize("name", phantoms.PHANTOMS)
def test_tree_scorer_and_sampling_agree_on_a_mesh(name):
    mesh, (a, b) = phantoms.PHANTOMS[name](), np.random.default_rng(0).uniform(-0.09, 0.09, (2, 60, 3))
    ours = np.array([mesh.tree.nearest(p, q)[0] for p, q in zip(a, b, strict=True)])
    assert np.maximum(exact.distances_m(mesh, a, b), 0) == pytest.approx(ours, abs=3e-6, rel=1e-3)
    assert [sampled(mesh, p, q) for p, q in zip(a[:6], b[:6], strict=True)] == pytest.approx(ours[:6], abs=4e-5)


def test_scorer_reports_depth_inside_a_closed_mesh():
    depth = exact.distances_m(shapes.box([0.1, 0.1, 0.1]), np.array([[0, 0, 0.3]]), np.array([[0.0, 0.0, 0.02]]))
    assert depth == pytest.approx([-0.03], abs=1e-9)


def test_skipping_steps_keeps_the_least_distance():
    mesh, t = phantoms.vessel(), np.linspace(0, 1, 30_000)
    b = np.column_stack([0.06 * np.sin(9 * t), 0.02 * np.sin(31 * t), 0.014 + 0.002 * np.cos(5 * t)])
    b[17_001, 2] -= 0.003  # a spike of one step
    a = b + np.array([0, 0, 0.3])
    steps, found = exact.least_over_time(lambda k: exact.distances_m(mesh, a[k], b[k]), np.stack([a, b], axis=1), 5e-6)
    assert found.min() == pytest.approx(exact.distances_m(mesh, a, b).min(), abs=5e-6)
    assert len(steps) < len(t) / 5


def assert_conservative(baked, most_lost_m):
    surface = baked.surface
    random = np.random.default_rng(0)
    points = surface.vertices[random.integers(len(surface.vertices), size=20_000)] + random.normal(
        0, 0.005, (20_000, 3)
    )
    points[:500] += random.normal(0, 0.05, (500, 3))  # off the grid too
    truth = np.sqrt(igl.point_mesh_squared_distance(points, surface.vertices, surface.faces)[0])
    distances, normals = baked.distances(points)
    assert (distances <= truth + 1e-12).all()
    working = (
        (truth > 0.004) & (truth < 0.009) & (np.abs(igl.winding_number(surface.vertices, surface.faces, points)) < 0.5)
    )
    assert np.percentile((truth - distances)[working], 99) < most_lost_m
    assert (baked.distances(points + 1e-6 * normals)[0] > distances)[working].all()


def test_a_meshs_field_never_overstates_and_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYHOLE_CACHE", str(tmp_path))
    mesh = phantoms.vessel()
    assert_conservative(baked := field.bake_mesh(mesh, 0.001, 0.004), most_lost_m=0.0003)
    (cached,) = (tmp_path / "fields").iterdir()
    cached.write_bytes(cached.read_bytes()[:1000])
    assert (field.bake_mesh(mesh, 0.001, 0.004).squared == baked.squared).all()
    monkeypatch.setattr(field, "_bake", None)
    assert (field.bake_mesh(mesh, 0.001, 0.004).squared == baked.squared).all()


@pytest.mark.parametrize("shear", [0.0, 0.3])
def test_a_label_volumes_field_never_overstates(shear):
    mask = np.random.default_rng(1).random((9, 8, 5)) < 0.1
    affine = pose([0.1, 0, 0.2], [0.4, -0.3, 1]) @ np.diag([0.002, -0.003, 0.005, 1])
    affine[:3, 2] += shear * affine[:3, 1]
    voxels = Voxels(mask, affine, cut_by_edge=False)
    corners = voxels.surface.vertices[voxels.surface.faces] - moved(affine, [4, 4, 2])
    assert np.linalg.det(corners).sum() / 6 == pytest.approx(mask.sum() * abs(np.linalg.det(affine)))
    assert_conservative(field.bake_voxels(voxels, 0.001, 0.004), most_lost_m=0.0004 + 0.005 * shear)
