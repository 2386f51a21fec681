"""The folder that a run's results go in."""

from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path

from keyhole.errors import InputError

BAG = "bag"
CRASHES = "crashes.txt"  # beside the bag: a line for each node that died


def new_folder(out: Path | None, records: bool = True, more: Sequence[str] = ()) -> Path:
    """The folder for a run's results: by default a new one under `runs/`.

    Earlier results in it move to `earlier_N/`. So do `more` names, and its bag if this run `records`.
    """
    try:
        if out is None:
            stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
            for attempt in count(1):
                out = Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}")
                try:
                    out.mkdir(parents=True)
                    return out
                except FileExistsError:
                    if not Path("runs").is_dir():
                        raise
        assert out is not None
        out.mkdir(parents=True, exist_ok=True)
        set_aside(
            out,
            [BAG, CRASHES, "clips", "cell_as_run.yaml"] * records
            + ["traces", "score.json", "report.html", "path.png", "tissue", *more],
        )
    except OSError as error:
        raise InputError(f"{out}: cannot hold the results: {error.strerror}") from None
    return out


def note_crashes(out: Path, lines: list[str]) -> None:
    """Keep what went wrong with a graph beside its bag, so that every score of that bag fails."""
    if lines:
        with (out / CRASHES).open("a", encoding="utf-8") as file:
            print(*lines, sep="\n", file=file)


def set_aside(out: Path, names: list[str]) -> None:
    earlier = [out / name for name in dict.fromkeys(names) if (out / name).exists()]
    if earlier:
        folder = next(path for n in count(1) if not (path := out / f"earlier_{n}").exists())
        folder.mkdir()
        for path in earlier:
            path.rename(folder / path.name)
