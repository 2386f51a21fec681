"""The procedural patient's CT: a trunk with lungs, bowel gas, spine, ribs, pelvis and hips.

The aorta forks at the origin. Shapes are listed in millimetres, on the patient's axes.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from keyhole.compiled import INDEX, Array, kernel
from keyhole.endovascular.volume import Volume, attenuation_per_mm
from keyhole.geometry.poses import Floats

WIDTH_M, DEPTH_M = 0.33, 0.22
CENTRE = np.array([0.0, 0.0, 0.06])
EXTENT_M = np.array([0.372, 0.252, 0.62])
SPACING_M = 0.002
SOFT_HU, GAS_HU, LUNG_HU = 40, -1000, -800

Shape = tuple[float, ...]


def holds(point: Floats) -> bool:
    """Whether a vessel may lie here: within the trunk, and not behind the spine's front."""
    return bool(math.hypot(point[0] / WIDTH_M, point[1] / DEPTH_M) < 0.43 and point[1] < 0.05)


def _rod(
    a: Shape, b: Shape, radii: Shape, core_hu: float, shell_hu: float | None = None, flat_ends: bool = False
) -> Shape:
    """An ellipsoid with these radii, swept from a to b. Flat ends are for shapes that run along z."""
    return (*a, *b, *radii, core_hu, core_hu if shell_hu is None else shell_hu, flat_ends)


def _chain(points: Sequence[Shape], radii: Shape, core_hu: float, shell_hu: float | None = None) -> Iterator[Shape]:
    return (_rod(a, b, radii, core_hu, shell_hu) for a, b in pairwise(points))


def _soft_parts(random: np.random.Generator, build: float) -> Iterator[Shape]:
    for side in (-1, 1):
        base = 300 - 12 * side
        yield _rod((side * 72 * build, 8, base), (side * 66 * build, 8, 420), (60 * build, 76 * build, 70), LUNG_HU)
        yield _rod((side * 62, 0, base - 95), (side * 62, 0, base - 94), (78, 84, 66), SOFT_HU)  # the diaphragm
    yield _rod((28, -28, 295), (5, -15, 345), (54, 46, 46), SOFT_HU)  # the heart
    for _ in range(9):
        start = random.uniform((-105, -60, -90), (105, -25, 170))
        points = start + np.cumsum(random.normal(0, (11, 4, 11), (4, 3)), axis=0)
        for point in points:
            yield _rod(tuple(point), tuple(point + 3), tuple(random.uniform(8, 14, 3)), GAS_HU)


def _spine(random: np.random.Generator, build: float) -> Iterator[Shape]:
    z, lean = -26.0, random.uniform(-5, 5)
    for level in range(13):
        height, width = 27 - 0.65 * level, 23 - 0.6 * level
        x, y, top = lean * math.sin(level / 3), 33 + 0.0004 * (z - 40) ** 2 * (z < 220) + 13 * (z >= 220), z + height
        yield _rod((x, y, z), (x, y, top), (width - 1.5, width * 0.7, 1), 250, 560, True)
        for plate in (z, top - 2):
            yield _rod((x, y, plate), (x, y, plate + 2), (width + 1, width * 0.75, 1), 520, 700, True)
        arch, high = y + 32, z + height * 0.68
        yield _rod((x, arch + 4, high - 8), (x, arch + 26, high - 16), (3.5, 5, 8), 350, 700)
        for side in (-1, 1):
            pedicle = x + side * width * 0.62
            yield _rod((pedicle, y + 14, high), (pedicle, arch - 4, high), (4.5, 5, 7), 280, 800)
            yield _rod((pedicle, arch - 2, high + 6), (x + side * 7, arch + 3, high - 18), (5, 4, 6), 350, 650)
            yield _rod((pedicle, arch - 8, high), (x + side * (width + 19), arch - 3, high + 2), (4, 3, 5), 330, 560)
            if level >= 5:
                angles = np.linspace(0.25, min(1.1 + 0.35 * (level - 5), 2.5), 10)
                across, back = 143 * build * np.sin(angles), 90 * build * np.cos(angles) - 22 * np.exp(-4 * angles**2)
                points = list(zip(side * across, back, high + 8 - 34 * angles, strict=True))
                yield from _chain([(pedicle, y + 16, high), *points], (4, 4, 6.5), 330, 680)
        z = top + 9 - 0.3 * level


