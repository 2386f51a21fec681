"""The console's side panel: what each arm is doing in plain words, the buttons, and the plots."""

from collections import deque
from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
import viser

from keyhole.cell import Cell
from keyhole.robots.arm import Arm

HISTORY, HISTORY_S = 150, 15
GREEN, AMBER, RED, GREY = "#1a7f37", "#b26a00", "#cf222e", "#57606a"
AT_WALL = 0.9
CARD = """<div style="margin:6px 10px">
<div style="background:{colour};color:#fff;border-radius:6px;padding:8px 12px;min-height:96px">
{arm}<div style="font-size:26px;font-weight:700">{words}</div>{sentence}</div>
<div style="display:flex;padding:6px 4px">{figures}</div></div>"""


def headline(status: Any) -> tuple[str, str, str]:
    """A colour, a few words and a sentence. `status` is None if the guard is silent."""
    if status is None:
        return RED, "No signal", "The guard is not answering."
    if status.state == "fault":
        return RED, "Stopped", f"{status.reason[:1].upper()}{status.reason[1:]}. Press Enable to go on."
    if status.state == "holding":
        idle = status.reason.startswith("no target")
        return (
            GREY,
            "Holding",
            "Drag the handle at the tip to move." if idle else f"{status.reason[:1].upper()}{status.reason[1:]}.",
        )
    if status.warning >= AT_WALL:
        at_organ = status.nearest and status.clearance - status.margin < 0.002
        return AMBER, f"At the {status.nearest}" if at_organ else "At a limit", "It may slide along, but no deeper."
    return GREEN, "Moving freely", status.reason


class ArmPanel:
    def __init__(
        self, gui: viser.GuiApi, arm: Arm, send: Callable[[str, str], None], set_jaw: Callable[[float], None]
    ) -> None:
        self._arm, self._history = arm, deque[tuple[float, float, float, float]](maxlen=HISTORY)
        self._card = gui.add_html("")
        if arm.robot.has_jaw:
            jaw = gui.add_slider("Jaws (°)", 0, round(np.degrees(arm.robot.chain.upper[-1])), 1, 0)
            jaw.on_update(lambda _: set_jaw(np.radians(jaw.value)))
        words = ["Take over"] + ["Withdraw", "Dock"] * (arm.port is not None)
        actions = gui.add_button_group(arm.name, words)
        actions.on_click(lambda _: send(arm.name, actions.value.lower().replace(" ", "_")))
        tolerance_mm = 1e3 * (arm.port.tolerance if arm.port else 0.0005)
        self._plots = [
            gui.add_uplot(
                (np.zeros(1),) * 3,
                ({}, {"stroke": "#0b6bcb", "width": 2}, {"stroke": AMBER, "dash": (6, 4)}),
                title=title,
                scales={"x": {"time": False, "range": (-HISTORY_S, 0)}, "y": {"range": (0, top)}},
                legend={"show": False},
                aspect=2.6,
            )
            for title, top in (("Clearance and margin (mm)", 25), ("Port error and tolerance (mm)", 1.3 * tolerance_mm))
        ]

    def show(self, status: Any, t_s: float) -> None:
        colour, words, sentence = headline(status)
        figures = ""
        if status is not None:
            self._history.append((t_s, min(status.clearance, 0.0245), status.margin, status.port_error))
            cells = [(f"{status.clearance * 1e3:.1f}", f"from {status.nearest}")] if status.nearest else []
            cells += [(f"{status.port_error * 1e3:.2f}", "off the port")] if self._arm.port else []
            figures = "".join(
                f'<div style="flex:1"><b style="font-size:26px">{n}</b> mm<br>{escape(what)}</div>' for n, what in cells
            )
        self._card.content = CARD.format(
            colour=colour, arm=escape(self._arm.name), words=escape(words), sentence=escape(sentence), figures=figures
        )

    def plot(self) -> None:
        if self._history:
            t_s, clearance, margin, error = np.array(self._history).T
            tolerance = np.full(len(t_s), self._arm.port.tolerance if self._arm.port else 0.0)
            self._plots[0].data = (t_s - t_s[-1], 1e3 * clearance, 1e3 * margin)
            self._plots[1].data = (t_s - t_s[-1], 1e3 * error, 1e3 * tolerance)


class Controls:
    """The buttons for the whole cell."""

    def __init__(
        self,
        gui: viser.GuiApi,
        cell: Cell,
        send: Callable[[str, str], None],
        select: Callable[[str], Any],
        record: Callable[[bool], None],
    ) -> None:
        gui.configure_theme(control_layout="fixed", control_width="large", show_logo=False, show_share_button=False)
        first, self.recording, self._images = next(iter(cell.arms)), False, dict[str, Any]()
        gui.add_button("Stop", color="red", icon=viser.Icon.HAND_STOP).on_click(lambda _: send(first, "disable"))
        gui.add_button("Enable", color="green", icon=viser.Icon.PLAYER_PLAY).on_click(lambda _: send(first, "enable"))
        self._gui, self._record = gui, gui.add_button("Record a clip", color="gray", icon=viser.Icon.PLAYER_RECORD)
        self._record.on_click(lambda _: record(not self.recording))
        self._sets = gui.add_dropdown("Fixtures", list(cell.spec.sets)) if cell.spec.sets else None
        if self._sets is not None:
            self._sets.on_update(lambda event: select(event.target.value) if event.client else None)

    def show(self, fixture_set: str) -> None:
        self._record.label = "Recording: press to end" if self.recording else "Record a clip"
        if self._sets is not None and fixture_set and self._sets.value != fixture_set:
            self._sets.value = fixture_set  # type: ignore[misc]

    def show_image(self, title: str, pixels: Any) -> None:
        """A panel appears with its first image."""
        if title in self._images:
            self._images[title].image = pixels
        else:
            self._images[title] = self._gui.add_image(pixels, label=title, format="jpeg")
