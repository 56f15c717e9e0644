"""Arrow IPC files of small record batches, or blocks, of which a reader fetches only some."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import google_crc32c
import pyarrow as pa

from tfbackend import errors, storage

# Where a block starts in its file, its size in bytes, and its CRC-32C, which version 1 lacks.
Extent = tuple[int, int, int | None]

_BLOCK_BYTES = 256 << 10  # Stores' fingerprints depend on it, and on `_COLUMN_BYTES`.
# A block is checked whole, so small clients get smaller ones.
_MIN_BLOCK_BYTES = 32 << 10
_CLIENTS_IN_A_BLOCK = 4
# A block costs time for each of its columns, so a wide table gets larger ones.
_COLUMN_BYTES = 8 << 10
_MAGIC_BYTES = 8


def rows_per_block(rows: pa.RecordBatch, clients: int) -> int:
    """How many of these rows make a block of a good size."""
    by_clients = min(_CLIENTS_IN_A_BLOCK * rows.nbytes // max(1, clients), _BLOCK_BYTES)
    target = max(by_clients, _MIN_BLOCK_BYTES, _COLUMN_BYTES * rows.num_columns)
    return max(1, rows.num_rows * target // max(1, rows.nbytes))


def cut(rows: pa.RecordBatch, clients: int = 1) -> list[pa.RecordBatch]:
    """The rows of that many clients as blocks that share their memory."""
    step = rows_per_block(rows, clients)
    return [rows.slice(start, step) for start in range(0, rows.num_rows, step)]


def write(
    path: str, schema: pa.Schema, blocks: list[pa.RecordBatch], durable: bool = False
) -> list[Extent]:
    """Writes blocks uncompressed, so that reading them copies and decodes nothing."""
    extents: list[Extent] = []
    with storage.open_write(path, durable) as stream:
        recorder = _Recorder(stream)
        sink = pa.PythonFile(recorder, "w")
        with pa.ipc.new_file(sink, schema) as writer:
            for block in blocks:
                writer.write_batch(block)
                size = pa.ipc.get_record_batch_size(block)
                extents.append((sink.tell() - size, size, recorder.checksum_of_last(size)))
    return extents


def read(
    path: str, schema: pa.Schema, extents: Iterable[Extent], columns: list[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Some blocks of a file. Arrow's own reader would first spend a millisecond on its footer."""
    with _opened(path) as source:
        for start, size, checksum in extents:
            source.seek(start)
            data = _checked(source.read_buffer(size), checksum)
            block = pa.ipc.read_record_batch(data, schema)
            yield _sound(block if columns is None else block.select(columns), checksum)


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
    with _reporting_damage(path):
        data = _checked(pa.py_buffer(storage.read_bytes(path)), checksum)
        return _sound(pa.ipc.open_file(data).get_batch(0), checksum)


def read_schema(path: str) -> pa.Schema:
    """The columns of a file that has no checksum. Arrow stores them at both of its ends."""
    with _opened(path) as source:
        schema = pa.ipc.open_file(source).schema
        source.seek(_MAGIC_BYTES)
        if pa.ipc.read_schema(pa.ipc.read_message(source)) != schema:
            raise ValueError("its two lists of columns differ")
        return schema


def damaged(path: str, problem: object) -> errors.DamageError:
    """The error for a store's file."""
    return errors.DamageError(
        f"The store's file {path} is missing or damaged ({problem}). Restore it from a copy, or "
        "partition the tables again. A run writes its own store anew if that is deleted."
    )


@contextlib.contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except errors.InputError:  # Such as a filesystem that is not installed.
        raise
    except (OSError, EOFError, ValueError, MemoryError, pa.ArrowException) as error:
        raise damaged(path, error) from error


def _checked(data: pa.Buffer, checksum: int | None) -> pa.Buffer:
    if checksum is not None and google_crc32c.value(data) != checksum:
        raise ValueError("its checksum does not match")
    return data


def _sound(block: pa.RecordBatch, checksum: int | None) -> pa.RecordBatch:
    """Arrow trusts a block's offsets, and one that is out of bounds would kill the process."""
    if checksum is None:
        block.validate(full=True)
    return block


@contextlib.contextmanager
def _opened(path: str) -> Iterator[pa.NativeFile]:
    """A local file is mapped for as long as a block of it lives.

    Mapped pages count as the process's memory, so no file is kept open between reads.
    """
    is_local = storage.is_local(path)
    with (
        _reporting_damage(path),
        pa.memory_map(path) if is_local else pa.PythonFile(storage.open_read(path), "r") as file,
    ):
        yield file


class _Recorder(io.RawIOBase):
    """Passes writes on to a stream, and keeps them until their checksum is asked for."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._recent = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._recent += data
        return self._stream.write(data)

    def checksum_of_last(self, size: int) -> int:
        recent, self._recent = self._recent, bytearray()
        return google_crc32c.value(pa.py_buffer(recent)[-size:])
