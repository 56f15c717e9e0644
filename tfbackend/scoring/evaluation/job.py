"""One round of an evaluation, inline or as a Beam job, with each client's figures left in files.

The kernel returns a client's figures as a part of its state, so a task stores them a shard at a
time, as it would store any state. No figure of a client goes through the runner.
"""

from __future__ import annotations

import dataclasses
import json
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfbackend import errors, storage
from tfbackend.graphs import sizes
from tfbackend.graphs.columns import Column, Packed
from tfbackend.language import leaves, types
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import npz, shared_files, spill, steps
from tfbackend.rounds.client_state.cohort_state import CohortState
from tfbackend.rounds.client_state.records import Codec
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.messages import Result, Server
from tfbackend.rounds.round import Round
from tfbackend.rounds.spill import Spillable
from tfbackend.rounds.values import Leaves
from tfbackend.runs.steps import evaluation_key
from tfbackend.scoring.evaluation.model import EvaluatedModel

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.launcher import Launcher

_OUTPUT, _FACTS = "output.npz", "facts.json"


class Outcome(NamedTuple):
    """What a job leaves.

    Attributes:
        output: The leaves of the program's output.
        rows: How many rows the clients had.
        failed: How many clients were left out.
        failures: The first of them, each with its `client` and `cause`.
        parts: In the clients' order, files that hold their ids and then their `figures`.
    """

    output: Leaves
    rows: int
    failed: int
    failures: list[dict[str, str]]
    parts: list[str]


def run(this_round: Round, model: EvaluatedModel, launcher: Launcher | None) -> Outcome:
    """Runs the round, whose scratch folder must outlive any use of the parts."""
    try:
        if launcher is None:
            steps.run_inline(_chain(this_round, model, Spillable(model.state, 0)))
        else:
            model.package.save(this_round.program.path)
            state = Spillable.of(model.state, this_round.scratch, spill.ELEMENT_BYTES)
            launcher.run(lambda pipeline: _expand(pipeline, _chain(this_round, model, state)))
    finally:
        shared_files.forget()
    try:
        facts = json.loads(storage.read_bytes(storage.join(this_round.scratch, _FACTS)))
    except FileNotFoundError:
        raise errors.RunError(
            f"The job ended, but its result is not in {this_round.scratch}. Every worker must see "
            "the same files at that path."
        ) from None
    output = npz.loads(storage.read_bytes(storage.join(this_round.scratch, _OUTPUT)))
    return Outcome(output, **facts)


def dry_run(this_round: Round, model: EvaluatedModel, launcher: Launcher) -> None:
    """Checks the job, and reads and submits nothing."""
    chain = _chain(this_round, model, Spillable([], 0))
    launcher.dry_run(launcher.pipeline(lambda pipeline: _expand(pipeline, chain)))


def _chain(this_round: Round, model: EvaluatedModel, state: Spillable) -> list[steps.Step]:
    own_count = len(leaves.leaf_types(model.own_type)) if model.own_type else 0
    begin = _Begin(this_round, state, model.snapshot, own_count if model.is_by_client else None)
    return [begin, *steps.steps_of(this_round), _Save(this_round.scratch)]


def _expand(pipeline: Any, chain: list[steps.Step]) -> Any:
    import apache_beam as beam

    from tfbackend.beam_pipelines import transforms

    return pipeline | beam.Impulse() | "Evaluate" >> transforms.Steps(chain)


@dataclasses.dataclass(frozen=True)
class _StateAndFigures(CohortState):
    """Reads the leaves of a client's state that the run keeps, and writes the others.

    Attributes:
        own_count: How many leaves the run keeps.
        folder: Where the figures go.
        parts: After the round, the files of the attempts that counted.
    """

    own_count: int = 0
    folder: str = ""
    parts: tuple[str, ...] = ()

    def read(self, package: Package, ids: Sequence[str], key: bytes) -> Iterator[list[Column]]:
        first, count = self.first.open(), self.own_count
        assert package.client_state_type is not None
        own_types = leaves.leaf_types(package.client_state_type)[:count]
        codec = Codec(types.to_type(own_types))
        new = codec.encode_one(first[:count]) if count else b""
        for stored in self.snapshot.read(ids, sizes.of_value(first)):
            own = codec.decode([new if record is None else record for record in stored])
            blanks = (np.zeros((len(stored), *leaf.shape), leaf.dtype) for leaf in first[count:])
            yield [*own, *map(Column, blanks)]

    def write(
        self, package: Package, number: int, ids: Sequence[str], state: Sequence[Packed]
    ) -> np.ndarray:
        # A task may run twice at once, so no two attempts share a name.
        path = storage.join(self.folder, f"figures-{uuid.uuid4().hex}.npz")
        encoded = np.array([client_id.encode() for client_id in ids], object)
        storage.write_pieces(path, npz.pieces([encoded, *state[self.own_count :]]))
        return np.frombuffer(path.encode(), np.uint8)

    def after(self, number: int, written: Sequence[np.ndarray]) -> CohortState:
        return dataclasses.replace(self, parts=tuple(path.tobytes().decode() for path in written))


@dataclasses.dataclass(frozen=True)
class _Begin(steps.ServerStep):
    """`own_count` is None for a program that gives no figures by client."""

    round: Round
    state: Spillable
    snapshot: Snapshot
    own_count: int | None

    def __call__(self, _: object) -> Server:
        server = self.round.begin(self.state.open(), self.snapshot)
        state = server.context.client_state
        if state is not None and self.own_count is None:
            state = dataclasses.replace(state, is_kept=False)
        elif state is not None and self.own_count is not None:
            state = _StateAndFigures(
                self.snapshot, state.first, own_count=self.own_count, folder=self.round.scratch
            )
        key = evaluation_key(server.context.key)
        context = dataclasses.replace(server.context, key=key, client_state=state)
        return dataclasses.replace(server, context=context)


@dataclasses.dataclass(frozen=True)
class _Save(steps.ServerStep):
    folder: str

    def __call__(self, result: Result) -> None:
        counters, state = result.context.counters, result.context.client_state
        facts = {
            "rows": counters.rows,
            "failed": counters.failed,
            "failures": [{"client": f.client_id, "cause": f.cause} for f in counters.failures],
            "parts": state.parts if isinstance(state, _StateAndFigures) else [],
        }
        storage.write_pieces(storage.join(self.folder, _OUTPUT), npz.pieces(result.output))
        storage.write_bytes(storage.join(self.folder, _FACTS), json.dumps(facts).encode())
