"""An operator who knows the route, and has only the four channels. It remembers nothing, so it can label any state."""

import math

import numpy as np

from keyhole.endovascular.navigation import ACTION_LIMITS, Navigation
from keyhole.endovascular.rod import MAX_BEND_RAD
from keyhole.geometry.poses import Floats

P = dict(
    near=0.5,
    far=0.5,
    gain=1.5,
    lever=0.0125,
    spin=6.0,
    bendk=8.0,
    slow=0.5,
    back=0.3,
    soft=0.15,
    floor=0.1,
    blind=0.002,
    ant=0.5,
    keep=1.0,
)


def expert(episode: Navigation) -> Floats:
    remaining, lateral, radius, sight, hx, hy, hz, *rest, bend, push = episode.cues.tolist()
    heading = np.array([hx, hy, hz])
    r0, r8, r16, r28 = np.reshape(rest, (4, 3))
    aim = P["near"] * r8 + (1 - P["near"]) * r16
    lever = heading * P["lever"]
    a = aim + lever
    f = a + P["ant"] * (r28 - r16)
    side = math.hypot(f[0], f[1]) / np.linalg.norm(f)
    roll = math.atan(f[1] / (f[0] or 1e-9))
    spin = P["spin"] * roll * min(side / P["soft"], 1)
    want = max(min(P["gain"] * math.atan2(a[0], a[2]) + (1 - P["keep"]) * bend, MAX_BEND_RAD), -MAX_BEND_RAD)
    error = math.hypot(want - bend, a[1] / np.linalg.norm(a))
    feed = max(1 - (error / P["slow"]) ** 2, P["floor"])
    if sight < P["blind"] or aim @ heading < 0:
        feed = -P["back"]
    feed = min(feed, remaining / 0.01 if sight > 0 else 1)
    return np.clip([feed * ACTION_LIMITS[0], spin, P["bendk"] * (want - bend), 0.0], -ACTION_LIMITS, ACTION_LIMITS)
