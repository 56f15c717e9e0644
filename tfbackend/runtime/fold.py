"""Folds a stage's clients into one value. Calls and runs both do it here, under one rule.

Within a task, threads share the clients if all the stage's aggregates are the library's. They also
do if its `accumulate` only adds and its work loops: their sums are then added, and `zero` counts
once. Any other stage is folded in order. So a user's careless `zero` or `merge` never makes a
result depend on the number of cores. Tasks are always joined by `merge`, and a run makes only
one if `zero` is not neutral.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from tfbackend import errors
from tfbackend.compiler import staged
from tfbackend.graphs import columns, sizes
from tfbackend.language import arrays
from tfbackend.runtime import additive, cores, heap
from tfbackend.runtime.kernel import Folded, Kernel
from tfbackend.runtime.server_function import Leaves, ServerFunction

# Clients come in shards by the size of their data, but each may carry a whole model away.
_CARRIED_BYTES = 32 << 20


class Batch(Protocol):
    """Clients in memory: their data, and what their last stage left with them."""

    @property
    def shard(self) -> columns.Shard: ...

    @property
    def carried(self) -> Sequence[columns.Packed]: ...


_Batch = TypeVar("_Batch", bound=Batch)
_T = TypeVar("_T")


class StageFold:
    """Runs the graphs of one stage. Each is loaded on first use, and threads may share it.

    Attributes:
        zero: From the message to an accumulator of no clients.
        report: From the accumulator of all clients to the stage's result.
    """

    def __init__(self, stage: staged.Stage, index: int, config: Any, xla: bool | None) -> None:
        self._stage = stage
        self._prepare = ServerFunction(stage.prepare, config)
        self.zero = ServerFunction(stage.zero, config)
        self._merge = ServerFunction(stage.merge, config)
        self.report = ServerFunction(stage.report, config)
        self._load_kernel = functools.cache(functools.partial(Kernel, stage, index, config, xla))
        self._lock = threading.Lock()
        signature: Any = stage.work.type_signature
        self._carried_bytes = sizes.of_type(signature.result[1]).bytes

    def cuts(self, count: int) -> list[tuple[int, int]]:
        """Where to cut a batch of `count` clients, so that no part carries too much away."""
        most = max(_CARRIED_BYTES // max(self._carried_bytes, 1), 1)
        parts = max(-(-count // most), 1)
        return list(itertools.pairwise(count * n // parts for n in range(parts + 1)))

    @property
    def kernel(self) -> Kernel:
        with self._lock:
            return self._load_kernel()

    @functools.cached_property
    def is_ordered(self) -> bool:
        """Whether `fold` takes all clients in order, on one thread.

        Regrouping a user's sum changes its rounding, which is worth it only when clients loop.
        """
        stage = self._stage
        return stage.has_custom_aggregate and not (
            self.kernel.has_loop and additive.only_adds(stage.accumulate)
        )

    def has_neutral_zero(self, message: Leaves) -> bool:
        """False if merging two zeros shows that a total would depend on how many it holds."""
        if not self._stage.has_custom_aggregate:
            return True
        zero = self.zero(message)
        try:
            twice = self.merge([zero, zero])
        except errors.RunError:
            return True  # As with a NaN below, `merge` may just need some client on each side.
        return all(
            np.array_equal(one, two) or bool(np.any(two != two))
            for one, two in zip(zero, twice, strict=True)
        )

    def prepare(
        self, kept: Leaves, reported: Leaves, key: bytes | None = None
    ) -> tuple[Leaves, Leaves]:
        """Runs the server's work before the stage. Returns what it keeps, and its message."""
        return staged.split_pair(self._prepare([*kept, *reported], key), self._stage.prepare)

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
        message = list(map(arrays.aligned, message))  # Or each shard would copy it.
        kernel, zero = self.kernel, self.zero(message)
        results: list[list[_T]] = [[] for _ in groups]
        heap.trim_for(sizes.of_value(zero))

        def fold_groups(indices: Iterable[int], accumulator: Leaves) -> Leaves:
            for index in indices:
                for batch in groups[index]:
                    folded = kernel.fold(
                        message, batch.shard, batch.carried, key, accumulator, skip_failures
                    )
                    accumulator = folded.accumulator
                    results[index].append(keep(batch, folded))
            return accumulator

        if self.is_ordered:
            return fold_groups(range(len(groups)), zero), results
        is_users_sum = self._stage.has_custom_aggregate
        later_start = list(map(np.zeros_like, zero)) if is_users_sum else zero
        totals = cores.on_threads(
            lambda n: fold_groups([n], later_start if n else zero), len(groups)
        )
        return functools.reduce(_add, totals) if is_users_sum else self.merge(totals), results

    def merge(self, accumulators: Iterable[Leaves]) -> Leaves:
        """Joins one or more accumulators, from left to right."""
        return functools.reduce(lambda left, right: self._merge([*left, *right]), accumulators)


def _add(left: Leaves, right: Leaves) -> Leaves:
    with np.errstate(all="ignore"):
        return [np.asarray(np.add(*pair)) for pair in zip(left, right, strict=True)]
