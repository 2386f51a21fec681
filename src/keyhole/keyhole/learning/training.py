"""A training run's folder: its checkpoints, its progress and its TensorBoard events."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from keyhole.errors import InputError
from keyhole.learning import checkpoint, network
from keyhole.learning.checkpoint import Checkpoint, Description
from keyhole.learning.files import write_json
from keyhole.loop.results import new_folder

CHECKPOINTS, EVENTS, PROGRESS = "checkpoints", "tensorboard", "progress.json"
SAVES = 10  # in a run
Say = Callable[[str], None]


class Run:
    """`settings` name everything that a resumed run must share with the one that it continues."""

    def __init__(self, out: Path | None, about: Description, settings: dict[str, Any], resume: bool, say: Say) -> None:
        self.about, self._settings, self._say = about, settings, say
        if not about.camera:
            torch.set_num_threads(1)  # more only wait for each other on so small a network
        self.resumed: Checkpoint | None = None
        self.step = 0
        if not resume:
            out = new_folder(out, records=False, more=[CHECKPOINTS, EVENTS, PROGRESS, checkpoint.FILE])
            (out / CHECKPOINTS).mkdir()
        elif out is None:
            raise InputError("--resume needs the --out of the run to go on with")
        elif not (saved := sorted((out / CHECKPOINTS).glob("step_*.safetensors"))):
            raise InputError(f"{out}: there is no checkpoint to resume from in its {CHECKPOINTS}/")
        else:
            self.resumed = Checkpoint.load(saved[-1])
            earlier = {"step": 0} | (self.resumed.description.history or ({},))[-1]
            if changed := [key for key in settings if earlier.get(key) != settings[key]]:
                raise InputError(f"{saved[-1]}: that run had another {', '.join(changed)}; give the same to resume it")
            self.step = int(earlier["step"])
            anatomies = tuple(sorted({*about.anatomies, *self.resumed.description.anatomies}))
            self.about = about.model_copy(update={"anatomies": anatomies})
        self.out, self._saved_step, self._first_step, self._began_s = out, self.step, self.step, time.monotonic()
        self.logger = Logger(None, [TensorBoardOutputFormat(str(out / EVENTS))])
        self.figures: dict[str, float] = {}

    def note(self, model: Any, step: int, total: int, figures: dict[str, float]) -> None:
        """Log the figures, and save a checkpoint if one is due."""
        self.step, self.figures = step, figures
        for name, value in figures.items():
            self.logger.record(f"monitor/{name}", value)
        self.logger.dump(step)
        left_s = (time.monotonic() - self._began_s) * max(0, total - step) / max(1, step - self._first_step)
        progress = {
            "version": 1,
            "stage": self._settings["stage"],
            "step": step,
            "steps": total,
            "seconds_left": left_s,
        }
        if step >= total or step * SAVES // total > self._saved_step * SAVES // total:
            history = (*self.about.history, self._settings | {"step": step})
            saved, self._saved_step = network.snapshot(model, self.about.model_copy(update={"history": history})), step
            saved.save(self.out / CHECKPOINTS / f"step_{step:012d}.safetensors")
            saved.exported().save(self.out / checkpoint.FILE)
            shown = "".join(f", {name.replace('_', ' ')} {value:.3g}" for name, value in list(figures.items())[:2])
            self._say(f"step {step:,} of {total:,}{shown}; {left_s:.0f} s left")
        write_json(self.out / PROGRESS, progress | figures)

    def close(self) -> None:
        self.logger.close()
