"""Clicking on organs in the browser, with each one's mask shown at once."""

import contextlib
import io
import queue
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from keyhole.capture import pictures
from keyhole.capture.composite import Composite
from keyhole.capture.lens import Mask, Picture
from keyhole.capture.regions import check_prompts
from keyhole.capture.sam import Prompt, Segmenter
from keyhole.console import access
from keyhole.errors import InputError

PORT = 8080
ON, OFF = "on the organ", "not on it"
HELP = "Name an organ and click on it. More clicks correct its outline. Then name the next one."


class Picks:
    """The points so far, and their masks. A point that is refused changes nothing."""

    def __init__(self, composite: Composite, segmenter: Segmenter, check_names: Callable[[list[str]], None]) -> None:
        self._composite, self._segmenter, self._check_names = composite, segmenter, check_names
        self.prompts: list[Prompt] = []
        self.masks: dict[str, Mask] = {}

    def add(self, prompt: Prompt) -> None:
        self._check_names(list(dict.fromkeys([*self.masks, prompt.name])))
        if not (prompt.inside or prompt.name in self.masks):
            raise InputError(f"click on {prompt.name} itself first")
        check_prompts(self._composite, [prompt])
        self.prompts.append(prompt)
        self._segment(prompt.name)

    def undo(self) -> None:
        if self.prompts:
            self._segment(self.prompts.pop().name)

    def _segment(self, name: str) -> None:
        if own := [prompt for prompt in self.prompts if prompt.name == name]:
            self.masks[name] = self._segmenter.mask(self._composite.colour, own)
        else:
            del self.masks[name]

    def picture(self) -> Picture:
        picture = pictures.with_masks(self._composite.colour, self.masks)
        for prompt in self.prompts:
            cv2.circle(picture, prompt.pixel[::-1], 5, (20, 20, 20), cv2.FILLED, cv2.LINE_AA)
            colour = pictures.WHITE if prompt.inside else pictures.RED
            cv2.circle(picture, prompt.pixel[::-1], 3, colour, cv2.FILLED, cv2.LINE_AA)
        return picture


def pick(
    composite: Composite,
    segmenter: Segmenter,
    given: Sequence[Prompt],
    check_names: Callable[[list[str]], None],
    host: str,
    say: Callable[[str], None],
) -> list[Prompt]:
    """Serves the page until its button is pressed. The server's threads only queue what the user does."""
    say("Segmenting the composite")
    segmenter.look_at(composite.colour)
    picks, events = Picks(composite, segmenter, check_names), queue.SimpleQueue[Prompt | str]()
    for prompt in given:
        picks.add(prompt)
    with contextlib.redirect_stdout(io.StringIO()):  # viser's banner gives addresses without the token
        server, address = access.open_server(host, PORT)
    try:
        image, message = _page(server, picks.picture(), events.put)
        say(f"Click on the organs at {address}")
        while (event := events.get()) != "build" or not picks.prompts:
            try:
                picks.add(event) if isinstance(event, Prompt) else picks.undo()
                image.image, message.value = picks.picture(), ", ".join(picks.masks) or "No organ yet."
            except InputError as error:
                message.value = str(error)
        message.value = "Building. The terminal says where the results are."
        server.flush()
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.stop()
    return picks.prompts


def _page(server: Any, picture: Picture, send: Callable[[Prompt | str], None]) -> tuple[Any, Any]:
    """The picture lies in z = 0, one unit wide, with x along its rows and y down its columns."""
    (height, width), gui = picture.shape[:2], server.gui
    gui.configure_theme(control_layout="fixed", show_logo=False, show_share_button=False)
    server.scene.set_up_direction("-y")
    server.initial_camera.position = (0.0, 0.0, -max(0.62, 0.75 * height / width))
    server.initial_camera.look_at, server.initial_camera.up = (0.0, 0.0, 0.0), (0.0, -1.0, 0.0)
    image = server.scene.add_image("/composite", picture, 1.0, height / width, format="png")
    gui.add_markdown(HELP)
    name, kind = gui.add_text("Organ", "liver"), gui.add_dropdown("A click is", (ON, OFF))
    gui.add_button("Undo").on_click(lambda _: send("undo"))
    gui.add_button("Build the cell", color="green").on_click(lambda _: send("build"))
    message = gui.add_text("Picked", "No organ yet.", multiline=True, disabled=True)

    @server.scene.on_click()
    def _(event: Any) -> None:
        origin, direction = np.array(event.ray_origin), np.array(event.ray_direction)
        if origin[2] * direction[2] < 0:
            u, v = np.floor((origin - direction * origin[2] / direction[2])[:2] * width + (width / 2, height / 2))
            if 0 <= u < width and 0 <= v < height:
                send(Prompt(name.value.strip(), int(u), int(v), kind.value == ON))

    return image, message
