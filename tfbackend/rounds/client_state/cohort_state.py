"""How a round's tasks get the state of their clients, and store what becomes of it."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from tfbackend.compiler import staging
from tfbackend.graphs.columns import Column, Packed, Shard
from tfbackend.language import placements, types
from tfbackend.language.computation import ConcreteComputation
from tfbackend.mapreduce.package import Package
from tfbackend.rounds.client_state import index, value_files
from tfbackend.rounds.client_state.records import Codec, Record
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.spill import Spillable
from tfbackend.runtime.staged_runner import StagedRunner
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation


@dataclasses.dataclass(frozen=True)
class CohortState:
    """The clients' state as a round finds it. It is small enough for every task to have a copy.

    Attributes:
        snapshot: The state of the clients that have been in a round.
        first: The leaves that any other client starts with.
        is_kept: Whether the round's changes are stored. Those of an evaluation are not.
    """

    snapshot: Snapshot
    first: Spillable
    is_kept: bool = True

    def read(self, package: Package, ids: Sequence[str], key: bytes) -> Iterator[list[Column]]:
        """The state of those clients, in order, in batches of bounded size."""
        codec, start = _codec(package.client_state_type), 0
        if not ids:
            yield codec.decode([])
        first = codec.encode_one(self.first.open())
        for stored in self.snapshot.read(ids, len(first)):
            new = [ids[start + n] for n, record in enumerate(stored) if record is None]
            firsts = iter(_first_records(package, first, new, key))
            yield codec.decode([next(firsts) if record is None else record for record in stored])
            start += len(stored)

    def write(
        self, package: Package, number: int, ids: Sequence[str], state: Sequence[Packed]
    ) -> np.ndarray:
        """Stores those clients' state in a file of that round. Returns what `after` needs of it."""
        records = _codec(package.client_state_type).encode(_columns(state))
        return index.to_bytes(value_files.write(self.snapshot.folder, number, ids, records))

    def after(self, number: int, written: Sequence[np.ndarray]) -> CohortState:
        """The state after that round, given all that `write` returned in it."""
        snapshot = self.snapshot.updated(number, list(map(index.from_bytes, written)))
        return dataclasses.replace(self, snapshot=snapshot)


_codec = functools.lru_cache(maxsize=8)(Codec)


def _first_records(package: Package, first: Record, ids: list[str], key: bytes) -> list[Record]:
    if not ids or "initialize_clients" not in package.contents.graphs:
        return [first] * len(ids)
    codec = _codec(package.client_state_type)
    # The clients' work in this round must not draw the same numbers.
    key = hashlib.shake_256(b"first state" + key).digest(len(key))
    shard = Shard(ids, codec.decode([first] * len(ids)))
    return codec.encode(_columns(_first_draw(package).run([], [[shard]], key).clients))


@functools.lru_cache(maxsize=2)
def _first_draw(package: Package) -> StagedRunner:
    draw = ConcreteComputation.from_building_block(package.contents.graphs["initialize_clients"])
    at_each_client = federated_computation(
        lambda state: operators.federated_map(draw, state),
        types.FederatedType(package.client_state_type, placements.CLIENTS),
    )
    stages = staging.compile_stages(at_each_client.to_building_block(), package.grappler_config)
    return StagedRunner(stages, xla=False)


def _columns(state: Sequence[Packed]) -> list[Column]:
    """A state holds no sequence."""
    return [leaf for leaf in state if isinstance(leaf, Column)]
