"""`keyhole calibrate`."""

from argparse import Namespace
from collections.abc import Collection

from keyhole.calibration import parts
from keyhole.calibration.fitting import Samples
from keyhole.cell import Cell
from keyhole.cli.output import Result
from keyhole.errors import InputError, unknown
from keyhole.spec.editing import edit


def _choose(what: str, option: str, given: str | None, known: Collection[str]) -> str:
    if given is None and len(known) != 1:
        raise InputError(f"say which {what} with {option}; the cell has: {', '.join(known) or 'none'}")
    if given is not None and given not in known:
        raise InputError(unknown(what, given, known))
    return given or next(iter(known))


def calibrate(options: Namespace) -> Result:
    cell, name = Cell.load(options.cell), options.name
    arm = cell.arms[_choose("arm", "--arm", options.arm, cell.arms)]
    if options.what == "anatomy":
        name = _choose("structure", "--name", name, cell.anatomy)
    elif options.what == "camera" and name is None:
        name = _choose("camera", "--name", None, cell.spec.cameras or ["camera"])
    samples = Samples.load(options.samples, arm)
    found, changes = getattr(parts, options.what)(cell, arm, samples, name)
    values = {".".join(keys): value for keys, value in changes.items()}
    lines = [f"{key}: {value}" for key, value in values.items()]
    lines.append(
        f"Residual {found.residual_m * 1e3:.3f} mm RMS over {len(samples.q)} samples; "
        f"uncertainty ±{found.uncertainty_m * 1e3:.3f} mm"
    )
    if not options.dry_run:
        lines.append(f"Written to {options.cell}. The file as it was: {edit(options.cell, changes, Cell.load)}")
    return Result(
        {"values": values, "residual": found.residual_m, "uncertainty": found.uncertainty_m}, "\n".join(lines)
    )
