"""Clients in bounded pieces, with the values that they carry from one stage to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from tfbackend.data.shards import ShardReader
from tfbackend.graphs.columns import Packed, Sequences, Shard
from tfbackend.rounds import cohorts, npz
from tfbackend.rounds.spill import Parcel
from tfbackend.runtime import cores

Wrap = Callable[[Sequence[npz.Value]], Parcel]


@dataclasses.dataclass(frozen=True)
class Piece:
    """Some clients, by reference.

    Attributes:
        source: Their indices in a store, or a parcel of their ids and then their data.
        weight: About how long their work takes, in rows.
        carried: What their last stage left with them. Such a piece fits in memory.
    """

    source: cohorts.Indices | Parcel
    weight: int
    carried: Parcel | None = None

    @classmethod
    def holding(cls, shard: Shard, wrap: Wrap) -> Piece:
        """A piece with its clients' data inside."""
        ids = np.array([client_id.encode() for client_id in shard.ids], object)
        return cls(wrap([ids, *shard.leaves]), _element_count(shard) + len(shard))

    def load(self, reader: ShardReader | None) -> Iterator[LoadedPiece]:
        """The clients' data, in parts of bounded size."""
        carried = self.carried.open() if self.carried else []
        if isinstance(self.source, Parcel):
            ids, *data = self.source.open()
            shard = Shard([client_id.decode() for client_id in ids], data)
            yield LoadedPiece(shard, carried, _element_count(shard), None)
            return
        assert reader is not None
        shards = [reader.read(self.source)] if self.carried else reader.shards(self.source)
        start = 0
        for shard in shards:
            indices = self.source[start : start + len(shard)]
            yield LoadedPiece(shard, carried, int(reader.store.row_counts(indices).sum()), indices)
            start += len(shard)


@dataclasses.dataclass(frozen=True)
class LoadedPiece:
    """Some clients in memory. `indices` is None for those that come from no store."""

    shard: Shard
    carried: list[Packed]
    rows: int
    indices: cohorts.Indices | None

    def survivors(
        self, failed: Collection[int], carried: Sequence[Packed], wrap: Wrap
    ) -> Iterator[Piece]:
        """The pieces for the next stage. `carried` has no entries for the `failed` positions."""
        count, shard = len(self.shard), self.shard
        start = 0
        for dropped, stop in enumerate([*sorted(failed), count]):
            if start < stop:
                if self.indices is None:
                    data = [leaf.window(start, stop) for leaf in shard.leaves]
                    source = Piece.holding(Shard(shard.ids[start:stop], data), wrap).source
                else:
                    source = self.indices[start:stop]
                kept = [leaf.window(start - dropped, stop - dropped) for leaf in carried]
                weight = (self.rows + count) * (stop - start) // count
                yield Piece(source, weight, wrap(kept))
            start = stop + 1


def of_store(reader: ShardReader, indices: cohorts.Indices, count: int) -> list[Piece]:
    """Cuts a cohort into at most `count` pieces with about as many rows each."""
    weights = reader.store.row_counts(indices) + 1  # Even a client with no rows takes time.
    runs = cores.balanced_runs(weights, count)
    return [Piece(indices[run], int(weights[run].sum())) for run in runs]


def deal(pieces: Sequence[Piece], count: int) -> list[list[Piece]]:
    """Shares pieces out, in order, among at most `count` workers."""
    if len(pieces) <= count:
        return [[piece] for piece in pieces]
    weights = np.array([piece.weight for piece in pieces])
    return [list(pieces[run]) for run in cores.balanced_runs(weights, count)]


def _element_count(shard: Shard) -> int:
    """The elements of the clients' sequences. A client that has no sequence is one row."""
    lengths = [int(leaf.offsets[-1]) for leaf in shard.leaves if isinstance(leaf, Sequences)]
    return sum(lengths) if lengths else len(shard)
