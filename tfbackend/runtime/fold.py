"""Folds a stage's clients into one value. Calls and runs both do it here, under one rule.

| The stage's aggregates          | Threads in a task       | Groups are joined by            |
|---------------------------------|-------------------------|---------------------------------|
| Only the library's              | One for each group      | `merge`                         |
| A user's own, which only adds   | Likewise, if work loops | Addition; `zero` is added once  |
| Any other of a user's own       | One, in client order    | The user's `merge`, among tasks |

So a careless `zero` or `merge` never makes a result depend on the number of cores.
"""

from __future__ import annotations

import concurrent.futures
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from tfbackend.compiler import staged
from tfbackend.graphs import additive, columns
from tfbackend.language import leaves
from tfbackend.runtime import cores
from tfbackend.runtime.kernel import Folded, Kernel
from tfbackend.runtime.server_function import Leaves, ServerFunction


class Batch(Protocol):
    """Clients in memory: their data, and what their last stage left with them."""

    @property
    def shard(self) -> columns.Shard: ...

    @property
    def carried(self) -> Sequence[columns.Packed]: ...


_Batch = TypeVar("_Batch", bound=Batch)
_T = TypeVar("_T")


class StageFold:
    """Runs the graphs of one stage. Each is loaded on first use, and threads may share it."""

    def __init__(self, stage: staged.Stage, index: int, config: Any, xla: bool | None) -> None:
        self._stage = stage
        self._prepare = ServerFunction(stage.prepare, config)
        self._zero = ServerFunction(stage.zero, config)
        self._merge = ServerFunction(stage.merge, config)
        self._report = ServerFunction(stage.report, config)
        self._load_kernel = functools.cache(functools.partial(Kernel, stage, index, config, xla))
        self._lock = threading.Lock()

    @property
    def kernel(self) -> Kernel:
        with self._lock:
            return self._load_kernel()

    @property
    def is_ordered(self) -> bool:
        """Whether `fold` takes all clients in order, on one thread.

        Regrouping a user's sum changes its rounding, which is worth it only when clients loop.
        """
        return self._stage.has_custom_aggregate and not (self._only_adds and self.kernel.has_loop)

    def prepare(self, kept: Leaves, reported: Leaves) -> tuple[Leaves, Leaves]:
        """Runs the server's work before the stage. Returns what it keeps, and its message."""
        return staged.split_pair(self._prepare([*kept, *reported]), self._stage.prepare)

    def fold(
        self,
        message: Leaves,
        key: bytes,
        groups: Sequence[Iterable[_Batch]],
        keep: Callable[[_Batch, Folded], _T],
        skip_failures: bool = False,
    ) -> tuple[Leaves, list[list[_T]]]:
        """Runs and accumulates the work of one task's clients.

        Args:
            message: What the server sends to the clients.
            key: The round's random key.
            groups: One or more groups of batches, in client order. Each may get a thread.
            keep: Picks what the caller needs of a folded batch, so that the rest can be freed.
            skip_failures: Whether a client that fails is left out, or raises `ClientError`.

        Returns:
            The accumulator, and for each group what `keep` returned for each batch.
        """
        kernel, start = self.kernel, self._zeros() if self._only_adds else self._zero(message)
        results: list[list[_T]] = [[] for _ in groups]

        def fold_groups(indices: Iterable[int]) -> Leaves:
            accumulator = start
            for index in indices:
                for batch in groups[index]:
                    folded = kernel.fold(
                        message, batch.shard, batch.carried, key, accumulator, skip_failures
                    )
                    accumulator = folded.accumulator
                    results[index].append(keep(batch, folded))
            return accumulator

        indices = range(len(groups))
        by_thread = [indices] if self.is_ordered else [[index] for index in indices]
        return self.merge(_map_on_threads(fold_groups, by_thread)), results

    def merge(self, accumulators: Iterable[Leaves]) -> Leaves:
        """Joins one or more accumulators, from left to right."""
        if self._only_adds:
            return functools.reduce(_add, accumulators)
        return functools.reduce(lambda left, right: self._merge([*left, *right]), accumulators)

    def report(self, read_message: Callable[[], Leaves], accumulator: Leaves | None) -> Leaves:
        """The stage's result from the merged accumulator, which is None if there was no task.

        The message may be a model in a file, so it is read only if `zero` is needed.
        """
        if accumulator is None or self._only_adds:
            zero = self._zero(read_message())
            accumulator = zero if accumulator is None else _add(zero, accumulator)
        return self._report(accumulator)

    @functools.cached_property
    def _only_adds(self) -> bool:
        return self._stage.has_custom_aggregate and additive.only_adds(self._stage.accumulate)

    def _zeros(self) -> Leaves:
        totals: list[Any] = leaves.leaf_types(self._stage.accumulate.type_signature.result)
        return [np.zeros(total.shape, columns.host_dtype(total)) for total in totals]


def _add(left: Leaves, right: Leaves) -> Leaves:
    with np.errstate(all="ignore"):
        return [np.asarray(np.add(*pair)) for pair in zip(left, right, strict=True)]


def _map_on_threads(function: Callable[[Any], _T], arguments: Sequence[Any]) -> list[_T]:
    """Calls `function` on each argument, the first in this thread. Raises the earliest error."""
    others = [_threads().submit(function, argument) for argument in arguments[1:]]
    try:
        return [function(arguments[0]), *(future.result() for future in others)]
    finally:
        for future in others:
            future.cancel()


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(cores.core_count(), "tfbackend")
