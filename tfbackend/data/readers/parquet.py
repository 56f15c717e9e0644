"""Reads Parquet, the one format whose files several workers can share."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tfbackend import storage
from tfbackend.data.readers import arrow_batches
from tfbackend.data.readers.read_context import Chunk, ReadContext, TableFile
from tfbackend.graphs.columns import splits_of

MAGIC = b"PAR1"

# Encodings hide how large rows are, so a first few are measured before more are asked for.
_TRIAL_ROWS = 16


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows, in the file's own types."""
    file = pq.ParquetFile(stream, buffer_size=1 << 20, page_checksum_verification=True)
    groups = list(context.file.row_groups or range(file.num_row_groups))
    starts = splits_of([file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)])
    trial = (
        next(file.iter_batches(_TRIAL_ROWS, groups, use_threads=False), None) if groups else None
    )
    if trial is None:
        yield from arrow_batches.without_rows(file.schema_arrow, context)
        return
    chunk_rows = arrow_batches.rows_to_a_chunk(len(trial), trial.nbytes)
    # The first rows may be small ones, so the sizes that the row groups state count too.
    stated = [
        arrow_batches.rows_to_a_chunk(group.num_rows, group.total_byte_size)
        for group in map(file.metadata.row_group, groups)
        if group.num_rows
    ]
    piece_rows = min(chunk_rows, arrow_batches.PIECE_ROWS, *stated)
    pieces = file.iter_batches(piece_rows, groups, use_threads=False)
    yield from arrow_batches.chunks(pieces, chunk_rows, starts[groups[0]] + 1, context)


def divide(file: TableFile, task_bytes: int) -> list[TableFile]:
    """Splits a large Parquet file into ranges of row groups. Any other file stays whole."""
    if file.size <= task_bytes:
        return [file]
    try:
        with storage.open_read(file.path) as stream:
            groups = pq.ParquetFile(stream).num_row_groups if stream.read(4) == MAGIC else 0
    except (OSError, pa.ArrowInvalid):
        return [file]  # Reading it will report the fault.
    if groups < 2:
        return [file]
    step = max(1, groups * task_bytes // file.size)
    spans = [range(start, min(start + step, groups)) for start in range(0, groups, step)]
    return [
        dataclasses.replace(file, row_groups=list(span), size=file.size * len(span) // groups)
        for span in spans
    ]
