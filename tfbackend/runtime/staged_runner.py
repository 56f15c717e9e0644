"""Loads the graphs of a `StagedComputation`, and runs a whole call in this process."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfbackend.compiler import staged
from tfbackend.graphs import columns
from tfbackend.runtime.fold import StageFold
from tfbackend.runtime.kernel import Folded
from tfbackend.runtime.server_function import Leaves, ServerFunction


class Outcome(NamedTuple):
    """The result's server leaves, and its client leaves with an entry for each client."""

    server: Leaves
    clients: list[columns.Packed]


class _Batch(NamedTuple):
    shard: columns.Shard
    carried: Sequence[columns.Packed] = ()


class StagedRunner:
    """The graphs of a computation, ready to run. Threads may share it.

    Attributes:
        staged: The computation.
        stages: The fold of each stage.
        update: The server's work after the last stage.
    """

    def __init__(self, computation: staged.StagedComputation, xla: bool | None = None) -> None:
        config = computation.grappler_config
        self.staged = computation
        self.stages = [StageFold(s, n, config, xla) for n, s in enumerate(computation.stages)]
        self.update = ServerFunction(computation.update, config)

    def run(
        self,
        server: Leaves,
        groups: Sequence[Iterable[columns.Shard]],
        key: bytes,
        server_key: bytes | None = None,
    ) -> Outcome:
        """Runs every stage as one task, over one or more groups of shards.

        Each shard is read once, since a dataset may give other elements when it is read again.
        A `server_key` fixes privacy noise too, so it is only for results that are never released.
        """
        kept, reported = server, Leaves()
        batches: Sequence[Iterable[_Batch]] = [map(_Batch, group) for group in groups]
        carried: list[Sequence[columns.Packed]] = []
        for stage in self.stages:
            kept, message = stage.prepare(kept, reported, server_key)
            keep = _without_data if stage is self.stages[-1] else _with_data
            accumulator, batches = stage.fold(message, key, batches, keep)
            reported = stage.report(accumulator, server_key)
            del accumulator
            carried = [batch.carried for group in batches for batch in group]
        by_leaf = zip(*carried, strict=True)
        return Outcome(
            self.update([*kept, *reported], server_key), list(map(columns.concatenate, by_leaf))
        )


def _with_data(batch: _Batch, folded: Folded) -> _Batch:
    return _Batch(batch.shard, folded.carried)


def _without_data(batch: _Batch, folded: Folded) -> _Batch:
    return _Batch(columns.Shard([], []), folded.carried)
