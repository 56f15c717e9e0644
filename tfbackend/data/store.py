"""A client store: rows sorted by client in Arrow files, with an index of where each client lies."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import storage
from tfbackend.data import blocks, manifest, schemas
from tfbackend.graphs.columns import splits_of

Indices = Sequence[int] | np.ndarray

# In both, `end` counts the rows of all the parts, up to and including those of the entry.
CLIENT_INDEX = pa.schema({"client": schemas.TEXT, "end": pa.int64(), "bytes": pa.int64()})
BLOCK_INDEX = pa.schema(dict.fromkeys(["part", "offset", "bytes", "end"], pa.int64()))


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
        read_index = blocks.read_only_block if storage.is_local(path) else _read_remote_index
        clients = read_index(self._file(manifest.CLIENT_INDEX))
        self._ids = clients["client"]
        self._ends = clients["end"].to_numpy()
        self._bytes = clients["bytes"].to_numpy()
        layout = read_index(self._file(manifest.BLOCK_INDEX))
        self._block_places = np.column_stack([layout[name] for name in ("part", "offset", "bytes")])
        self._block_bounds = np.append(0, layout["end"].to_numpy())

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
        return blocks.read_schema(self._file(manifest.part_name(0)))

    def client_ids(self, indices: Indices | None = None) -> list[str]:
        """The ids of some clients, or of all."""
        return self.id_array(indices).to_pylist()

    def id_array(self, indices: Indices | None = None) -> pa.Array:
        """The ids of some clients, or of all, as an Arrow array."""
        return self._ids.take(self.checked(indices))

    def row_counts(self, indices: Indices | None = None) -> np.ndarray:
        """How many rows some clients have, or all."""
        chosen = self.checked(indices)
        return self._ends[chosen] - self._starts(chosen)

    def byte_counts(self, indices: Indices | None = None) -> np.ndarray:
        """About how many bytes the rows of some clients take, or of all."""
        return self._bytes[self.checked(indices)]

    def checked(self, indices: Indices | None) -> np.ndarray:
        """Checks that indices are in range and returns them as an array. `None` means all."""
        indices = range(len(self)) if indices is None else indices
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, indices.step)
        chosen = np.asarray(indices, np.int64)
        if len(chosen) and not 0 <= chosen.min() <= chosen.max() < len(self):
            raise IndexError(f"The store {self.path} has clients 0 to {len(self) - 1} only.")
        return chosen

    def rows(self, indices: Indices, columns: Sequence[str] | None = None) -> pa.RecordBatch:
        """Reads some clients' rows, client after client, from only the blocks that hold them."""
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
        if not len(wanted):
            return pa.RecordBatch.from_pylist([], self.schema).select(columns)
        cuts = np.searchsorted(wanted, self._block_bounds)
        needed = np.flatnonzero(np.diff(cuts))
        within = wanted - np.repeat(self._block_bounds[:-1], np.diff(cuts))
        starts, stops = cuts[needed], cuts[needed + 1]
        spans = np.column_stack([starts, stops, within[starts], within[stops - 1]]).tolist()
        takes_all_columns = columns == self.schema.names
        slices = []
        for block, (start, stop, first, last) in zip(self._read_blocks(needed), spans, strict=True):
            chosen = block if takes_all_columns else block.select(columns)
            if last - first + 1 == stop - start:
                slices.append(chosen.slice(first, stop - start))
            else:
                slices.append(chosen.take(within[start:stop]))
        return slices[0] if len(slices) == 1 else pa.concat_batches(slices)

    def _read_blocks(self, numbers: np.ndarray) -> Iterator[pa.RecordBatch]:
        places = self._block_places[numbers].tolist()
        for part, within in itertools.groupby(places, key=lambda place: place[0]):
            extents = [(offset, size) for _, offset, size in within]
            yield from blocks.read(self._file(manifest.part_name(part)), self.schema, extents)


# A local index is mapped, which is free. A remote one is fetched once by each process: its path
# is never used again for other contents.
_read_remote_index = functools.lru_cache(maxsize=8)(blocks.read_only_block)
