"""What an operator's keys, gamepad and words do."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from keyhole.endovascular.channels import ACTION_LIMITS
from keyhole.endovascular.display import Look
from keyhole.endovascular.fluoroscope import Fluoroscope
from keyhole.endovascular.view import PRESETS_RAD
from keyhole.errors import InputError, unknown
from keyhole.geometry.poses import Floats
from keyhole.loop import handles
from keyhole.loop.catheter_topics import CONTROL
from keyhole.spec.catheter import CarmSpec
from keyhole.spec.reading import check

# A command is the four channels, the C-arm's tilt, and the isocentre's velocity in world.
FEED, SPIN, BEND, ORBIT, TILT, HEADWARDS, RIGHTWARDS, UPWARDS = range(8)
COMMAND_LIMITS = np.array([*ACTION_LIMITS, 0.6, 0.1, 0.1, 0.1])
DEFAULT_FEED_M_PER_S = 0.009
HELD_KEYS = {
    **{"w": (FEED, 1), "s": (FEED, -1), "a": (SPIN, -1), "d": (SPIN, 1), "z": (BEND, -1), "c": (BEND, 1)},
    **{"q": (ORBIT, -0.5), "e": (ORBIT, 0.5), "t": (TILT, 0.5), "g": (TILT, -0.5)},
    **{"arrowup": (HEADWARDS, 0.6), "arrowdown": (HEADWARDS, -0.6)},
    **{"arrowleft": (RIGHTWARDS, 0.6), "arrowright": (RIGHTWARDS, -0.6)},
}
PRESSED_KEYS = {str(k): f"preset {name}" for k, name in enumerate(PRESETS_RAD, 1)} | {"x": "contrast", "r": "reset"}
_PAD_AXES = {handles.LEFT_Y: (FEED, 1), handles.LEFT_X: (SPIN, -1), handles.RIGHT_Y: (BEND, 1)}
_PAD_AXES |= {handles.RIGHT_X: (ORBIT, -1), 7: (TILT, 1)}
PAD_BUTTONS = {handles.A: "contrast", handles.X: "preset AP", handles.Y: "preset LAO 45", handles.ENABLE: "reset"}
_NEXT_VIEW = {"plain": "contrast", "contrast": "subtraction", "subtraction": "plain"}


def from_keys(held: Iterable[str], feed_m_per_s: float) -> Floats:
    shares = np.zeros(8)
    for key in set(held) & set(HELD_KEYS):
        shares[HELD_KEYS[key][0]] += HELD_KEYS[key][1]
    return shares * (feed_m_per_s, *COMMAND_LIMITS[1:])


def from_gamepad(axes: Sequence[float], buttons: Sequence[int]) -> Floats:
    """Zero unless the dead man's button is held. The sticks are squared, for fine control near the middle."""
    shares = np.zeros(8)
    if len(buttons) <= handles.DEAD_MAN or not buttons[handles.DEAD_MAN]:
        return shares
    for axis, (channel, sign) in _PAD_AXES.items():
        if axis < len(axes) and not abs(axes[axis]) < handles.DEAD_ZONE:
            shares[channel] = sign * math.copysign(axes[axis] ** 2, axes[axis])
    return shares * COMMAND_LIMITS


def operate(carm: Fluoroscope, words: str) -> None:
    """`contrast`, `recalibrate`, `preset NAME`, or a key of `Look` or `follow` and its value, as in `level 0.2`."""
    key, _, value = words.strip().partition(" ")
    settings = asdict(carm.look) | {"follow": carm.following}
    if key == "contrast":
        carm.look.view = _NEXT_VIEW[carm.look.view]
    elif key == "recalibrate":
        carm.look.level, carm.look.width = 0.0, 1.0
        for monitor in carm.monitors:
            monitor.recalibrate()
    elif key == "preset":
        if value not in PRESETS_RAD:
            raise InputError(f"{CONTROL}: {unknown('preset', value, PRESETS_RAD)}")
        carm.turn_to(PRESETS_RAD[value], 0.0)
    elif key in settings:
        spec = check(CarmSpec, settings | {key: value}, Path(CONTROL))
        carm.look, carm.following = Look.of(spec), spec.follow
    else:
        raise InputError(
            f"{CONTROL}: {unknown('word', key, ['reset', 'contrast', 'recalibrate', 'preset', *settings])}"
        )
