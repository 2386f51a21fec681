"""`keyhole bench xray`: line integrals through a volume of 431 × 311 × 311, from a new angle in each frame.

On a GPU both renderers leave their images there, and are waited for.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from keyhole.bench import Options
from keyhole.endovascular import procedural_body
from keyhole.endovascular.projector import projector_on
from keyhole.endovascular.view import View
from keyhole.endovascular.volume import Volume
from keyhole.geometry.poses import Floats
from keyhole.portable import warp
from keyhole.spec.catheter import ORBIT_RANGE_RAD, CarmSpec

SPACING_M, COUNTS = 0.0015, np.array([311, 311, 431])
TILTS_RAD = (0.26, 0.61)
FRAMES = 30


def large_volume() -> Volume:
    """A heavy patient: 400 × 270 mm."""
    return procedural_body.attenuation(0, 1.21, SPACING_M, SPACING_M * COUNTS)


def marched(volume: Volume, view: View, pixels: Floats, step: float = 0.2) -> Floats:
    """∫μ ds at these (column, row) by trilinear samples, `step` voxels apart: the reference."""
    rays = view.rays[0] + pixels @ view.rays[1:]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    step_m, totals = step * volume.spacing.min(), np.zeros(len(rays))
    for k, ray in enumerate(rays):
        points = (view.source + np.arange(0, view.source_to_detector_m, step_m)[:, None] * ray - volume.origin).T
        index = (points / volume.spacing[:, None])[::-1]
        totals[k] = ndimage.map_coordinates(volume.values, index, order=1, mode="grid-constant").sum(dtype=float)
    return totals * step_m * 1000


def _timed(calls: Sequence[Callable[[], Any]]) -> tuple[float, Any]:
    """The median time, and the first call's result, which comes last."""
    seconds = []
    for call in calls[::-1]:
        began_s = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - began_s)
    return float(np.median(seconds)), result


def _peer(volume: Volume, device: str) -> tuple[Any, dict[str, str]]:
    try:
        from keyhole.bench.peers.with_nanodrr import Nanodrr
    except ImportError as error:
        return None, {"nanodrr": f"{error}; pip install '.[bench-catheter]'"}
    return Nanodrr(volume, device), {}


def rows(options: Options) -> list[dict[str, Any]]:
    volume, random, on_gpu = large_volume(), np.random.default_rng(0), options.device != "cpu"
    ours: Any = projector_on(options.device, volume)
    peer, skipped = _peer(volume, options.device)

    def project(views: list[View]) -> None:
        if on_gpu:
            ours.on_device(views)
            warp().synchronize()
        else:
            ours(views)

    found = []
    cases = [(size, tilted, 1) for tilted in (False, True) for size in (256, 1024)] + [(256, False, 64)] * on_gpu
    for size, tilted, batch in cases:
        orbits = random.uniform(*ORBIT_RANGE_RAD, (FRAMES, batch))
        tilts = random.uniform(*TILTS_RAD, orbits.shape) * random.choice([-1, 1], orbits.shape) * tilted
        view_at = partial(View.of, CarmSpec(size=size), volume.centre)
        frames = [list(map(view_at, *angles)) for angles in zip(orbits.tolist(), tilts.tolist(), strict=True)]
        for orbit_rad in (0.0, 0.8, 1.5):  # compiles, and lays out the volume for each axis
            project([view_at(orbit_rad, TILTS_RAD[1] * tilted)] * batch)
        seconds = _timed([partial(project, views) for views in frames])[0]
        pixels = random.integers(size, size=(200, 2))
        truth = marched(volume, frames[0][0], pixels)
        images, peers = {"keyhole": ours(frames[0])[0]}, {}
        if peer:
            calls = [peer.prepared(views) for views in frames[: FRAMES if on_gpu else 5 if size == 256 else 1]]
            peers["nanodrr"], theirs = _timed([partial(peer, call) for call in calls])
            images["nanodrr"] = theirs[0].cpu().numpy()
        errors = {
            name: float(np.linalg.norm(image[pixels[:, 1], pixels[:, 0]] - truth) / np.linalg.norm(truth))
            for name, image in images.items()
        }
        case = f"{batch} × " * (batch > 1) + f"{size}²" + ", tilted" * tilted
        found.append({"case": case, "seconds": seconds, "peers": peers, "skipped": skipped, "rms_error": errors})
    return found
