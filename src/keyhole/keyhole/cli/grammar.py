"""How a command is declared. Files that declare commands import nothing heavy, so that help is instant."""

import argparse
from pathlib import Path


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def __call__(self, name: str, module: str, text: str, out: bool = True) -> argparse.ArgumentParser:
        """Declare `keyhole NAME`, which calls the function `name` of `keyhole.cli.<module>` with its options."""
        sub = self._commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
        sub.set_defaults(module=module)
        sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        if out:
            sub.add_argument("--out", type=Path, metavar="DIR", help="for the results (default: new, under runs/)")
        return sub
