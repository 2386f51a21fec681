"""`keyhole collect`, `evaluate` and `drive`."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from keyhole.cli.output import Result, aligned, say
from keyhole.errors import InputError
from keyhole.learning import campaign, recording, screening
from keyhole.learning.files import write_json
from keyhole.learning.policies import BUILT_IN, Choice
from keyhole.learning.rollout import Job
from keyhole.learning.tasks import Setting


@contextmanager
def learning() -> Iterator[None]:
    """Keeps a library's or a user's prints out of the result, and says what to install."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}, from the extra `learn`: pip install '.[learn]' in a checkout"
        ) from None


def setting(options: Namespace, task: str, **more: Any) -> Setting:
    chosen = {key: getattr(options, key) for key in ("max_steps", "cell", "goal", "start")}
    return Setting(task, twins=tuple(options.twin), **chosen, **more)


def seed(options: Namespace) -> int:
    if not 0 <= options.seed < 2**32:
        raise InputError(f"--seed is from 0 to {2**32 - 1}, got {options.seed}")
    return options.seed


def _choice(options: Namespace, name: str) -> Choice:
    return Choice.named(name, options.timeout, options.horizon, options.instruction)


def _progress(done: int, total: int) -> None:
    if done * 10 // total > (done - 1) * 10 // total:
        say(f"{done} of {total} episodes")


def _run(options: Namespace, names: Sequence[str], **more: Any) -> tuple[Path, list[Job], list[list[Any]]]:
    where = setting(options, options.task, split=options.split, pixels=options.images)
    jobs = [Job(where, _choice(options, name), seed(options), **more) for name in names]
    wishes = {key: getattr(options, key) for key in ("resume", "workers", "address")}
    with learning():
        out, outcomes = campaign.run(jobs, options.episodes, options.out, progress=_progress, **wishes)
    return out, jobs, outcomes


def collect(options: Namespace) -> Result:
    if not 0 <= options.noise <= 1:
        raise InputError(f"--noise is from 0 to 1, got {options.noise:g}")
    wishes = {"record": True, "keep_failures": options.keep_failures, "noise": options.noise}
    out, _, (outcomes,) = _run(options, [options.policy], **wishes)
    kept = [outcome for outcome in outcomes if outcome["success"] or options.keep_failures]
    successes, steps = sum(outcome["success"] for outcome in outcomes), sum(outcome["steps"] for outcome in kept)
    data = {"episodes": len(outcomes), "successes": successes, "recorded": len(kept), "steps": steps}
    path = out / recording.FILE
    text = f"{successes} of {len(outcomes)} episodes succeeded; {len(kept)} are in {path} ({steps:,} steps)"
    return Result(data | {"file": str(path), "out": str(out)}, text, bool(kept))


def evaluate(options: Namespace) -> Result:
    out, jobs, outcomes = _run(options, options.policy, record=options.record, keep_failures=True)
    from keyhole.learning import report

    summaries = [
        {"policy": job.policy.name}
        | screening.summary(own, job.policy.trained_on)
        | ({"against_first": screening.paired(outcomes[0], own)} if number else {})
        for number, (job, own) in enumerate(zip(jobs, outcomes, strict=True))
    ]
    about = {"version": 1, "task": options.task, "seed": options.seed, "split": options.split}
    write_json(out / campaign.SUMMARY, data := about | summaries[0] | {"policies": summaries})
    subtitle = f"{options.episodes} episodes each, from the seed {options.seed}. Anatomies: {data['anatomies']}."
    report.write(out / "report.html", f"Policies on {options.task}", subtitle, summaries, outcomes)
    return Result(data | {"out": str(out)}, f"{aligned(report.table(summaries))}\nReport: {out / 'report.html'}")


def drive(options: Namespace) -> Result:
    from keyhole.learning.pilot import Pilot, is_simulated
    from keyhole.loop import graph, isolation, starter
    from keyhole.spec.cell_file import CellSpec

    starter.require_ros()
    cell, choice = CellSpec.load(options.cell), _choice(options, options.policy)
    named = os.environ.get("ROS_DOMAIN_ID", "0") if options.domain is None else str(options.domain)
    if not (0 < options.duration <= 3600 and named.isdecimal() and int(named) <= 232):
        raise InputError("--duration is up to 3600 s, and a ROS domain from 0 to 232")
    if choice.weights is not None or choice.name in BUILT_IN:  # others are too costly to open twice
        Pilot(choice, cell)
    environment = os.environ | {"ROS_DOMAIN_ID": named}
    if is_simulated(cell):
        environment = isolation.isolated_environment(int(named))
    wishes = {key: getattr(options, key) for key in ("policy", "timeout", "horizon", "duration")}
    wishes |= {"cell": str(options.cell.absolute()), "instruction": options.instruction or ""}
    problems = starter.run_graph([graph.Node("policy", wishes)], environment)
    return Result(
        {"passed": not problems, "failures": problems}, "\n".join(problems) or "The policy has ended.", not problems
    )
