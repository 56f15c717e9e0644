"""Loads the graphs of a `StagedComputation`, and runs a whole call in this process."""

from __future__ import annotations

import functools
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from tfbackend.compiler import staged
from tfbackend.graphs import columns, sizes
from tfbackend.runtime.fold import StageFold
from tfbackend.runtime.kernel import Folded
from tfbackend.runtime.server_function import Leaves, ServerFunction

# What the clients may carry in memory from one stage to the next.
_CARRIED_BYTES = 256 << 20

_Opener = Callable[[], Sequence[columns.Packed]]


class Outcome(NamedTuple):
    """The result's server leaves, and its client leaves with an entry for each client."""

    server: Leaves
    clients: list[columns.Packed]


class _Batch(NamedTuple):
    shard: columns.Shard
    open_carried: _Opener = tuple

    @property
    def carried(self) -> Sequence[columns.Packed]:
        return self.open_carried()


class _Stash:
    """Holds what a stage leaves with the clients: in memory at first, and then in a file.

    The file has no name, so nothing else can write to it, and it goes with the last `_Opener`.
    """

    def __init__(self) -> None:
        self._room = _CARRIED_BYTES
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, values: Sequence[columns.Packed]) -> _Opener:
        """Returns a function that gives the values back, as often as it is called."""
        size = sizes.of_value(values)
        with self._lock:
            if size <= self._room:
                self._room -= size
                return lambda: values
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, os.SEEK_END)
            pickle.dump(values, self._file, pickle.HIGHEST_PROTOCOL)
            return functools.partial(self._read, self._file, offset)

    def _read(self, file: IO[bytes], offset: int) -> Sequence[columns.Packed]:
        with self._lock:
            file.seek(offset)
            return pickle.load(file)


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
        for stage in self.stages:
            kept, message = stage.prepare(kept, reported, server_key)
            keep: Callable[[_Batch, Folded], _Batch] = _without_data
            if stage is not self.stages[-1]:
                keep = functools.partial(_with_data, _Stash())
                batches = [_cut(stage, group) for group in batches]
            accumulator, batches = stage.fold(message, key, batches, keep)
            reported = stage.report(accumulator, server_key)
            del accumulator
        carried = [batch.carried for group in batches for batch in group] if self.stages else []
        by_leaf = zip(*carried, strict=True)
        return Outcome(
            self.update([*kept, *reported], server_key), list(map(columns.concatenate, by_leaf))
        )


def _cut(stage: StageFold, batches: Iterable[_Batch]) -> Iterator[_Batch]:
    for batch in batches:
        cuts = stage.cuts(len(batch.shard))
        if len(cuts) == 1:
            yield batch
            continue
        carried = batch.carried
        for cut in cuts:
            part = [leaf.window(*cut) for leaf in carried]
            yield _Batch(batch.shard.window(*cut), part.copy)


def _with_data(stash: _Stash, batch: _Batch, folded: Folded) -> _Batch:
    return batch if folded.is_unchanged else _Batch(batch.shard, stash.put(folded.carried))


def _without_data(batch: _Batch, folded: Folded) -> _Batch:
    return _Batch(columns.Shard([], []), folded.carried.copy)
