"""Reads `tf.train.Example` records as columns, without TensorFlow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import message

from tfbackend.data import schemas
from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import ReadContext
from tfbackend.protos import example_pb2

# A feature holds floats as float32. One with this after its name has their bytes as float64.
EXACT_SUFFIX = ":float64"

_ITEM_TYPES = {"bytes_list": schemas.BYTES, "float_list": pa.float32(), "int64_list": pa.int64()}


def in_chunks(rows: Iterable[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """Groups rows into chunks, by the size of the record that is each row's second item."""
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
    """Yields a column of lists for each feature. It is null where a record lacks the feature."""
    kinds: dict[str, str] = {}
    columns: dict[str, list[Any]] = {}
    for row, (number, record) in enumerate(zip(numbers, records, strict=True)):
        try:
            entries: Sequence[Any] = example_pb2.Example.FromString(record).features.feature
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
    item_types = {name: _ITEM_TYPES[kind] for name, kind in kinds.items()}
    for name, kind in kinds.items():
        if kind == "float_list" and kinds.get(name + EXACT_SUFFIX) == "bytes_list":
            pairs = zip(columns[name], columns.pop(name + EXACT_SUFFIX), strict=True)
            columns[name], item_types[name] = [_exact(*pair) for pair in pairs], pa.float64()
    for name in sorted(columns):  # A map's order is arbitrary.
        yield name.strip(), pa.array(columns[name], pa.large_list(item_types.get(name, pa.null())))


def _exact(rounded: list[float] | None, raw: list[bytes] | None) -> list[float] | None:
    if rounded and raw and len(raw[0]) == 8 * len(rounded):
        return np.frombuffer(raw[0], "<f8").tolist()
    return rounded
