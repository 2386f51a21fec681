"""Many episodes, in one process or on Ray. Each is on disk as soon as it ends, so a run can be resumed."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from keyhole import __version__
from keyhole.errors import InputError, read_text
from keyhole.learning import recording
from keyhole.learning.files import MAX_JSON_BYTES, parse_json, read_json, require_version, write_json, write_whole
from keyhole.learning.rollout import Job, Played, Player
from keyhole.loop.results import new_folder

VERSION = 1
PLAN, OUTCOMES, PARTS, SUMMARY = "plan.json", "outcomes.jsonl", "parts", "summary.json"
MAX_EPISODES, MAX_POLICIES, MAX_WORKERS = 100_000, 12, 1024
Outcome = dict[str, Any]


def recording_name(number: int) -> str:
    """Of the file with the episodes of a policy. The first is number 0."""
    return f"episodes_{number + 1}.hdf5" if number else recording.FILE


def _plan(jobs: Sequence[Job], episodes: int) -> dict[str, Any]:
    described = [asdict(replace(job, policy=replace(job.policy, weights=None, timeout_s=0))) for job in jobs]
    plan = {"version": VERSION, "keyhole": __version__, "episodes": episodes, "jobs": described}
    return json.loads(json.dumps(plan, default=str))


def _finished(out: Path, plan: dict[str, Any]) -> dict[tuple[int, int], Outcome]:
    earlier = read_json(out / PLAN)
    require_version(earlier.get("version"), VERSION, "a run", out / PLAN)
    if earlier | {"keyhole": __version__} != plan:
        raise InputError(f"{out / PLAN}: that run had another task, policy, seed or option; give the same to resume it")
    log = out / OUTCOMES
    # What follows the last line end was cut off by a kill.
    lines = read_text(log, MAX_JSON_BYTES * 10).split("\n")[:-1] if log.exists() and log.stat().st_size else []
    rows = [parse_json(line, log) for line in lines]
    if not all(isinstance(row.get(key), int) for row in rows for key in ("policy", "episode", "success", "steps")):
        raise InputError(f"{log}: a line is not an episode's outcome")
    write_whole(log, "".join(line + "\n" for line in lines).encode())
    return {(row.pop("policy"), row["episode"]): row for row in rows}


def _here(players: Sequence[Player], todo: Sequence[tuple[int, int]]) -> Iterator[tuple[int, Played]]:
    for number, index in todo:
        yield number, players[number].play(index)


def run(
    jobs: Sequence[Job],
    episodes: int,
    out: Path | None,
    *,
    resume: bool = False,
    workers: int = 1,
    address: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Path, list[list[Outcome]]]:
    """Returns the folder, and each job's outcomes in the order of their episodes."""
    if not (1 <= episodes <= MAX_EPISODES and 1 <= workers <= MAX_WORKERS and len(jobs) <= MAX_POLICIES):
        raise InputError(
            f"--episodes is from 1 to {MAX_EPISODES}, --workers from 1 to {MAX_WORKERS}, and there are at most "
            f"{MAX_POLICIES} policies"
        )
    if resume and out is None:
        raise InputError("--resume needs the --out of the run to go on with")
    plan = _plan(jobs, episodes)
    with ExitStack() as stack:
        # Bad input shows here, before a folder is made or a cluster is asked.
        players = [stack.enter_context(closing(Player(job))) for job in jobs]
        if resume and out is not None:
            done = _finished(out, plan)
        else:
            names = [PLAN, OUTCOMES, PARTS, SUMMARY, *map(recording_name, range(MAX_POLICIES))]
            out, done = new_folder(out, records=False, more=names), {}
            write_json(out / PLAN, plan)
        todo = [(n, index) for index in range(episodes) for n in range(len(jobs)) if (n, index) not in done]
        results = _here(players, todo)
        if todo and (workers > 1 or address):
            from keyhole.learning import cluster

            stack.enter_context(cluster.connected(workers, address))
            results = cluster.play(jobs, todo)
        (out / PARTS).mkdir(exist_ok=True)
        log = stack.enter_context((out / OUTCOMES).open("a", encoding="utf-8"))
        for number, (outcome, packed) in results:
            if packed is not None:
                write_whole(out / PARTS / f"{number}_{outcome['episode']}.hdf5", packed)
            print(json.dumps({"policy": number, **outcome}), file=log, flush=True)
            os.fsync(log.fileno())
            done[number, outcome["episode"]] = outcome
            progress(len(done), episodes * len(jobs))
    for number, job in enumerate(jobs):
        kept = [index for index in range(episodes) if job.keep_failures or done[number, index]["success"]]
        if job.record and not (path := out / recording_name(number)).exists():
            recording.write(path, [out / PARTS / f"{number}_{index}.hdf5" for index in kept])
    shutil.rmtree(out / PARTS)
    return out, [[done[number, index] for index in range(episodes)] for number in range(len(jobs))]
