"""What is kept of the tissue in a run, whether it comes from this process or from a bag."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from keyhole.geometry.shapes import Mesh

GUARDS = ("inverted", "pierced", "crowded", "diverged")  # the kinds of event that are numerical guards


class Reading(NamedTuple):
    """The fields of `keyhole_msgs/TissueState`, which says what they are."""

    t_s: float
    forces: Sequence[float]
    clearances: Sequence[float]
    holding: Sequence[str]
    pieces: Sequence[int]
    least_volumes: Sequence[float]
    events: Sequence[tuple[float, str, str]]


@dataclass
class TissueLog:
    readings: list[Reading] = field(default_factory=list)  # on the recording's own clock
    surfaces: dict[str, Mesh] = field(default_factory=dict)  # the last of each body
