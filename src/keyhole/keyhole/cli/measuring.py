"""`keyhole bench`, `stress` and `compare`."""

from argparse import Namespace
from importlib import import_module
from typing import Any

from keyhole.bench import Options
from keyhole.cli.output import Result, aligned, say
from keyhole.errors import InputError


def _duration(seconds: float) -> str:
    return next(
        f"{seconds / size:.3g} {unit}"
        for size, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= size or unit == "µs"
    )


def bench(options: Namespace) -> Result:
    wanted = Options(options.anatomy, options.units, options.device)
    rows: list[dict[str, Any]] = import_module(f"keyhole.bench.{options.name}").rows(wanted)
    table, skipped = [["", "median", "", ""]], dict[str, str]()
    for row in rows:
        more = (
            f"p99 {_duration(row['p99'])}"
            if "p99" in row
            else f"{row['peak_bytes'] / 1e6:.0f} MB"
            if "peak_bytes" in row
            else ""
        )
        table.append([row["case"], _duration(row["seconds"]), more, ""])
        table += [
            [f"  {name}", _duration(s), "", f"{s / row['seconds']:.1f}× Keyhole's"] for name, s in row["peers"].items()
        ]
        skipped |= {f"{name} on {row['case']}": why for name, why in row.get("skipped", {}).items()}
    return Result(
        {"rows": rows}, "\n".join([aligned(table), *(f"Not run: {name}: {why}" for name, why in skipped.items())])
    )


def stress(options: Namespace) -> Result:
    from keyhole.spec.cell_file import CellSpec
    from keyhole.trials import stress as trials
    from keyhole.trials.scenes import SHIPPED_SHAPES

    if options.episodes < 1 or options.seed < 0 or not 1 <= options.jobs <= 256:
        raise InputError("--episodes must be at least 1, --seed at least 0, and --jobs from 1 to 256")
    shapes = list(SHIPPED_SHAPES)
    if options.cell is not None:
        structures = CellSpec.load(options.cell).anatomy.values()
        shapes = [
            s.model_dump(mode="json", exclude_unset=True, exclude={"pose", "moving"}) for s in structures if not s.plane
        ]
        if not shapes:
            raise InputError(f"{options.cell}: anatomy: there is no shape to draw from")
    results = []
    for outcome in trials.outcomes(
        range(options.seed, options.seed + options.episodes), shapes, options.solver, options.jobs
    ):
        results.append(outcome)
        if outcome.problems:
            say(f"seed {outcome.seed}: {'; '.join(outcome.problems)}")
        if len(results) % 100 == 0:
            say(f"{len(results)} of {options.episodes} episodes")
    data = trials.summary(results)
    lines = [
        f"{len(results) - len(data['failed'])} of {len(results)} episodes passed ({data['steps']:,} steps; "
        f"{data['touched_a_margin']} reached a margin; {data['with_faults']} had a fault injected)"
    ]
    for kind in ("ideal", "mujoco"):
        if None not in data[kind].values():
            gap_m, port_m = data[kind].values()
            lines.append(
                f"{kind}: least clearance {gap_m * 1e3:+.3f} mm from the margin; worst port error {port_m * 1e3:.3f} mm"
            )
    return Result(data, "\n".join(lines), not data["failed"])


def _compare_tissue(options: Namespace) -> Result:
    from keyhole.trials.tissue import figures

    found = figures(say, solver=options.solver)
    table = [[name, f"{value:.3g}" if ", of " in name else f"{value * 1e3:.3f} mm"] for name, value in found.items()]
    return Result(found, aligned(table))


def compare(options: Namespace) -> Result:
    if options.what == "tissue":
        return _compare_tissue(options)
    from keyhole.episodes.page import page
    from keyhole.loop.results import new_folder
    from keyhole.trials.comparisons import EXPERIMENTS

    out, table, sections = new_folder(options.out), [["", ""]], []
    data: dict[str, dict[str, float]] = {}
    for experiment in EXPERIMENTS:
        found = experiment()
        data[experiment.__name__] = found.figures
        table += [[found.title, ""], *([f"  {label}", found.shown(label)] for label in found.figures)]
        sections.append((found.title, found.note, [found.picture]))
    subtitle = "Ideal arms, scored on exact geometry."
    (out / "report.html").write_text(page("Fixtures compared", subtitle, table, sections), encoding="utf-8")
    return Result(data | {"out": str(out)}, f"{aligned(table[1:])}\nReport: {out / 'report.html'}")
