"""Finds the round that did best on held-out data, and the rounds that pruning must spare for it.

Only rounds whose markers have the same `evaluated_on` are compared.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfbackend import errors, plurals
from tfbackend.runs.directory import Commit
from tfbackend.runs.held_out import scores
from tfbackend.runs.held_out.scores import Direction

# The present one and the one before, so that a launch with the wrong --eval_data loses nothing.
_SPARED_EVALUATIONS = 2


class _Rank(NamedTuple):
    """A round's place by one metric. The least is the best."""

    failed_clients: int  # A model must not win by failing on its hardest clients.
    cost: float
    round: int

    @classmethod
    def of(cls, commit: Commit, value: float, direction: Direction) -> _Rank:
        cost = value if direction is Direction.LOWEST else -value
        return cls(commit.record.get("eval_failed_clients", 0), cost, commit.number)


@dataclasses.dataclass(frozen=True)
class BestRound:
    """A round, and why it is the best.

    Attributes:
        number: The round.
        metric: The name of the metric.
        direction: Which end of it is the best.
        value: Its value in that round.
        compared: How many rounds had a value to compare.
        not_comparable: How many more were evaluated on other data, or by another program.
    """

    number: int
    metric: str
    direction: Direction
    value: float
    compared: int
    not_comparable: int

    @property
    def reason(self) -> str:
        """Such as "the lowest held-out loss of 20 evaluated rounds, 0.31"."""
        rounds = plurals.count(self.compared, "evaluated round")
        end = self.direction.name.lower()
        return f"the {end} held-out {self.metric} of {rounds}, {self.value:.6g}"


def metric_in(choice: str) -> str | None:
    """The METRIC of "best:METRIC", and None for "best". Raises `InputError` for other text."""
    word, colon, metric = choice.partition(":")
    if word != "best" or (colon and not metric):
        raise errors.InputError(
            f"A round is a number, best, or best:METRIC such as best:accuracy, not {choice!r}."
        )
    return metric or None


def find(commits: Sequence[Commit], metric: str | None, kept: Collection[int]) -> BestRound:
    """The best of the rounds that were evaluated as the newest was. The earliest wins a tie.

    Args:
        commits: The run's rounds.
        metric: A name, after `min:` or `max:` if it does not settle which is best. None is loss.
        kept: The rounds that have a checkpoint. It is an error if the best is not among them.
    """
    evaluated = list(filter(_is_evaluated, commits))
    if not evaluated:
        raise errors.InputError(
            "No round of this run was evaluated, so none is the best. Train with --holdout 0.2 or "
            "--eval_data, or give --round a round's number."
        )
    alike = [commit for commit in evaluated if commit.evaluated_on == evaluated[-1].evaluated_on]
    by_round = {commit.number: scores.of(commit.record["eval"]) for commit in alike}
    paths = list(by_round[alike[-1].number])
    path, direction = _goal("loss" if metric is None else metric, paths)
    name = scores.short_name(path, paths)
    ranks = sorted(
        _Rank.of(commit, value, direction)
        for commit in alike
        if not math.isnan(value := by_round[commit.number].get(path, math.nan))
    )
    if not ranks:
        raise errors.InputError(
            f"No round is the best: the held-out {name} was never a finite number over one example "
            "or more. Check the held-out data and the learning rate, or give --round a number."
        )
    number = ranks[0].round
    best = BestRound(
        number, name, direction, by_round[number][path], len(ranks), len(evaluated) - len(alike)
    )
    if number not in kept:
        second = next((rank.round for rank in ranks if rank.round in kept), None)
        raise errors.InputError(
            f"Round {number} had {best.reason}, but its checkpoint is no longer in the run."
            + f" The best that is kept is --round {second}." * (second is not None)
        )
    return best


def _is_evaluated(commit: Commit) -> bool:
    """A round whose marker is lost names neither its checkpoint nor what it was evaluated on."""
    return "eval" in commit.record and commit.checkpoint is not None


def _goal(metric: str, paths: Sequence[scores.Path]) -> tuple[scores.Path, Direction]:
    prefix, _, name = metric.partition(":")
    if name and prefix in [direction.value for direction in Direction]:
        return scores.find(name, paths), Direction(prefix)
    path = scores.find(metric, paths)
    if (direction := scores.direction_of(path)) is None:
        raise errors.InputError(
            f"The name {path[-1]!r} does not say whether low or high is better. "
            f"Write --round best:min:{metric} or --round best:max:{metric}."
        )
    return path, direction


class Leaders:
    """The best round so far by each metric, since the user may name any of them later.

    A metric whose name does not settle its direction has a leader at each end.
    """

    def __init__(self) -> None:
        self._by_evaluation: dict[str | None, dict[tuple[scores.Path, Direction], _Rank]] = {}

    @property
    def rounds(self) -> set[int]:
        recent = list(self._by_evaluation.values())[-_SPARED_EVALUATIONS:]
        return {rank.round for leaders in recent for rank in leaders.values()}

    def add(self, commit: Commit) -> None:
        """Takes the next round into account."""
        if not _is_evaluated(commit):
            return
        leaders = self._by_evaluation.pop(commit.evaluated_on, {})
        self._by_evaluation[commit.evaluated_on] = leaders  # The most recent comes last.
        for path, value in scores.of(commit.record["eval"]).items():
            if math.isnan(value):
                continue
            settled = scores.direction_of(path)
            for direction in [settled] if settled else list(Direction):
                rank = _Rank.of(commit, value, direction)
                leaders[path, direction] = min(rank, leaders.get((path, direction), rank))
