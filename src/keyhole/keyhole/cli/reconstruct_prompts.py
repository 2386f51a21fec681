"""The points and masks of `keyhole reconstruct`, checked before any slow step."""

import re
from argparse import Namespace
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from keyhole.capture import masks, regions, sam
from keyhole.capture.composite import Composite, Instruments
from keyhole.capture.frames import Recording, size
from keyhole.capture.lens import Mask
from keyhole.cli.output import say
from keyhole.errors import InputError
from keyhole.spec.cell_file import MAX_BODIES
from keyhole.spec.values import Name

MAX_INSTRUMENT_SHARE = 0.3  # of the image
_NUMBER = r"\s*(-?\d{1,9}(?:\.\d*)?)\s*"


def check_names(names: list[str]) -> None:
    for name in names:
        try:
            TypeAdapter(Name).validate_python(name)
        except ValidationError:
            raise InputError(
                f"{name[:60]!r}: a name is a letter, then letters, digits and single underscores"
            ) from None
        if [other.lower() for other in names].count(name.lower()) > 1:
            raise InputError(f"the name {name!r} is used twice; an organ has points or one mask")
    if len(names) > MAX_BODIES:
        raise InputError(f"{len(names)} organs is over the limit of {MAX_BODIES}")


class Prompts:
    def __init__(self, options: Namespace, recording: Recording) -> None:
        self._options, self._recording = options, recording
        self.points = [self._point("--point", text, True) for text in options.points]
        self.points += [self._point("--not", text, False) for text in options.not_points]
        files = [text.partition(":")[::2] for text in options.masks]
        for text in (text for text, (_, file) in zip(options.masks, files, strict=True) if not file):
            raise InputError(f"--mask {text}: expected NAME:PNG, such as liver:liver.png")
        pointed = list(dict.fromkeys(point.name for point in self.points if point.inside))
        self.names = pointed + [name for name, _ in files]
        check_names(self.names)
        for point in (point for point in self.points if point.name not in pointed):
            raise InputError(f"{point}: {point.name} needs a --point too")
        self.drawn = {name: masks.read_mask(Path(file).expanduser(), recording.lens.shape) for name, file in files}
        self._on_instruments = [self._instrument_point(text) for text in options.instrument_points]

    def _in_image(self, given: str, prompt: sam.Prompt) -> sam.Prompt:
        shape = self._recording.lens.shape
        if not all(0 <= at < side for at, side in zip(prompt.pixel, shape, strict=True)):
            raise InputError(f"{given}: is outside the {size(shape)} image of {self._recording.path}")
        return prompt

    def _point(self, flag: str, text: str, inside: bool) -> sam.Prompt:
        if not (found := re.fullmatch(rf"([^:]*):{_NUMBER},{_NUMBER}", text)):
            raise InputError(f"{flag} {text}: expected NAME:U,V, such as liver:420,240")
        return self._in_image(f"{flag} {text}", sam.Prompt(found[1], float(found[2]), float(found[3]), inside))

    def _instrument_point(self, text: str) -> tuple[str, sam.Prompt, int]:
        given = f"--instrument-point {text}"
        if not (found := re.fullmatch(rf"{_NUMBER},{_NUMBER}(?:,\s*(\d{{1,9}}))?", text)):
            raise InputError(f"{given}: expected U,V or U,V,FRAME, such as 600,120,0")
        prompt = self._in_image(given, sam.Prompt("instrument", float(found[1]), float(found[2])))
        return given, prompt, int(found[3] or self._options.first)

    @cached_property
    def segmenter(self) -> sam.Segmenter:
        model = self._options.model or sam.DEFAULT_MODEL
        say(f"Loading {model}")
        return sam.Segmenter(model)

    def instruments(self) -> list[Instruments]:
        found, read = [], {}
        for given, prompt, number in sorted(self._on_instruments, key=lambda entry: entry[2]):
            if number not in read:
                with closing(self._recording.frames()) as frames:
                    if (frame := next(islice(frames, number, None), None)) is None:
                        raise InputError(f"{given}: {self._recording.path} has no frame {number}")
                    read = {number: self._recording.read(frame)}
            (colour, depth_m, _), segmenter = read[number], self.segmenter
            say(f"Segmenting an instrument in frame {number}")
            if not 0 < (mask := segmenter.mask(colour, [prompt])).mean() < MAX_INSTRUMENT_SHARE:
                raise InputError(f"{given}: what is there in frame {number} fills {mask.mean():.0%} of the image")
            found.append(masks.while_in_place(mask, depth_m))
        return found

    def masks(self, composite: Composite) -> dict[str, Mask]:
        regions.check_prompts(composite, self.points)
        found = {}
        for name in dict.fromkeys(point.name for point in self.points):
            segmenter = self.segmenter
            say(f"Segmenting {name}")
            found[name] = segmenter.mask(composite.colour, [point for point in self.points if point.name == name])
        return found | self.drawn
