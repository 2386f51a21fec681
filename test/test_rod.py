"""The rod against the closed forms of the elastica, and against a wall that other code measures."""

import math

import igl
import numpy as np
import pytest

from keyhole.endovascular.centreline import Centreline, arc_lengths
from keyhole.endovascular.procedural import patient, tubes
from keyhole.endovascular.rod import Rod
from keyhole.episodes.catheter_wall import WallGauge
from keyhole.spec.catheter import CatheterSpec

SPEC = CatheterSpec()
LENGTH_M, EI = 0.5, SPEC.bending
UP = np.array([[0, 0, 0], [0, 0, 1.0]])


def free_rod():
    return Rod(SPEC, None, UP, LENGTH_M)


def tube(path, radius_m):
    edges = np.column_stack([np.arange(len(path) - 1), np.arange(1, len(path))])
    return tubes(Centreline(path, edges, np.full(len(path), radius_m), {}))


def bend(radius_m, angle_rad, straight_m=0.04):
    """A path up z that turns towards x."""
    angles = np.linspace(0, angle_rad, 40)
    arc = np.column_stack([radius_m * (1 - np.cos(angles)), 0 * angles, straight_m + radius_m * np.sin(angles)])
    return np.vstack([[0, 0, 0], arc, arc[-1] + 0.08 * np.array([math.sin(angle_rad), 0, math.cos(angle_rad)])])


@pytest.mark.parametrize(
    ("load", "deflection", "shortening", "angle"),
    [
        (1, 0.30172, 0.05643, 0.46135),
        (2, 0.49346, 0.16064, 0.78175),
        (5, 0.71379, 0.38763, 1.21537),
        (10, 0.81061, 0.555, 1.43029),
    ],
)
def test_a_cantilever_follows_the_elastica(load, deflection, shortening, angle):
    rod = free_rod()
    rod.settle(300, tip_force_n=(load * EI / LENGTH_M**2, 0, 0))
    (x, _, z), (dx, _, dz) = rod.nodes[-1] / LENGTH_M, rod.nodes[-1] - rod.nodes[-2]
    assert (x, 1 - z, math.atan2(dx, dz)) == pytest.approx((deflection, shortening, angle), rel=0.002)


@pytest.mark.parametrize(("load", "aside"), [(0.99, 0.0), (1.0154, 0.21941), (1.15172, 0.59321), (1.3932, 0.76276)])
def test_a_column_buckles_at_eulers_load(load, aside):
    rod, force_n = free_rod(), load * math.pi**2 / 4 * EI / LENGTH_M**2
    rod.settle(200, tip_force_n=(0.02 * force_n, 0, -force_n))
    rod.settle(1500, tip_force_n=(0, 0, -force_n))
    assert math.hypot(*rod.nodes[-1, :2]) / LENGTH_M == pytest.approx(aside, rel=0.01, abs=1e-4)


@pytest.mark.parametrize(
    ("degrees", "middle", "tip"),
    [(60, (0.216506, -0.275664, 0.125), (0.433013, 0, 0.25)), (90, (0, -1 / math.pi, 0), (0, 0, 0))],
)
def test_an_end_moment_winds_a_helix(degrees, middle, tip):
    rod, axis = free_rod(), np.array([math.sin(math.radians(degrees)), 0, math.cos(math.radians(degrees))])
    for share in np.linspace(0.1, 1, 10):
        rod.settle(60, tip_moment_n_m=share * 2 * math.pi * EI / LENGTH_M * axis)
    rod.settle(200, tip_moment_n_m=2 * math.pi * EI / LENGTH_M * axis)
    assert np.linalg.norm(rod.nodes[[60, 120]] / LENGTH_M - [middle, tip], axis=1).max() < 0.001


def test_a_torque_twists_it_by_ml_over_gj():
    rod = free_rod()
    rod.settle(50, tip_moment_n_m=(0, 0, SPEC.torsion / LENGTH_M))
    assert 2 * math.atan2(*rod.frames[-1, 2:]) == pytest.approx(1.0, rel=0.01)


def test_the_tip_bends_to_its_limit_in_the_plane_that_rotation_sets():
    rod = Rod(SPEC, None, UP, 0.06)
    rod.drive(0, math.pi / 2 / 1.5, 1.5, 180)
    rod.settle(20)
    direction = (rod.nodes[-1] - rod.nodes[-2]) / (SPEC.tip_length / 6)
    assert rod.bend_rad == 1.5
    assert direction == pytest.approx((0, math.sin(1.5), math.cos(1.5)), abs=0.002)


