"""The C-arm and the table: where they are, what they see, and the dose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from keyhole.endovascular.display import Look, Monitor
from keyhole.endovascular.dose import SUBTRACTION_COST, Dose, kerma_rate
from keyhole.endovascular.projector import Image
from keyhole.endovascular.shadow import Shadow
from keyhole.endovascular.twin import Twin
from keyhole.endovascular.view import View
from keyhole.geometry.poses import Floats
from keyhole.spec.catheter import ORBIT_RANGE_RAD, TILT_RANGE_RAD, CarmSpec, CatheterSpec

TABLE_RANGE_M = np.array([0.15, 0.15, 1.0])  # of the isocentre from the volume's centre
FOLLOW_SHARE = 0.6  # of the half field, beyond which the table moves
ROUTE_RGB, CONTRAST_RGB = (40, 220, 90), np.array([0, 190, 220], np.float32)


@dataclass(frozen=True, eq=False)
class Frame:
    """One exposure of one plane."""

    view: View
    integrals: Image  # ∫μ ds of the anatomy, the catheter and any contrast, without noise
    image: NDArray[np.uint8]  # as the monitor shows it
    contrast: Image | None  # the contrast's own ∫μ ds

    @cached_property
    def attenuation(self) -> Image:
        """1 − exp(−∫μ ds)."""
        out = np.negative(self.integrals)
        return np.subtract(np.float32(1), np.exp(out, out=out), out=out)

    def annotated(self, route_in_patient: Floats, arrival_m: float) -> NDArray[np.uint8]:
        """In RGB, with the route and its goal in green, and any contrast tinted. No detector would see these."""
        from PIL import Image as Picture
        from PIL import ImageDraw

        rgb = np.repeat(self.image[..., None], 3, axis=2)
        if self.contrast is not None and (filled := self.contrast > 1e-3).any():
            strength = self.contrast[filled]
            share = 0.5 * np.minimum(strength / np.percentile(strength, 99.5), 1)[:, None]
            rgb[filled] = rgb[filled] * (1 - share) + CONTRAST_RGB * share
        picture, pixels = Picture.fromarray(rgb), self.view.pixels(route_in_patient)
        pen, stroke = ImageDraw.Draw(picture), max(self.view.size // 400, 1)
        pen.line(pixels.ravel().tolist(), ROUTE_RGB, stroke)
        pen.circle(pixels[-1].tolist(), arrival_m / self.view.field_m * self.view.size, None, ROUTE_RGB, stroke)
        return np.asarray(picture)


class Fluoroscope:
    def __init__(self, twin: Twin, spec: CarmSpec, catheter: CatheterSpec, seed: int = 0) -> None:
        self.twin, self.spec, self._catheter = twin, spec, catheter
        self.orbit_rad, self.tilt_rad, self.isocentre = spec.orbit, spec.tilt, twin.centre
        self.following, self.look, self.dose = spec.follow, Look.of(spec), Dose()
        self.planes = 2 if spec.second_plane else 1
        self.monitors = [Monitor(spec, 2 * seed + plane) for plane in range(self.planes)]
        self._room_m = FOLLOW_SHARE * self.view().field_m / 2
        # The table stops short of the vessels' ends, beyond which a scan often shows nothing.
        heights = twin.centreline.points[:, 2]
        middle_m, slack_m = (heights.min() + heights.max()) / 2, max(np.ptp(heights) / 2 - self._room_m, 0.0)
        self._followed_m = middle_m - slack_m, middle_m + slack_m
        self._kept: dict[tuple[int, bool], tuple[View, Image]] = {}

    def _angles(self) -> list[tuple[float, float]]:
        second = self.spec.second_plane
        return [(self.orbit_rad, self.tilt_rad)] + ([(second.orbit, second.tilt)] if second else [])

    def view(self, plane: int = 0) -> View:
        return View.of(self.spec, self.isocentre, *self._angles()[plane])

    def turn_to(self, orbit_rad: float, tilt_rad: float) -> None:
        self.orbit_rad = min(max(orbit_rad, ORBIT_RANGE_RAD[0]), ORBIT_RANGE_RAD[1])
        self.tilt_rad = min(max(tilt_rad, TILT_RANGE_RAD[0]), TILT_RANGE_RAD[1])

    def move_table(self, isocentre_in_patient: Floats) -> None:
        self.isocentre = np.clip(isocentre_in_patient, *(self.twin.centre + k * TABLE_RANGE_M for k in (-1, 1)))

    def follow(self, tip_in_patient: Floats) -> None:
        """Centre the tip, along the table or across it, once it nears the image's edge."""
        room_m = self._room_m
        x, y, z = (tip_in_patient - self.isocentre).tolist()
        across = abs(x * math.cos(self.orbit_rad) + y * math.sin(self.orbit_rad)) > room_m
        if self.following and (across or abs(z) > room_m):
            low_m, high_m = self._followed_m
            wanted = (*tip_in_patient[:2], min(max(tip_in_patient[2], low_m), high_m))
            self.move_table(np.where([across, across, abs(z) > room_m], wanted, self.isocentre))

    def expose(self, duration_s: float) -> None:
        rate = sum(kerma_rate(self.spec, self.twin.body_m, *angles) for angles in self._angles())
        self.dose.add(self.spec, rate * (SUBTRACTION_COST if self.look.view == "subtraction" else 1), duration_s)

    @cached_property
    def _shadow(self) -> Shadow:
        return Shadow(self._catheter, self.view())

    def frame(self, nodes_in_patient: Floats, number: int, plane: int = 0) -> Frame:
        project_all([self], plane)
        view, anatomy = self._kept[plane, False]
        contrast = None if self.look.view == "plain" else self._kept[plane, True][1]
        integrals = anatomy.copy() if contrast is None else anatomy + contrast
        self._shadow.add(integrals, view, nodes_in_patient)
        shown = integrals - anatomy if self.look.view == "subtraction" else integrals
        return Frame(view, integrals, self.monitors[plane].show(shown, self.look, number), contrast)


def project_all(fluoroscopes: Sequence[Fluoroscope], plane: int = 0) -> None:
    """Project anew for those that have moved: in one batch for each patient, which is what a GPU is fast at."""
    batches: dict[tuple[Twin, str, bool, int], list[tuple[Fluoroscope, View]]] = {}
    for one in fluoroscopes:
        view = one.view(plane)
        for contrast in (False,) if one.look.view == "plain" else (False, True):
            if one._kept.get((plane, contrast), (None,))[0] != view:
                batches.setdefault((one.twin, one.spec.device, contrast, view.size), []).append((one, view))
    for (twin, device, contrast, _), batch in batches.items():
        images = twin.projector(device, contrast)([view for _, view in batch])
        for (one, view), image in zip(batch, images, strict=True):
            one._kept[plane, contrast] = view, image
