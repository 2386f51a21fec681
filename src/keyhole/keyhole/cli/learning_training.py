"""`keyhole train clone`, `ppo` and `export`."""

from argparse import Namespace
from typing import TYPE_CHECKING

from keyhole.cli.learning import learning, seed, setting
from keyhole.cli.learning_data import chosen
from keyhole.cli.output import Result, say
from keyhole.errors import InputError
from keyhole.learning import checkpoint, recording
from keyhole.learning.checkpoint import Checkpoint
from keyhole.loop.results import new_folder

if TYPE_CHECKING:
    from keyhole.learning.training import Run

MAX_STEPS = 10**11


def _require(options: Namespace, **limits: int) -> None:
    for name, limit in limits.items():
        if getattr(options, name) is not None and not 1 <= getattr(options, name) <= limit:
            raise InputError(f"--{name} is from 1 to {limit:,}, got {getattr(options, name)}")


def _result(run: "Run") -> Result:
    path = run.out / checkpoint.FILE
    data = {"steps": run.step, **run.figures, "checkpoint": str(path), "out": str(run.out)}
    return Result(data, f"Policy: {path}\nCurves: tensorboard --logdir {run.out}")


def clone(options: Namespace) -> Result:
    _require(options, steps=MAX_STEPS, chunk=64)
    datasets = [path for path in options.data if (path / "meta").is_dir()]
    with learning(), recording.read([path for path in options.data if path not in datasets]) as found:
        for path in datasets:
            from keyhole.learning import lerobot_reading

            found += lerobot_reading.read(path)
        episodes = chosen(found, False, options.data)
        from keyhole.learning import cloning  # only now, as PyTorch takes seconds to load

        inputs = options.inputs and [name.strip().lower() for name in options.inputs.split(",")]
        wishes = {"steps": options.steps, "seed": seed(options), "resume": options.resume, "chunk": options.chunk}
        return _result(cloning.clone(episodes, options.out, inputs=inputs, say=say, **wishes))


def ppo(options: Namespace) -> Result:
    _require(options, steps=MAX_STEPS, envs=1024)
    where = setting(options, options.task or Checkpoint.load(options.checkpoint).description.task)
    if options.out and options.out.resolve() in options.checkpoint.resolve().joinpath("_").parents:
        raise InputError(f"{options.out}: it holds the checkpoint to start from; give PPO a folder of its own")
    with learning():
        from keyhole.learning.ppo import improve

        wishes = {"steps": options.steps, "envs": options.envs, "seed": seed(options), "resume": options.resume}
        return _result(improve(options.checkpoint, where, options.out, say=say, **wishes))


def export(options: Namespace) -> Result:
    policy = Checkpoint.load(options.checkpoint).exported()
    policy.save(path := new_folder(options.out, records=False, more=[checkpoint.FILE]) / checkpoint.FILE)
    contract = policy.description.model_dump(exclude={"anatomies"})
    return Result({"checkpoint": str(path), "out": str(path.parent), "contract": contract}, f"Policy: {path}")
