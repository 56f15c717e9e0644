"""Turns the batches of a typed file, Parquet or Feather, into chunks of a steady size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tfbackend.data import nested, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import Chunk, ReadContext

MAX_ROWS = 1 << 18
# A dictionary hides how large its rows are, so only this many are unpacked at a time.
PIECE_ROWS = 2048

_PANDAS_INDEX = "__index_level_0__"


def size_of(rows: pa.RecordBatch) -> int:
    """The bytes that some rows take."""
    try:
        return rows.nbytes
    except pa.ArrowTypeError:  # pyarrow 21 cannot measure views, in which Polars saves text.
        return sum(nested.plain(column).nbytes for column in rows.columns)


def rows_to_a_chunk(rows: int, size: int) -> int:
    """How many rows fill a chunk, if that many take that many bytes."""
    return int(np.clip(limits.CHUNK_BYTES * rows // (size + 1), 1, MAX_ROWS))


def chunks(
    pieces: Iterable[pa.RecordBatch], chunk_rows: int, first_row: int, context: ReadContext
) -> Iterator[Chunk]:
    """Joins small batches into chunks of `chunk_rows`, or of fewer where the rows are large."""
    source = Source(context.file.name, "row")
    if not context.as_given:
        pieces = (_stored(piece, context) for piece in pieces)
    for group in _grouped(pieces, chunk_rows, 2 * context.chunk_bytes):
        rows = group[0] if len(group) == 1 else pa.concat_batches(group)
        yield Chunk(rows, np.arange(first_row, first_row + len(rows)), source)
        first_row += len(rows)


def without_rows(schema: pa.Schema, context: ReadContext) -> Iterator[Chunk]:
    """What a file with no rows gives."""
    if context.as_given and schema.names:
        rows = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema)
        yield Chunk(rows, np.arange(0), Source(context.file.name, "row"))


def _stored(piece: pa.RecordBatch, context: ReadContext) -> pa.RecordBatch:
    key = context.options.label_column or context.options.client_column
    return context.batch(
        column
        for name, array in zip(piece.schema.names, piece.columns, strict=True)
        if name != _PANDAS_INDEX
        for column in schemas.stored_columns(name, array, key)
    )


def _grouped(
    pieces: Iterable[pa.RecordBatch], chunk_rows: int, max_bytes: int
) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    rows = size = 0
    for piece in pieces:
        if group and piece.schema != group[0].schema:
            yield group
            group, rows, size = [], 0, 0
        while len(piece):
            part, piece = piece.slice(0, chunk_rows - rows), piece.slice(chunk_rows - rows)
            group.append(part)
            rows, size = rows + len(part), size + size_of(part)
            if rows == chunk_rows or size > max_bytes:
                yield group
                group, rows, size = [], 0, 0
    if group:
        yield group
