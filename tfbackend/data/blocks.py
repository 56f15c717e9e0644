"""Arrow IPC files of small record batches, or blocks, of which a reader fetches only some."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator, Sequence

import google_crc32c
import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import fetching

# Where a block starts in its file, its size in bytes, and its CRC-32C, which version 1 lacks.
Extent = tuple[int, int, int | None]

# A full block. It costs time for each of its columns, so a wide table gets larger ones. Stores'
# fingerprints depend on both figures.
_BLOCK_BYTES = 256 << 10
_COLUMN_BYTES = 8 << 10
# The same for a block that small clients share. It is read whole, for any one of them. On a disk
# the time that each block takes counts for more, and in a bucket the bytes.
_SHARED_ON_DISK = 32 << 10, 8 << 10
_SHARED_IN_BUCKET = 2 << 10, 96

# An Arrow file starts with its magic, a marker and the length of its schema. It ends with the
# length of its footer, and the magic.
_MAGIC_BYTES, _HEAD_BYTES, _TAIL_BYTES = 8, 16, 10
# What Arrow raises for wrong bytes in memory.
_MALFORMED = (OSError, EOFError, ValueError, MemoryError, pa.ArrowException)


def rows_per_block(rows: pa.RecordBatch) -> int:
    """How many of these rows make a full block."""
    target = max(_BLOCK_BYTES, _COLUMN_BYTES * rows.num_columns)
    return max(1, rows.num_rows * target // max(1, rows.nbytes))


def cut(rows: pa.RecordBatch) -> list[pa.RecordBatch]:
    """The rows as full blocks that share their memory."""
    step = rows_per_block(rows)
    return [rows.slice(start, step) for start in range(0, rows.num_rows, step)]


def cuts_between_clients(
    rows: pa.RecordBatch, row_bounds: np.ndarray, byte_bounds: np.ndarray, is_local: bool
) -> list[int]:
    """The bounds of blocks that hold one client, a part of a large one, or several small ones.

    The arrays say where each client starts and the last ends, in rows and in bytes.
    """
    least, per_column = _SHARED_ON_DISK if is_local else _SHARED_IN_BUCKET
    shared_bytes, step = max(least, per_column * rows.num_columns), rows_per_block(rows)
    cuts: list[int] = []
    client = 0
    while client < len(row_bounds) - 1:
        fitting = byte_bounds.searchsorted(byte_bounds[client] + shared_bytes, "right") - 1
        stop = max(int(fitting), client + 1)
        cuts += range(row_bounds[client], row_bounds[stop], step)
        client = stop
    return [*cuts, rows.num_rows]


def write(
    path: str, schema: pa.Schema, blocks: Iterable[pa.RecordBatch], durable: bool = False
) -> list[Extent]:
    """Writes blocks uncompressed, so that reading them copies and decodes nothing."""
    extents: list[Extent] = []
    held = io.BytesIO()  # Arrow writes each buffer apart, and a checksum needs the whole block.
    sink = pa.PythonFile(held, "w")
    with storage.open_write(path, durable) as stream:
        with pa.ipc.new_file(sink, schema) as writer:
            for block in blocks:
                writer.write_batch(block)
                data, size = held.getvalue(), pa.ipc.get_record_batch_size(block)
                extents.append((sink.tell() - size, size, google_crc32c.value(data[-size:])))
                stream.write(data)
                held.seek(0)
                held.truncate()
        stream.write(held.getvalue())
    return extents


def read(
    files: Sequence[tuple[str, Sequence[Extent]]],
    schema: pa.Schema,
    columns: list[str] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Some blocks of some files. Arrow's own reader would first spend a millisecond on a footer."""
    fetched = fetch(files)
    for path, extents in files:
        for _, _, checksum in extents:
            data = next(fetched)
            try:
                block = pa.ipc.read_record_batch(_checked(data, checksum), schema)
                block = _sound(block if columns is None else block.select(columns), checksum)
            except _MALFORMED as error:
                raise damaged(path, error) from error
            yield block


def fetch(files: Sequence[tuple[str, Sequence[Extent]]]) -> Iterator[pa.Buffer]:
    """The bytes of those blocks, unchecked.

    A local file is mapped for as long as a block of it lives. Mapped pages count as the process's
    memory, so no file is kept open between reads.
    """
    wanted = [
        fetching.Range(path, start, size)
        for path, extents in files
        if not storage.is_local(path)
        for start, size, _ in extents
    ]
    downloads = map(pa.py_buffer, fetching.ranges(wanted))
    for path, extents in files:
        with _reporting_absence(path):
            mapped = _mapped(path) if extents and storage.is_local(path) else None
            for start, size, _ in extents:
                if start < 0:
                    raise damaged(path, "a block starts before it")
                data = next(downloads) if mapped is None else mapped[start : start + size]
                if len(data) < size:
                    raise damaged(path, "it is too short")
                yield data


def write_whole(path: str, block: pa.RecordBatch) -> int:
    """Writes a file of one block. Returns the checksum of all its bytes."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, block.schema) as writer:
        writer.write_batch(block)
    data = sink.getvalue()
    storage.write_pieces(path, [memoryview(data)], durable=True)
    return google_crc32c.value(data)


def read_whole(path: str, checksum: int | None) -> pa.RecordBatch:
    """The block that `write_whole` wrote. It is not mapped, so it stays as it was checked."""
    with _reporting_absence(path):
        data = pa.py_buffer(storage.read_bytes(path))
    try:
        return _sound(pa.ipc.open_file(_checked(data, checksum)).get_batch(0), checksum)
    except _MALFORMED as error:
        raise damaged(path, error) from error


def read_schema(path: str) -> pa.Schema:
    """The columns of a file that has no checksum. Arrow stores them at both of its ends."""
    with _reporting_absence(path):
        size = storage.size(path)
        head = _edge(path, size, _HEAD_BYTES)
        head = _edge(path, size, _HEAD_BYTES + int.from_bytes(head[-4:], "little"))
        tail = _edge(path, size, -_TAIL_BYTES)
        tail = _edge(path, size, -_TAIL_BYTES - int.from_bytes(tail[:4], "little"))
    try:
        schema = pa.ipc.open_file(head + tail).schema
        if pa.ipc.read_schema(pa.py_buffer(head[_MAGIC_BYTES:])) != schema:
            raise ValueError("its two lists of columns differ")
    except _MALFORMED as error:
        raise damaged(path, error) from error
    return schema


def damaged(path: str, problem: object) -> errors.DamageError:
    """The error for a store's file."""
    return errors.DamageError(
        f"The store's file {path} is missing or damaged ({problem}). Restore it from a copy, or "
        "partition the tables again. A run writes its own store anew if that is deleted."
    )


@contextlib.contextmanager
def _reporting_absence(path: str) -> Iterator[None]:
    """Any other failure of the storage says nothing about the file, and passes as it is."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise damaged(path, error) from error


def _mapped(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


def _edge(path: str, size: int, count: int) -> bytes:
    """The first `count` bytes of a file of that size, or the last for a count below zero."""
    length = min(size, abs(count))
    return b"".join(storage.read_ranges(path, [(0 if count > 0 else size - length, length)]))


def _checked(data: pa.Buffer, checksum: int | None) -> pa.Buffer:
    if checksum is not None and google_crc32c.value(data) != checksum:
        raise ValueError("its checksum does not match")
    return data


def _sound(block: pa.RecordBatch, checksum: int | None) -> pa.RecordBatch:
    """Arrow trusts a block's offsets, and one that is out of bounds would kill the process."""
    if checksum is None:
        block.validate(full=True)
    return block
