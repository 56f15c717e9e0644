"""Reads Parquet, the one format whose files several workers can share."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfbackend import storage
from tfbackend.data import schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import Chunk, ReadContext, TableFile
from tfbackend.graphs.columns import splits_of

MAGIC = b"PAR1"

# Encodings hide how large rows are, so a first few are measured before more are asked for.
_TRIAL_ROWS = 16
_MAX_ROWS = 1 << 18
_PANDAS_INDEX = "__index_level_0__"


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows, in the file's own types."""
    source = Source(context.file.name, "row")
    file = pq.ParquetFile(stream, buffer_size=1 << 20, page_checksum_verification=True)
    groups = list(context.file.row_groups or range(file.num_row_groups))
    starts = splits_of([file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)])
    trial = (
        next(file.iter_batches(_TRIAL_ROWS, groups, use_threads=False), None) if groups else None
    )
    if trial is None:
        return
    batch_rows = int(np.clip(limits.CHUNK_BYTES * len(trial) // (trial.nbytes + 1), 1, _MAX_ROWS))
    number = starts[groups[0]] + 1
    for batch in file.iter_batches(batch_rows, groups, use_threads=False):
        rows = context.batch(
            column
            for name, array in zip(batch.schema.names, batch.columns, strict=True)
            if name != _PANDAS_INDEX
            for column in schemas.stored_columns(name, array)
        )
        yield Chunk(rows, np.arange(number, number + len(batch)), source)
        number += len(batch)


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
