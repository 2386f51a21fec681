"""Line integrals against closed forms and a fine march, and the display against its formulas."""

import math
from dataclasses import replace

import numpy as np
import pytest

from keyhole.bench.xray import marched
from keyhole.endovascular.display import Look, Monitor
from keyhole.endovascular.dose import kerma_rate
from keyhole.endovascular.navigation import Navigation, frames
from keyhole.endovascular.procedural import patient
from keyhole.endovascular.projector import SliceProjector, projector_on
from keyhole.endovascular.shadow import Shadow
from keyhole.endovascular.view import View
from keyhole.endovascular.volume import Volume
from keyhole.spec.catheter import CarmSpec, CatheterSpec

ANGLES = [(0, 0), (45, 0), (90, 0), (-30, 25), (40, -40), (180, 10), (-100, 80)]
QUIET = CarmSpec(size=128, photons=0)


@pytest.fixture(scope="module")
def twin():
    return patient(3)


def view_at(orbit_deg, tilt_deg, size=96, centre=(0, 0, 0)):
    return View.of(CarmSpec(size=size), centre, math.radians(orbit_deg), math.radians(tilt_deg))


def rays_of(orbit_deg, tilt_deg, size):
    """The source and unit rays, from DICOM's definition of the angles alone."""
    a, b = np.radians([orbit_deg, tilt_deg])
    beam, right = (
        np.array([np.sin(a) * np.cos(b), -np.cos(a) * np.cos(b), np.sin(b)]),
        np.array([np.cos(a), np.sin(a), 0]),
    )
    offsets = (np.arange(size) + 0.5 - size / 2) * 0.6144 / size
    rays = 1.02 * beam + offsets[None, :, None] * right + offsets[:, None, None] * np.cross(right, -beam) * -1
    return -0.51 * beam, rays / np.linalg.norm(rays, axis=2, keepdims=True)


def blob(spacing, profile, centre):
    counts = np.round(0.24 / np.array(spacing)).astype(int)
    origin = -np.array(spacing) * (counts - 1) / 2
    x, y, z = (origin[k] + spacing[k] * np.arange(counts[k]) - centre[k] for k in range(3))
    radii = np.sqrt(x**2 + y[:, None] ** 2 + z[:, None, None] ** 2)
    return Volume(profile(radii).astype(np.float32), origin, np.array(spacing))


@pytest.mark.parametrize("device", ["cpu", "warp_cpu"])
@pytest.mark.parametrize("spacing", [(0.002, 0.002, 0.002), (0.0015, 0.002, 0.004)])
def test_line_integrals_of_a_ball_and_a_gaussian_match_their_closed_forms(device, spacing):
    if device != "cpu":
        pytest.importorskip("warp")
    centre, radius, sigma = np.array([0.02, -0.01, 0.015]), 0.08, 0.022
    ball = projector_on(
        device, blob(spacing, lambda r: 0.01 * np.clip((radius - r) / max(spacing) + 0.5, 0, 1), centre)
    )
    gaussian = projector_on(device, blob(spacing, lambda r: 0.01 * np.exp(-0.5 * (r / sigma) ** 2), centre))
    views = [view_at(*angles) for angles in ANGLES]
    for angles, of_ball, of_gaussian in zip(ANGLES, ball(views), gaussian(views), strict=True):
        source, rays = rays_of(*angles, 96)
        miss = np.linalg.norm(np.cross(rays, centre - source), axis=2)
        inner = miss < 0.75 * radius  # nearer its rim, the voxels themselves are not the ball to 1%
        assert of_ball[inner] == pytest.approx(20 * np.sqrt(radius**2 - miss[inner] ** 2), rel=0.01)
        assert not of_ball[miss > radius + 0.012].any()
        exact = 10 * sigma * math.sqrt(2 * math.pi) * np.exp(-0.5 * (miss / sigma) ** 2)
        assert np.abs(of_gaussian - exact).max() < 0.01 * exact.max()


@pytest.mark.parametrize(("orbit", "tilt", "size"), [(0, 0, 256), (45, 0, 1024), (70, -35, 333), (-30, 45, 64)])
def test_line_integrals_of_a_body_match_a_fine_march(twin, orbit, tilt, size):
    view, pixels = view_at(orbit, tilt, size, (0.03, 0, -0.05)), np.random.default_rng(0).integers(size, size=(150, 2))
    truth = marched(twin.make_attenuation(), view, pixels)
    errors = twin.projector()([view])[0][pixels[:, 1], pixels[:, 0]] - truth
    assert np.linalg.norm(errors) < 0.005 * np.linalg.norm(truth)


def test_a_volume_of_air_or_out_of_the_beam_is_blank():
    solid = Volume(np.ones((3, 3, 3), np.float32), np.zeros(3), np.full(3, 0.002))
    assert not SliceProjector(solid.with_values(0 * solid.values))([view_at(10, 5)]).any()
    for centre in ((0, 0, 0.9), (0, -0.6, 0)):  # the second puts it behind the source
        assert not SliceProjector(solid)([view_at(0, 0, 96, centre)]).any()


def shadow(nodes, size=1024, **spec):
    image, view = np.zeros((size, size), np.float32), view_at(0, 0, size)
    Shadow(CatheterSpec(**spec), view).add(image, view, np.array(nodes, float))
    return image


def test_the_catheter_casts_exact_chords_and_a_darker_marker():
    image = shadow([[0, 0, z] for z in np.linspace(-0.03, 0.03, 15)])
    across_mm = (np.arange(1024) - 511.5) * 0.3
    chords_mm = 2 * np.sqrt(np.maximum(0.25 - across_mm**2, 0))
    assert image[500] == pytest.approx(0.8 * chords_mm, abs=1e-3)
    assert image[415] == pytest.approx(3.0 * chords_mm, abs=0.01)  # 1 mm below the tip
    assert np.flatnonzero(image[:, 512] > 2).tolist() == list(range(412, 419))


