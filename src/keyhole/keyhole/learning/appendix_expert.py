"""An operator who grasps, lifts and cuts. It remembers nothing, so it can label any state."""

import numpy as np

from keyhole.learning.contract import APPENDIX, Array, Observation

GAIN = 2.0  # [1/s]: a chunk runs blind for 0.27 s and the arms lag it by 0.2 s, so more would overshoot
SPEED_M_PER_S = 0.02
OPEN_RAD, LIFT_M = 0.9, 0.016
HOVER_M, NEAR_M, SQUARE_RAD = 0.01, 0.0025, 0.25


def _capped(velocity: Array) -> Array:
    return velocity / max(1, np.linalg.norm(velocity) / SPEED_M_PER_S)


def _approach(offset: Array, skew: float, jaw: float, shaft: Array, may_close: bool) -> list[float]:
    """Come over the mark with open jaws, slide down the shaft onto it, and close."""
    beside_m, closed_rad = np.linalg.norm(offset - (offset @ shaft) * shaft), max(OPEN_RAD - jaw, 0)
    # Closing jaws move what is between them, so the further they are closed the more is put up with.
    close = may_close and np.linalg.norm(offset) < NEAR_M + 0.004 * closed_rad and abs(skew) < 3 * SQUARE_RAD
    unready = np.clip(max(beside_m / NEAR_M, abs(skew) / SQUARE_RAD, closed_rad / 0.15) / 2 - 0.5, 0, 1)
    back_m = 0.0 if close else HOVER_M * (unready if may_close else 1.5)
    return [*_capped(GAIN * (offset - back_m * shaft)), GAIN * skew, -np.inf if close else GAIN * (OPEN_RAD - jaw)]


def expert(observation: Observation, shafts: list[Array]) -> Array:
    """A chunk. `shafts` are the instruments' directions."""
    jaws, guidance = observation["state"][4::5], observation["guidance"].astype(float)
    held, lift_m = guidance[8:]
    grasper = _approach(guidance[:3], guidance[3], jaws[0], shafts[0], True)
    if held:
        grasper = [*_capped(GAIN * (LIFT_M - lift_m) * np.array([0, 0, 1.0])), 0.0, -np.inf]
    cutter = _approach(guidance[4:7], guidance[7], jaws[1], shafts[1], bool(held) and lift_m > 0.7 * LIFT_M)
    return np.tile(np.clip([*grasper, *cutter], np.negative(APPENDIX.limits), APPENDIX.limits), (APPENDIX.chunk, 1))
