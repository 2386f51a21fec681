"""The command line. Each command's module is imported only when it runs, so that help is instant."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from keyhole import __version__
from keyhole.errors import InputError

BENCHMARKS = ("step", "load", "graph")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keyhole",
        description="Keeps surgical robots' instruments in their ports and out of protected anatomy.",
        epilog="Exit status: 0 passed, 1 failed, 2 bad input. Units are metres, radians and seconds.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, text: str, out: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
        sub.set_defaults(module=module)
        sub.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        if out:
            sub.add_argument("--out", type=Path, metavar="DIR", help="for the results (default: new, under runs/)")
        return sub

    def anatomy(sub: argparse.ArgumentParser, text: str) -> None:
        sub.add_argument("--anatomy", type=Path, metavar="FILE", help=text)
        sub.add_argument("--units", type=str.lower, choices=("m", "cm", "mm"), help="of that file")

    sim = command("sim", "running", "simulate a cell as a ROS 2 graph, and score it")
    run = command("run", "running", "simulate a cell in one process, without ROS, as fast as it goes")
    for sub in (sim, run):
        sub.add_argument("cell", type=Path, nargs="?", metavar="CELL", help="a cell file (default: the shipped one)")
        sub.add_argument("--script", type=Path, metavar="CSV", help="tip targets; overrides the cell's")
        sub.add_argument("--duration", type=float, metavar="S", help="default: the script's, and a second more")
        anatomy(sub, "put this organ under the default cell's port")
        sub.add_argument("--label", help="number or name, if that file is a label volume")
    sim.add_argument("--teleop", action="store_true", help="run no script, and stay up for an operator")
    sim.add_argument("--domain", type=int, metavar="N", help="ROS domain (default: a free one, which is printed)")

    score = command("score", "scoring", "score recordings, and compare them if there are several")
    score.add_argument("bags", type=Path, nargs="+", metavar="BAG", help="a run's folder, or any ROS 2 bag")
    score.add_argument("--cell", type=Path, metavar="CELL", help="default: the one stored with the bag")

    check = command("check", "checking", "load a cell, say what it holds, and draw it")
    check.add_argument("cell", type=Path, metavar="CELL")

    bench = command("bench", "measuring", "time Keyhole, beside its peers where they are installed", out=False)
    bench.add_argument("name", nargs="?", choices=BENCHMARKS, default="step", help="default: step")
    anatomy(bench, "use this organ in place of the liver phantom")

    stress = command("stress", "measuring", "run seeded random episodes with a hostile operator and faults", out=False)
    stress.add_argument("--episodes", type=int, default=100, metavar="N")
    stress.add_argument("--seed", type=int, default=0, metavar="S", help="of the first episode")
    stress.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    stress.add_argument("--solver", default="daqp")
    stress.add_argument("--cell", type=Path, metavar="CELL", help="draw shapes from its anatomy, not from phantoms")

    command("compare", "measuring", "compare each fixture with no fixture and with simpler methods, with plots")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        result = getattr(import_module(f"keyhole.cli.{options.module}"), options.command)(options)
    except (InputError, OSError) as error:
        print(f"keyhole: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(json.dumps(result.data) if options.json else result.text)
    return 0 if result.passed else 1
