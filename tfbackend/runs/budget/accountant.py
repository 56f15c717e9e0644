"""The privacy that a run has spent, as it is logged with each round."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction

from tfbackend.graphs import inspection, sizes
from tfbackend.mapreduce.package import Package
from tfbackend.privacy import accounting
from tfbackend.privacy.accounting import Charge, Spent
from tfbackend.privacy.claim import Privacy
from tfbackend.rounds import cohorts
from tfbackend.runs import metrics_log
from tfbackend.runs.config import RunConfig
from tfbackend.runs.discards import Discard
from tfbackend.runs.settings import DataPeriod, Settings

UNKNOWN = "unknown"
NO_MECHANISM = "the program has none of the library's privacy noise, or came by way of a form"

_FAILURES_BY_OTHERS = (
    "with --max_failed_fraction, a client may be left out because of the others' data: the round "
    "has several stages, or an aggregation that can fail on what it holds already"
)
_CONTROL_FLOW = ("StatelessCase", "StatelessIf", "StatelessWhile")
_SHORT_TAIL = 5.68  # No value of TensorFlow's own normal distribution is larger.


@dataclasses.dataclass(frozen=True)
class Account:
    """All that decides what a run's rounds spend.

    Attributes:
        privacy: That of a round, or None if the program has no mechanism that we know.
        settings: The run's, with its data and what it inherited.
    """

    privacy: Privacy | None
    settings: Settings

    @classmethod
    def of(cls, packages: Sequence[Package], settings: Settings, may_fail: bool) -> Account:
        """The account of a run.

        Args:
            packages: The one that it stores, and any other whose graphs it runs.
            settings: The run's.
            may_fail: Whether any of its rounds may leave out clients that fail.
        """
        stored = packages[0].privacy
        if stored is None:
            return cls(None, settings)
        leaks = [leak for each in packages if each.privacy for leak in each.privacy.leaks]
        if may_fail and _may_fail_by_others(packages[0]):
            leaks.append(_FAILURES_BY_OTHERS)
        return cls(dataclasses.replace(stored, leaks=tuple(leaks)), settings)

    def spent(self, rounds: int, discards: Sequence[Discard]) -> Spent:
        """By the end of that round, with the rounds that were undone and those of its parents."""
        inherited, privacy = self.settings.spent_before, self.privacy
        if not rounds and not discards:
            return inherited
        if privacy is None:
            return inherited + Spent(rounds=rounds + len(discards), leaks=(NO_MECHANISM,))
        count = self._in_turns if privacy.has_tree else self._sampled
        return inherited + count(privacy, rounds, discards) + Spent(leaks=privacy.leaks)

    def probability(self, data: DataPeriod) -> float:
        """A client's chance of being in a cohort; or 1, if the cohorts are no secret."""
        is_secret = self.settings.seed is None and not (self.privacy and self.privacy.has_tree)
        return float(self._share(data)) if self.privacy and is_secret else 1.0

    def _share(self, data: DataPeriod) -> Fraction:
        population = data.training_population
        return Fraction(self.settings.clients_per_round or population, population)

    def _in_turns(self, privacy: Privacy, rounds: int, discards: Sequence[Discard]) -> Spent:
        size = self.settings.clients_per_round
        arcs = cohorts.cycle_of(size, self.settings.populations)
        widest = max(map(self._share, self.settings.periods))
        undone = [discard.round for discard in discards]
        return accounting.in_turns(privacy.noises, arcs, rounds, widest, undone)

    def _sampled(self, privacy: Privacy, rounds: int, discards: Sequence[Discard]) -> Spent:
        periods, multiplier = self.settings.periods, privacy.noise_multiplier
        last = periods[-1]
        # The second is the larger only if files of the run were deleted by hand.
        ran = max(rounds + len(discards), last.rounds_before + rounds - last.first_round + 1)
        ends = [*(data.rounds_before for data in periods[1:]), ran]
        charges = [
            Charge(multiplier, self.probability(data), max(end - data.rounds_before, 0))
            for data, end in zip(periods, ends, strict=True)
        ]
        count = sum(charge.times for charge in charges)
        # A twin may be a second noising of one cohort, which costs more than another round.
        twins = sum(discard.is_twin for discard in discards)
        if (likeliest := max(map(self.probability, periods))) < 1:
            charges.append(Charge(multiplier / math.sqrt(2), likeliest, twins))
        beyond = sum(map(_chance_beyond_short_tails, charges)) if privacy.has_short_tails else 0.0
        return Spent(tuple(charges), count, extra_delta=beyond)


