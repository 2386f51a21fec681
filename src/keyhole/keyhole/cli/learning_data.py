"""`keyhole dataset inspect`, `import` and `export`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from keyhole.cli.learning import learning
from keyhole.cli.output import Result, aligned
from keyhole.errors import InputError
from keyhole.learning import recording
from keyhole.learning.recording import Recording
from keyhole.learning.tasks import checked_pixels
from keyhole.loop.results import new_folder

SUFFIXES = (".hdf5", ".h5", ".hdf")


def inspect(options: Namespace) -> Result:
    files, lines = [recording.describe(path) for path in options.files], []
    for file in files:
        episodes = file["episodes"]
        lines.append(
            f"{file['file']}: {len(episodes)} episodes, {sum(e['success'] for e in episodes)} successful, "
            f"{sum(e['steps'] for e in episodes):,} steps" + "; import it before use" * (not file["written_by_keyhole"])
        )
        table = [["episode", "mode", "success", "steps", "anatomy"]]
        for e in episodes:
            table.append([e["name"], e["mode"], "yes" if e["success"] else "no", str(e["steps"]), e["anatomy"]])
            for part in e["segments"] * options.segments:
                table.append(["", "", "", "{start}:{end}".format(**part), "{node} ({task_id})".format(**part)])
        for first in episodes[:1]:
            shapes = (f"{name} {'×'.join(map(str, shape))}" for name, shape in first["observations"].items())
            lines += [
                aligned(table, words=True),
                f"Workflow: {first['workflow']}",
                f"Observations: {', '.join(shapes)}",
            ]
            lines.append(f"Diagnostics: {', '.join(first['diagnostics']) or 'none'}")
    everything = [episode for file in files for episode in file["episodes"]]
    data = {"episodes": len(everything), "successes": sum(episode["success"] for episode in everything)}
    return Result(data | {"files": files}, "\n".join(lines))


def chosen(episodes: Sequence[Recording], keep_failures: bool, paths: Sequence[Path]) -> list[Recording]:
    if not (kept := [episode for episode in episodes if episode.success or keep_failures]):
        cause = (
            f"none of its {len(episodes)} episodes succeeded, and failures are left out" if episodes else "no episodes"
        )
        raise InputError(f"{', '.join(map(str, paths))}: {cause}")
    return kept


def _converted(options: Namespace, stack: ExitStack) -> Iterator[Recording]:
    from keyhole.endovascular.twin_files import load_twin
    from keyhole.learning import from_bags, importing

    load = cache(load_twin)
    for path in options.files:
        files = [f for f in (sorted(path.iterdir()) if path.is_dir() else [path]) if f.suffix.lower() in SUFFIXES]
        if not files:
            yield from from_bags.episodes(path, checked_pixels(options.images), options.success)
        for file in files:
            own, found = stack.enter_context(recording.demos(file))
            for demo in found:
                if own:
                    yield recording.ours(demo)
                elif demo.success or options.keep_failures:
                    twin = load(options.twin or importing.twin_beside(file))
                    yield importing.from_i4h(demo, twin, options.alignment, options.goal)


def convert(options: Namespace) -> Result:
    with ExitStack() as stack:
        episodes = chosen(list(_converted(options, stack)), options.keep_failures, options.files)
        path = new_folder(options.out, records=False, more=[recording.FILE]) / recording.FILE
        recording.write(path, episodes)
    steps = sum(len(episode.actions) for episode in episodes)
    data = {"episodes": len(episodes), "successes": sum(episode.success for episode in episodes), "steps": steps}
    return Result(
        data | {"file": str(path), "out": str(path.parent)}, f"{len(episodes)} episodes ({steps:,} steps): {path}"
    )


def export(options: Namespace) -> Result:
    with learning(), recording.read(options.files) as found:
        from keyhole.learning import lerobot

        episodes = chosen(found, options.keep_failures, options.files)
        lerobot.frame_shape(episodes)
        taken = [name for name in lerobot.FOLDERS if options.out and (options.out / name).exists()]
        if taken and not (options.out / lerobot.OURS).exists():
            raise InputError(f"{options.out}: it has a {taken[0]}/ that is no finished export; choose another folder")
        out = new_folder(options.out, records=False, more=lerobot.FOLDERS)
        info = lerobot.export(episodes, out, options.format, options.instruction)
    anatomies = len({episode.anatomy for episode in episodes})
    data = {"episodes": len(episodes), "frames": info["total_frames"], "anatomies": anatomies, "out": str(out)}
    text = "{episodes} episodes ({frames:,} frames; anatomies: {anatomies})".format(**data)
    return Result(data | {"format": options.format}, f"{text} as LeRobot {options.format}: {out}")
