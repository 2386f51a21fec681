"""One explicit step of a cell, a contact and a node. These formulas run on the CPU and on a GPU.

A cell is a total-Lagrangian hexahedron of a neo-Hookean solid, with one stress at its tissue's centroid. So it
cannot lock, and its four hourglass modes are given the stiffness that bending has.
"""

from math import sqrt

from keyhole.compiled import Array
from keyhole.float3 import Float3, accumulate, assign, at, cross, dot
from keyhole.portable import f32, formula

# A row of `cells` is eight nodes, then the row of `edges` at which its body's three begin.
EDGES = 8
# A row of `materials`. Its moduli are multiplied by the tissue's volume, for gradients that are 4 edges long.
X, Y, Z, XX, YY, ZZ, XY, XZ, YZ, BULK, PRESSURE, PER_VOLUME = range(12)
BEND_XY, BEND_XZ, BEND_YZ, BEND_XYZ, WARP, PER_AREA, PER_MASS, MATERIAL_WIDTH = range(12, 20)
# A row of `shares`: the eight corners of a contact's cell, those of the other's, then these. A weld has no friction.
MASS, FRICTION, SHARE_WIDTH, WELD = 16, 17, 18, -1.0
# The vectors of a contact, which are consecutive rows of `frames`.
NORMAL, TARGET, VELOCITY, IMPULSE, FRAME_ROWS = range(5)

VISCOSITY = 0.1  # stresses look this share of a step ahead, which damps what only the lattice can resolve
# Under a share of its volume a cell stiffens, over a span of it, so that it does not invert.
CRUSHED, CRUSH_SPAN, CRUSH_STIFFENING = 0.6, 0.4, 10.0
# So do its hourglass modes when a point presses on one corner. These are their squared size beside the cell's.
WARPED, WARP_SPAN = 0.04, 0.25


@formula
def shape_of(cells: Array, materials: Array, edges: Array, moved: Array, c: int):  # type: ignore[no-untyped-def]
    """The deformation gradient's three columns at the centroid, and the four hourglass modes."""
    u0, u1, u2, u3 = at(moved, cells[c, 0]), at(moved, cells[c, 1]), at(moved, cells[c, 2]), at(moved, cells[c, 3])
    u4, u5, u6, u7 = at(moved, cells[c, 4]), at(moved, cells[c, 5]), at(moved, cells[c, 6]), at(moved, cells[c, 7])
    # Differences come first, so that a body that has moved far loses no precision.
    x0, x1, x2, x3 = u4 - u0, u5 - u1, u6 - u2, u7 - u3
    y0, y1 = (u2 - u0) + (u6 - u4), (u3 - u1) + (u7 - u5)
    z = (u1 - u0) + (u5 - u4)
    low, high, low_z, high_z = x0 + x1, x2 + x3, x1 - x0, x3 - x2
    xy, xz, yz, xyz = high - low, low_z + high_z, y1 - y0, high_z - low_z
    ax, ay, az, first = materials[c, X], materials[c, Y], materials[c, Z], cells[c, EDGES]
    xy_at = xy + xyz * az
    gx = at(edges, first) + (low + high + xy_at * ay + xz * az)
    gy = at(edges, first + 1) + (y0 + y1 + xy_at * ax + yz * az)
    gz = at(edges, first + 2) + (z + z + yz + (xz + xyz * ay) * ax + yz * ay)
    return gx, gy, gz, xy, xz, yz, xyz


@formula
def pressure_of(materials: Array, c: int, volume: float) -> float:
    """The slope of the cell's energy by its volume, as a share of that at rest."""
    crushed = max(f32(CRUSHED) - volume, f32(0.0))
    curved = min(crushed, f32(CRUSH_SPAN))
    squeeze = volume - f32(1.0) - f32(CRUSH_STIFFENING) * curved * (crushed + crushed - curved)
    return materials[c, BULK] * squeeze - materials[c, PRESSURE]


@formula
def push_cell(cells: Array, materials: Array, edges: Array, ahead: Array, momenta: Array, c: int, dt: float) -> None:
    gx, gy, gz, xy, xz, yz, xyz = shape_of(cells, materials, edges, ahead, c)
    across = cross(gy, gz)
    pressure = pressure_of(materials, c, dot(gx, across) * materials[c, PER_VOLUME]) * materials[c, PER_VOLUME]
    px = (gx * materials[c, XX] + gy * materials[c, XY] + gz * materials[c, XZ] + across * pressure) * dt
    py = (gx * materials[c, XY] + gy * materials[c, YY] + gz * materials[c, YZ] + cross(gz, gx) * pressure) * dt
    pz = (gx * materials[c, XZ] + gy * materials[c, YZ] + gz * materials[c, ZZ] + cross(gx, gy) * pressure) * dt
    ax, ay, az = materials[c, X], materials[c, Y], materials[c, Z]
    turn = px * ay + py * ax
    warped = dot(xy, xy) + dot(xz, xz) + dot(yz, yz) + dot(xyz, xyz)
    more = materials[c, WARP] * min(max(warped * materials[c, PER_AREA] - f32(WARPED), f32(0.0)), f32(WARP_SPAN))
    qxy = xy * ((materials[c, BEND_XY] + more) * dt) + turn
    qxz = xz * ((materials[c, BEND_XZ] + more) * dt) + px * az + pz * ax
    qyz = yz * ((materials[c, BEND_YZ] + more) * dt) + py * az + pz * ay
    qxyz = xyz * ((materials[c, BEND_XYZ] + more) * dt) + turn * az + pz * (ax * ay)
    _push_side(cells, momenta, c, 0, px, qxy - py, qxz - pz, qxyz - qyz)
    back = f32(-1.0)
    _push_side(cells, momenta, c, 4, px * back, (qxy + py) * back, (qxz + pz) * back, (qxyz + qyz) * back)


