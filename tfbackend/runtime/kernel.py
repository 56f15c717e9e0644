"""The shard kernel: folds many clients into an accumulator, with no Python for each one."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.compiler import staged
from tfbackend.graphs import column_tensors, columns, grappler, loading
from tfbackend.graphs.lowering.scope import CannotLower
from tfbackend.runtime import (
    kernel_graph,
    keys,
    plain_kernel,
    server_function,
    xla_choice,
    xla_kernel,
)
from tfbackend.runtime.arguments import row_blocks

_LOG = logging.getLogger(__name__)


class Folded(NamedTuple):
    """The result of folding a shard. `carried` has an entry for each client that did not fail.

    If it `is_unchanged`, it is just what those clients brought, and need not be stored again.
    """

    accumulator: server_function.Leaves
    carried: list[columns.Packed]
    failures: list[errors.ClientError]
    is_unchanged: bool


class FastPath(NamedTuple):
    """How a stage runs.

    Attributes:
        xla: Whether the loop over clients is one XLA program.
        blockers: The ops left on tf.data or real variables.
        xla_blockers: What keeps XLA off.
        xla_least_batches: The fewest that a shard must have, to go to that program.
    """

    xla: bool
    blockers: list[str]
    xla_blockers: list[str]
    xla_least_batches: int = 0


@dataclasses.dataclass
class _Progress:
    """One shard on its way through the kernel."""

    ids: Sequence[str]
    message: list[np.ndarray]
    clients: list[columns.Packed]
    skip_failures: bool
    plain: plain_kernel.PlainKernel
    accumulator: server_function.Leaves
    carried: list[list[columns.Packed]] = dataclasses.field(default_factory=list)
    failures: list[errors.ClientError] = dataclasses.field(default_factory=list)

    def inputs(self, count: int, client_arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.array(count, np.int64), *self.message, *self.accumulator, *client_arrays]


class Kernel:
    """Runs a stage's `work` and `accumulate` over shards of clients. Threads may share it.

    The whole loop is one XLA program where the graph and the data allow and that pays. Otherwise it
    is the plain graph, with XLA for a few regions. `xla` overrides the judgement of what pays.

    Attributes:
        xla_blocker: Why no shard goes to the XLA program.
        xla_least_steps: The fewest elements of a shard that does.
    """

    def __init__(self, stage: staged.Stage, index: int, config: Any, xla: bool | None) -> None:
        self._index = index
        self._graph = kernel_graph.KernelGraph(stage)
        self.has_loop = self._graph.has_loop
        self.plain_kernel = plain_kernel.PlainKernel(self._graph, config, is_aligned=True)
        self._unaligned_kernel = plain_kernel.PlainKernel(self._graph, config, is_aligned=False)
        self.xla_kernel = xla_kernel.XlaKernel(self._graph)
        self._compiles_regions = xla is not False
        self._met_small_shard = False
        self.xla_blocker: str | None = None
        if grappler.is_bypassed(config):
            self.xla_blocker = "disable_meta_optimizer"
        elif xla is False:
            self.xla_blocker = "turned off"
        elif xla is None:
            self.xla_blocker = xla_choice.objection(self._graph)
        if self.xla_blocker is None:
            self._rule_out_xla_by_types()
        self.xla_least_steps = 0 if xla or self.xla_blocker else xla_choice.least_steps(self._graph)

    def _rule_out_xla_by_types(self) -> None:
        """Rules out what XLA's buffers cannot hold."""
        for leaf in self._graph.client_types:
            for part in column_tensors.column_types(leaf):
                is_text = columns.host_dtype(part) == np.dtype(object)
                if is_text or columns.Layout.of(part) is columns.Layout.FLAT:
                    self.xla_blocker = f"client data of type {part}"

    def fast_path(self) -> FastPath:
        """What the shards so far took or, before any, what one of enough batches would."""
        blocker = self.xla_blocker
        if blocker is None and not self.xla_kernel.compilations:
            blocker = xla_choice.TOO_LITTLE_WORK if self._met_small_shard else self._obstacle
        if blocker is None:
            return FastPath(True, [], [], self.xla_least_steps)
        return FastPath(False, self.plain_kernel.lowered.blockers, [blocker])

    @functools.cached_property
    def _obstacle(self) -> str | None:
        rows = [(2,) * len(column_tensors.column_types(t)) for t in self._graph.client_types]
        try:
            self._graph.for_xla([column_tensors.Bounds(r, False, lambda **_: 2) for r in rows])
        except CannotLower as obstacle:
            return str(obstacle)
        return None

    def fold(
        self,
        message: server_function.Leaves,
        shard: columns.Shard,
        carried: Sequence[columns.Packed],
        key: bytes,
        accumulator: server_function.Leaves,
        skip_failures: bool,
    ) -> Folded:
        """Adds a shard to `accumulator`. Raises `ClientError`, unless failures are skipped."""
        clients = [*shard.leaves, *carried]
        if self._graph.is_random:
            clients.append(columns.Column(keys.client_keys(key, self._index, shard.ids)))
        is_aligned = all(map(column_tensors.is_aligned, self._graph.client_types, clients))
        plain = self.plain_kernel if is_aligned else self._unaligned_kernel
        arrays = server_function.leaf_arrays(message)
        progress = _Progress(shard.ids, arrays, clients, skip_failures, plain, accumulator)
        done = self._fold_with_xla(progress) if self.xla_blocker is None and len(shard) else 0
        if done < len(shard):
            variant = plain.variant_for(clients) if self._compiles_regions else None
            self._fold_plainly(progress, done, len(shard), variant)
        if self._graph.carried_types and not progress.carried:
            self._fold_plainly(progress, 0, 0)
        written = map(columns.concatenate, zip(*progress.carried, strict=True))
        passed, failures = self._graph.passed, progress.failures
        carried_out = [
            next(written) if place is None else _without(carried[place], failures)
            for place in passed
        ]
        is_unchanged = not failures and passed == list(range(len(carried)))
        return Folded(progress.accumulator, carried_out, failures, is_unchanged)

    def _fold_with_xla(self, progress: _Progress) -> int:
        """Folds on XLA while the graph and the shard allow. Returns how many clients are done."""
        if xla_choice.steps(progress.clients, len(progress.ids)) < self.xla_least_steps:
            self._met_small_shard = True
            return 0
        done = 0
        try:
            for start, stop, program, arrays in self.xla_kernel.chunks(
                progress.clients, len(progress.ids)
            ):
                passed, *outputs = program.run(progress.inputs(stop - start, arrays))
                if passed:
                    size = len(progress.accumulator)
                    progress.accumulator, carried = outputs[:size], outputs[size:]
                    # Copied, or a few clients would keep the whole buffer alive.
                    progress.carried.append(
                        [columns.Column(c[: stop - start].copy()) for c in carried]
                    )
                else:
                    self._fold_plainly(progress, start, stop)
                done = stop
        except CannotLower as obstacle:
            self.xla_blocker = str(obstacle)
        except tf.errors.OpError as error:
            self.xla_blocker = loading.cause_of(error)
            _LOG.info("XLA could not compile the clients' work: %s", self.xla_blocker)
        return done

    def _fold_plainly(
        self, progress: _Progress, start: int, stop: int, variant: int | None = None
    ) -> None:
        """Halves a range that fails, with no XLA, until the failure is one client's."""
        graph = progress.plain.loaded(variant)
        windows = (row_blocks.joined(leaf.window(start, stop)) for leaf in progress.clients)
        arrays = [array for window in windows for array in column_tensors.to_arrays(window)]
        try:
            outputs = graph(progress.inputs(stop - start, arrays))
        except tf.errors.OpError as error:
            cause = loading.cause_of(error)
        else:
            size = len(progress.accumulator)
            progress.accumulator, rest = outputs[:size], iter(outputs[size:])
            progress.carried.append(
                [column_tensors.from_arrays(t, rest) for t in self._graph.carried_types]
            )
            return
        if variant is not None:  # The fault may be XLA's.
            self._fold_plainly(progress, start, stop)
            return
        if stop == start:
            raise errors.RunError(f"TensorFlow code failed: {cause}")
        if stop - start > 1:
            middle = (start + stop) // 2
            self._fold_plainly(progress, start, middle)
            self._fold_plainly(progress, middle, stop)
            return
        failure = errors.ClientError(progress.ids[start], cause, start)
        if not progress.skip_failures:
            raise failure
        progress.failures.append(failure)


def _without(leaf: columns.Packed, failures: Sequence[errors.ClientError]) -> columns.Packed:
    gaps = [-1, *sorted(failure.position for failure in failures), len(leaf)]
    return columns.concatenate([leaf.window(gap + 1, end) for gap, end in itertools.pairwise(gaps)])
