"""The privacy that a run has spent, as it is logged with each round."""

from __future__ import annotations

import dataclasses
import functools
import itertools

import numpy as np

from tfbackend.aggregators import accounting
from tfbackend.aggregators.privacy import Privacy
from tfbackend.graphs import inspection
from tfbackend.mapreduce.package import Package
from tfbackend.runs import metrics_log
from tfbackend.runs.config import RunConfig
from tfbackend.runs.settings import DataPeriod, Settings

DEFAULT_DELTA = 1e-5
UNKNOWN = "unknown"

_Spans = tuple[tuple[float | None, int], ...]


@dataclasses.dataclass(frozen=True)
class PrivacyAccountant:
    """Computes a run's epsilon from its number of rounds.

    Attributes:
        privacy: The mechanism, or None if it is unknown.
        delta: The delta at which epsilon is given.
        probability: A client's chance of being in a secret Poisson cohort. None claims no gain.
        discarded: Rounds that ran and were undone. What they released still counts.
        earlier: The probability and the number of the rounds over each earlier set of data.
        first_round: The first round over the present data.
    """

    privacy: Privacy | None
    delta: float
    probability: float | None
    discarded: int
    earlier: _Spans = ()
    first_round: int = 1

    @classmethod
    def of(
        cls, config: RunConfig, settings: Settings, package: Package, discarded: int
    ) -> PrivacyAccountant | None:
        """The accountant of a run; None if it shows no sign of being private and has no `delta`."""
        privacy, sampling = package.privacy, config.sampling
        if privacy is None and config.delta is None and not _draws_at_server(package):
            return None

        def probability(data: DataPeriod) -> float | None:
            chance = sampling.probability(data.training_population)
            return chance if sampling.is_poisson and sampling.seed is None and chance < 1 else None

        periods = settings.periods
        earlier = tuple(
            (probability(data), max(following.rounds_before - data.rounds_before, 0))
            for data, following in itertools.pairwise(periods)
        )
        return cls(
            privacy and privacy.releasing(*_released_by_the_run(config, settings)),
            DEFAULT_DELTA if config.delta is None else config.delta,
            probability(periods[-1]),
            discarded,
            earlier,
            periods[-1].first_round,
        )

    def after(self, round_number: int) -> metrics_log.Record:
        """The `privacy` field of that round's line."""
        before = sum(rounds for _, rounds in self.earlier)
        # The second is the larger only if files of the run were deleted by hand.
        since = max(round_number + self.discarded - before, round_number - self.first_round + 1)
        if self.privacy is None:
            epsilon: float | str = UNKNOWN
        else:
            epsilon = metrics_log.number(self._epsilon(self.privacy, before, since))
        return {
            "epsilon": epsilon,
            "delta": self.delta,
            "sampling": "none" if self.probability is None else "poisson",
            "sampling_probability": self.probability,
            "rounds_counted": before + since,
            "not_private": list(self.privacy.not_private) if self.privacy else [UNKNOWN],
        }

    def _epsilon(self, privacy: Privacy, before: int, since: int) -> float:
        noise = privacy.noise_multiplier
        if noise == 0 or all(chance == self.probability for chance, _ in self.earlier):
            return accounting.epsilon(privacy, before + since, self.delta, self.probability)

        from dp_accounting import rdp

        orders, spent = _divergences(noise, self.earlier)
        _, one_round = _divergences(noise, ((self.probability, 1),))
        return float(rdp.compute_epsilon(orders, spent + since * one_round, self.delta)[0])


@functools.lru_cache(maxsize=16)
def _divergences(noise_multiplier: float, spans: _Spans) -> tuple[np.ndarray, np.ndarray]:
    """The Renyi orders, and the divergence at each of all those rounds together."""
    import dp_accounting

    gaussian = dp_accounting.GaussianDpEvent(noise_multiplier)
    accountant = dp_accounting.rdp.RdpAccountant()
    for probability, rounds in spans:
        if rounds:
            event = dp_accounting.PoissonSampledDpEvent(probability or 1.0, gaussian)
            accountant.compose(event, rounds)
    return accountant.orders, accountant.rdp


def _released_by_the_run(config: RunConfig, settings: Settings) -> list[str]:
    """What the run itself gives away without noise, beside what its program does."""
    applies = {
        "each round's number of clients and seconds": True,
        "the failed clients' number, ids and errors": config.max_failed_fraction > 0,
        "the evaluation's metrics": config.eval_package is not None,
        "the initial state, from another run": settings.initial_state is not None,
    }
    return [release for release, is_released in applies.items() if is_released]


def _draws_at_server(package: Package) -> bool:
    """Whether the server draws random numbers, which may be noise that we know nothing about."""
    stages = package.staged.stages
    graphs = [graph for stage in stages for graph in (stage.prepare, stage.report)]
    return any(map(inspection.is_random, [*graphs, package.staged.update]))
