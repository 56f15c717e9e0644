"""The steps of a run's rounds: resume, train, evaluate, commit."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

from tfbackend import errors, storage
from tfbackend.language import types
from tfbackend.rounds import round as rounds
from tfbackend.rounds import steps
from tfbackend.rounds.spill import Parcel
from tfbackend.rounds.worker_cache import Leaves
from tfbackend.runs import directory, metrics_log, weights
from tfbackend.runs.accountant import Spending


@dataclasses.dataclass(frozen=True)
class Plan:
    """What each round of a run does. Workers get a copy, so it holds only paths and numbers.

    Attributes:
        folder: The run.
        training: A round of the program, whose number is yet to be set.
        evaluation: Likewise, a round that evaluates the model.
        eval_every: How many rounds lie between evaluations.
        spending: How to account for privacy, where there is any.
    """

    folder: directory.RunFolder
    training: rounds.Round
    evaluation: rounds.Round | None
    eval_every: int
    spending: Spending | None

    def steps(self, numbers: range) -> Iterator[steps.Step]:
        """The chain for those rounds. It starts from the checkpoint before the first."""
        for number in numbers:
            training = self._numbered(self.training, number)
            yield functools.partial(_begin, self.folder, training)
            yield from steps.of_round(training)
            evaluation = None
            if self.evaluation is not None and number % self.eval_every == 0:
                evaluation = self._numbered(self.evaluation, number)
                yield functools.partial(_begin_evaluation, training, evaluation)
                yield from steps.of_round(evaluation)
                yield _end_evaluation
            yield steps.Save(functools.partial(self._commit, number))
        yield _discard

    def scratch(self, number: int) -> str:
        """The folder of a round's temporary files."""
        return storage.join(self.training.scratch, f"{number:06d}")

    def _numbered(self, template: rounds.Round, number: int) -> rounds.Round:
        return dataclasses.replace(template, number=number, scratch=self.scratch(number))

    def _commit(self, number: int, result: rounds.Result) -> rounds.Result | None:
        # The next round must start from the committed state, and another attempt at this step
        # may have committed one with other noise.
        if self.folder.read_commit(number) is not None:
            return None
        self.training.check_permit()
        self.folder.commit(self._record(number, result), result.state, result.output)
        return result

    def _record(self, number: int, result: rounds.Result) -> metrics_log.Record:
        tally = result.header.tally
        output_type = self.training.program.package.output_type
        record: metrics_log.Record = {
            "round": number,
            "clients": tally.clients,
            "seconds": round(result.seconds, 6),
            "output": self._to_json(number, "output", result.output, output_type),
        }
        if self.training.max_failed_fraction:
            record |= _failures(tally)
        if self.evaluation is not None and (evaluated := result.header.baggage) is not None:
            eval_type = self.evaluation.program.package.output_type
            record["eval"] = self._to_json(number, "eval", evaluated.output, eval_type)
            if evaluated.header.tally.failed:
                failures = _failures(evaluated.header.tally)
                record |= {f"eval_{name}": value for name, value in failures.items()}
        if self.spending is not None:
            record["privacy"] = self.spending.after(number)
        return record

    def _to_json(self, number: int, role: str, tensors: Leaves, value_type: types.Type) -> Any:
        def save(index: int, data: bytes) -> str:
            return self.folder.write_file(directory.OUTPUTS, number, f"-{role}-{index}.npy", data)

        return metrics_log.to_json(tensors, value_type, save)


@dataclasses.dataclass(frozen=True)
class _Trained:
    """A round's result while its model is being evaluated."""

    state: Parcel
    output: Parcel
    header: rounds.Header
    seconds: float


def _begin(folder: directory.RunFolder, training: rounds.Round, last: Any) -> rounds.Server:
    if isinstance(last, rounds.Result):
        return training.begin(last.state)
    commit = folder.read_commit(training.number - 1)
    if commit is None or commit.checkpoint is None:
        raise errors.RunError(
            f"A worker finds no round {training.number - 1} in {folder.path}. "
            "Every worker must see the same files at that path."
        )
    return training.begin(folder.read_tensors(commit.checkpoint))


def _begin_evaluation(
    training: rounds.Round, evaluation: rounds.Round, result: rounds.Result
) -> rounds.Server:
    state = weights.state_for(evaluation.program.package, training.program.package, result.state)
    trained = _Trained(
        training.wrap(result.state), training.wrap(result.output), result.header, result.seconds
    )
    server = evaluation.begin(state, baggage=trained)
    # A client that is in both sets of data must not draw the same numbers twice.
    key = hashlib.shake_256(b"evaluation" + server.header.key).digest(len(server.header.key))
    return dataclasses.replace(server, header=dataclasses.replace(server.header, key=key))


def _end_evaluation(evaluated: rounds.Result) -> rounds.Result:
    """The trained round's result again, with the evaluation's as its baggage."""
    trained: _Trained = evaluated.header.baggage
    header = dataclasses.replace(trained.header, baggage=evaluated)
    return rounds.Result(trained.state.open(), trained.output.open(), header, trained.seconds)


def _failures(tally: rounds.Tally) -> metrics_log.Record:
    fields: metrics_log.Record = {"failed_clients": tally.failed}
    if tally.failed:
        fields["failures"] = [{"client": f.client_id, "cause": f.cause} for f in tally.failures]
    return fields


def _discard(result: Any) -> None:
    """Ends a job with an element of no size. The state is in the checkpoint."""
