"""The one page that every report is written as."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

Section = tuple[str, str, list[str]]  # a heading, a note and pictures


def page(title: str, subtitle: str, table: Sequence[Sequence[str]], sections: Sequence[Section], **more: Any) -> str:
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(title=title, subtitle=subtitle, table=table, sections=sections, **more)


def millimetres(metres: float | None, digits: int = 2) -> str:
    return "–" if metres is None else f"{metres * 1e3:.{digits}f} mm"
