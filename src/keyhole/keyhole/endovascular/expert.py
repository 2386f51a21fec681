"""An operator's reflexes, with only the four channels. They remember nothing, so they can label any state."""

import math

import numpy as np

from keyhole.endovascular.channels import ACTION_LIMITS
from keyhole.endovascular.navigation import Navigation
from keyhole.endovascular.rod import MAX_BEND_RAD
from keyhole.geometry.poses import Floats

OVERBEND = 1.5  # so that the tip presses on the wall, and finds the branch's mouth
SPIN_PER_S, BEND_PER_S = 6.0, 8.0
AIMLESS_RAD = 0.15  # a route that is nearer than this to straight ahead hardly says which way to roll
CREEP_RAD = 0.5  # with an error of aim as large as this, the feed is at its slowest
SLOWEST, BACKING = 0.1, -0.3  # shares of the full feed
BRAKING_M = 0.01


def expert(episode: Navigation) -> Floats:
    """Roll the bend's plane onto the route ahead, bend towards it, and feed; back out if the route is lost."""
    cues = episode.cues
    remaining_m, _, _, sight_m, *_, bend_rad, _ = cues.tolist()
    heading, _, near, middle, far = cues[4:19].reshape(5, 3)
    ahead = (near + middle) / 2
    aim = ahead + heading * (episode.spec.tip_length / 2)  # from the middle of the bend
    (x, y, z), (next_x, next_y, next_z) = aim.tolist(), (aim + (far - middle) / 2).tolist()
    aside_rad = math.atan2(math.hypot(next_x, next_y), abs(next_z))
    spin = SPIN_PER_S * math.atan(next_y / (next_x or 1e-9)) * min(aside_rad / AIMLESS_RAD, 1)
    bend_error_rad = min(max(OVERBEND * math.atan2(x, z), -MAX_BEND_RAD), MAX_BEND_RAD) - bend_rad
    error_rad = math.hypot(bend_error_rad, y / (math.hypot(x, y, z) or 1))
    feed = min(max(1 - (error_rad / CREEP_RAD) ** 2, SLOWEST), remaining_m / BRAKING_M)
    if sight_m <= 0 or ahead @ heading < 0:
        feed = BACKING
    action = np.array([feed * ACTION_LIMITS[0], spin, BEND_PER_S * bend_error_rad, 0.0])
    return np.minimum(np.maximum(action, -ACTION_LIMITS), ACTION_LIMITS)