def test_the_catheter_grows_near_the_source_and_foreshortens_along_the_beam():
    widths = [np.count_nonzero(shadow([[0, y, -0.03], [0, y, 0.03]], radius=0.002)[512]) for y in (0, 0.255)]
    assert widths == pytest.approx([4 / 0.3, 8 / 0.3], abs=1)
    assert shadow([[0, 0.005, 0], [0, 0, 0], [0, -0.005, 0]])[512, 512] == pytest.approx(0.8 * 8 + 3 * 2, rel=1e-3)


def test_a_coarse_detector_passes_the_mean_of_the_fine_ones_pixels():
    nodes = [[0.05 * math.sin(a), 0.02 * a, 0.05 * math.cos(a)] for a in np.linspace(0, 4, 50)]
    fine = np.exp(-shadow(nodes)).reshape(256, 4, 256, 4).mean(axis=(1, 3))
    assert np.exp(-shadow(nodes, 256)) == pytest.approx(fine, abs=1e-5) and fine.min() < 0.6


def test_the_window_is_fitted_once_and_moved_by_its_sliders():
    ramp, monitor, look = np.tile(np.linspace(1, 3, 128, dtype=np.float32), (128, 1)), Monitor(QUIET, 0), Look.of(QUIET)
    low, high = np.percentile(ramp, [1, 99])

    def expected(values, level=0.0, width=1.0):
        start = max((low + high) / 2 + (level - width / 2) * (high - low), 0)
        return 255 * (1 - np.clip((values - start) / (width * (high - low)), 0, 1))

    assert monitor.show(ramp, look, 0) == pytest.approx(expected(ramp), abs=0.51)
    assert monitor.show(ramp + 0.5, look, 1) == pytest.approx(expected(ramp + 0.5), abs=0.51)
    for level, width in ((0.2, 0.5), (-1, 4)):
        shown = monitor.show(ramp, replace(look, level=level, width=width), 2)
        assert shown == pytest.approx(expected(ramp, level, width), abs=0.51)
    assert monitor.show(ramp, replace(look, polarity="diagnostic"), 3) == pytest.approx(255 - expected(ramp), abs=0.51)
    monitor.recalibrate()
    assert monitor.show(ramp + 0.5, look, 4) == pytest.approx(expected(ramp), abs=0.51)


def test_photon_noise_follows_the_count():
    spec, steps = (
        CarmSpec(size=256, photons=1000 / 0.0024**2),
        np.repeat(np.float32([0, 1, 2, 4]), 64 * 256).reshape(256, 256),
    )
    shown = Monitor(spec, 0).show(steps, Look.of(spec), 0) * (4 / 255)
    assert [shown[64:128].std(), shown[128:192].std()] == pytest.approx(np.sqrt(np.exp([1, 2]) / 1000), rel=0.03)


def test_the_look_never_reaches_the_attenuation_channel(twin):
    plain = Navigation(twin, carm=QUIET).frame()
    styled = Navigation(
        twin, carm=CarmSpec(size=128, cinematic=True, polarity="diagnostic", level=0.3, gamma=2)
    ).frame()
    assert (
        np.array_equal(plain.attenuation, styled.attenuation) and np.abs(plain.image - 1.0 * styled.image).mean() > 20
    )
    assert plain.attenuation == pytest.approx(1 - np.exp(-plain.integrals), abs=1e-6)


def test_contrast_shows_the_lumen_and_subtraction_nothing_else(twin):
    episodes = [
        Navigation(twin, carm=QUIET.model_copy(update={"view": view})) for view in ("plain", "contrast", "subtraction")
    ]
    plain, contrast, subtraction = frames(episodes)
    node = twin.centreline.ends["right_iliac"] - 12
    column, row = plain.view.pixels(twin.centreline.points[node]).round().astype(int)
    added = contrast.integrals - plain.integrals
    assert added[row, column] == pytest.approx(12 * 2 * twin.centreline.radii[node], rel=0.25)
    assert subtraction.image[row, column] < 200 and (subtraction.image[added == 0] == 255).mean() > 0.999
    guided = contrast.annotated(episodes[1].route.points, 0.008)[row - 1 : row + 2, column - 1 : column + 2]
    assert (guided[..., 1] > guided[..., 0] + 100.0).any()


def test_a_second_plane_is_the_same_as_turning_the_first_and_adds_its_dose(twin):
    both = Navigation(twin, carm=CarmSpec(size=64, orbit=0, second_plane={"orbit": 1.2, "tilt": 0.2}))
    turned = Navigation(twin, carm=CarmSpec(size=64, orbit=1.2, tilt=0.2))
    front = Navigation(twin, carm=CarmSpec(size=64, orbit=0))
    assert np.array_equal(both.frame(1).integrals, turned.frame().integrals)
    for episode in (both, turned, front):
        episode.step(np.zeros(4))
    assert both.dose.kerma_gy == pytest.approx(turned.dose.kerma_gy + front.dose.kerma_gy)
    assert front.dose.area_product_gy_m2 == pytest.approx(front.dose.kerma_gy * (0.6144 * 0.36 / 1.02) ** 2)


def test_the_dose_rate_doubles_with_thickness_up_to_the_legal_limit():
    per_minute = [
        6e4 * kerma_rate(CarmSpec(), (0.4, depth), orbit, 0) for depth, orbit in ((0.2, 0), (0.235, 0), (0.2, 1.57))
    ]
    assert per_minute == pytest.approx([19.8, 39.6, 88])
