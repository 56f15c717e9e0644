"""A client store: rows sorted by client in Arrow files, with an index of where each client lies."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import blocks, manifest, schemas
from tfbackend.graphs.columns import splits_of

Indices = Sequence[int] | np.ndarray

# In both, `end` counts the rows of all the parts, up to and including those of the entry.
CLIENT_INDEX = pa.schema({"client": schemas.TEXT, "end": pa.int64(), "bytes": pa.int64()})
BLOCK_INDEX = pa.schema(dict.fromkeys(["part", "offset", "bytes", "checksum", "end"], pa.int64()))
_BLOCK_INDEX_1 = BLOCK_INDEX.remove(BLOCK_INDEX.get_field_index("checksum"))

# How much of the blocks around the wanted rows a read may hold, since checking them loads them.
_SPARE_BYTES = 32 << 20


class ClientStore:
    """Clients in order of id, each known by its index in that order. Safe to share among threads.

    All that is read is checked first, and is of the rows that the store had when it was opened.
    Reading raises `DamageError`, or `RunError` once the store has been partitioned again.

    Attributes:
      path: The store's folder.
      manifest: Its description.
      fingerprint: A hash of its client ids and cells.
      schema: The columns of the rows.
    """

    def __init__(self, path: str, description: manifest.Manifest) -> None:
        self.path = path
        self.manifest = description
        self.fingerprint = description.fingerprint
        with self._unless_replaced():
            layout = self._read_whole(manifest.BLOCK_INDEX)
            clients = self._read_whole(manifest.CLIENT_INDEX)
            if description.checksums is None:
                self._check_indexes(layout, clients)
                self.schema = blocks.read_schema(self._file(manifest.part_name(0)))
            else:
                self.schema = self._read_whole(manifest.SCHEMA).schema
        self._ids = clients["client"]
        self._ends = clients["end"].to_numpy()
        self._bytes = clients["bytes"].to_numpy()
        self._block_places = np.column_stack(layout.drop_columns("end").columns)
        self._block_bounds = np.append(0, layout["end"].to_numpy())

    @classmethod
    def open(cls, path: storage.Path, rows_folder: str | None = None) -> ClientStore:
        """Opens the store in a folder. With `rows_folder`, only if it still has those rows."""
        folder = storage.absolute(path)
        description = manifest.Manifest.read(folder)
        if rows_folder not in (None, description.folder):
            raise _replaced(folder)
        return cls(folder, description)

    def __len__(self) -> int:
        return len(self._ends)

    @property
    def num_rows(self) -> int:
        """The rows of all clients."""
        return int(self._ends[-1])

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
        counts, starts = self.row_counts(chosen), self._starts(chosen)
        wanted = _consecutive(starts, counts)
        numbers = self._blocks_holding(starts[counts > 0], counts[counts > 0])
        selection = self.schema.names if columns is None else list(columns)
        with self._unless_replaced():
            if np.all(chosen[1:] > chosen[:-1]):
                return self._gather(wanted, numbers, selection)
            distinct, places = np.unique(wanted, return_inverse=True)
            return self._gather(distinct, numbers, selection).take(places)

    def _blocks_holding(self, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The numbers of the blocks with those stretches of rows, in order and once each."""
        first = np.searchsorted(self._block_bounds, starts, "right") - 1
        stop = np.searchsorted(self._block_bounds, starts + counts)
        numbers = np.sort(_consecutive(first, stop - first), kind="stable")
        return numbers[np.diff(numbers, prepend=-1) > 0]

    def _starts(self, chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen > 0, self._ends[chosen - 1], 0)

    def _file(self, name: str) -> str:
        return storage.join(self.path, self.manifest.folder, name)

    def _gather(self, wanted: np.ndarray, needed: np.ndarray, columns: list[str]) -> pa.RecordBatch:
        """The rows at strictly increasing positions, from the blocks that hold them."""
        if not len(wanted):
            return pa.RecordBatch.from_pylist([], self.schema).select(columns)
        bases, ends = self._block_bounds[needed], self._block_bounds[needed + 1]
        starts, stops = np.searchsorted(wanted, [bases, ends])
        unused_share = 1 - (stops - starts) / (ends - bases)
        spare = np.cumsum(self._block_places[needed, 2] * unused_share)
        is_over = np.diff(spare // _SPARE_BYTES, prepend=0) > 0
        spans = np.column_stack([starts, stops, bases, wanted[starts], wanted[stops - 1], is_over])
        read = self._read_blocks(needed, None if columns == self.schema.names else columns)
        copied, slices = [], []
        for block, span in zip(read, spans.tolist(), strict=True):
            start, stop, base, first, last, lets_go = span
            if stop - start == len(block):
                slices.append(block)
            elif last - first + 1 == stop - start:
                slices.append(block.slice(first - base, stop - start))
            else:
                slices.append(block.take(wanted[start:stop] - base))
            if lets_go:  # A copy of the rows so far frees their blocks.
                copied.append(pa.concat_batches(slices))
                slices = []
        slices = copied + slices
        return slices[0] if len(slices) == 1 else pa.concat_batches(slices)

    def _read_blocks(
        self, numbers: np.ndarray, columns: list[str] | None
    ) -> Iterator[pa.RecordBatch]:
        places, files = self._block_places[numbers].tolist(), []
        for part, within in itertools.groupby(places, key=lambda place: place[0]):
            extents = [(start, size, crc[0] if crc else None) for _, start, size, *crc in within]
            files.append((self._file(manifest.part_name(part)), extents))
        read = blocks.read(files, self.schema, columns)
        if self.manifest.checksums is not None:
            return read
        paths = (path for path, extents in files for _ in extents)
        lengths = self._block_bounds[numbers + 1] - self._block_bounds[numbers]
        return map(self._sound_block, paths, read, lengths.tolist())

    def _read_whole(self, name: str) -> pa.RecordBatch:
        checksums = self.manifest.checksums
        read = blocks.read_whole if storage.is_local(self.path) else _read_remote
        return read(self._file(name), None if checksums is None else checksums[name])

    @contextlib.contextmanager
    def _unless_replaced(self) -> Iterator[None]:
        """Tells a file that a later partitioning has deleted from one that is damaged."""
        try:
            yield
        except errors.DamageError:
            if manifest.Manifest.read(self.path).folder != self.manifest.folder:
                raise _replaced(self.path) from None
            raise

    def _sound_block(self, path: str, block: pa.RecordBatch, length: int) -> pa.RecordBatch:
        """With no checksums, makes sure at least that a block could be right."""
        if len(block) != length:
            raise blocks.damaged(path, f"it disagrees with {manifest.BLOCK_INDEX}")
        if schemas.ORIGIN in block.schema.names:
            sources = schemas.source_of(block[schemas.ORIGIN].fill_null(-1).to_numpy())
            if not 0 <= sources.min() <= sources.max() < max(len(self.manifest.sources), 1):
                raise blocks.damaged(path, f"it has rows from no table of {manifest.FILE_NAME}")
        return block

    def _check_indexes(self, layout: pa.RecordBatch, clients: pa.RecordBatch) -> None:
        """Likewise for the indexes."""
        totals = []
        for name, index, schema in (
            (manifest.BLOCK_INDEX, layout, _BLOCK_INDEX_1),
            (manifest.CLIENT_INDEX, clients, CLIENT_INDEX),
        ):
            if index.schema != schema or any(column.null_count for column in index.columns):
                raise blocks.damaged(self._file(name), "it is no index")
            ends, sizes = np.append(0, index["end"].to_numpy()), index["bytes"].to_numpy()
            if (ends[1:] < ends[:-1]).any() or (sizes < 0).any():
                raise blocks.damaged(self._file(name), "it has a size below zero")
            totals.append(ends[-1])
        if totals[0] != totals[1] or not len(clients):
            path = self._file(manifest.CLIENT_INDEX)
            raise blocks.damaged(path, f"it disagrees with {manifest.BLOCK_INDEX}")


def _consecutive(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """That many numbers from each start, end to end."""
    offsets = splits_of(counts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts)


def _replaced(path: str) -> errors.RunError:
    return errors.RunError(
        f"The store {path} was partitioned again while it was being read, and none of its new "
        "rows were used. While a job reads a store, partition into another folder."
    )


# A remote file is fetched once by each process: its path is never used again for other contents.
_read_remote = functools.lru_cache(maxsize=12)(blocks.read_whole)
