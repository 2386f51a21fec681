"""What happened in one run, whether it comes from this process or from a bag."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from keyhole.geometry.poses import Floats
from keyhole.loop.tissue_log import TissueLog


def resampled(t_s: Floats, values: Floats, at_s: Floats) -> Floats:
    """Rows of `values`, of any shape, joined by straight lines and held beyond their ends."""
    if np.array_equal(t_s, at_s):
        return values
    columns = [np.interp(at_s, t_s, column) for column in values.reshape(len(t_s), -1).T]
    return np.stack(columns, axis=-1).reshape(len(at_s), *values.shape[1:])


@dataclass
class Track:
    """One arm. Requests may be sampled less often than joints."""

    t_s: Floats
    q: Floats  # measured, with the jaw last if there is one
    request_t_s: Floats
    targets: Floats  # NaN where there was none
    states: NDArray[np.int8]  # indices into `keyhole.guard.result.STATES`
    inserted: NDArray[np.bool_] | None = None  # for each request; None is always

    def in_port(self) -> NDArray[np.bool_]:
        """For each joint sample, whether the instrument was meant to be in its port."""
        if self.inserted is None or not len(self.inserted):
            return np.ones(len(self.t_s), bool)
        return np.interp(self.t_s, self.request_t_s, self.inserted) == 1


@dataclass
class Episode:
    tracks: dict[str, Track]
    poses: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)  # times and 4 × 4 poses of what moved
    sets: list[tuple[float, str]] = field(default_factory=list)  # when each fixture set began
    faults: list[tuple[float, str]] = field(default_factory=list)
    step_s: Floats = field(default_factory=lambda: np.empty(0))
    latency_s: Floats = field(default_factory=lambda: np.empty(0))
    slack_steps: int = 0
    rejected_steps: int = 0
    tissue: TissueLog | None = None
    began_s: float = 0.0  # its time zero, by the recording's own clock

    @property
    def tissue_times_s(self) -> Floats:
        return np.array([reading.t_s for reading in self.tissue.readings] if self.tissue else []) - self.began_s

    def shift(self, by_s: float) -> None:
        for track in self.tracks.values():
            track.t_s, track.request_t_s = (track.t_s + by_s).round(9), (track.request_t_s + by_s).round(9)
        self.began_s -= by_s
        self.poses = {name: (t_s + by_s, poses) for name, (t_s, poses) in self.poses.items()}
        self.sets, self.faults = ([(t_s + by_s, text) for t_s, text in events] for events in (self.sets, self.faults))
