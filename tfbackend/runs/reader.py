"""Reads a run: its package, its log, and the state and output of each round."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.mapreduce import package_files
from tfbackend.mapreduce.signature import RoundSignature
from tfbackend.rounds import holdout
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.client_state.view import StateByClient
from tfbackend.rounds.values import to_value
from tfbackend.runs import directory, metrics_log
from tfbackend.runs.budget import total
from tfbackend.runs.experiment import status
from tfbackend.runs.held_out import best, clients
from tfbackend.runs.settings import Settings

if TYPE_CHECKING:
    from tfbackend.mapreduce.package import Package


class Run:
    """A run as it stood when it was loaded. Reading changes nothing, even while the run goes on.

    Attributes:
        path: The run's folder.
        settings: What it was started with.
        records: The lines of `metrics.jsonl`, one for each committed round.
    """

    def __init__(self, path: storage.Path) -> None:
        self.path = os.fspath(path)
        self._folder = directory.RunFolder(storage.absolute(path))
        self.settings = Settings.read(self._folder)
        self._commits = self._folder.read_commits()
        self.records: list[metrics_log.Record] = [commit.record for commit in self._commits[1:]]

    def __repr__(self) -> str:
        return f"Run({self.path!r}, rounds={self.rounds})"

    @property
    def rounds(self) -> int:
        """How many rounds are committed."""
        return len(self._commits) - 1

    @property
    def status(self) -> str:
        """How the run stands now: "finished", "running", "stopped" or "failed"."""
        return status.of(self.path).status

    @functools.cached_property
    def privacy(self) -> metrics_log.Record | None:
        """What the run has spent in all, as in a line's `privacy`; None if it keeps no account."""
        return total.read(self._folder, self.records)

    @functools.cached_property
    def package(self) -> Package:
        """The program that the run runs."""
        from tfbackend.mapreduce.package import Package  # Nothing else here needs TensorFlow.

        return Package.load(self._folder.file(directory.PACKAGE))

    @property
    def checkpointed_rounds(self) -> list[int]:
        """The rounds whose state is still kept. 0 stands for the initial state."""
        files = self._folder.numbered_files(directory.CHECKPOINTS)
        return [c.number for c in self._commits if c.checkpoint in files.get(c.number, ())]

    def held_out_clients(self) -> list[str]:
        """The ids that `holdout` keeps out of the last round's data, in order."""
        share, data = self.settings.holdout, self.settings.data_of(self.rounds)
        return [] if share is None else clients.ids(self._folder, data, share)

    def holds_out(self, client_id: str | int) -> bool:
        """Whether the run never trains on a client with that id, in this data or any other."""
        return bool(holdout.is_held_out([str(client_id)], self.settings.holdout or 0)[0])

    def best_round(self, metric: str | None = None) -> int:
        """The round with the lowest held-out loss, or the best value of another metric.

        Only rounds that were evaluated on the same data as the newest are compared, and the
        earliest wins a tie.

        Args:
            metric: Such as "accuracy". Write "min:NAME" or "max:NAME" for a metric whose name does
                not say which end is the best.
        """
        return self.best(metric).number

    def best(self, metric: str | None = None) -> best.BestRound:
        """That round, with the metric's value and what it was compared with."""
        return best.find(self._commits, metric, set(self.checkpointed_rounds))

    def round_number(self, round: int | str | None = None, metric: str | None = None) -> int:
        """The round that a number, "best" or "best:METRIC" names; by default the last."""
        if metric is not None:
            if round not in (None, "best"):
                raise errors.InputError(
                    f"The metric {metric!r} picks the best round, and the round is {round!r} "
                    "already. Give one of them."
                )
            return self.best_round(metric)
        return self._commit(round, first=0).number

    def state(self, round: int | str | None = None) -> Any:
        """The state after a round: by default the last, and for 0 the initial state.

        Here and below, a round may also be "best" or "best:METRIC": see `best_round`.

        A program that keeps no state has the state None. A part that is placed at CLIENTS holds
        what a new client starts with: see `client_state`. Under tree aggregation the state also
        holds the noise, so publish only an export.
        """
        commit = self._commit(round, first=0)
        is_kept = commit.checkpoint and storage.is_file(self._folder.file(commit.checkpoint))
        if commit.checkpoint is None or (not is_kept and commit.number < self.rounds):
            kept = self.checkpointed_rounds
            nearest = min(kept, key=lambda number: abs(number - commit.number), default=None)
            raise errors.InputError(
                f"The checkpoint of round {commit.number} is no longer in {self.path}. "
                f"The nearest that was kept is that of round {nearest}."
            )
        try:
            return to_value(self._folder.read_state(commit), self._signature.state)
        except errors.DamageError as error:
            advice = "Ask for another round."
            if commit.number == self.rounds:
                advice = "Repeat the run's command, which goes on from the last good round."
            raise errors.DamageError(f"{error} {advice}") from None

    def client_state(self, round: int | str | None = None) -> Mapping[str, Any]:
        """By id, the state of each client that had taken part by a round; by default the last.

        A value is the part of the state that is placed at CLIENTS, or a struct if there are
        several. Values are read when they are needed, so a run that goes on may prune them.
        """
        if self._signature.client_state is None:
            raise errors.InputError(
                f"The program of {self.path} places no part of its state at CLIENTS."
            )
        return StateByClient(self.snapshot(round), self._signature.client_state)

    def snapshot(self, round: int | str | None = None) -> Snapshot:
        """The files behind `client_state`."""
        commit = self._commit(round, first=0)
        snapshot = self._folder.snapshot(commit)
        paths = [storage.join(snapshot.folder, name) for name in snapshot.indexes]
        if commit.checkpoint is None or not all(map(storage.is_file, paths)):
            raise errors.InputError(
                f"The state at the clients after round {commit.number} is no longer in "
                f"{self.path}. A run keeps it for its newest two rounds, its best, and those that "
                "--keep_checkpoints and --keep_every name."
            )
        return snapshot

    def output(self, round: int | str | None = None) -> Any:
        """What a round returned beside the state, with its exact types. By default, the last."""
        commit = self._commit(round, first=1)
        if commit.output is None:
            raise errors.DamageError(
                f"The marker of round {commit.number} in {self.path} is damaged. "
                f"That round's output is left only in {directory.METRICS}."
            )
        return to_value(self._folder.read_tensors(commit.output), self._signature.output)

    def _commit(self, number: int | str | None, first: int) -> directory.Commit:
        if isinstance(number, str):
            number = self.best_round(best.metric_in(number))
        number = self.rounds if number is None else number
        if not first <= number <= self.rounds:
            have = f"rounds 1 to {self.rounds}" if self.rounds else "no round yet"
            raise errors.InputError(f"There is no round {number}: {self.path} has {have}.")
        return self._commits[number]

    @functools.cached_property
    def _signature(self) -> RoundSignature:
        return RoundSignature.of_package(package_files.Reader(self._folder.file(directory.PACKAGE)))


def load_run(path: storage.Path) -> Run:
    """Opens the folder that `run_rounds` or `tfbackend run` wrote."""
    return Run(path)


def is_run(path: storage.Path) -> bool:
    """Whether a run is at the path."""
    return directory.RunFolder(storage.absolute(path)).is_run()
