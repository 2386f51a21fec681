"""Where the rod meets the wall, and what each contact adds to the linear system."""

import math

from keyhole.compiled import Array, Record, inner, small
from keyhole.endovascular.algebra import Mat, diagonal, plus_outer
from keyhole.endovascular.lumen import sample
from keyhole.geometry.vectors import Vec, along, cross, dot, put, scale, sub, unit, vec

FAR_M = 1.0
CREEP_M = 2e-6  # a slip of less than this in a time step counts as sticking
WALL_RADIUS_M = 0.004  # stands in for the wall's curvature, in the matrix only


@small
def _note(contact: Record, at: float, depth: float, slope: Vec, radius: float) -> None:
    normal, steepness = unit(slope)
    contact.at, contact.gap = at, (depth - radius) / max(steepness, 0.5)
    put(contact.normal, normal)


@inner
def find_contacts(rod: Record, segments: Array, contacts: Array, grid: Array) -> float:
    """Measure every gap, and return the deepest penetration."""
    if rod.wall == 0.0:
        return 0.0
    least = 0.0
    start = vec(segments[rod.first - 1].end)
    start_depth, start_slope = sample(grid, start)
    for i in range(rod.first, len(segments)):
        end = vec(segments[i].end)
        edge = sub(end, start)
        end_depth, end_slope = sample(grid, end)
        _note(contacts[i, 0], 1.0, end_depth, end_slope, rod.radius)
        contacts[i, 1].gap = FAR_M
        if start_depth + end_depth < segments[i].length + 2.0 * rod.radius:
            # A ridge, as between two branches, can press on the rod between its nodes.
            at = 0.5
            depth, slope = sample(grid, along(start, edge, at))
            low, falls, high, rises = 0.0, dot(start_slope, edge), 1.0, dot(end_slope, edge)
            tried, rate = at, dot(slope, edge)
            for _ in range(3):
                if rate > 0.0:
                    high, rises = tried, rate
                else:
                    low, falls = tried, rate
                # Past the second test, nothing in the bracket can be 10 µm deeper than what is known.
                if not falls < 0.0 < rises or abs(rate) * (high - low) < 2e-5:
                    break
                tried = low + (high - low) * falls / (falls - rises)
                tried_depth, tried_slope = sample(grid, along(start, edge, tried))
                rate = dot(tried_slope, edge)
                if tried_depth < depth:
                    at, depth, slope = tried, tried_depth, tried_slope
            _note(contacts[i, 1], at, depth, slope, rod.radius)
        least = min(least, contacts[i, 0].gap, contacts[i, 1].gap)
        start, start_depth, start_slope = end, end_depth, end_slope
    return -least


@small
def grip(rod: Record, contact: Record) -> float:
    """Coulomb friction as a spring [N/m] that gives μN at the expected slip."""
    return rod.friction * contact.force / max(contact.slip, CREEP_M)


@small
def sideways(contact: Record, moved: Vec) -> Vec:
    normal = vec(contact.normal)
    return along(moved, normal, -dot(moved, normal))


@small
def contact_terms(rod: Record, contact: Record, tangent: Vec, moved: Vec) -> tuple[Mat, Vec]:
    """The stiffness and the energy's gradient at the contact's point, which has `moved` in this time step."""
    normal, spring = vec(contact.normal), grip(rod, contact)
    around = cross(normal, tangent)
    # Square on to the wall, as the tip can be, it curves in every direction.
    square = contact.force / WALL_RADIUS_M * dot(normal, tangent) ** 2
    stiffness = plus_outer(diagonal(spring + square), normal, normal, rod.wall - spring - square)
    stiffness = plus_outer(stiffness, around, around, contact.force / WALL_RADIUS_M)
    return stiffness, along(scale(sideways(contact, moved), spring), normal, rod.wall * contact.gap)


@small
def slip_length(rod: Record, contact: Record, moved: Vec, spun: float) -> float:
    slid = sideways(contact, moved)
    return math.sqrt(dot(slid, slid) + (rod.radius * spun) ** 2)
