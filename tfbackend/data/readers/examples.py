"""`tf.train.Example` records, from TFRecord files and TFF's SQLite datasets, without TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import itertools
import pathlib
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tfbackend import storage
from tfbackend.data import names, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import reading as limits
from tfbackend.data.readers.reading import Chunk, Reading

SQL_CLIENT_COLUMN = "client_id"

_Proto = descriptor_pb2.FieldDescriptorProto
# The kinds of feature, in the order of their field numbers.
_KINDS = {
    "bytes_list": (_Proto.TYPE_BYTES, schemas.BYTES),
    "float_list": (_Proto.TYPE_FLOAT, pa.float32()),
    "int64_list": (_Proto.TYPE_INT64, pa.int64()),
}
_RECORD_HEADER = struct.Struct("<QI")  # A length, and the checksum of that length.


def is_tfrecord(head: bytes) -> bool:
    """Whether a file's first bytes are a record's header."""
    if len(head) < _RECORD_HEADER.size:
        return False
    return _RECORD_HEADER.unpack_from(head)[1] == _checksum(head[:8])


def read_tfrecord(stream: BinaryIO, reading: Reading) -> Iterator[Chunk]:
    """A row for each record, with a column of lists for each feature."""
    source = Source(reading.file.name, "record")
    for group in _in_chunks(_records(stream, reading)):
        numbers, records = zip(*group, strict=True)
        rows = reading.batch(_features(numbers, records, reading))
        yield Chunk(rows, np.array(numbers), source)


def read_sqlite(stream: BinaryIO, reading: Reading) -> Iterator[Chunk]:
    """As `read_tfrecord`, for one split of the `examples` table. Records are known by row id."""
    source = Source(reading.file.name, "record")
    try:
        with _connected(stream, reading.file.path) as database:
            split = _split(database, reading)
            found = database.execute(
                "SELECT rowid, serialized_example_proto, CAST(client_id AS TEXT) FROM examples "
                "WHERE split_name IS ? ORDER BY rowid",
                [split],
            )
            for group in _in_chunks(found):
                numbers, records, ids = zip(*group, strict=True)
                features = dict(_features(numbers, records, reading))
                if SQL_CLIENT_COLUMN in features:
                    features[f"example.{SQL_CLIENT_COLUMN}"] = features.pop(SQL_CLIENT_COLUMN)
                rows = pa.record_batch({SQL_CLIENT_COLUMN: pa.array(ids, schemas.TEXT)} | features)
                yield Chunk(rows, np.array(numbers), source, client_column=SQL_CLIENT_COLUMN)
            chosen = reading.options.client_column or SQL_CLIENT_COLUMN
            if reading.options.split is None and names.fold(chosen) == SQL_CLIENT_COLUMN:
                listed = database.execute(
                    "SELECT CAST(client_id AS TEXT) FROM client_metadata "
                    "WHERE split_name IS ? AND num_examples = 0",
                    [split],
                )
                reading.empty_clients += [client for (client,) in listed]
    except sqlite3.Error as error:
        raise reading.error(
            f"it is not an SQLite dataset as TFF writes them ({error}). "
            "Export another database's table as CSV or Parquet."
        ) from None


@contextlib.contextmanager
def _connected(stream: BinaryIO, path: str) -> Iterator[sqlite3.Connection]:
    with contextlib.ExitStack() as stack:
        if not (storage.is_local(path) and _is_uncompressed(path)):
            path = storage.join(stack.enter_context(tempfile.TemporaryDirectory()), "copy")
            with storage.open_write(path) as copy:
                shutil.copyfileobj(stream, copy)
        address = f"{pathlib.Path(path).as_uri()}?mode=ro"
        yield stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))


def _is_uncompressed(path: str) -> bool:
    with storage.open_read(path) as stream:
        return stream.read(6) == b"SQLite"


def _split(database: sqlite3.Connection, reading: Reading) -> str | None:
    splits = sorted(
        name for (name,) in database.execute("SELECT DISTINCT split_name FROM examples")
    )
    wanted = reading.options.sql_split
    if wanted is None and len(splits) <= 1:
        return splits[0] if splits else None
    if wanted not in splits:
        raise reading.error(
            f"it has the splits {names.listed(splits)}. Choose one with --sql_split."
        )
    return wanted


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _records(stream: BinaryIO, reading: Reading) -> Iterator[tuple[int, bytes]]:
    damaged = "the record is cut short or fails its checksum. Write the file again."
    for number in itertools.count(1):
        head = stream.read(_RECORD_HEADER.size)
        if not head:
            return
        if not is_tfrecord(head):
            raise reading.error(damaged, number, "record")
        length, _ = _RECORD_HEADER.unpack(head)
        if length > limits.MAX_ROW_BYTES:
            raise reading.too_large(number, "record")
        record = stream.read(length)
        if stream.read(4) != struct.pack("<I", _checksum(record)):
            raise reading.error(damaged, number, "record")
        yield number, record


def _in_chunks(rows: Iterable[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """Groups rows whose second item is a record."""
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += len(row[1] or b"") + 64
        if size >= limits.CHUNK_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _features(
    numbers: Iterable[int], records: tuple[bytes, ...], reading: Reading
) -> Iterator[tuple[str, pa.Array]]:
    kinds: dict[str, str] = {}
    columns: dict[str, list[Any]] = {}
    for row, (number, record) in enumerate(zip(numbers, records, strict=True)):
        try:
            entries = _example_class().FromString(record).features.feature
        except (message.DecodeError, TypeError):
            entries = ()
        if not entries:
            raise reading.error("it is not a tf.train.Example with features.", number, "record")
        for entry in entries:
            name, kind = entry.key, entry.value.WhichOneof("kind")
            if name not in columns:
                columns[name] = [None] * len(records)
            if kind is not None and kinds.setdefault(name, kind) != kind:
                problem = f"the feature {name!r} is a {kind} here, and a {kinds[name]} earlier."
                raise reading.error(problem, number, "record")
            columns[name][row] = [] if kind is None else getattr(entry.value, kind).value[:]
    for name in sorted(columns):  # A map's order is arbitrary.
        item_type = _KINDS[kinds[name]][1] if name in kinds else pa.null()
        yield name.strip(), pa.array(columns[name], pa.large_list(item_type))


@functools.cache
def _example_class() -> Any:
    """A message with the wire format of `tf.train.Example`, in a pool of its own."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    one, many, nested = _Proto.LABEL_OPTIONAL, _Proto.LABEL_REPEATED, _Proto.TYPE_MESSAGE
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, (kind, (item_type, _)) in enumerate(_KINDS.items(), 1):
        holder = file.message_type.add(name=kind.title())
        holder.field.add(name="value", number=1, label=many, type=item_type)
        feature.field.add(
            name=kind, number=number, label=one, type=nested, type_name=holder.name, oneof_index=0
        )
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, label=one, type=_Proto.TYPE_STRING)
    entry.field.add(name="value", number=2, label=one, type=nested, type_name="Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, label=many, type=nested, type_name="Entry")
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, label=one, type=nested, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
