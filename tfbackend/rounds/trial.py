"""One round over a few clients in memory, for comparisons. Nothing is stored."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfbackend.graphs import columns
from tfbackend.language import arrays
from tfbackend.mapreduce.package import Package
from tfbackend.rounds.client_state.cohort_state import CohortState
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.spill import Spillable
from tfbackend.rounds.values import Leaves
from tfbackend.runtime.staged_runner import StagedRunner


def run_round(
    package: Package,
    runner: StagedRunner,
    state: Leaves,
    snapshot: Snapshot,
    shard: columns.Shard,
    key: bytes,
    server_key: bytes | None = None,
) -> Leaves:
    """The leaves that `update` returns, and then the clients' new state, `end_to_end`."""
    own = client_state(package, state, snapshot, shard.ids, key)
    shard = columns.Shard(shard.ids, [*own, *shard.leaves])
    at_server, _ = package.signature.split_state(state)
    outcome = runner.run(at_server, [[shard]], key, server_key)
    return outcome.server + end_to_end(by_client(outcome.clients, len(shard)), len(own))


def client_state(
    package: Package, state: Leaves, snapshot: Snapshot, ids: Sequence[str], key: bytes
) -> list[columns.Packed]:
    """The state that those clients have in the round with that key, as a column for each leaf."""
    _, first = package.signature.split_state(state)
    if not first:
        return []
    batches = CohortState(snapshot, Spillable(first, 0)).read(package, list(ids), key)
    return list(map(columns.concatenate, zip(*batches, strict=True)))


def by_client(state: Sequence[columns.Packed], count: int) -> list[Leaves]:
    """The leaves of each client, from a column for each leaf."""
    return [[arrays.to_host(column[n]) for column in state] for n in range(count)]


def end_to_end(clients: Sequence[Leaves], leaf_count: int) -> Leaves:
    """For each leaf, the values of all clients as one flat array."""
    flat = [[arrays.to_host(each[n]).ravel() for each in clients] for n in range(leaf_count)]
    return [np.concatenate(parts) if parts else np.empty(0) for parts in flat]
