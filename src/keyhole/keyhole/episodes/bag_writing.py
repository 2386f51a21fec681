"""A rosbag2 folder with one MCAP file, written so that a kill or a full disk costs under a second of it."""

import hashlib
import json
import os
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcap.writer import CompressionType, Writer

from keyhole.spec.cell_file import CellSpec
from keyhole.spec.reading import yaml_text

VERSION = 1
FLUSH_S = 0.4
PROVENANCE = "keyhole"  # the name of the MCAP metadata record
_NEVER = {"sec": 9223372036, "nsec": 854775807}


@dataclass(frozen=True)
class Topic:
    name: str
    type: str  # such as sensor_msgs/msg/JointState
    definition: str
    type_hash: str
    latched: bool = False

    @property
    def qos(self) -> list[dict[str, Any]]:
        durability = "transient_local" if self.latched else "volatile"
        profile = {"history": "keep_last", "depth": 100, "reliability": "reliable", "durability": durability}
        times = {key: dict(_NEVER) for key in ("deadline", "lifespan", "liveliness_lease_duration")}
        return [profile | times | {"liveliness": "automatic", "avoid_ros_namespace_conventions": False}]


def anatomy_hashes(spec: CellSpec) -> dict[str, str]:
    hashes = {}
    files = {name: s.file for name, s in spec.anatomy.items()} | {name: s.file for name, s in spec.tissue.items()}
    for name, path in files.items():
        if path is not None:
            with path.open("rb") as file:
                hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


class BagWriter:
    def __init__(self, folder: Path, topics: list[Topic], spec: CellSpec, compress: bool = True) -> None:
        folder.mkdir(parents=True)
        self._folder, self._topics, self._path = folder, topics, folder / f"{folder.name}_0.mcap"
        self._file = self._path.open("xb")
        self._writer = Writer(self._file, compression=CompressionType.ZSTD if compress else CompressionType.NONE)
        self._writer.start(profile="ros2", library="keyhole")
        cell = spec.model_dump(mode="json", exclude_unset=True)
        self._provenance = {
            "version": str(VERSION),
            "cell": json.dumps(cell),
            "anatomy_sha256": json.dumps(anatomy_hashes(spec)),
        }
        self._writer.add_metadata(PROVENANCE, self._provenance)
        definitions = {topic.type: topic.definition for topic in topics}
        schemas = {
            name: self._writer.register_schema(name, "ros2msg", text.encode()) for name, text in definitions.items()
        }
        self._channels = {
            topic.name: self._writer.register_channel(
                topic.name,
                "cdr",
                schemas[topic.type],
                {"offered_qos_profiles": json.dumps(topic.qos), "topic_type_hash": topic.type_hash},
            )
            for topic in topics
        }
        (folder / "cell.yaml").write_text(yaml_text(cell), encoding="utf-8")
        self._counts: Counter[str] = Counter()
        self._span_ns, self._flushed_s = (0, 0), time.monotonic()
        self._describe()

    def write(self, topic: str, time_ns: int, data: bytes) -> None:
        self._writer.add_message(self._channels[topic], time_ns, data, time_ns)
        self._counts[topic] += 1
        self._span_ns = (min(self._span_ns[0] or time_ns, time_ns), max(self._span_ns[1], time_ns))

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_s >= FLUSH_S:
            self._writer.flush()
            self._file.flush()
            self._flushed_s = time.monotonic()

    def close(self) -> None:
        with self._file:
            self._writer.finish()
            self._file.flush()
            os.fsync(self._file.fileno())
        self._describe()

    def _describe(self) -> None:
        span = {
            "starting_time": {"nanoseconds_since_epoch": self._span_ns[0]},
            "duration": {"nanoseconds": self._span_ns[1] - self._span_ns[0]},
            "message_count": self._counts.total(),
        }
        topics = [
            {
                "topic_metadata": {
                    "name": topic.name,
                    "type": topic.type,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": topic.qos,
                    "type_description_hash": topic.type_hash,
                },
                "message_count": self._counts[topic.name],
            }
            for topic in self._topics
        ]
        information = {"version": 9, "storage_identifier": "mcap", **span, "topics_with_message_count": topics}
        information |= {"compression_format": "", "compression_mode": "", "relative_file_paths": [self._path.name]}
        information |= {
            "files": [{"path": self._path.name, **json.loads(json.dumps(span))}],
            "custom_data": None,
            "ros_distro": "jazzy",
        }
        partial = self._folder / "metadata.yaml.partial"
        partial.write_text(yaml_text({"rosbag2_bagfile_information": information}), encoding="utf-8")
        partial.replace(self._folder / "metadata.yaml")
