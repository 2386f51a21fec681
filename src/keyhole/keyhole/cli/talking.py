"""`keyhole send` and `keyhole touch`, which talk to a running graph."""

import csv
import math
from argparse import Namespace
from importlib import import_module
from typing import Any

from keyhole.cli.output import Result
from keyhole.errors import InputError, unknown
from keyhole.loop import starter, topics


def _ask(options: Namespace, command: str | None) -> Any:
    starter.require_ros()
    return import_module("keyhole_ros.client").ask(options.arm, command, options.domain)


def send(options: Namespace) -> Result:
    if options.words not in (None, *topics.COMMANDS):
        raise InputError(unknown("state command", options.words, topics.COMMANDS))
    status = _ask(options, options.words)[-1]
    data = {key: getattr(status, key) for key in ("state", "mode", "reason", "source", "fixture_set")}
    text = f"{options.arm}: {status.state}, {status.mode}" + f": {status.reason}" * bool(status.reason)
    return Result(data, text, status.state != "fault" or options.words in (None, "disable"))


def touch(options: Namespace) -> Result:
    statuses = _ask(options, None)
    joints = list(zip(*(status.joints for status in statuses), strict=True))
    if not joints or not all(math.isfinite(x) for x in options.at or ()):
        raise InputError("--at must be finite" if joints else f"{options.arm} has no joint states")
    if max(max(values) - min(values) for values in joints) > 0.0005:
        raise InputError(f"{options.arm} is moving; hold it still")
    header = [f"q{j + 1}" for j in range(len(joints))] + list("xyz") * bool(options.at)
    row = [round(sum(values) / len(values), 8) for values in joints] + (options.at or [])
    earlier = options.file.read_text(encoding="utf-8-sig") if options.file.exists() else ""
    if earlier and earlier.splitlines()[0] != ",".join(header):
        raise InputError(f"{options.file}: its columns are not {','.join(header)}; use another file")
    with options.file.open("a", newline="", encoding="utf-8") as file:
        file.write("\n" * (bool(earlier) and not earlier.endswith("\n")))
        csv.writer(file, lineterminator="\n").writerows([row] if earlier else [header, row])
    count = max(1, len(earlier.splitlines()))
    return Result({"samples": count, "joints": row[: len(joints)]}, f"Sample {count} is in {options.file}")