def _pelvis() -> Iterator[Shape]:
    for k in range(5):
        wide, y, z = 44 - 7.5 * k, 46 + 22 * math.sin(k * 0.55), -48 - 19 * k
        yield _rod((-wide, y, z), (wide, y, z), (11, 13 - 1.5 * k, 12), 230, 480)
    for side in (-1, 1):
        shares = np.linspace(0, 1, 15)
        crest = [
            (side * (48 + 84 * math.sin(1.7 * u)), 70 - 112 * u**1.6, -38 + 44 * math.sin(2.9 * u)) for u in shares
        ]
        brim = [(side * (52 + 36 * u), 54 - 66 * u, -78 - 32 * u) for u in shares]
        for top, bottom in zip(crest, brim, strict=True):
            yield _rod(top, bottom, (6.5, 6.5, 6), 340)
        yield from _chain(crest, (6, 6, 6), 300, 560)
        ring = [(50, 50, -72), (64, 22, -102), (68, -8, -128), (44, -40, -152), (9, -52, -160), (11, -44, -182)]
        ring += [(36, -12, -198), (58, 18, -196), (68, 14, -150)]
        yield from _chain([(side * x, y, z) for x, y, z in ring], (8.5, 9, 9), 300, 700)
        hip = (side * 88, -6, -138)
        yield _rod((side * 84, -4, -131), (side * 85, -4, -130), (29, 28, 29), 420, 600)
        yield _rod(hip, (side * 89, -6, -139), (26, 26, 26), SOFT_HU)
        yield _rod((side * 128, 2, -165), (side * 120, 0, -300), (17, 16, 17), 200, 1000)
        yield _rod(hip, (side * 126, 2, -170), (15, 14, 16), 290, 620)
        yield _rod(hip, (side * 89, -6, -139), (22, 22, 22), 340, 520)


def attenuation(seed: int, build: float, spacing_m: float = SPACING_M, extent_m: Floats = EXTENT_M) -> Volume:
    random = np.random.default_rng([seed, 1])
    shapes = np.array([*_soft_parts(random, build), *_spine(random, build), *_pelvis()])
    counts = np.round(extent_m / spacing_m).astype(int)
    origin = CENTRE - spacing_m * (counts - 1) / 2
    x, y = (origin[k] + spacing_m * np.arange(counts[k]) for k in range(2))
    inside_m = (0.5 * build - np.hypot(x / WIDTH_M, y[:, None] / DEPTH_M)) * DEPTH_M
    soft = attenuation_per_mm(np.array([SOFT_HU]), "interventional")
    values = np.empty(counts[::-1], np.float32)
    values[:] = soft * np.clip(inside_m / spacing_m + 0.5, 0, 1)
    shapes[:, :6] = (shapes[:, :6] / 1000 - np.tile(origin, 2)) / spacing_m
    shapes[:, 6:9] /= 1000 * spacing_m
    shapes[:, 9:11] = attenuation_per_mm(shapes[:, 9:11], "interventional")
    _paint(values, shapes.astype(np.float32), np.float32(0.002 / spacing_m))
    return Volume(values, origin, np.full(3, spacing_m))


@kernel
def _paint(values: Array, shapes: Array, shell: np.float32) -> None:
    """Paint each shape over what is there, with edges one voxel soft. Lengths are in voxels."""
    zero, half, one = np.float32(0.0), np.float32(0.5), np.float32(1.0)
    for s in shapes:
        x, y, z, rx, ry, rz, core, rim, flat = s[0], s[1], s[2], s[6], s[7], s[8], s[9], s[10], s[11] > 0
        ex, ey, ez = (s[3] - x) / rx, (s[4] - y) / ry, (s[5] - z) / rz
        inverse, size = one / (ex * ex + ey * ey + ez * ez), min(rx, ry) if flat else min(rx, ry, rz)
        low, high = max(int(min(x, s[3]) - rx), 0), max(min(int(max(x, s[3]) + rx) + 2, values.shape[2]), 0)
        for k in range(max(int(min(z, s[5]) - rz), 0), min(int(max(z, s[5]) + rz) + 2, values.shape[0])):
            height = np.float32(k)
            cover = min(max(min(height - z, s[5] - height) + half, zero), one) if flat else one
            dz = ((min(max(height, z), s[5]) if flat else height) - z) / rz
            for j in range(max(int(min(y, s[4]) - ry), 0), min(int(max(y, s[4]) + ry) + 2, values.shape[1])):
                line, dy = values[k, j], (np.float32(j) - y) / ry
                for i in range(INDEX(low), INDEX(high)):
                    dx = (np.float32(i) - x) / rx
                    u = min(max((dx * ex + dy * ey + dz * ez) * inverse, zero), one)
                    px, py, pz = dx - u * ex, dy - u * ey, dz - u * ez
                    depth = (one - np.sqrt(px * px + py * py + pz * pz)) * size + half
                    value = rim + (core - rim) * min(max(depth - shell, zero), one)
                    line[i] += (value - line[i]) * cover * min(max(depth, zero), one)
