"""`tf.train.Example` records as columns, without TensorFlow."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from tfbackend.data import schemas
from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import ReadContext

_Proto = descriptor_pb2.FieldDescriptorProto
# The kinds of feature, in the order of their field numbers.
_KINDS = {
    "bytes_list": (_Proto.TYPE_BYTES, schemas.BYTES),
    "float_list": (_Proto.TYPE_FLOAT, pa.float32()),
    "int64_list": (_Proto.TYPE_INT64, pa.int64()),
}


def in_chunks(rows: Iterable[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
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


def features(
    numbers: Iterable[int], records: tuple[bytes, ...], context: ReadContext
) -> Iterator[tuple[str, pa.Array]]:
    """A column of lists for each feature. It is empty where a record lacks the feature."""
    kinds: dict[str, str] = {}
    columns: dict[str, list[Any]] = {}
    for row, (number, record) in enumerate(zip(numbers, records, strict=True)):
        try:
            entries = _example_class().FromString(record).features.feature
        except (message.DecodeError, TypeError):
            entries = ()
        if not entries:
            raise context.error("it is not a tf.train.Example with features.", number, "record")
        for entry in entries:
            name, kind = entry.key, entry.value.WhichOneof("kind")
            if name not in columns:
                columns[name] = [None] * len(records)
            if kind is not None and kinds.setdefault(name, kind) != kind:
                problem = f"the feature {name!r} is a {kind} here, and a {kinds[name]} earlier."
                raise context.error(problem, number, "record")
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
    entries = file.message_type.add(name="Features")
    entries.field.add(name="feature", number=1, label=many, type=nested, type_name="Entry")
    example = file.message_type.add(name="Example")
    example.field.add(name="features", number=1, label=one, type=nested, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
