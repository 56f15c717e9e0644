"""Every client's state as of one round: a few indexes, in which the newest entry counts.

A round adds an index, and merges into it those before it that are not much larger. So there are a
logarithmic number, and a round's cost follows its cohort and not the population. A merge moves
entries. It copies records only out of files that are small, or at least half out of date.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import storage
from tfbackend.rounds.client_state import index, value_files
from tfbackend.rounds.client_state.index import Index
from tfbackend.rounds.client_state.records import Record

_GROWTH = 2
_SMALL_FILE_BYTES = 1 << 20
_BATCH_BYTES = 32 << 20


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Names files, and holds none of their contents. Reading may raise `DamageError`.

    Attributes:
        folder: Where the files are.
        indexes: The names of its indexes, oldest first.
    """

    folder: str
    indexes: tuple[str, ...] = ()

    def read(self, ids: Sequence[str], absent_bytes: int = 0) -> Iterator[list[Record | None]]:
        """The clients' records in order, in batches of bounded size; None where there is none yet.

        `absent_bytes` is what the caller will hold for such a client.
        """
        positions, entries = self._search(ids)
        sizes = np.full(len(ids), absent_bytes, np.int64)
        sizes[positions] = entries["bytes"].to_numpy()
        for start, stop in value_files.batches(sizes, _BATCH_BYTES):
            first, last = np.searchsorted(positions, [start, stop])
            found = value_files.read(self.folder, entries[first:last])
            by_position = dict(zip(positions[first:last].tolist(), found, strict=True))
            yield list(map(by_position.get, range(start, stop)))

    def updated(self, number: int, written: Sequence[pa.Table]) -> Snapshot:
        """The snapshot after a round in which `value_files.write` returned those entries."""
        if not written:
            return self
        older, tables = list(_loaded(self)), list(written)
        count = sum(map(len, tables))
        while older and len(older[-1]) <= _GROWTH * count:
            tables.insert(0, older.pop().entries)
            count += len(tables[0])
        merged = Index.of(tables)
        merged = _copied(
            merged, _is_worth_copying(merged, number), self.folder, self.folder, number
        )
        name = merged.write(self.folder, number)
        return Snapshot(self.folder, (*self.indexes[: len(older)], name))

    def copied_to(self, folder: str) -> Snapshot:
        """A copy in another folder, as round 0 there."""
        if not self.indexes:
            return Snapshot(folder)
        merged = self._merged()
        merged = _copied(merged, np.ones(len(merged), bool), self.folder, folder, 0)
        return Snapshot(folder, (merged.write(folder, 0),))

    def client_ids(self) -> list[str]:
        """The ids of the clients that have a record, in order."""
        return sorted(self._merged().entries["client"].to_pylist()) if self.indexes else []

    def check(self, number: int) -> None:
        """Checks that all its files are there, and reads those that round `number` wrote."""
        present = storage.file_sizes(self.folder)
        for each in (Index.read(storage.join(self.folder, name)) for name in self.indexes):
            for name in each.files:
                if present.get(name) != value_files.size_of(name):
                    problem = (
                        "is damaged: its size has changed" if name in present else "is missing"
                    )
                    raise value_files.damage(storage.join(self.folder, name), problem)
            is_new = _by_entry(each, [value_files.round_of(name) == number for name in each.files])
            for batch in _in_batches(each.entries.filter(is_new)):
                value_files.read(self.folder, batch)

    def _search(self, ids: Sequence[str]) -> tuple[np.ndarray, pa.Table]:
        """The positions of the ids that have an entry, in order, and those entries."""
        keys, missing = value_files.keys_of(ids), np.arange(len(ids))
        found, tables = [missing[:0]], [value_files.ENTRIES.empty_table()]
        for each in reversed(_loaded(self)):
            is_found, entries = each.search(keys[missing])
            found.append(missing[is_found])
            tables.append(entries)
            missing = missing[~is_found]
        positions = np.concatenate(found)
        order = np.argsort(positions)
        return positions[order], pa.concat_tables(tables).combine_chunks().take(order)

    def _merged(self) -> Index:
        return Index.of([each.entries for each in _loaded(self)])


# Under this one, every client is new.
NO_ONE = Snapshot(folder="")


@functools.lru_cache(maxsize=2)
def _loaded(snapshot: Snapshot) -> tuple[Index, ...]:
    """Keeps a round's indexes in memory, where the next round finds most of its own."""
    return tuple(index.load(storage.join(snapshot.folder, name)) for name in snapshot.indexes)


def _is_worth_copying(merged: Index, number: int) -> np.ndarray:
    """For each entry, whether its file should go. No other index refers to these files."""
    _, file_of = value_files.files_of(merged.entries)
    live = np.bincount(file_of, merged.entries["bytes"].to_numpy())
    sizes = np.array(list(map(value_files.size_of, merged.files)))
    # The round's own files stay, or the server would copy all that a cluster has just written.
    is_old = np.array([value_files.round_of(name) < number for name in merged.files])
    return (is_old & ((sizes < _SMALL_FILE_BYTES) | (2 * live <= sizes)))[file_of]


def _copied(source: Index, is_copied: np.ndarray, folder: str, target: str, number: int) -> Index:
    """The index with the records of some entries in new files of that round, under `target`."""
    if not is_copied.any():
        return source
    _, file_of = value_files.files_of(source.entries)
    order = np.lexsort((source.entries["offset"].to_numpy(), file_of))
    copies = [
        value_files.write(
            target, number, batch["client"].to_pylist(), value_files.read(folder, batch)
        )
        for batch in _in_batches(source.entries.take(order[is_copied[order]]))
    ]
    return Index.of([source.entries, *copies])


def _by_entry(source: Index, by_file: Sequence[bool]) -> np.ndarray:
    return np.array(by_file)[value_files.files_of(source.entries)[1]]


def _in_batches(entries: pa.Table) -> Iterator[pa.Table]:
    bounds = value_files.batches(entries["bytes"].to_numpy(), _BATCH_BYTES)
    return (entries[start:stop] for start, stop in bounds)
