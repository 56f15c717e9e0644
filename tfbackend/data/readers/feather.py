"""Reads Feather, which is Arrow's IPC format, as a file or as a stream."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from tfbackend.data.readers import arrow_batches
from tfbackend.data.readers.read_context import Chunk, ReadContext

_FILE_MAGIC = b"ARROW1\0\0"
MAGICS = (_FILE_MAGIC, b"\xff\xff\xff\xff")


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows, in the file's own types."""
    return arrow_batches.chunks(_pieces(stream), arrow_batches.MAX_ROWS, 1, context)


def _pieces(stream: BinaryIO) -> Iterator[pa.RecordBatch]:
    for batch in _batches(stream):
        batch.validate(full=True)  # The format has no checksums, and Arrow trusts its offsets.
        size = arrow_batches.size_of(batch)
        step = min(arrow_batches.PIECE_ROWS, arrow_batches.rows_to_a_chunk(len(batch), size))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _batches(stream: BinaryIO) -> Iterator[pa.RecordBatch]:
    is_file = stream.read(len(_FILE_MAGIC)) == _FILE_MAGIC
    stream.seek(0)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    if is_file:
        file = pa.ipc.open_file(stream, options=options)
        yield from map(file.get_batch, range(file.num_record_batches))
    else:
        yield from pa.ipc.open_stream(stream, options=options)
        if stream.read(1):
            raise pa.ArrowInvalid("more follows the end of its stream")
