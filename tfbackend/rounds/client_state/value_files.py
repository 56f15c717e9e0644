"""Files of records laid end to end, and the entries that say where each client's record lies.

A file's name is `ROUND-TOKEN-BYTES.bin`. The token is random, so no attempt spoils another's file.
"""

from __future__ import annotations

import hashlib
import itertools
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import fetching
from tfbackend.graphs.columns import splits_of
from tfbackend.rounds.client_state.records import Record

KEY = np.dtype("S16")
ENTRIES = pa.schema(
    {
        "key": pa.binary(KEY.itemsize),
        "client": pa.large_string(),
        "file": pa.dictionary(pa.int32(), pa.string()),
        "offset": pa.int64(),
        "bytes": pa.int64(),
        "checksum": pa.uint32(),
    }
)

# On a disk, reading across a gap of this size costs less than another read.
_GAP_BYTES = 16 << 10

# Some files, each with the offsets of some records, in order, and their sizes.
_Wanted = Sequence[tuple[str, np.ndarray, np.ndarray]]


def keys_of(ids: Iterable[str]) -> np.ndarray:
    """A hash of each id. NumPy can search those, since they have one length."""
    digests = (hashlib.blake2b(each.encode(), digest_size=KEY.itemsize).digest() for each in ids)
    return np.frombuffer(b"".join(digests), KEY)


def write(folder: str, number: int, ids: Sequence[str], records: Sequence[Record]) -> pa.Table:
    """Stores the records of some clients as a new file of that round, and returns their entries."""
    bounds, count = splits_of(list(map(len, records))), len(ids)
    name = f"{number:06d}-{uuid.uuid4().hex}-{bounds[-1]}.bin"
    storage.write_bytes(storage.join(folder, name), b"".join(records), durable=True)
    columns = [
        pa.Array.from_buffers(ENTRIES[0].type, count, [None, pa.py_buffer(keys_of(ids))]),
        ids,
        pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [name]),
        bounds[:-1],
        np.diff(bounds),
        np.fromiter(map(zlib.crc32, records), np.uint32, count),
    ]
    return pa.table(columns, ENTRIES)


def read(folder: str, entries: pa.Table) -> list[Record]:
    """The record of each entry. Raises `DamageError`."""
    names, file_of = files_of(entries)
    offsets, sizes = (entries[column].to_numpy() for column in ("offset", "bytes"))
    order = np.lexsort((sizes, offsets, file_of))  # An empty record shares its offset.
    records: list[Any] = [None] * len(order)
    by_file = np.split(order, np.flatnonzero(np.diff(file_of[order])) + 1) if records else []
    paths = [storage.join(folder, names[file_of[rows[0]]]) for rows in by_file]
    wanted = [(path, offsets[rows], sizes[rows]) for path, rows in zip(paths, by_file, strict=True)]
    found = _from_disk(wanted) if storage.is_local(folder) else _from_bucket(wanted)
    for path, rows in zip(paths, by_file, strict=True):
        try:
            for row in rows.tolist():
                records[row] = next(found)
        except FileNotFoundError:
            raise damage(path, "is missing") from None
    checksums = np.fromiter(map(zlib.crc32, records), np.uint32, len(records))
    for row in np.flatnonzero(checksums != entries["checksum"].to_numpy()):
        problem = f"is damaged, at the state of client {entries['client'][row].as_py()!r}"
        raise damage(storage.join(folder, names[file_of[row]]), problem)
    return records


def files_of(entries: pa.Table) -> tuple[list[str], np.ndarray]:
    """Names of files, and for each entry the position of its own among them."""
    column = entries["file"].combine_chunks()
    return column.dictionary.to_pylist(), column.indices.to_numpy()


def round_of(name: str) -> int:
    """The round that wrote a file."""
    return int(name.partition("-")[0])


def size_of(name: str) -> int:
    """A file's length in bytes, as it was written."""
    return int(name.removesuffix(".bin").rpartition("-")[2])


def batches(sizes: np.ndarray, limit: int) -> Iterator[tuple[int, int]]:
    """The start and stop of runs of records that take about `limit` bytes, or have one record."""
    starts = np.flatnonzero(np.diff(splits_of(sizes)[:-1] // limit, prepend=-1))
    return itertools.pairwise([*starts.tolist(), len(sizes)])


def damage(path: str, problem: str) -> errors.DamageError:
    """The error for a file of the clients' state."""
    return errors.DamageError(f"{path} {problem}. Restore that file from a copy.")


def _from_disk(wanted: _Wanted) -> Iterator[Record]:
    """A record that its file is too short for comes out short."""
    for path, offsets, sizes in wanted:
        ends = offsets + sizes
        cuts = np.flatnonzero(offsets[1:] - ends[:-1] > _GAP_BYTES) + 1
        with storage.open_read(path) as stream:
            for first, stop in itertools.pairwise([0, *cuts.tolist(), len(offsets)]):
                base = int(offsets[first])
                stream.seek(base)
                span = memoryview(stream.read(int(ends[stop - 1]) - base))
                starts, stops = offsets[first:stop] - base, ends[first:stop] - base
                yield from map(span.__getitem__, map(slice, starts.tolist(), stops.tolist()))


def _from_bucket(wanted: _Wanted) -> Iterator[Record]:
    ranges = [
        fetching.Range(path, *record)
        for path, offsets, sizes in wanted
        for record in zip(offsets.tolist(), sizes.tolist(), strict=True)
    ]
    return fetching.ranges(ranges)
