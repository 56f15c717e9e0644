"""An index: entries in order of key, one for each of some clients, in an Arrow file.

The file's name is `ROUND-TOKEN-CHECKSUM.arrow`. It is read whole, once for each process.
"""

from __future__ import annotations

import functools
import threading
import uuid
import weakref
import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfbackend import storage
from tfbackend.rounds.client_state import value_files


class Index:
    """Entries that can be searched. Threads may share it."""

    def __init__(self, entries: pa.Table) -> None:
        self.entries = entries
        self._keys = _keys(entries)

    @classmethod
    def of(cls, tables: Sequence[pa.Table]) -> Index:
        """The index of entries in any order. A client's last one counts."""
        entries = pa.concat_tables(tables).combine_chunks()
        _, from_the_end = np.unique(_keys(entries)[::-1], return_index=True)
        entries = entries.take(len(entries) - 1 - from_the_end)
        # Files that no entry needs any more must leave the dictionary too.
        names, file_of = value_files.files_of(entries)
        used, file_of = np.unique(file_of, return_inverse=True)
        files = pa.DictionaryArray.from_arrays(file_of.astype(np.int32), [names[n] for n in used])
        return cls(entries.set_column(entries.column_names.index("file"), "file", files))

    @classmethod
    def read(cls, path: str) -> Index:
        """Reads and checks a file. Raises `DamageError`."""
        try:
            data = storage.read_bytes(path)
        except FileNotFoundError:
            raise value_files.damage(path, "is missing") from None
        if not path.endswith(f"-{zlib.crc32(data):08x}.arrow"):
            raise value_files.damage(path, "is damaged: its checksum does not match")
        return cls(from_bytes(data))

    def write(self, folder: str, number: int) -> str:
        """Stores the index as a new file of that round, and returns the file's name."""
        data = to_bytes(self.entries).data
        name = f"{number:06d}-{uuid.uuid4().hex}-{zlib.crc32(data):08x}.arrow"
        storage.write_pieces(storage.join(folder, name), [data], durable=True)
        return name

    def __len__(self) -> int:
        return len(self._keys)

    @functools.cached_property
    def files(self) -> list[str]:
        """The names of the files that hold its records."""
        return value_files.files_of(self.entries)[0]

    def search(self, keys: np.ndarray) -> tuple[np.ndarray, pa.Table]:
        """Which of the keys it has, and the entries of those."""
        rows = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        is_found = self._keys[rows] == keys
        return is_found, self.entries.take(rows[is_found])


_in_use: weakref.WeakValueDictionary[str, Index] = weakref.WeakValueDictionary()
_lock = threading.Lock()  # Two copies would leave the one that is kept unknown to the next round.


def load(path: str) -> Index:
    """As `Index.read`, unless this process still has the index. No file ever changes."""
    with _lock:
        index = _in_use.get(path)
        if index is None:
            index = _in_use[path] = Index.read(path)
        return index


def to_bytes(entries: pa.Table) -> np.ndarray:
    """Entries as the bytes of an Arrow file."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, value_files.ENTRIES) as writer:
        writer.write_table(entries)
    return np.frombuffer(sink.getvalue(), np.uint8)


def from_bytes(data: bytes | np.ndarray) -> pa.Table:
    """The inverse of `to_bytes`, sharing its memory."""
    return pa.ipc.open_file(pa.py_buffer(data)).read_all()


def _keys(entries: pa.Table) -> np.ndarray:
    [keys] = entries["key"].chunks
    start = keys.offset * value_files.KEY.itemsize
    return np.frombuffer(keys.buffers()[1], value_files.KEY, len(keys), start)
