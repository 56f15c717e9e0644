"""Arrow IPC files of small record batches, or blocks, of which a reader fetches only some."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import pyarrow as pa

from tfbackend import errors, storage

# Where a block starts in its file, and its size in bytes.
Extent = tuple[int, int]

_BLOCK_BYTES = 256 << 10
# A block costs time for each of its columns, so a wide table gets larger ones.
_COLUMN_BYTES = 8 << 10


def rows_per_block(rows: pa.RecordBatch) -> int:
    """How many of these rows make a block of a good size."""
    target = max(_BLOCK_BYTES, _COLUMN_BYTES * rows.num_columns)
    return max(1, rows.num_rows * target // max(1, rows.nbytes))


def cut(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    """The rows as blocks that share their memory."""
    step = rows_per_block(rows)
    return [rows.slice(start, step) for start in range(0, rows.num_rows, step)]


def write(
    path: str, schema: pa.Schema, blocks: list[pa.RecordBatch], durable: bool = False
) -> list[Extent]:
    """Writes blocks uncompressed, so that reading them copies and decodes nothing."""
    extents = []
    with storage.open_write(path, durable) as stream:
        sink = pa.PythonFile(stream, "w")
        with pa.ipc.new_file(sink, schema) as writer:
            for block in blocks:
                writer.write_batch(block)
                size = pa.ipc.get_record_batch_size(block)
                extents.append((sink.tell() - size, size))
    return extents


def read(path: str, schema: pa.Schema, extents: Iterable[Extent]) -> Iterator[pa.RecordBatch]:
    """Some blocks of a file. Arrow's own reader would first spend a millisecond on its footer."""
    with _opened(path) as source:
        for start, size in extents:
            source.seek(start)
            yield pa.ipc.read_record_batch(source.read_buffer(size), schema)


def read_schema(path: str) -> pa.Schema:
    """The columns of a file's blocks."""
    with _opened(path) as source:
        return pa.ipc.open_file(source).schema


def read_only_block(path: str) -> pa.RecordBatch:
    """All the rows of a file that has one block."""
    with _opened(path) as source:
        return pa.ipc.open_file(source).get_batch(0)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pa.NativeFile]:
    """A local file is mapped for as long as a block of it lives.

    Mapped pages count as the process's memory, so no file is kept open between reads.
    """
    try:
        is_local = storage.is_local(path)
        with (
            pa.memory_map(path) if is_local else pa.PythonFile(storage.open_read(path), "r") as file
        ):
            yield file
    except (OSError, EOFError, pa.ArrowInvalid) as error:
        raise errors.InputError(
            f"The store's file {path} is missing or damaged ({error}). Partition the tables again."
        ) from error
