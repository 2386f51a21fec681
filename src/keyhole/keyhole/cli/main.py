"""The command line. Each command's module is imported only when it runs, so that help is instant."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from keyhole import __version__
from keyhole.cli import capture_options, catheter_options, learning_options
from keyhole.cli.grammar import Commands
from keyhole.errors import InputError

BENCHMARKS = ("step", "load", "graph", "score", "width", "tissue", "reconstruct", "xray", "rod", "twin", "env")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keyhole",
        description="Keeps surgical robots' instruments in their ports and out of protected anatomy.",
        epilog="Exit status: 0 passed, 1 failed, 2 bad input. Units are metres, radians and seconds.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    command = Commands(parser)

    def anatomy(sub: argparse.ArgumentParser, text: str) -> None:
        sub.add_argument("--anatomy", type=Path, metavar="FILE", help=text)
        sub.add_argument("--units", type=str.lower, choices=("m", "cm", "mm"), help="of that file")

    sim = command("sim", "running", "simulate a cell as a ROS 2 graph, and score it")
    run = command("run", "running", "simulate a cell in one process, without ROS, as fast as it goes")
    up = command("up", "running", "start the graph for a cell with real arms, which wait for an operator")
    up.add_argument("cell", type=Path, metavar="CELL")
    up.add_argument("--enable", action="store_true", help="enable the arms without waiting for an operator")
    up.add_argument("--rehearse", action="store_true", help="use a simulated dVRK, in a private domain")
    for sub in (sim, run):
        sub.add_argument("cell", type=Path, nargs="?", metavar="CELL", help="a cell file (default: the shipped one)")
        anatomy(sub, "put this organ under the default cell's port")
        sub.add_argument("--label", help="number or name, if that file is a label volume")
    for sub in (sim, run, up):
        sub.add_argument("--script", type=Path, metavar="CSV", help="tip targets; overrides the cell's")
        sub.add_argument("--duration", type=float, metavar="S", help="default: the script's, and a second more")
    for sub in (sim, up):
        sub.add_argument("--teleop", action="store_true", help="run no script, and stay up for an operator")
        sub.add_argument("--console-host", default="127.0.0.1", metavar="ADDRESS", help="others need a token")
        sub.add_argument("--domain", type=int, metavar="N", help="ROS domain (a simulation's default: a free one)")

    send = command("send", "talking", "send a state command to a running graph, and show the arm's status", out=False)
    send.add_argument("arm", metavar="ARM")
    send.add_argument("words", nargs="?", metavar="COMMAND", help="enable, disable, home, dock, withdraw, free, …")
    touch = command("touch", "talking", "add an arm's measured joints to a CSV file, for `calibrate`", out=False)
    touch.add_argument("arm", metavar="ARM")
    touch.add_argument("file", type=Path, metavar="CSV")
    touch.add_argument("--at", type=float, nargs=3, metavar=("X", "Y", "Z"), help="the point that is touched or seen")
    keys = command("keys", "keys", "drive the arms of a running --teleop graph from this terminal", out=False)
    for sub in (send, touch, keys):
        sub.add_argument("--domain", type=int, metavar="N", help="default: ROS_DOMAIN_ID")

    calibrate = command(
        "calibrate", "calibrating", "fit part of a cell to samples, and write it into the cell file", out=False
    )
    calibrate.add_argument("what", choices=("tool", "port", "base", "anatomy", "camera"))
    calibrate.add_argument("cell", type=Path, metavar="CELL")
    calibrate.add_argument("samples", type=Path, metavar="CSV", help="from `keyhole touch`")
    calibrate.add_argument("--arm", help="that took the samples, if the cell has several")
    calibrate.add_argument("--name", help="of the structure or camera, if the cell has several")
    calibrate.add_argument("--dry-run", action="store_true", help="show the result, and write nothing")

    score = command("score", "scoring", "score recordings, and compare them if there are several")
    score.add_argument("bags", type=Path, nargs="+", metavar="BAG", help="a run's folder, or any ROS 2 bag")
    score.add_argument("--cell", type=Path, metavar="CELL", help="default: the one stored with the bag")

    replay = command("replay", "scoring", "run a recording's requests again, through the same cell or another")
    replay.add_argument("bag", type=Path, metavar="BAG", help="a run's folder")
    replay.add_argument("--cell", type=Path, metavar="CELL", help="default: the one stored with the bag")

    check = command("check", "checking", "load a cell, say what it holds, and draw it")
    check.add_argument("cell", type=Path, metavar="CELL")

    for area in (capture_options, catheter_options, learning_options):
        area.declare(command)

    bench = command("bench", "measuring", "time Keyhole, beside its peers where they are installed", out=False)
    bench.add_argument("name", nargs="?", choices=BENCHMARKS, default="step", help="default: step")
    anatomy(bench, "use this organ in place of the liver phantom")
    bench.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="for tissue and xray")

    stress = command("stress", "measuring", "run seeded random episodes with a hostile operator and faults", out=False)
    stress.add_argument("--episodes", type=int, default=100, metavar="N")
    stress.add_argument("--seed", type=int, default=0, metavar="S", help="of the first episode")
    stress.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    stress.add_argument("--solver", default="daqp")
    stress.add_argument("--cell", type=Path, metavar="CELL", help="draw shapes from its anatomy, not from phantoms")

    compare = command(
        "compare", "measuring", "compare the fixtures, or the tissue, with references and simpler methods"
    )
    compare.add_argument(
        "what", nargs="?", choices=("fixtures", "tissue"), default="fixtures", help="default: fixtures"
    )
    compare.add_argument("--solver", choices=("explicit", "vbd"), default="explicit", help="of the tissue")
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