@dataclasses.dataclass(frozen=True)
class PrivacyAccountant:
    """Writes the `privacy` field of a launch's rounds.

    Attributes:
        account: The run's.
        delta: The delta at which epsilon is given.
        not_private: What the program and the launch give away without noise.
        discards: The attempts that the run has undone.
    """

    account: Account
    delta: float
    not_private: tuple[str, ...]
    discards: Sequence[Discard]

    @classmethod
    def of(
        cls, config: RunConfig, account: Account, discards: Sequence[Discard]
    ) -> PrivacyAccountant | None:
        """None if the run shows no sign of being private, and has no `delta`."""
        privacy = config.package.privacy
        if privacy is None and config.delta is None and not _draws_at_server(config.package):
            return None
        released = [UNKNOWN]
        if privacy is not None:
            released = [*privacy.not_private, *_released_by_the_run(config, account.settings)]
        return cls(account, config.delta or accounting.DEFAULT_DELTA, tuple(released), discards)

    def after(self, round_number: int) -> metrics_log.Record:
        """The `privacy` field of that round's line."""
        spent, privacy = self.account.spent(round_number, self.discards), self.account.privacy
        probability = self.account.probability(self.account.settings.periods[-1])
        sampling = "poisson" if probability < 1 else "none"
        return guarantee(spent, self.delta) | {
            "sampling": "cyclic" if privacy and privacy.has_tree else sampling,
            "sampling_probability": probability if probability < 1 else None,
            "not_private": [*(spent.leaks if privacy else ()), *self.not_private],
        }


def guarantee(spent: Spent, delta: float) -> metrics_log.Record:
    """The fields of a line's `privacy` that follow from what has been spent."""
    return {
        "epsilon": UNKNOWN if spent.leaks else metrics_log.number(spent.epsilon(delta)),
        "delta": min(delta + spent.extra_delta, 1.0),
        "rounds_counted": spent.rounds,
        "leaks": list(spent.leaks),
    }


def _may_fail_by_others(package: Package) -> bool:
    """Whether what a client gets from the server, or meets in an accumulator, could fail it."""
    first, *later = package.staged.stages
    upload, _ = first.work.type_signature.result.children()
    return bool(later) or first.has_custom_aggregate or not sizes.of_type(upload).is_exact


def _chance_beyond_short_tails(charge: Charge) -> float:
    """How often a client moves a sum to where such noise alone could never take it."""
    if not charge.multiplier:
        return 0.0
    once = math.erfc((_SHORT_TAIL - 1 / charge.multiplier) / math.sqrt(2)) / 2
    return charge.times * charge.probability * once


def _released_by_the_run(config: RunConfig, settings: Settings) -> list[str]:
    """What the run itself gives away without noise, beside what its program does."""
    applies = {
        "each round's number of clients and seconds": True,
        "the size of the population": True,
        "the failed clients' number, ids and errors": config.max_failed_fraction > 0,
        "the evaluation's metrics, and so the best round": config.eval_package is not None,
        "the initial state, which was declared public": settings.spent_before.has_public_start,
    }
    return [release for release, is_released in applies.items() if is_released]


def _draws_at_server(package: Package) -> bool:
    """Whether the server draws random numbers, which may be noise that we know nothing about."""
    stages = package.staged.stages
    graphs = [graph for stage in stages for graph in (stage.prepare, stage.report)]
    used = set().union(*map(inspection.operations, [*graphs, package.staged.update]))
    # The clock alone is no noise, but it may seed some.
    if not any(name.startswith("Stateless") and name not in _CONTROL_FLOW for name in used):
        used.discard("Timestamp")
    return not used.isdisjoint(inspection.RANDOM_OPERATIONS)
