"""The compiled engine: a computation called in process, as stages on the shard kernel."""

from __future__ import annotations

import copy
import itertools
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.compiler import normalise, plan, staged, staging
from tfbackend.graphs import columns, grappler, sizes
from tfbackend.language import arrays, blocks, leaves, placements, types
from tfbackend.runtime import cores, keys, staged_runner
from tfbackend.runtime.arguments import packing, row_blocks
from tfbackend.runtime.server_function import Leaves

# Clients are packed a few at a time: that bounds memory.
_SHARD_BYTES = 32 << 20
_JOINED_BYTES = 1 << 20
_FIRST_SHARD_CLIENTS = 16
# With no more for each core, a cut between two neighbours may be far from the middle.
_FEW_CLIENTS = 16
# The graph of a larger initial state is compiled again if need be, as it may hold the model twice.
_MAX_KEPT_BYTES = 8 << 20


class CompiledEngine:
    """Compiles each computation once, and runs it on the kernel. Threads may share an engine.

    Without a `grappler_config`, graphs get only the passes that any `tf.function` gets, and only
    as they are loaded, which starts sooner. With a `seed`, the clients' draws follow from it and
    from the number of earlier calls that reached the clients.
    """

    def __init__(
        self, grappler_config: Any = None, xla: bool | None = None, seed: int | None = None
    ) -> None:
        grappler.merged_config(grappler_config)  # Refuses a bad one now, not at the first call.
        self._config = copy.deepcopy(grappler_config)
        self._xla = xla
        self._seed = seed
        self._rounds = itertools.count(1)
        self._lock = threading.RLock()
        # By identity: comparing two large trees would cost more than running them.
        self._runners: dict[int, staged_runner.StagedRunner | str] = {}

    def runner(self, block: blocks.ComputationBuildingBlock) -> staged_runner.StagedRunner:
        """The computation, compiled. Raises `CannotStage` if it needs the reference executor."""
        if (runner := self._runners.get(id(block))) is None:
            with self._lock:
                if (runner := self._runners.get(id(block))) is None:
                    runner = self._runners[id(block)] = self._compile(block)
                    weakref.finalize(block, _forget, weakref.ref(self), id(block))
        if isinstance(runner, str):
            raise plan.CannotStage(runner)
        return runner

    def run(
        self,
        block: blocks.ComputationBuildingBlock,
        argument: Any,
        num_clients: int,
        result_type: types.Type | None = None,
    ) -> Any:
        """Calls the computation on Python values. `result_type` may add Python containers."""
        runner = self.runner(block)
        signature = runner.staged.type_signature
        server_leaves, client_values = _split_argument(argument, signature.parameter, num_clients)
        stages = runner.staged.stages
        shares = _shares(runner.staged, _costs(client_values, num_clients)) or [range(0)]
        groups = [_shards(client_values, share) for share in shares]
        if client_values and not stages:
            for _ in itertools.chain(*groups):  # Packing refuses values that do not fit their type.
                pass
        key = keys.round_key(self._seed, next(self._rounds)) if stages else b""
        outcome = runner.run(server_leaves, groups, key)
        if signature.parameter is None and sizes.of_value(outcome.server) > _MAX_KEPT_BYTES:
            self._runners.pop(id(block), None)
        result_type = signature.result if result_type is None else result_type
        return _join_result(outcome.server, outcome.clients, result_type, num_clients)

    def _compile(self, block: blocks.ComputationBuildingBlock) -> staged_runner.StagedRunner | str:
        try:
            if self._config is None:
                stages = staging.fuse_stages(normalise.normalise(block), grappler.ConfigProto())
            else:
                stages = staging.compile_stages(block, self._config)
        except plan.CannotStage as refusal:
            return str(refusal)
        return staged_runner.StagedRunner(stages, self._xla)


def _forget(engine: weakref.ref[CompiledEngine], block_id: int) -> None:
    if (alive := engine()) is not None:
        alive._runners.pop(block_id, None)


# One leaf of the argument that is placed at the clients: its values, member type and path.
_ClientValues = tuple[Sequence[Any], types.Type, str]


