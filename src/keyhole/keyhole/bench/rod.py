"""`keyhole bench rod`: 1/120 s of a rod of 120 segments and 526 mm, fed, spun and bent in a winding vessel."""

import math
import time
from typing import Any

import numpy as np

from keyhole.bench import Options
from keyhole.endovascular.centreline import Centreline
from keyhole.endovascular.procedural import tubes
from keyhole.endovascular.rod import TIME_STEP_S, Rod
from keyhole.spec.catheter import CatheterSpec

LENGTH_M, SEGMENTS = 0.526, 120
STEPS = 2400


def rows(options: Options) -> list[dict[str, Any]]:
    spec = CatheterSpec(segment=LENGTH_M / SEGMENTS, tip_length=6 * LENGTH_M / SEGMENTS)
    z = np.linspace(0, 0.6, 120)
    path = np.column_stack([0.02 * np.sin(35 * z), 0.015 * np.cos(50 * z), z])
    edges = np.column_stack([np.arange(119), np.arange(1, 120)])
    rod = Rod(spec, tubes(Centreline(path, edges, np.full(120, 0.004), {})), path, LENGTH_M)
    rod.settle(40)
    seconds, deepest_m = np.empty(STEPS), 0.0
    for k in range(STEPS):
        t_s = k * TIME_STEP_S
        feed, spin, bend = math.copysign(0.06, math.cos(3 * t_s)), 1.5 * math.sin(0.7 * t_s), math.cos(t_s)
        began_s = time.perf_counter()
        rod.drive(feed, spin, bend)
        seconds[k], deepest_m = time.perf_counter() - began_s, max(deepest_m, rod.penetration_m)
    row = {"case": "1/120 s of 120 segments, with contact", "seconds": float(np.median(seconds)), "peers": {}}
    row |= {"mean": float(seconds.mean()), "p99": float(np.percentile(seconds, 99)), "max_penetration": deepest_m}
    try:
        from keyhole.bench.peers.with_pyelastica import seconds_per_step
    except ImportError as error:
        return [row | {"skipped": {"pyelastica": f"{error}; pip install '.[bench-catheter]'"}}]
    return [row | {"peers": {"pyelastica": seconds_per_step(spec, LENGTH_M, SEGMENTS)}}]
