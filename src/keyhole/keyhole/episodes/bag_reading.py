"""The messages of a rosbag2 recording, MCAP or sqlite3, whole or cut off."""

import io
import re
import sqlite3
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader, get_chunk_data_stream
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from keyhole.episodes.bag_writing import PROVENANCE, VERSION
from keyhole.errors import InputError

BATCH = 20_000
MAX_RECORD_BYTES = 512_000_000
_RECORD, _MESSAGE_HEAD = struct.Struct("<BQ"), struct.Struct("<HIQQ")

Batch = tuple[str, list[int], list[bytes]]  # a topic, when its messages were logged [ns], and their CDR


class _Reader(StreamReader):
    def _read_record(self, opcode: int, length: int) -> Any:
        """Skips the messages' indexes as if their kind were unknown. Parsing them is half of the reading."""
        return super()._read_record(0 if opcode == Opcode.MESSAGE_INDEX else opcode, length)


class Bag:
    """`types`, `provenance` and `cut_off` fill in as `batches` is read."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such bag")
        folder = path / "bag" if (path / "bag").is_dir() else path.parent if path.name == "metadata.yaml" else path
        found = [
            f for f in (folder.iterdir() if folder.is_dir() else [folder]) if f.suffix.lower() in (".mcap", ".db3")
        ]
        if not found:
            raise InputError(f"{path}: not a ROS 2 bag: expected .mcap or .db3 files, or a folder of them")
        self.path, self.files = path, sorted(found, key=lambda f: [int(n) for n in re.findall(r"\d+", f.stem)])
        self.types: dict[str, str] = {}
        self.provenance: dict[str, str] = {}
        self.cut_off = False
        self._store, self.definitions = get_typestore(Stores.ROS2_JAZZY), dict[str, str]()

    def decode(self, topic: str, data: bytes) -> Any:
        kind = self.types[topic]
        try:
            if kind not in self._store.fielddefs:
                found = get_types_from_msg(self.definitions[kind], kind)
                self._store.register({name: found[name] for name in found if name not in self._store.fielddefs})
            return self._store.deserialize_cdr(data, kind)
        except Exception as error:  # the decoder raises whatever it meets in damaged bytes
            raise InputError(f"{self.path}: a {kind} on {topic} cannot be decoded: {error!r}") from None

    def batches(self, wanted: Callable[[str, str], bool], size: int = BATCH) -> Iterator[Batch]:
        """The messages of each topic whose name and type are `wanted`, in order."""
        pending: dict[str, tuple[list[int], list[bytes]]] = defaultdict(lambda: ([], []))
        for file in self.files:
            read = self._read_mcap if file.suffix.lower() == ".mcap" else self._read_sqlite
            for topic, time_ns, data in read(file, wanted):
                times_ns, messages = pending[topic]
                times_ns.append(time_ns)
                messages.append(data)
                if len(messages) == size:
                    yield topic, *pending.pop(topic)
        for topic, (times_ns, messages) in pending.items():
            yield topic, times_ns, messages

    def _read_sqlite(self, file: Path, wanted: Callable[[str, str], bool]) -> Iterator[tuple[str, int, bytes]]:
        try:
            with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as database:
                topics = database.execute("SELECT id, name, type FROM topics").fetchall()
                self.types |= {name: kind for _, name, kind in topics}
                if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'").fetchone():
                    self.definitions |= database.execute(
                        "SELECT topic_type, encoded_message_definition FROM message_definitions"
                    )
                names = {key: name for key, name, kind in topics if wanted(name, kind)}
                marks = ",".join("?" * len(names))
                query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({marks}) ORDER BY id"
                for key, time_ns, data in database.execute(query, list(names)):
                    yield names[key], time_ns, data
        except sqlite3.Error as error:
            raise InputError(f"{file}: not a readable sqlite3 bag: {error}") from None

    def _read_mcap(self, file: Path, wanted: Callable[[str, str], bool]) -> Iterator[tuple[str, int, bytes]]:
        schemas: dict[int, str] = {}
        names: dict[int, str] = {}

        def learn(record: Any) -> None:
            if isinstance(record, records.Schema):
                schemas[record.id], self.definitions[record.name] = record.name, record.data.decode()
            elif isinstance(record, records.Channel):
                kind = self.types[record.topic] = schemas.get(record.schema_id, "")
                if wanted(record.topic, kind):
                    names[record.id] = record.topic
            elif isinstance(record, records.Metadata) and record.name == PROVENANCE:
                self.provenance = record.metadata
                if record.metadata.get("version") != str(VERSION):
                    raise InputError(f"{file}: this Keyhole reads its bags of version {VERSION} only; upgrade it")

        for record in self._records(file):
            if isinstance(record, records.Message) and record.channel_id in names:
                yield names[record.channel_id], record.log_time, record.data
            elif isinstance(record, bytes):
                # A chunk. The library builds an object for each message in it, which is ten times slower.
                at, message = 0, int(Opcode.MESSAGE)
                while at < len(record):
                    opcode, length = _RECORD.unpack_from(record, at)
                    body, at = at + _RECORD.size, at + _RECORD.size + length
                    if opcode == message:
                        channel, _, time_ns, _ = _MESSAGE_HEAD.unpack_from(record, body)
                        if channel in names:
                            yield names[channel], time_ns, record[body + _MESSAGE_HEAD.size : at]
                    elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
                        kind = records.Schema if opcode == Opcode.SCHEMA else records.Channel
                        learn(kind.read(ReadDataStream(io.BytesIO(record[body:at]))))
            else:
                learn(record)

    def _records(self, file: Path) -> Iterator[Any]:
        """The file's records, with each chunk as its bytes. One that the end of the file cuts short is left out."""
        with file.open("rb") as stream:
            try:
                for record in _Reader(stream, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES).records:
                    if isinstance(record, records.Chunk):
                        if record.uncompressed_size > MAX_RECORD_BYTES:
                            raise McapError(f"a chunk is over the limit of {MAX_RECORD_BYTES // 10**6} MB")
                        chunk, length = get_chunk_data_stream(record, validate_crc=True)
                        yield chunk.read(length)
                    else:
                        yield record
            except Exception as error:  # from the reader, a decompressor or a checksum
                if stream.read(1) or not self.types:
                    raise InputError(
                        f"{file}: not a readable MCAP file: {str(error) or type(error).__name__}"
                    ) from None
                self.cut_off = True