def test_the_length_fed_is_the_length_inside_and_comes_out_again():
    rod = Rod(SPEC, tube(bend(0.04, 1.5), 0.004), bend(0.04, 1.5), 0.03)
    assert rod.drive(0.06, 0.7, 0, 240) == pytest.approx(0.12)
    assert arc_lengths(rod.nodes)[-1] == pytest.approx(0.15) == rod.inserted_m
    assert rod.drive(-0.06, 0, 0, 600) == pytest.approx(-0.125)  # the steerable part stays in
    assert rod.nodes[-1] == pytest.approx((0, 0, 0.025), abs=1e-5)


def test_the_wall_pushes_back_as_on_a_propped_cantilever():
    """The sheath aims at the wall of a wide tube. A tip that is deflected by d feels 3 EI d / L³."""
    slope, length_m = 0.12, 0.1
    aimed = np.array([[0, 0, 0], [math.sin(slope), 0, math.cos(slope)]])
    rod = Rod(CatheterSpec(friction=0), tube(UP * 0.2, 0.008), aimed, 0.03)
    rod.drive(0.035, 0, 0, 240)
    rod.settle(20)
    deflection_m = length_m * math.sin(slope) - (0.008 - SPEC.radius)
    assert rod.wall_force_n == pytest.approx(3 * EI * deflection_m / length_m**3, rel=0.03)
    assert rod.penetration_m == pytest.approx(rod.wall_force_n / SPEC.wall_stiffness, rel=0.05)


def test_friction_resists_both_ways_by_mu_times_the_normal_force():
    """A bent tip in a straight tube: all normals are across the tube, so all the axial force is friction."""
    pushes = []
    for speed in (0.02, -0.02):
        rod = Rod(CatheterSpec(friction=0.2), tube(UP * 0.3, 0.003), UP, 0.15)
        rod.drive(0, 0, 1.0, 120)
        rod.drive(speed, 0, 0, 120)
        contacts = rod._contacts[rod._contacts["active"]]
        pushes.append(rod.push_n / contacts["force"].sum())
    assert pushes == pytest.approx([0.2, -0.2], rel=0.05)


def test_a_bent_tip_in_a_bend_winds_up_and_whips():
    path = bend(0.025, math.pi, 0.3)
    rod = Rod(CatheterSpec(friction=0.02), tube(path, 0.002), path, 0.36)
    rod.drive(0, 0, 1.0, 120)
    turns = []
    for _ in range(400):
        before = rod.frames[-1].copy()
        rod.drive(0, 1.5, 0, 4)
        turns.append(2 * math.acos(min(abs(before @ rod.frames[-1]), 1)) / (1.5 / 30))
    assert np.median(turns) < 0.3 and max(turns) > 10


@pytest.mark.parametrize("seed", [0, 1])
def test_a_feed_held_at_full_speed_buckles_the_rod_and_stalls_inside_the_wall(seed):
    twin, random = patient(seed), np.random.default_rng(seed)
    rod, shapes = Rod(SPEC, twin.lumen, twin.route().points), []
    for step in range(600):
        if step % 15 == 0:
            spin, bending = random.uniform(-1.5, 1.5, 2) * seed
        rod.drive(0.06, spin, bending, 4)
        shapes.append(rod.nodes)
    assert 0.00001 < WallGauge(twin.lumen).penetration_m(shapes, SPEC.radius) < 0.0002
    assert np.linalg.norm(rod.nodes[-1] - rod.nodes[0]) * 1.05 < rod.inserted_m < 1.1


def test_the_gauge_agrees_with_libigl_and_sees_a_rod_that_is_outside():
    lumen = tube(bend(0.02, 2.0), 0.003)
    gauge, chord = WallGauge(lumen), bend(0.02, 2.0)[[8, 28]]
    points = chord[0] + np.linspace(0, 1, 4000)[:, None] * (chord[1] - chord[0])
    nearest_m = igl.point_mesh_squared_distance(points, lumen.surface.vertices, lumen.surface.faces)[0].min() ** 0.5
    assert gauge.penetration_m([chord], 0.001) == pytest.approx(0.001 - nearest_m, abs=1e-6) and nearest_m < 0.001
    assert gauge.penetration_m([np.array([[0, 0, 0.02], [0, 0.008, 0.02]])], 0.0005) == pytest.approx(0.0055, abs=1e-4)
