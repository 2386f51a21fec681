"""`keyhole keys`: a terminal's keyboard as a gamepad. A terminal reports no release, so a key must repeat to count."""

import os
import select
import sys
import termios
import time
import tty
from argparse import Namespace
from importlib import import_module

from keyhole.cli.output import Result, say
from keyhole.errors import InputError
from keyhole.loop import handles, starter

HELD_S = 0.12
AXES = {"a": (handles.LEFT_X, 1), "d": (handles.LEFT_X, -1), "w": (handles.LEFT_Y, 1), "s": (handles.LEFT_Y, -1)}
AXES |= {"e": (handles.RIGHT_Y, 1), "q": (handles.RIGHT_Y, -1), "z": (handles.RIGHT_X, 1), "x": (handles.RIGHT_X, -1)}
BUTTONS = {"c": handles.A, "o": handles.B, "t": handles.X, "\t": handles.Y, "+": handles.NEXT_SCALE}
BUTTONS |= {" ": handles.STOP, "\n": handles.ENABLE}
HELP = """Hold a key to move; let go to stop.
  a d  x     w s  y     e q  up, down     z x  roll     o c  open, close
  space  stop     enter  enable     t  take over     tab  next arm     +  next scale     Ctrl-C  quit"""


def joy(key: str) -> tuple[list[float], list[int]]:
    axes, buttons = [0.0] * 8, [0] * 8
    if key in AXES:
        axes[AXES[key][0]] = AXES[key][1]
    if key in BUTTONS:
        buttons[BUTTONS[key]] = 1
    buttons[handles.DEAD_MAN] = int(key in (*AXES, "o", "c"))
    return axes, buttons


def keys(options: Namespace) -> Result:
    starter.require_ros()
    if not sys.stdin.isatty():
        raise InputError("keys needs a terminal")
    terminal, key, pressed_s = sys.stdin.fileno(), "", 0.0
    before = termios.tcgetattr(terminal)
    try:
        tty.setcbreak(terminal)
        with import_module("keyhole_ros.client").joystick(options.domain) as send:
            say(HELP)
            while True:
                if select.select([terminal], [], [], 0.02)[0]:
                    typed = os.read(terminal, 64).decode(errors="ignore").lower()
                    if not typed:
                        break
                    key, pressed_s = " " if " " in typed else "" if "\x1b" in typed else typed[-1], time.monotonic()
                send(*joy(key if time.monotonic() - pressed_s < HELD_S else ""))
    except KeyboardInterrupt:
        pass
    finally:
        termios.tcsetattr(terminal, termios.TCSADRAIN, before)
    return Result({}, "")
