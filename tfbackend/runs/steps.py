"""The server's steps that a run puts around each round: begin, evaluate and commit.

Workers get copies of them, so they hold only paths and numbers.
"""

from __future__ import annotations

import dataclasses
import hashlib
import uuid
from typing import Any

from tfbackend import errors, storage
from tfbackend.rounds.client_state.snapshot import NO_ONE, Snapshot
from tfbackend.rounds.messages import Counters, PendingResult, Result, Server
from tfbackend.rounds.round import STOPPED, Round
from tfbackend.rounds.steps import SaveStep, ServerStep
from tfbackend.runs import directory, metrics_log, weights
from tfbackend.runs.budget.accountant import PrivacyAccountant
from tfbackend.runs.spread import files as spread_files, sample


@dataclasses.dataclass(frozen=True)
class Begin(ServerStep):
    """Begins a round from the result of the one before or, given none, from its checkpoint."""

    folder: directory.RunFolder
    training: Round

    def __call__(self, last: object) -> Server:
        if isinstance(last, Result):
            state, snapshot = last.state, _snapshot(last)
        else:
            commit = self._last_commit()
            state, snapshot = self.folder.read_state(commit), self.folder.snapshot(commit)
        self.training.share_unchanged(state)
        return self.training.begin(state, snapshot)

    def _last_commit(self) -> directory.Commit:
        number = self.training.number - 1
        commit = self.folder.read_commit(number)
        if commit is None or commit.checkpoint is None:
            raise errors.RunError(
                f"A worker finds no round {number} in {self.folder.path}. "
                "Every worker must see the same files at that path."
            )
        return commit


@dataclasses.dataclass(frozen=True)
class BeginEvaluation(ServerStep):
    """Sets a round's result aside, and begins the evaluation of its model."""

    training: Round
    evaluation: Round

    def __call__(self, trained: Result) -> Server:
        source, target = self.training.program.package, self.evaluation.program.package
        server = self.evaluation.begin(weights.state_for(target, source, trained.state), NO_ONE)
        state, output = map(self.training.wrap, (trained.state, trained.output))
        pending = PendingResult(state, output, trained.context, trained.seconds)
        key, secret = map(evaluation_key, (server.context.key, server.context.secret))
        context = dataclasses.replace(server.context, key=key, secret=secret, trained=pending)
        if context.client_state is not None:
            # Clients are evaluated with their trained state, which the evaluation cannot change.
            own = trained.context.client_state or context.client_state
            own = dataclasses.replace(own, is_kept=False)
            context = dataclasses.replace(context, client_state=own)
        return dataclasses.replace(server, context=context)


class EndEvaluation(ServerStep):
    """Returns the result that was set aside, with its evaluation."""

    def __call__(self, evaluated: Result) -> Result:
        trained = evaluated.context.trained
        assert trained is not None
        state, output = trained.state.open(), trained.output.open()
        return Result(state, output, trained.context, trained.seconds, evaluated)


@dataclasses.dataclass(frozen=True)
class CommitRound(SaveStep):
    """Stores a round's state, its output and its line of metrics.

    Attempts within a launch draw the same noise, and so write the same files.
    """

    folder: directory.RunFolder
    training: Round
    evaluation: Round | None
    accountant: PrivacyAccountant | None
    evaluated_on: str | None
    lease: str | None

    def __call__(self, result: Result) -> Result | None:
        # The next round must start from the committed state, whichever attempt wrote it.
        if self.folder.read_commit(self.training.number) is not None:
            return None
        self.training.check_fence()
        record = self._record(result)
        evaluated_on = self.evaluated_on if "eval" in record else None
        self.folder.commit(
            record, result.state, result.output, _snapshot(result), evaluated_on, self._write_marker
        )
        return result

    def _write_marker(self, path: str, contents: bytes) -> None:
        """Commits only while the launch has the run, however long this worker is held up.

        Whoever takes the run deletes the lease, then the scratch folder, and then reads the
        markers. So it either finds this one, or has deleted its draft. Our other files stay for it
        to count and delete, since some may be the very ones that it wrote.
        """
        draft = storage.join(self.training.scratch, f"marker-{uuid.uuid4().hex}")
        try:
            storage.write_bytes(draft, contents, durable=True)
            self._check_lease()
            storage.publish(draft, path)
        except OSError:
            self._check_lease()
            raise

    def _check_lease(self) -> None:
        if self.lease is not None and not storage.exists(self.lease):
            raise errors.RunError(STOPPED)

    def _record(self, result: Result) -> metrics_log.Record:
        record: metrics_log.Record = {
            "round": self.training.number,
            "clients": result.context.counters.clients,
            "seconds": round(result.seconds, 6),
            "output": self._output("output", self.training, result),
        }
        if self.training.max_failed_fraction:
            record |= _failures(result.context.counters)
        if self.evaluation is not None and result.evaluation is not None:
            record["eval"] = self._output("eval", self.evaluation, result.evaluation)
            if (counters := result.evaluation.context.counters).failed:
                record |= {f"eval_{name}": value for name, value in _failures(counters).items()}
        if self.accountant is not None:
            record["privacy"] = self.accountant.after(self.training.number)
        return record

    def _output(self, label: str, source: Round, result: Result) -> Any:
        def save(index: int, data: bytes) -> str:
            suffix = f"-{label}-{index}.npy"
            return self.folder.write_file(directory.OUTPUTS, source.number, suffix, data)

        output, output_type, spread = sample.split(
            result.output, source.program.package.output_type
        )
        if spread is not None:
            spread_files.write_for_round(self.folder, source.number, spread)
        return metrics_log.to_json(output, output_type, save)


class EndJob(ServerStep):
    """Ends a job with an element of no size. The state is in the checkpoint."""

    def __call__(self, result: Result | None) -> None:
        return None


def evaluation_key(key: bytes) -> bytes:
    """Neither the server nor a client that is in both sets of data may draw the same twice."""
    return hashlib.shake_256(b"evaluation" + key).digest(len(key))


def _snapshot(result: Result) -> Snapshot | None:
    client_state = result.context.client_state
    return None if client_state is None else client_state.snapshot


def _failures(counters: Counters) -> metrics_log.Record:
    fields: metrics_log.Record = {"failed_clients": counters.failed}
    if counters.failed:
        fields["failures"] = [{"client": f.client_id, "cause": f.cause} for f in counters.failures]
    return fields
