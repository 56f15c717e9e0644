"""A round's model, in the state of the program that evaluates it."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfbackend.language import types
from tfbackend.mapreduce.model_use import evaluation
from tfbackend.mapreduce.package import Package
from tfbackend.rounds.client_state.snapshot import NO_ONE, Snapshot
from tfbackend.rounds.values import Leaves, to_leaves
from tfbackend.runs import weights
from tfbackend.runs.reader import Run


@dataclasses.dataclass(frozen=True)
class EvaluatedModel:
    """What a job needs in order to evaluate one round's model.

    Attributes:
        source: The run's package, or the program that the user named.
        package: What the job runs: `evaluation.by_client` of `source`, or else `source` itself.
        state: That package's state, with the model in it.
        own_type: The type of what the evaluation reads of each client's state, if anything.
        snapshot: Where that lies.
    """

    source: Package
    package: Package
    state: Leaves
    own_type: types.Type | None
    snapshot: Snapshot

    @classmethod
    def of(cls, run: Run, number: int, program: Package | None) -> EvaluatedModel:
        """Raises `InputError` if there is no evaluation, or if `program` is for another model."""
        trained = source = package = run.package
        state = to_leaves(run.state(number), trained.state_type)
        if program is not None:
            weights.check_evaluation(trained, program)
            source = package = program
            state = weights.state_for(program, trained, state)
        own_type = source.client_state_type
        if program is None or evaluation.is_stored(program.contents):
            package = evaluation.compiled(
                Package.from_process, source.contents, evaluation.by_client
            )
            state = weights.state_for(package, source, state)
            own_type = own_type if "personalize" in source.contents.graphs else None
        has_own = own_type is not None and trained.client_state_type is not None
        snapshot = run.snapshot(number) if has_own else NO_ONE
        return cls(source, package, state, own_type, snapshot)

    def for_new_clients(self) -> EvaluatedModel:
        """A copy under which no client has a state of its own, whatever its id."""
        return dataclasses.replace(self, snapshot=NO_ONE)

    @property
    def is_by_client(self) -> bool:
        """Whether the job gives each client's own figures."""
        return self.package is not self.source

    def metrics_in(self, output: Any) -> Any:
        """The metrics in the package's output, which may be in any containers."""
        if self.is_by_client:
            return output
        try:
            return output["client_work"]["eval"]["current_round_metrics"]
        except (KeyError, TypeError, IndexError):
            return output
