"""Reads Parquet, the one format whose files several workers can share."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tfbackend.data.readers import arrow_batches, int96, streams
from tfbackend.data.readers.read_context import Chunk, ReadContext, TableFile
from tfbackend.graphs.columns import splits_of

MAGIC = b"PAR1"

# Encodings hide how large rows are, so a first few are measured before more are asked for.
_TRIAL_ROWS = 16


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows, in the file's own types."""
    source = pa.PythonFile(stream, "r")  # Its lock lets two readers share the stream.
    file = pq.ParquetFile(source, buffer_size=1 << 20, page_checksum_verification=True)
    groups = list(context.file.row_groups or range(file.num_row_groups))
    starts = splits_of([file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)])
    trial = next(_batches(file, _TRIAL_ROWS, groups), None) if groups else None
    if trial is None:
        yield from arrow_batches.without_rows(file.schema_arrow, context)
        return
    chunk_rows = arrow_batches.rows_to_a_chunk(len(trial), arrow_batches.size_of(trial))
    pieces = _batches(file, _piece_rows(file, groups, chunk_rows), groups)
    pieces = int96.unwrapped(pieces, source, file, groups)
    yield from arrow_batches.chunks(pieces, chunk_rows, starts[groups[0]] + 1, context)


def _batches(file: pq.ParquetFile, rows: int, groups: list[int]) -> Iterator[pa.RecordBatch]:
    # Arrow cannot make a batch of two row groups if a dictionary lies within a list or a record.
    is_apart = any(map(_holds_a_dictionary, file.schema_arrow.types))
    for span in [[group] for group in groups] if is_apart else [groups]:
        yield from file.iter_batches(rows, span, use_threads=False)


def _holds_a_dictionary(kind: pa.DataType) -> bool:
    inner = [kind.field(index).type for index in range(kind.num_fields)]
    return any(pa.types.is_dictionary(each) or _holds_a_dictionary(each) for each in inner)


def _piece_rows(file: pq.ParquetFile, groups: list[int], chunk_rows: int) -> int:
    """How many rows to decode at a time: a whole chunk, unless the first rows were unusually small.

    Joining pieces changes a chunk's size in bytes, which is part of a store's fingerprint.
    """
    stated = min(
        arrow_batches.rows_to_a_chunk(group.num_rows, group.total_byte_size)
        for group in map(file.metadata.row_group, groups)
        if group.num_rows
    )
    few = min(chunk_rows, stated, arrow_batches.PIECE_ROWS)
    longer_trial = next(_batches(file, few, groups))
    measured = arrow_batches.rows_to_a_chunk(len(longer_trial), arrow_batches.size_of(longer_trial))
    return chunk_rows if chunk_rows <= 4 * min(stated, measured) else min(few, measured)


def divide(file: TableFile, task_bytes: int) -> list[TableFile]:
    """Splits a large Parquet file into ranges of row groups. Any other file stays whole."""
    if file.size <= task_bytes:
        return [file]
    try:
        with streams.stored(file.path) as stream:
            groups = pq.ParquetFile(stream).num_row_groups if stream.read(4) == MAGIC else 0
    except (PermissionError, FileNotFoundError):
        return [file]  # Reading it will say so.
    except (OSError, pa.ArrowInvalid) as error:
        if streams.is_storage_failure(error):
            raise  # To go on would give other tasks, and so perhaps another store.
        return [file]  # Reading it will report the damage.
    if groups < 2:
        return [file]
    step = max(1, groups * task_bytes // file.size)
    spans = [range(start, min(start + step, groups)) for start in range(0, groups, step)]
    return [
        dataclasses.replace(file, row_groups=list(span), size=file.size * len(span) // groups)
        for span in spans
    ]
