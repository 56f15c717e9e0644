"""Tracks a run's committed rounds: recovers from a crash, writes the log and prunes checkpoints."""

from __future__ import annotations

import glob
import logging
import time

from tfbackend import errors, storage
from tfbackend.rounds.client_state.sweeping import Sweeper
from tfbackend.runs import directory, discards, metrics_log
from tfbackend.runs.config import RunConfig
from tfbackend.runs.experiment import launches
from tfbackend.runs.held_out.best import Leaders

_LOGGER = logging.getLogger(__name__)

# One to go back to, should the newest be damaged; and a step that is retried reads it.
_MIN_CLIENT_STATES = 2
# In a bucket, the log is written again once it has grown by this factor, or is this old.
_LOG_GROWTH = 1.125
_LOG_SECONDS = 60


class History:
    """The committed rounds of a run whose lease is held. Opening it mends what a crash left.

    Attributes:
        discarded: The attempts at rounds that were undone, over the run's whole life.
    """

    def __init__(self, folder: directory.RunFolder, config: RunConfig) -> None:
        self._folder = folder
        self._config = config
        self._commits = folder.read_commits()
        # With no choice of checkpoints all stay, and so does the clients' state that one has kept.
        spared = () if config.recent_checkpoints else launches.kept_rounds(folder, self.rounds)
        indexes = [name for number in spared for name in self._commits[number].clients]
        self._sweeper = Sweeper(folder.file(directory.CLIENTS), spared=indexes)
        self._roll_back()
        self.discarded = discards.noted(folder)
        self._leaders = Leaders()
        self._ranked_up_to = self._pruned_up_to = 0
        self._spared: set[int] = set()  # Rounds that are kept only while they are the best.
        self._prune()
        self.rewrite_log()

    @property
    def rounds(self) -> int:
        return len(self._commits) - 1

    @property
    def records(self) -> list[metrics_log.Record]:
        return [commit.record for commit in self._commits[1:]]

    def catch_up(self) -> list[metrics_log.Record]:
        """Logs and returns the rounds that workers have committed since the last call."""
        known = len(self._commits)
        while commit := self._folder.read_commit(len(self._commits)):
            self._commits.append(commit)
        new = [commit.record for commit in self._commits[known:]]
        if not new:
            return []
        if storage.is_local(self._folder.path):
            with open(self._folder.file(directory.METRICS), "ab") as log:
                log.write(b"".join(map(metrics_log.to_line, new)))
        elif self._is_log_due():
            self._write_log()
        self._prune()
        return new

    def remove_twins(self) -> None:
        """Undoes what the job of a launch that was taken over has written since."""
        for attempt, names in discards.leftovers(self._folder, self._commits):
            discards.undo(self._folder, attempt, names)
        self.discarded = discards.noted(self._folder)

    def rewrite_log(self) -> None:
        """Makes `metrics.jsonl` equal to the markers' lines."""
        path = self._folder.file(directory.METRICS)
        lines = b"".join(map(metrics_log.to_line, self.records))
        if not storage.is_file(path) or storage.read_bytes(path) != lines:
            self._write_log()
        self._logged = self.rounds, time.monotonic()

    def _write_log(self) -> None:
        lines = map(metrics_log.to_line, self.records)
        storage.write_pieces(self._folder.file(directory.METRICS), lines)
        self._logged = self.rounds, time.monotonic()

    def _is_log_due(self) -> bool:
        """A bucket has no append, and writing the whole log at each round would be quadratic."""
        rounds, when = self._logged
        return self.rounds >= rounds * _LOG_GROWTH or time.monotonic() - when >= _LOG_SECONDS

    def _roll_back(self) -> None:
        """Removes the rounds after the newest whose checkpoint is sound, and any other attempts."""
        good, damage = self._newest_good_round()
        del self._commits[good + 1 :]
        leftovers = discards.leftovers(self._folder, self._commits)
        if damage is None:
            left = [name for _, names in leftovers for name in names]
            markers = [name for name in left if name.startswith(f"{directory.MARKERS}/")]
            damage = f"{self._folder.file(markers[0])} is damaged." if markers else None
        if damage is not None:
            _LOGGER.warning("%s Going on from round %d, the last good one.", damage, good)
        for attempt, names in leftovers:
            discards.undo(self._folder, attempt, names)
        self._sweeper.delete_after(good)
        if storage.is_local(self._folder.path):
            for folder in ("", directory.CLIENTS, *discards.FOLDERS_BY_ROUND):
                pattern = storage.join(glob.escape(self._folder.file(folder)), ".*.partial")
                for draft in storage.match(pattern):
                    storage.delete(draft)

    def _newest_good_round(self) -> tuple[int, str | None]:
        """The newest round whose files are sound, and the damage that was found after it."""
        damage = None
        for commit in reversed(self._commits):
            if commit.checkpoint is None:
                continue
            try:
                self._folder.read_state(commit)
                if commit.output is not None and commit is self._commits[-1]:
                    self._folder.read_tensors(commit.output)
            except errors.DamageError as error:
                damage = damage or f"Round {commit.number} is lost: {error}"
                continue
            try:
                if commit.clients:
                    self._folder.snapshot(commit).check(commit.number)
                return commit.number, damage
            except errors.DamageError as error:
                # Rounds share these files, so going further back could undo most of the run.
                if commit is not self._commits[-1]:
                    raise errors.DamageError(
                        f"{self._folder.path} cannot go on from round {commit.number}, for lack "
                        f"of its state at the clients. {damage or error}"
                    ) from None
                damage = f"Round {commit.number} is lost: {error}"
        raise errors.DamageError(
            f"{self._folder.path} has no sound checkpoint to go on from. {damage or ''} "
            "Restore the folder from a copy, or choose another --out."
        )

    def _prune(self) -> None:
        """Deletes the checkpoints and the state at the clients that are no longer to be kept."""
        best = self._best_rounds()
        if self._commits[-1].clients:
            recent = max(self._config.keep_checkpoints or 0, _MIN_CLIENT_STATES)
            milestones = self._commits[:: self._config.keep_every or len(self._commits)]
            kept = [*milestones, *self._commits[-recent:], *(self._commits[n] for n in best)]
            self._sweeper.delete_before(self.rounds, [name for c in kept for name in c.clients])
        if self._config.recent_checkpoints is None:
            return
        settled = max(self.rounds - self._config.recent_checkpoints + 1, self._pruned_up_to)
        due = self._spared.union(range(self._pruned_up_to, settled))
        for commit in (self._commits[number] for number in sorted(due - best)):
            if commit.checkpoint and not self._config.keeps_checkpoint(commit.number, self.rounds):
                storage.delete(self._folder.file(commit.checkpoint))
        self._pruned_up_to, self._spared = settled, due & best

    def _best_rounds(self) -> set[int]:
        """The best rounds up to the oldest of the recent ones, to which a rollback may return.

        A later round that is better is kept for being recent, and may yet be undone.
        """
        recent = self._config.recent_checkpoints or _MIN_CLIENT_STATES
        while self._ranked_up_to <= self.rounds - recent + 1:
            self._leaders.add(self._commits[self._ranked_up_to])
            self._ranked_up_to += 1
        return self._leaders.rounds