def _shares(computation: staged.StagedComputation, costs: np.ndarray) -> Sequence[Sequence[int]]:
    """The clients of each core. They stay in order, unless they are few and no result shows it."""
    count, result = cores.core_count(), computation.type_signature.result
    needs_order = any(stage.has_custom_aggregate for stage in computation.stages) or any(
        plan.placement_of(leaf) is not placements.SERVER for leaf in leaves.leaf_types(result)
    )
    if needs_order or len(costs) > _FEW_CLIENTS * count:
        return [range(len(costs))[share] for share in cores.balanced_slices(costs, count)]
    return cores.balanced_shares(costs, count)


def _shards(values: list[_ClientValues], share: Sequence[int]) -> Iterator[columns.Shard]:
    """Packs the clients as they are needed, in one shard at least. A few first show their size."""

    def packed(positions: Sequence[int]) -> list[columns.Packed]:
        return [
            leaf
            for clients, member, path in values
            for leaf in packing.gather_clients([clients[n] for n in positions], member, path)
        ]

    positions, rest = share[:_FIRST_SHARD_CLIENTS], share[_FIRST_SHARD_CLIENTS:]
    parts = packed(positions)
    # A shard costs a pass over the model, and joining small ones costs next to nothing.
    if rest and sizes.of_value(parts) * len(share) <= _JOINED_BYTES * len(positions):
        pairs = zip(parts, packed(rest), strict=True)
        parts = [columns.concatenate(list(map(row_blocks.joined, pair))) for pair in pairs]
        positions, rest = share, ()
    while True:
        yield columns.Shard(_Numbers(positions), parts)
        if not rest:
            return
        size = max(len(positions) * _SHARD_BYTES // max(sizes.of_value(parts), 1), 1)
        positions, rest = rest[:size], rest[size:]
        parts = packed(positions)


class _Numbers(Sequence[str]):
    """The ids of a call's clients, which are their positions as text."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._positions[index]
        return _Numbers(chosen) if isinstance(index, slice) else str(chosen)


def _costs(values: list[_ClientValues], count: int) -> np.ndarray:
    """Each client's share of the work, as far as the lengths of lists tell."""
    costs = np.ones(count, np.int64)
    measure = _rows if count <= _FEW_CLIENTS * cores.core_count() else len
    for clients, member, _ in values:
        if isinstance(member, types.SequenceType) and count:
            costs += [measure(client) if type(client) is list else 0 for client in clients]
    return costs


def _rows(batches: Any) -> int:
    """With one more for each batch. All but the last are taken to be like the first."""

    def rows(batch: Any) -> int:
        while isinstance(batch, tuple | list | Mapping) and batch:
            batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
        return 1 + (len(batch) if isinstance(batch, np.ndarray) and batch.ndim else 0)

    return (len(batches) - 1) * rows(batches[0]) + rows(batches[-1]) if batches else 0


def _split_argument(
    argument: Any, parameter: types.Type | None, num_clients: int
) -> tuple[Leaves, list[_ClientValues]]:
    server_leaves: Leaves = []
    client_values: list[_ClientValues] = []
    if parameter is None:
        return server_leaves, client_values
    parts = leaves.flatten_value(argument, parameter)
    for value, (leaf, path) in zip(parts, packing.described(parameter, ""), strict=True):
        if plan.placement_of(leaf) is placements.SERVER:
            server_leaves += packing.pack_value(value, types.member_of(leaf), path)
        elif isinstance(value, Sequence | np.ndarray | tf.Tensor) and len(value) == num_clients:
            client_values.append((list(value), leaf.member, path))
        else:
            raise arrays.ValueMismatchError(
                f"A value of type {types.brief(leaf)} must be a list with an entry for each of the "
                f"{num_clients} clients, not {value!r:.60}."
            )
    return server_leaves, client_values


def _join_result(
    server: Leaves,
    clients: Sequence[columns.Packed],
    result_type: types.Type,
    num_clients: int,
) -> Any:
    server_leaves, client_leaves = iter(server), iter(clients)
    parts = []
    for leaf, _ in packing.described(result_type, ""):
        member = types.member_of(leaf)
        size = len(packing.described(member, ""))
        if plan.placement_of(leaf) is placements.SERVER:
            parts.append(packing.unpack_value(list(itertools.islice(server_leaves, size)), member))
        else:
            packed = list(itertools.islice(client_leaves, size))
            parts.append(packing.unpack_clients(packed, member, num_clients))
    return leaves.pack_value(parts, result_type)
