"""A made-up patient: an aorta with iliac arteries, and visceral branches that fork at random."""

import math
import mmap
from functools import partial

import numpy as np

from keyhole.compiled import INDEX, Array, kernel
from keyhole.endovascular import procedural_body
from keyhole.endovascular.centreline import Centreline
from keyhole.endovascular.lumen import BAND_M, MARGIN_M, SPACING_M, Lumen
from keyhole.endovascular.twin import Twin, lying_on_the_table
from keyhole.geometry.poses import Floats

STEP_M = 0.006  # between the centreline's nodes
APART_M = 0.004  # the least wall between two vessels, away from their fork
BRANCHES = {"left_renal": 0.0, "right_renal": math.pi, "mesenteric": -math.pi / 2}  # their bearings from +x


class _Tree:
    def __init__(self, root: Floats, radius: float) -> None:
        self.points, self.radii, self.parents = root[None], np.array([radius]), [0]
        self.ends: dict[str, int] = {}

    def grow(self, parent: int, points: Floats, radii: tuple[float, float]) -> range:
        """Add a vessel, whose first point is next to `parent`, and return its nodes."""
        nodes = range(len(self.points), len(self.points) + len(points))
        self.points = np.vstack([self.points, points])
        self.radii = np.concatenate([self.radii, np.linspace(*radii, len(points))])
        self.parents += [parent, *nodes[:-1]]
        return nodes

    def is_clear(self, points: Floats, radius: float) -> bool:
        distances = np.linalg.norm(points[:, None] - self.points, axis=2)
        return bool((distances > self.radii + radius + APART_M).all())


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector, axis=-1, keepdims=True)


def _curve(start: Floats, leaving: Floats, arriving: Floats, length_m: float) -> Floats:
    """Points after `start`, along a direction that turns evenly from one unit vector to the other."""
    share = np.linspace(0, 1, round(length_m / STEP_M))[:, None]
    return start + STEP_M * np.cumsum(_unit(leaving + share * (arriving - leaving)), axis=0)


def _trunk(random: np.random.Generator) -> tuple[_Tree, range]:
    """The aorta, which forks at the origin, and the iliac arteries."""
    radius = random.uniform(0.0065, 0.008)
    tree = _Tree(np.zeros(3), radius * 0.9)
    heights = np.arange(1, 41) * STEP_M
    sway = np.sin(heights[:, None] * random.uniform(12, 22, 2)) * random.uniform(-0.006, 0.006, 2)
    aorta = tree.grow(0, np.column_stack([sway, heights]), (radius * 0.9, radius * 1.15))
    tree.ends["aorta"] = aorta[-1]
    for name, side in (("right_iliac", -1), ("left_iliac", 1)):
        leaving = _unit(np.array([side * random.uniform(0.45, 0.7), random.uniform(0.1, 0.4), -1]))
        arriving = _unit(np.array([side * random.uniform(0.15, 0.4), random.uniform(-0.6, -0.2), -1]))
        points = _curve(np.zeros(3), leaving, arriving, random.uniform(0.12, 0.15))
        tree.ends[name] = tree.grow(0, points, (0.0052, 0.004))[-1]
    return tree, aorta


def _fork(tree: _Tree, random: np.random.Generator, node: int, name: str, again: bool) -> None:
    start, radius = tree.points[node], max(tree.radii[node] * 0.85, 0.0024)
    heading = _unit(start - tree.points[tree.parents[node]])
    for _ in range(8):
        across = _unit(np.cross(heading, random.normal(size=3)))
        pair = []
        for side in (1, -1):
            angle = side * random.uniform(0.45, 0.8)
            leaving = heading * math.cos(angle) + across * math.sin(angle)
            arriving = _unit(leaving + 0.2 * random.normal(size=3))
            pair.append(_curve(start, leaving, arriving, random.uniform(0.036, 0.048)))
        inside = all(procedural_body.holds(points[-1]) for points in pair)
        if inside and all(tree.is_clear(points[2:], radius) for points in pair):
            tips = [tree.grow(node, points, (radius, max(radius * 0.9, 0.0024)))[-1] for points in pair]
            for k, tip in enumerate(tips, 1):
                if again and random.random() < 0.35:
                    _fork(tree, random, tip, f"{name}_{k}", False)
                else:
                    tree.ends[f"{name}_{k}"] = tip
            return
    tree.ends[name] = node


