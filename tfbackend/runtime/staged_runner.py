"""Runs a `StagedComputation`: piece by piece for a Beam worker, or a whole round in process."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfbackend.compiler import staged
from tfbackend.graphs import additive, columns
from tfbackend.language import blocks
from tfbackend.runtime import cores, kernel, server_function
from tfbackend.runtime.kernel import FastPath as FastPath
from tfbackend.runtime.kernel import Folded as Folded
from tfbackend.runtime.server_function import Leaves as Leaves

Reader = Callable[[], Iterable[columns.Shard]]
_T = TypeVar("_T")


class Outcome(NamedTuple):
    """The result's server leaves, and its client leaves with an entry for each client."""

    server: Leaves
    clients: list[columns.Packed]


class StagedRunner:
    """Thread-safe. Each graph is loaded when first needed. See `Stage` for what the pieces do."""

    def __init__(self, computation: staged.StagedComputation, xla: bool | None = None) -> None:
        self.staged = computation
        self._xla = xla
        self._loaded: dict[tuple[int, str], Any] = {}
        self._lock = threading.Lock()

    def prepare(self, stage: int, kept: Leaves, reported: Leaves) -> tuple[Leaves, Leaves]:
        results = self._piece(stage, "prepare")([*kept, *reported])
        result_type: Any = self.staged.stages[stage].prepare.type_signature.result
        return results[: len(result_type[0])], results[len(result_type[0]) :]

    def zero(self, stage: int, message: Leaves) -> Leaves:
        return self._piece(stage, "zero")(message)

    def fold(
        self,
        stage: int,
        message: Leaves,
        shard: columns.Shard,
        key: bytes,
        accumulator: Leaves | None = None,
        carried: Sequence[columns.Packed] = (),
        skip_failures: bool = False,
    ) -> Folded:
        """Adds a shard to an accumulator, by default a new one. Raises `ClientError`."""
        if accumulator is None:
            accumulator = self.zero(stage, message)
        return self.kernel(stage).fold(message, shard, carried, key, accumulator, skip_failures)

    def merge(self, stage: int, left: Leaves, right: Leaves) -> Leaves:
        return self._piece(stage, "merge")([*left, *right])

    def report(self, stage: int, accumulator: Leaves) -> Leaves:
        return self._piece(stage, "report")(accumulator)

    def update(self, kept: Leaves, reported: Leaves) -> Leaves:
        config = self.staged.grappler_config
        piece = self._once(-1, "update", lambda: server_function.Piece(self.staged.update, config))
        return piece([*kept, *reported])

    def fast_path(self, stage: int) -> FastPath:
        return self.kernel(stage).fast_path()

    def kernel(self, stage: int) -> kernel.Kernel:
        arguments = (self.staged.stages[stage], stage, self.staged.grappler_config, self._xla)
        return self._once(stage, "kernel", lambda: kernel.Kernel(*arguments))

    @functools.cached_property
    def is_ordered(self) -> bool:
        """Whether `run` folds on one thread, lest a user's own aggregate depend on the cores.

        One that only adds differs by rounding alone, which is worth it when clients run loops.
        """
        return any(
            stage.has_custom_aggregate
            and not (self.kernel(index).has_loop and additive.only_adds(stage.accumulate))
            for index, stage in enumerate(self.staged.stages)
        )

    def run(self, server_leaves: Leaves, readers: Sequence[Reader], key: bytes) -> Outcome:
        """A whole round, with a thread and an accumulator for each of one or more readers.

        A reader is called once for each stage, and must give the same shards each time. If the
        round `is_ordered`, the readers take turns on one accumulator.
        """
        if len(readers) > 1 and self.is_ordered:
            readers = [functools.partial(_in_turn, readers)]
        kept = server_leaves
        reported: Leaves = []
        carried: list[list[list[columns.Packed]]] = [[] for _ in readers]
        for stage in range(len(self.staged.stages)):
            kept, message = self.prepare(stage, kept, reported)
            starts = [self.zero(stage, message)] * len(readers)
            merge: Callable[[Leaves, Leaves], Leaves] = functools.partial(self.merge, stage)
            if self.staged.stages[stage].has_custom_aggregate:
                # A user's `zero` counts once and their `merge` never, as in one fold.
                starts[1:] = (list(map(np.zeros_like, start)) for start in starts[1:])
                merge = _added
            fold = functools.partial(self._fold_all, stage, message, key)
            shares = zip(starts, readers, carried, strict=True)
            jobs = [functools.partial(fold, *share) for share in shares]
            accumulators, by_reader = zip(*cores.in_parallel(jobs), strict=True)
            carried = list(by_reader)
            reported = self.report(stage, functools.reduce(merge, accumulators))
        by_leaf = zip(*(leaves for shards in carried for leaves in shards), strict=True)
        return Outcome(self.update(kept, reported), list(map(columns.concatenate, by_leaf)))

    def _fold_all(
        self,
        stage: int,
        message: Leaves,
        key: bytes,
        accumulator: Leaves,
        reader: Reader,
        carried_in: list[list[columns.Packed]],
    ) -> tuple[Leaves, list[list[columns.Packed]]]:
        carried_out = []
        for index, shard in enumerate(reader()):
            carried = carried_in[index] if carried_in else ()
            accumulator, leaving, _ = self.fold(stage, message, shard, key, accumulator, carried)
            carried_out.append(leaving)
        return accumulator, carried_out

    def _piece(self, stage: int, name: str) -> server_function.Piece:
        computation = getattr(self.staged.stages[stage], name)
        return self._once(
            stage, name, lambda: server_function.Piece(computation, self.staged.grappler_config)
        )

    def _once(self, stage: int, name: str, load: Callable[[], _T]) -> _T:
        if (stage, name) not in self._loaded:
            with self._lock:
                if (stage, name) not in self._loaded:
                    self._loaded[stage, name] = load()
        return self._loaded[stage, name]


def _in_turn(readers: Sequence[Reader]) -> Iterable[columns.Shard]:
    return (shard for reader in readers for shard in reader())


def _added(left: Leaves, right: Leaves) -> Leaves:
    with np.errstate(all="ignore"):
        return [np.asarray(np.add(*pair)) for pair in zip(left, right, strict=True)]


def run_local(
    computation: blocks.CompiledComputation,
    leaves: Leaves,
    grappler_config: Any,
    key: bytes | None = None,
) -> Leaves:
    """Loads one graph and runs it once. Its random draws follow from `key`, if there is one."""
    return server_function.Piece(computation, grappler_config)(leaves, key)
