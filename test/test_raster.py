import numpy as np
import pytest

from keyhole.geometry.poses import pose
from keyhole.geometry.raster import Pinhole, render
from keyhole.geometry.shapes import Mesh, box, grid_mesh, unit_sphere

CAMERA = Pinhole(212, 120, 110.0, 105.0, 101.0, 62.0)
V, U = np.indices((120, 212))
RAYS = CAMERA.points(U, V, 1.0)


def test_a_sphere_has_the_depth_outline_and_shading_of_its_closed_form():
    centre, radius = np.array([0.02, -0.01, 0.2]), 0.05
    sphere = grid_mesh(unit_sphere(150) * radius + centre, wrap=True)
    view = render(CAMERA, [sphere], (1, 1, 1))
    a, b = (RAYS**2).sum(axis=-1), RAYS @ centre
    root = b * b - a * (centre @ centre - radius**2)
    assert ((view.ids == 1) != (root > 0)).sum() <= 2
    inner = root > 1e-4
    depth = (b[inner] - np.sqrt(root[inner])) / a[inner]
    assert np.abs(view.depth_m[inner] - depth).max() < 5e-5  # the facets' sag, seen at a slant
    cosine = np.sqrt(root[inner] / a[inner]) / radius
    assert np.abs(view.colour[inner, 0] - 255 * (0.3 + 0.7 * cosine)).max() < 3
    assert not view.depth_m[view.ids == 0].any()
    assert np.array_equal(render(CAMERA, [sphere], closed=True).depth_m, view.depth_m)


def test_a_floor_that_passes_behind_the_camera_is_drawn_to_its_horizon():
    floor = Mesh(np.array([[-90, 0.1, -90], [90, 0.1, -90], [0, 0.1, 90.0]]), np.array([[0, 1, 2]]))
    view = render(CAMERA, [floor])
    assert not view.ids[:63].any()
    assert view.depth_m[63:] == pytest.approx(0.1 / RAYS[63:, :, 1], rel=1e-5)


def test_edges_through_the_centres_of_pixels_leave_no_crack():
    v, u = np.meshgrid(np.arange(-2, 124, 2), np.arange(-2, 216, 2), indexing="ij")
    assert render(CAMERA, [grid_mesh(CAMERA.points(u, v, 0.3), wrap=False)]).ids.all()


def test_the_nearest_mesh_wins_in_any_order_and_from_any_pose():
    near, far = box((0.02,) * 3).placed(pose((0.5, 0, 0.1))), box((0.2, 0.2, 0.02)).placed(pose((0.5, 0, 0)))
    above = pose((0.5, 0, 0.3), (np.pi, 0, 0))
    for meshes, number in (([near, far], 1), ([far, near], 2)):
        view = render(CAMERA, meshes, [(1, 0, 0), (0, 1, 0)], above)
        assert view.ids[62, 101] == number
        assert view.depth_m[62, [101, 120]] == pytest.approx([0.19, 0.29])
        assert view.colour[62, 101].argmax() == number - 1


def test_a_vertex_that_is_not_finite_spoils_only_its_own_faces():
    good = CAMERA.points([0, 200, 0], [0, 0, 100], 0.2)
    bad = [[np.nan, 0, 0.1], [np.inf, 0, 0.1], [0, 0.1, 0.1], [0.1, 0, 0.1]]
    both = Mesh(np.vstack([good, bad]), np.array([[0, 1, 2], [3, 5, 6], [4, 5, 6]]))
    assert np.array_equal(render(CAMERA, [both]).depth_m, render(CAMERA, [Mesh(good, both.faces[:1])]).depth_m)
    with pytest.raises(ValueError, match="missing"):
        render(CAMERA, [Mesh(good, both.faces)])
