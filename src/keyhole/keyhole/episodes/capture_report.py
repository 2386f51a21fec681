"""A reconstruction's figures, and its page."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from keyhole.capture import pictures
from keyhole.capture.composite import Composite
from keyhole.capture.frames import png
from keyhole.capture.images import overlap
from keyhole.capture.lens import Picture
from keyhole.capture.organs import Organ
from keyhole.episodes.page import millimetres, page

VERSION = 1
FULL_SCALE_M = 0.001


def summary(composite: Composite, organs: Sequence[Organ], ids: Picture) -> dict[str, Any]:
    """`ids` is the organs' numbers, drawn through the recording's camera."""
    figures = {}
    for number, organ in enumerate(organs, 1):
        error_m = organ.error_m[organ.measured]
        figures[organ.name] = {
            "volume": organ.volume_m3,
            "faces": len(organ.mesh.faces),
            "watertight": bool((organ.mesh.faces_per_edge == 2).all()),
            "depth_coverage": float(organ.measured.sum() / organ.mask.sum()),
            "front_error": float(np.abs(error_m).mean()),
            "front_error_p95": float(np.percentile(np.abs(error_m), 95)),
            "front_bias": float(error_m.mean()),
            "silhouette_iou": overlap((ids == number) & ~composite.masked, organ.seen & ~composite.masked),
        }
    return {
        "version": VERSION,
        "frames": composite.frames,
        "frames_used": composite.samples,
        "frame_coverage": composite.frame_coverage,
        "composite_coverage": float((composite.depth_m > 0).mean()),
        "organs": figures,
        "warnings": [*composite.warnings, *(text for organ in organs for text in organ.warnings)],
    }


def table(figures: dict[str, Any]) -> list[list[str]]:
    rows = [["", "Volume", "With depth", "Front error", "p95", "Bias", "Silhouette IoU", "Watertight"]]
    for name, organ in figures["organs"].items():
        rows.append(
            [
                name,
                f"{organ['volume'] * 1e6:,.{2 if organ['volume'] < 1e-5 else 0}f} mL",
                f"{organ['depth_coverage']:.0%}",
                *(millimetres(round(organ[key], 5) + 0.0) for key in ("front_error", "front_error_p95", "front_bias")),
                f"{organ['silhouette_iou']:.3f}",
                "yes" if organ["watertight"] else "NO",
            ]
        )
    return rows


def report(source: str, composite: Composite, organs: Sequence[Organ], ids: Picture, figures: dict[str, Any]) -> str:
    sections = [
        (
            "Composite",
            "Each pixel's median over the frames in which no instrument hid it. In depth, yellow is near.",
            [composite.colour, pictures.depth(composite)],
        ),
        (
            "Masks",
            "Check that each outline is its organ's: nothing outside an outline is simulated or guarded.",
            [pictures.with_masks(composite.colour, {organ.name: organ.mask for organ in organs})],
        ),
        (
            "Coverage",
            f"A frame has depth in {figures['frame_coverage']:.1%} of its pixels, and the composite in "
            f"{figures['composite_coverage']:.1%}. White was measured in every frame, blue in few, and red in none.",
            [pictures.coverage(composite)],
        ),
        (
            "Front-surface error",
            "From each surface to the depth that it was built from, so the camera's own error is not in it. "
            f"Red stands {FULL_SCALE_M * 1e3:g} mm or more out, and blue as far in. Grey is interpolated.",
            [pictures.errors(organs, FULL_SCALE_M)],
        ),
        (
            "Silhouettes",
            "The scene at rest, through the recording's own camera. Red is outside its mask; blue is missing from it.",
            [pictures.silhouettes(organs, ids)],
        ),
        (
            "Seen and modelled",
            "From the side. Blue-grey was not seen: it is modelled, and so is the volume that it encloses.",
            [pictures.from_the_side(organs)],
        ),
    ]
    return page(
        f"{len(organs)} organ{'s' * (len(organs) > 1)} reconstructed",
        f"{source}: {composite.samples} of {composite.frames} frames",
        table(figures),
        [(heading, note, [_uri(picture) for picture in shown]) for heading, note, shown in sections],
        tone="" if figures["warnings"] else "good",
        problems=figures["warnings"],
    )


def _uri(picture: Picture) -> str:
    return "data:image/png;base64," + base64.b64encode(png(picture)).decode()
