"""`keyhole bench score`: an hour's bag at 500 Hz, of the default run over and over, through `keyhole score`."""

import struct
import tempfile
from pathlib import Path
from typing import Any

from keyhole.bench import Options
from keyhole.bench.commands import timed
from keyhole.bench.graph import default_cell, simulate
from keyhole.episodes.bag_reading import Bag
from keyhole.episodes.bag_writing import BagWriter, Topic
from keyhole.loop import topics
from keyhole.spec.cell_file import CellSpec

HOUR_NS = 3600 * 10**9
_STAMP = struct.Struct("<iI")


def _repeat(short: Path, long: Path, spec: CellSpec) -> None:
    """Every stamped topic of a run that ends where it began, repeated with later stamps."""
    bag = Bag(short)
    stamped = (topics.MEASURED_JS, topics.STATUS, topics.GUARDED_TIP)
    batches = list(bag.batches(lambda topic, _: topic.endswith(stamped)))
    messages = sorted((_STAMP.unpack_from(data, 4), topic, data) for topic, _, each in batches for data in each)
    period_ns = messages[-1][0][0] * 10**9 + messages[-1][0][1] + 2_000_000
    writer = BagWriter(long, [Topic(t, bag.types[t], bag.definitions[bag.types[t]], "") for t, _, _ in batches], spec)
    for shift_ns in range(0, HOUR_NS, period_ns):
        for (seconds, rest_ns), topic, data in messages:
            time_ns = shift_ns + seconds * 10**9 + rest_ns
            writer.write(topic, time_ns, data[:4] + _STAMP.pack(*divmod(time_ns, 10**9)) + data[12:])
    writer.close()


def rows(options: Options) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(default_cell(options.anatomy, options.units), folder / "short")
        _repeat(folder / "short", folder / "long", CellSpec.load(folder / "short" / "cell.yaml"))
        return [timed("scoring an hour at 500 Hz", "score long --out out", folder)]