@formula
def _push_side(cells: Array, momenta: Array, c: int, k: int, mean: Float3, y: Float3, z: Float3, yz: Float3) -> None:
    low, high, low_z, high_z = mean - y, mean + y, z - yz, z + yz
    accumulate(momenta, cells[c, k], low - low_z)
    accumulate(momenta, cells[c, k + 1], low + low_z)
    accumulate(momenta, cells[c, k + 2], high - high_z)
    accumulate(momenta, cells[c, k + 3], high + high_z)


@formula
def gauge_cell(cells: Array, materials: Array, edges: Array, moved: Array, c: int) -> tuple[float, float]:
    """The cell's volume as a share of that at rest, and a bound on its squared frequency as it now stands."""
    gx, gy, gz, _xy, _xz, _yz, _xyz = shape_of(cells, materials, edges, moved, c)
    cx, cy, cz, per_volume = cross(gy, gz), cross(gz, gx), cross(gx, gy), materials[c, PER_VOLUME]
    volume, one = dot(gx, cx) * per_volume, f32(1.0)
    ax, ay, az = materials[c, X], materials[c, Y], materials[c, Z]
    sx, sy, sz = one + ax * ax, one + ay * ay, one + az * az
    cx, cy, cz = cx * per_volume, cy * per_volume, cz * per_volume
    crushed = min(max(f32(CRUSHED + 0.1) - volume, f32(0.0)), f32(CRUSH_SPAN))  # with room for more
    bulk = materials[c, BULK] * (one + f32(2.0 * CRUSH_STIFFENING) * crushed)
    stiffness = bulk * (dot(cx, cx) * sy * sz + dot(cy, cy) * sx * sz + dot(cz, cz) * sx * sy)
    shear = max(max(materials[c, XX], materials[c, YY]), materials[c, ZZ])
    shear += abs(materials[c, XY]) + abs(materials[c, XZ]) + abs(materials[c, YZ])
    longest = sqrt(max(max(dot(gx, gx), dot(gy, gy)), dot(gz, gz)))
    stiffness += (f32(1.5) * shear + abs(pressure_of(materials, c, volume)) * per_volume * longest) * sx * sy * sz
    stiffness = max(stiffness, f32(3.0 * WARP_SPAN) * materials[c, WARP] + f32(1.5) * shear)
    return volume, f32(64.0) * stiffness * materials[c, PER_MASS]


@formula
def _heading(  # type: ignore[no-untyped-def]
    cells: Array, shares: Array, moved: Array, momenta: Array, per_mass: Array, c: int, k: int, first: int, dt: float
):
    """Where a point of a cell will have moved to, if nothing more acts on it in this step."""
    total = at(moved, cells[c, 0]) * f32(0.0)
    for corner in range(8):
        n = cells[c, corner]
        total += (at(moved, n) + at(momenta, n) * (per_mass[n] * dt)) * shares[k, first + corner]
    return total


@formula
def push_contact(
    cells: Array, pairs: Array, shares: Array, frames: Array, moved: Array, momenta: Array, per_mass: Array, k: int,
    dt: float,
) -> None:  # fmt: skip
    """An implicit spring as stiff as the masses allow. Its anchor slips under Coulomb friction, and never creeps."""
    own, other, rows = pairs[k, 0], pairs[k, 1], FRAME_ROWS * k
    target = at(frames, rows + TARGET) + at(frames, rows + VELOCITY) * dt
    error = _heading(cells, shares, moved, momenta, per_mass, own, k, 0, dt) - target
    if other >= 0:
        error -= _heading(cells, shares, moved, momenta, per_mass, other, k, 8, dt)
    depth = f32(1.0)
    if shares[k, FRICTION] >= f32(0.0):
        normal = at(frames, rows + NORMAL)
        depth = -dot(normal, error)
        aside = error + normal * depth
        held = min(f32(1.0), shares[k, FRICTION] * max(depth, f32(0.0)) / (sqrt(dot(aside, aside)) + f32(1e-15)))
        target += aside * (f32(1.0) - held)
        error = aside * held - normal * depth
    assign(frames, rows + TARGET, target)
    if depth > f32(0.0):
        impulse = error * (-shares[k, MASS] / dt)
        assign(frames, rows + IMPULSE, at(frames, rows + IMPULSE) + impulse)
        for corner in range(8):
            accumulate(momenta, cells[own, corner], impulse * shares[k, corner])
        if other >= 0:
            for corner in range(8):
                accumulate(momenta, cells[other, corner], impulse * -shares[k, 8 + corner])


@formula
def move_node(
    moved: Array, ahead: Array, momenta: Array, loads: Array, per_mass: Array, n: int, dt: float, next_dt: float
) -> None:
    """End one step, and begin the next with the node's weight. Either may be of no length."""
    momentum = at(momenta, n)
    velocity = momentum * per_mass[n]
    now = at(moved, n) + velocity * dt
    assign(moved, n, now)
    assign(ahead, n, now + velocity * (f32(VISCOSITY) * next_dt))
    assign(momenta, n, momentum + at(loads, n) * next_dt)
