"""One linearised implicit step of the rod, with the wall and friction in its matrix.

The unknowns are the joints' rotations, so the rod cannot stretch. The matrix is block tridiagonal, and is
eliminated from the tip to the sheath: the energy of all that lies beyond a segment is a quadratic in the shift p of
that segment's proximal node and its turn w, ½ pᵀAp + pᵀBw + ½ wᵀCw + g·p + h·w.
"""

from keyhole.compiled import Array, Record, inner, small
from keyhole.endovascular.algebra import (
    Mat,
    apply,
    combine,
    crossed,
    diagonal,
    inverse,
    mat,
    mirrored,
    normalised,
    plus,
    plus_outer,
    product,
    put_mat,
    put_quat,
    quat,
    relative,
    rotated,
    skew,
    transposed,
    z_axis,
)
from keyhole.endovascular.rod_contact import contact_terms, grip, sideways, slip_length
from keyhole.geometry.vectors import ZERO, Vec, add, along, between, cross, dot, put, scale, sub, vec

ENTERS_M = 1e-5  # a free point that would go this deep becomes a contact
LEAVES_N = 1e-3  # a contact that would pull this hard lets go


@small
def _span(rod: Record, segments: Array, i: int) -> float:
    """The length of rod that bends in segment i's proximal joint."""
    return max(0.5 * (segments[i - 1].length + segments[i].length), 1e-3 * rod.segment)


@inner
def linearise(rod: Record, segments: Array) -> None:
    a = quat(segments[rod.first - 1].turn)
    for i in range(rod.first, len(segments)):
        s = segments[i]
        b = quat(s.turn)
        x, y, z = scale(relative(a, b), 1.0 / _span(rod, segments, i))
        middle = normalised((a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]))
        y -= s.rest / _span(rod, segments, i)
        put(s.moment, rotated(middle, (rod.bending * x, rod.bending * y, rod.torsion * z)))
        put(s.joint_axis, z_axis(middle))
        put(s.tangent, z_axis(b))
        put(s.old_end, vec(s.end))
        put_quat(s.old_turn, b)
        a = b


@small
def _shifted(a: Mat, b: Mat, c: Mat, g: Vec, h: Vec, edge: Vec) -> tuple[Mat, Mat, Vec]:
    """B, C and h about a point that lies `edge` further back on the same segment."""
    new_b = plus(b, crossed(edge, a), 1.0)
    new_c = plus(plus(c, crossed(edge, transposed(new_b)), 1.0), transposed(crossed(edge, transposed(b))), 1.0)
    return new_b, mirrored(new_c), add(h, cross(edge, g))


@inner
def eliminate(rod: Record, segments: Array, contacts: Array, dt: float, exactness: float) -> bool:
    """Solve each joint in terms of the one before. False if the matrix is indefinite: the rod is snapping."""
    a, b, c = diagonal(0.0), diagonal(0.0), diagonal(0.0)
    load = vec(rod.tip_force)  # the sum of the forces beyond this point
    g, h = scale(load, -1.0), scale(vec(rod.tip_moment), -1.0)
    for i in range(len(segments) - 1, rod.first - 1, -1):
        s = segments[i]
        tangent, moved = vec(s.tangent), vec(s.moved)
        inertia, drag = rod.mass * s.length / (dt * dt), rod.drag * s.length / dt
        a = plus(a, diagonal(inertia + drag), 1.0)
        g = along(along(g, moved, inertia + drag), vec(s.last_moved), -inertia)
        at, carried = 1.0, load
        for k in range(2):
            contact = contacts[i, k]
            if contact.active:
                if k == 1:
                    b, c, h = _shifted(a, b, c, g, h, scale(tangent, (1.0 - contact.at) * s.length))
                    at = contact.at
                stiffness, gradient = contact_terms(
                    rod, contact, tangent, between(vec(segments[i - 1].moved), moved, at)
                )
                a, g = mirrored(plus(a, stiffness, 1.0)), add(g, gradient)
                rubbing = grip(rod, contact) * rod.radius**2
                c, h = plus_outer(c, tangent, tangent, rubbing), along(h, tangent, rubbing * s.spun)
                carried, load = along(carried, vec(contact.push), at), add(load, vec(contact.push))
        b, c, h = _shifted(a, b, c, g, h, scale(tangent, at * s.length))

        # Second order: tension stiffens a segment against turning, and compression softens it.
        tension = dot(carried, tangent) * s.length
        safe = (1.0 - exactness) * max(tension, 0.0)
        c = plus_outer(plus(c, diagonal(exactness * tension + safe), 1.0), tangent, tangent, -safe)
        share = -0.5 * exactness * s.length
        c = mirrored(plus_outer(plus_outer(c, carried, tangent, share), tangent, carried, share))

        span, axis, moment = _span(rod, segments, i), vec(s.joint_axis), vec(s.moment)
        joint = plus_outer(diagonal(rod.bending / span), axis, axis, (rod.torsion - rod.bending) / span)
        compliance, definite = inverse(mirrored(plus(c, joint, 1.0)))
        if not definite:
            return False
        coupling = plus(c, skew(moment), -0.5 * exactness)
        by_shift, by_turn = product(compliance, transposed(b)), product(compliance, coupling)
        free = apply(compliance, add(h, moment))
        put_mat(s.by_shift, by_shift)
        put_mat(s.by_turn, by_turn)
        put(s.free, free)
        g, h = sub(g, apply(b, free)), sub(h, combine(free, coupling))
        a = mirrored(plus(a, product(b, by_shift), -1.0))
        c = mirrored(plus(c, product(transposed(coupling), by_turn), -1.0))
        b = plus(b, product(b, by_turn), -1.0)
    return True


@small
def next_turn(s: Record, shift: Vec, turn: Vec, share: float) -> Vec:
    """A segment's turn, from its proximal node's shift and the turn of the segment before it."""
    return sub(turn, along(add(apply(mat(s.by_shift), shift), apply(mat(s.by_turn), turn)), vec(s.free), share))


@inner
def substitute(rod: Record, segments: Array, contacts: Array, feed: float, release: bool) -> tuple[bool, float, float]:
    """Find the step and the forces that it gives, and revise which points touch.

    Returns whether that set stands, the largest move of a point [m], and the deepest penetration after the step.
    """
    shift, turn, load = scale(vec(segments[rod.first].tangent), feed), ZERO, ZERO
    settled, largest, deepest = True, 0.0, 0.0
    for i in range(rod.first, len(segments)):
        s = segments[i]
        tangent = vec(s.tangent)
        turn = next_turn(s, shift, turn, 1.0)
        swing = scale(cross(turn, tangent), s.length)
        for k in range(2):
            contact = contacts[i, k]
            step = along(shift, swing, contact.at)
            depth = -contact.gap - dot(step, vec(contact.normal))
            deepest = max(deepest, depth)
            if contact.active or depth > ENTERS_M:
                moved = add(step, between(vec(segments[i - 1].moved), vec(s.moved), contact.at))
                contact.slip = slip_length(rod, contact, moved, s.spun + dot(turn, tangent))
                contact.force = rod.wall * max(depth, 0.0) if contact.active else 0.0
                push = along(scale(vec(contact.normal), contact.force), sideways(contact, moved), -grip(rod, contact))
                put(contact.push, push)
                load = add(load, push)
                if not contact.active or (release and rod.wall * depth < -LEAVES_N):
                    contact.active, settled = not contact.active, False
        shift = add(shift, swing)
        largest = max(largest, dot(shift, shift), dot(turn, turn) * 0.006**2)
    rod.push = -dot(load, vec(segments[rod.first].tangent))
    return settled, largest**0.5, deepest
