"""A client store: rows sorted by client in Arrow files, with an index of where each client lies."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import blocks, manifest, schemas
from tfbackend.graphs.columns import splits_of

Indices = Sequence[int] | np.ndarray

# `end` is the number of rows up to and including the client's, over all the parts.
INDEX_SCHEMA = pa.schema({"client": schemas.TEXT, "end": pa.int64(), "bytes": pa.int64()})


class ClientStore:
    """Clients in order of id, each known by its index in that order. Safe to share among threads.

    Attributes:
      path: The store's folder.
      manifest: Its description.
      fingerprint: A hash of its client ids and cells.
    """

    def __init__(self, path: str, description: manifest.Manifest) -> None:
        self.path = path
        self.manifest = description
        self.fingerprint = description.fingerprint
        read_index = _read_index if storage.is_local(path) else _read_remote_index
        index = read_index(self._file(manifest.INDEX_NAME))
        self._ids = index["client"]
        self._ends = index["end"].to_numpy()
        self._bytes = index["bytes"].to_numpy()
        self._part_starts = splits_of([part.rows for part in description.parts])
        if self._part_starts[-1] != self._ends[-1]:
            raise errors.InputError(
                f"The store {path} is damaged: its index and its manifest disagree. "
                "Partition the tables again."
            )

    @classmethod
    def open(cls, path: storage.Path) -> ClientStore:
        """Opens the store in a folder."""
        folder = storage.absolute(path)
        return cls(folder, manifest.Manifest.read(folder))

    def __len__(self) -> int:
        return len(self._ends)

    @property
    def num_rows(self) -> int:
        """The rows of all clients."""
        return int(self._ends[-1])

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The columns of the rows."""
        with blocks.reading(self._file(manifest.part_name(0))) as part:
            return part.schema

    def client_ids(self, indices: Indices | None = None) -> list[str]:
        """The ids of some clients, or of all."""
        return self.id_array(indices).to_pylist()

    def id_array(self, indices: Indices | None = None) -> pa.Array:
        """As `client_ids`, with no Python object for each."""
        return self._ids.take(self.checked(indices))

    def row_counts(self, indices: Indices | None = None) -> np.ndarray:
        """How many rows some clients have, or all."""
        chosen = self.checked(indices)
        return self._ends[chosen] - self._starts(chosen)

    def byte_counts(self, indices: Indices | None = None) -> np.ndarray:
        """About how many bytes the rows of some clients take, or of all."""
        return self._bytes[self.checked(indices)]

    def checked(self, indices: Indices | None) -> np.ndarray:
        """Indices of clients as an array. `None` stands for all."""
        indices = range(len(self)) if indices is None else indices
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, indices.step)
        chosen = np.asarray(indices, np.int64)
        if len(chosen) and not 0 <= chosen.min() <= chosen.max() < len(self):
            raise IndexError(f"The store {self.path} has clients 0 to {len(self) - 1} only.")
        return chosen

    def rows(self, indices: Indices, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """The rows of some clients, client after client. Only the blocks with them are read."""
        chosen = self.checked(indices)
        counts = self.row_counts(chosen)
        offsets = splits_of(counts)
        wanted = np.arange(offsets[-1]) + np.repeat(self._starts(chosen) - offsets[:-1], counts)
        selection = self.schema.names if columns is None else list(columns)
        if np.all(chosen[1:] > chosen[:-1]):
            return self._gather(wanted, selection)
        distinct, places = np.unique(wanted, return_inverse=True)
        return self._gather(distinct, selection).take(places)

    def _starts(self, chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen > 0, self._ends[chosen - 1], 0)

    def _file(self, name: str) -> str:
        return storage.join(self.path, self.manifest.folder, name)

    def _gather(self, wanted: np.ndarray, columns: list[str]) -> pa.RecordBatch:
        """The rows at strictly increasing positions."""
        pieces: list[pa.RecordBatch] = []
        for number, within in _groups(wanted, self._part_starts):
            part = self.manifest.parts[number]
            block_starts = np.arange(0, part.rows + part.block_rows, part.block_rows)
            with blocks.reading(self._file(manifest.part_name(number))) as reader:
                for block, positions in _groups(within, block_starts):
                    pieces.append(_pick(reader.get_batch(block).select(columns), positions))
        if not pieces:
            return pa.RecordBatch.from_pylist([], self.schema).select(columns)
        return pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)


def _groups(positions: np.ndarray, bounds: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each interval of `bounds` that holds some sorted positions, with those, from its start."""
    cuts = np.searchsorted(positions, bounds).tolist()
    for number, (start, stop) in enumerate(itertools.pairwise(cuts)):
        if start < stop:
            yield number, positions[start:stop] - bounds[number]


def _pick(block: pa.RecordBatch, positions: np.ndarray) -> pa.RecordBatch:
    if positions[-1] - positions[0] + 1 == len(positions):
        return block.slice(positions[0], len(positions))
    return block.take(positions)


def _read_index(path: str) -> pa.RecordBatch:
    with blocks.reading(path) as reader:
        return reader.get_batch(0)


# A local index is mapped, which is free. A remote one is fetched once by each process: its path
# is never used again for other contents.
_read_remote_index = functools.lru_cache(maxsize=4)(_read_index)
