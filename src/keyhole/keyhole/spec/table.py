"""CSV files as people and spreadsheets save them."""

import csv
import difflib
import math
import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

from keyhole.errors import InputError, read_text, unknown
from keyhole.spec.values import METRES_PER_UNIT

MAX_BYTES = 200_000_000
MAX_TITLE_LINES = 50
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$|#+$)")  # but not a spreadsheet's #REF! or ####, which hide a number
# The units that a heading may state, as in `x (m)`, by the last word of its name. A joint turns or slides.
UNITS = {"t": "s", "mps": "m/s", "radps": "rad/s", "q": "rad or m"}
UNITS |= dict.fromkeys(("x", "y", "z", "m"), "m") | dict.fromkeys(("roll", "jaw", "rad"), "rad")


class Row(NamedTuple):
    path: Path
    line: int
    cells: dict[str, str]

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.path}: line {self.line}: {cause}")

    def number(self, column: str, empty: float | None = None) -> float:
        """A finite number, with a decimal point or comma. An empty cell is an error without `empty`."""
        text = self.cells.get(column, "")
        if not text and empty is not None:
            return empty
        try:
            value = float(text.replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} must be a finite number, got {text[:40]!r}")
        return value


def read_rows(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """The rows under the first line that holds the `required` headings. Empty and `#` rows are skipped."""
    lines = (line[0] for line in re.finditer(r".*\n?", read_text(path, MAX_BYTES)))
    try:
        header_line, delimiter, columns = _find_header(path, lines, required)
        _check_header(f"{path}: line {header_line}", columns, known := [*required, *optional])
        names = [name for name, _ in columns]
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        commas = points = False
        for raw in reader:
            cells = list(map(str.strip, raw))
            if not any(cells) or _COMMENT.match(cells[0]):
                continue
            row = Row(path, header_line + reader.line_num, dict(zip(names, cells, strict=False)))
            if row.cells.get("x", "").strip("()[]") in METRES_PER_UNIT:  # a row of units under the headings
                stated = [(name, cell.strip("()[]")) for name, cell in row.cells.items()]
                _check_header(f"{path}: line {row.line}", stated, known)
                continue
            if any(cells[len(names) :]):
                raise row.error(f"{len(cells)} values under {len(names)} headings")
            numbers = "".join(map(row.cells.get, known, repeat("")))
            commas, points = commas or "," in numbers, points or "." in numbers
            if commas and points:
                raise row.error("numbers use both ',' and '.'; use one as the decimal mark, and no other")
            yield row
    except csv.Error as error:
        raise InputError(f"{path}: not valid CSV: {error}") from None


def _find_header(path: Path, lines: Iterator[str], required: Sequence[str]) -> tuple[int, str, list[tuple[str, str]]]:
    fewest_missing = list(required)
    for number, line in zip(range(1, MAX_TITLE_LINES + 1), lines, strict=False):
        for delimiter in ",;\t| ":
            cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
            columns = [_name_and_unit(cell) for cell in cells]
            missing = [name for name in required if name not in dict(columns)]
            if not missing:
                return number, delimiter, columns
            fewest_missing = min(fewest_missing, missing, key=len)
    raise InputError(
        f"{path}: no line of headings {','.join(required)} was found; missing: {', '.join(fewest_missing)}"
    )


def _name_and_unit(heading: str) -> tuple[str, str]:
    name, *rest = re.split(r"[(\[]", heading.strip().lower(), maxsplit=1)
    return "_".join(name.split()), rest[0].strip(" )]") if rest else ""


def _check_header(where: str, columns: list[tuple[str, str]], known: list[str]) -> None:
    names = [name for name, _ in columns]
    for name, unit in columns:
        if name in known and names.count(name) > 1:
            raise InputError(f"{where}: the column {name} is given twice")
        expected = UNITS.get(name.rsplit("_", 1)[-1].rstrip("0123456789"), unit) if name in known else unit
        if unit and unit not in expected.split(" or "):
            raise InputError(f"{where}: {name} must be in {expected}, not {unit}")
        # Other columns are notes, unless one looks like a misspelt column that is otherwise absent.
        absent = [other for other in known if other not in names]
        if name not in known and difflib.get_close_matches(name, absent, cutoff=0.66):
            raise InputError(f"{where}: {unknown('column', name, known)}")
