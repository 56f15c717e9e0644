"""Clients in slices of bounded size, with the values that they carry from one stage to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from tfbackend.data.shards import ShardReader
from tfbackend.graphs.columns import Packed, Sequences, Shard
from tfbackend.rounds import cohorts, npz
from tfbackend.rounds.spill import Spillable
from tfbackend.runtime import cores

Wrap = Callable[[Sequence[npz.Value]], Spillable]


@dataclasses.dataclass(frozen=True)
class ClientSlice:
    """Some consecutive clients of a cohort, by reference.

    Attributes:
        source: Their indices in a store, or their ids and then their data.
        weight: About how long their work takes, in rows.
        carried: What their last stage left with them. Such a slice fits in memory.
    """

    source: cohorts.Indices | Spillable
    weight: int
    carried: Spillable | None = None

    @classmethod
    def holding(cls, shard: Shard, wrap: Wrap) -> ClientSlice:
        """A slice that holds its clients' data."""
        ids = np.array([client_id.encode() for client_id in shard.ids], object)
        return cls(wrap([ids, *shard.leaves]), _element_count(shard) + len(shard))

    def load(self, reader: ShardReader | None) -> Iterator[LoadedSlice]:
        """The clients' data, in parts of bounded size."""
        carried = self.carried.open() if self.carried else []
        whole = self if self.carried else None
        if isinstance(self.source, Spillable):
            ids, *data = self.source.open()
            shard = Shard([client_id.decode() for client_id in ids], data)
            yield LoadedSlice(shard, carried, _element_count(shard), None, whole)
            return
        assert reader is not None
        shards = [reader.read(self.source)] if self.carried else reader.shards(self.source)
        start = 0
        for shard in shards:
            indices = self.source[start : start + len(shard)]
            rows = int(reader.store.row_counts(indices).sum())
            yield LoadedSlice(shard, carried, rows, indices, whole)
            start += len(shard)


@dataclasses.dataclass(frozen=True)
class LoadedSlice:
    """Some clients in memory.

    `indices` is None for those that come from no store. `whole` is the slice that an earlier stage
    made, if these are all its clients.
    """

    shard: Shard
    carried: list[Packed]
    rows: int
    indices: cohorts.Indices | None
    whole: ClientSlice | None = None

    def window(self, start: int, stop: int) -> LoadedSlice:
        """Clients `start` to `stop`."""
        count = len(self.shard)
        if stop - start == count:
            return self
        return LoadedSlice(
            self.shard.window(start, stop),
            [leaf.window(start, stop) for leaf in self.carried],
            self.rows * stop // count - self.rows * start // count,
            None if self.indices is None else self.indices[start:stop],
        )

    def with_state(self, batches: Iterable[Sequence[Packed]]) -> Iterator[LoadedSlice]:
        """These clients of a store, cut as their state comes, with its leaves before their data."""
        assert self.indices is not None
        start = 0
        for state in batches:
            part = self.window(start, start + len(state[0]))
            shard = Shard(part.shard.ids, [*state, *part.shard.leaves])
            yield dataclasses.replace(part, shard=shard)
            start += len(shard)

    def survivors(
        self, failed: Collection[int], carried: Sequence[Packed], wrap: Wrap
    ) -> Iterator[ClientSlice]:
        """The slices for the next stage. `carried` has no entries for the `failed` positions."""
        count, shard = len(self.shard), self.shard
        start = 0
        for dropped, stop in enumerate([*sorted(failed), count]):
            if start < stop:
                if self.indices is None:
                    source = ClientSlice.holding(shard.window(start, stop), wrap).source
                else:
                    source = self.indices[start:stop]
                kept = [leaf.window(start - dropped, stop - dropped) for leaf in carried]
                weight = (self.rows + count) * (stop - start) // count
                yield ClientSlice(source, weight, wrap(kept))
            start = stop + 1


def of_store(reader: ShardReader, indices: cohorts.Indices, count: int) -> list[ClientSlice]:
    """Cuts a cohort into at most `count` slices with about as many rows each."""
    weights = reader.store.row_counts(indices) + 1  # Even a client with no rows takes time.
    shares = cores.balanced_slices(weights, count)
    return [ClientSlice(indices[share], int(weights[share].sum())) for share in shares]


def split(client_slices: Sequence[ClientSlice], count: int) -> list[list[ClientSlice]]:
    """Shares slices out, in order, among at most `count` workers."""
    if len(client_slices) <= count:
        return [[each] for each in client_slices]
    weights = np.array([each.weight for each in client_slices])
    return [list(client_slices[share]) for share in cores.balanced_slices(weights, count)]


def _element_count(shard: Shard) -> int:
    """Counts the elements of the clients' sequences. A client that has no sequence is one row."""
    lengths = [int(leaf.offsets[-1]) for leaf in shard.leaves if isinstance(leaf, Sequences)]
    return sum(lengths) if lengths else len(shard)