def _vessels(random: np.random.Generator) -> _Tree:
    tree, aorta = _trunk(random)
    levels = random.permutation(3) * 6 + random.integers(9, 13, 3)
    for (name, bearing), level in zip(BRANCHES.items(), levels, strict=True):
        bearing += random.uniform(-0.5, 0.5)
        outwards, slope = np.array([math.cos(bearing), math.sin(bearing), 0]), random.uniform(0.65, 1.1)
        leaving = outwards * math.sin(slope) + (0, 0, math.cos(slope))
        arriving = _unit(leaving + 0.2 * random.normal(size=3))
        points = _curve(tree.points[aorta[level]], leaving, arriving, random.uniform(0.042, 0.06))
        radius = random.uniform(0.0034, 0.0042)
        _fork(tree, random, tree.grow(aorta[level], points, (radius * 1.1, radius * 0.9))[-1], name, True)
    return tree


def patient(seed: int = 0) -> Twin:
    """Every goal lies beyond two or more forks, not counting the aorta's own."""
    random = np.random.default_rng([seed, 0])
    goals: tuple[str, ...] = ()
    while not goals:
        tree = _vessels(random)
        goals = tuple(name for name in tree.ends if name[-1].isdigit())
    edges = np.column_stack([tree.parents, np.arange(len(tree.parents))])[1:]
    centreline = Centreline(tree.points, edges, tree.radii, tree.ends)
    build = random.uniform(0.92, 1.1)
    return Twin(
        f"procedural patient {seed}",
        centreline,
        "right_iliac",
        goals,
        procedural_body.CENTRE,
        lying_on_the_table(procedural_body.CENTRE),
        (procedural_body.WIDTH_M * build, procedural_body.DEPTH_M * build),
        partial(tubes, centreline),
        partial(procedural_body.attenuation, seed, build),
    )


def tubes(centreline: Centreline) -> Lumen:
    """The lumen that a centreline's radii sweep."""
    reach = centreline.radii[:, None] + MARGIN_M
    origin, far = (centreline.points - reach).min(axis=0), (centreline.points + reach).max(axis=0)
    shape = (np.ceil((far - origin) / SPACING_M).astype(int)[::-1] + 1).tolist()
    # np.zeros asks for huge pages, which would make all 40 MB resident.
    grid = np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE), np.float32).reshape(shape)
    balls = np.column_stack([centreline.points - origin, centreline.radii + BAND_M]) / SPACING_M
    _sweep(grid, np.ascontiguousarray(balls[centreline.edges], dtype=np.float32))
    return Lumen(grid, origin)


@kernel
def _sweep(grid: Array, cones: Array) -> None:
    """`cones[i, end]` is x, y, z and the radius, in voxels."""
    zero, one = np.float32(0.0), np.float32(1.0)
    # A fresh page that is read before it is written faults twice, so the first pass only writes.
    for turn in range(2 * len(cones)):
        n = turn % len(cones)
        x, y, z, radius = cones[n, 0, 0], cones[n, 0, 1], cones[n, 0, 2], cones[n, 0, 3]
        ex, ey, ez, widening = cones[n, 1, 0] - x, cones[n, 1, 1] - y, cones[n, 1, 2] - z, cones[n, 1, 3] - radius
        reach, inverse = radius + max(widening, zero), one / (ex * ex + ey * ey + ez * ez)
        low, high = int(x + min(ex, zero) - reach) + 1, int(x + max(ex, zero) + reach) + 1
        for k in range(int(z + min(ez, zero) - reach) + 1, int(z + max(ez, zero) + reach) + 1):
            for j in range(int(y + min(ey, zero) - reach) + 1, int(y + max(ey, zero) + reach) + 1):
                line, dy, dz = grid[k, j], np.float32(j) - y, np.float32(k) - z
                if turn == n:
                    line[low] = line[high - 1] = zero
                    continue
                for i in range(INDEX(low), INDEX(high)):
                    dx = np.float32(i) - x
                    u = min(max((dx * ex + dy * ey + dz * ez) * inverse, zero), one)
                    px, py, pz = dx - u * ex, dy - u * ey, dz - u * ez
                    depth = radius + u * widening - np.sqrt(px * px + py * py + pz * pz)
                    line[i] = max(line[i], depth * np.float32(SPACING_M))
