"""Arrow IPC files of small record batches, or blocks, of which a reader fetches only some."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from tfbackend import errors, storage

_BLOCK_BYTES = 256 << 10
# A block costs time for each of its columns, so a wide table gets larger ones.
_COLUMN_BYTES = 8 << 10


def rows_per_block(rows: pa.RecordBatch) -> int:
    """How many of these rows make a block of a good size."""
    target = max(_BLOCK_BYTES, _COLUMN_BYTES * rows.num_columns)
    return max(1, rows.num_rows * target // max(1, rows.nbytes))


def cut(rows: pa.RecordBatch, block_rows: int) -> list[pa.RecordBatch]:
    """The rows as blocks that share their memory."""
    return [rows.slice(start, block_rows) for start in range(0, rows.num_rows, block_rows)]


def write(path: str, schema: pa.Schema, blocks: list[pa.RecordBatch]) -> None:
    """Writes blocks uncompressed, so that reading them copies and decodes nothing."""
    with storage.open_write(path) as stream, pa.ipc.new_file(stream, schema) as writer:
        for block in blocks:
            writer.write_batch(block)


@contextlib.contextmanager
def reading(path: str) -> Iterator[pa.ipc.RecordBatchFileReader]:
    """Opens a file of blocks. They outlive the `with`, and a local file is mapped while they do.

    Mapped pages count as the process's memory, so a file is opened anew for each read.
    """
    try:
        with pa.memory_map(path) if storage.is_local(path) else storage.open_read(path) as source:
            yield pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
    except (FileNotFoundError, pa.ArrowInvalid) as error:
        raise errors.InputError(
            f"The store's file {path} is missing or damaged ({error}). Partition the tables again."
        ) from error
