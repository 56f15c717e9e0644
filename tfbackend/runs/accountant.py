"""The privacy that a run has spent, as it is logged with each round."""

from __future__ import annotations

import dataclasses

from tfbackend.aggregators import accounting
from tfbackend.aggregators.privacy import Privacy
from tfbackend.graphs import inspection
from tfbackend.mapreduce.package import Package
from tfbackend.runs import metrics_log
from tfbackend.runs.config import RunConfig
from tfbackend.runs.settings import Settings

DEFAULT_DELTA = 1e-5
UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class PrivacyAccountant:
    """Computes a run's epsilon from its number of rounds.

    Attributes:
        privacy: The mechanism, or None if it is unknown.
        delta: The delta at which epsilon is given.
        probability: A client's chance of being in a secret Poisson cohort. None claims no gain.
        discarded: Rounds that ran and were undone. What they released still counts.
    """

    privacy: Privacy | None
    delta: float
    probability: float | None
    discarded: int

    @classmethod
    def of(
        cls, config: RunConfig, settings: Settings, package: Package, discarded: int
    ) -> PrivacyAccountant | None:
        """The accountant of a run; None if it shows no sign of being private and has no `delta`."""
        privacy, sampling = package.privacy, config.sampling
        if privacy is None and config.delta is None and not _draws_at_server(package):
            return None
        probability: float | None = sampling.probability(settings.population)
        if not sampling.is_poisson or sampling.seed is not None or probability == 1:
            probability = None
        return cls(
            privacy and privacy.releasing(*_released_by_the_run(config, settings)),
            DEFAULT_DELTA if config.delta is None else config.delta,
            probability,
            discarded,
        )

    def after(self, round_number: int) -> metrics_log.Record:
        """The `privacy` field of that round's line."""
        counted = round_number + self.discarded
        if self.privacy is None:
            epsilon: float | str = UNKNOWN
        else:
            spent = accounting.epsilon(self.privacy, counted, self.delta, self.probability)
            epsilon = metrics_log.number(spent)
        return {
            "epsilon": epsilon,
            "delta": self.delta,
            "sampling": "none" if self.probability is None else "poisson",
            "sampling_probability": self.probability,
            "rounds_counted": counted,
            "not_private": list(self.privacy.not_private) if self.privacy else [UNKNOWN],
        }


def _released_by_the_run(config: RunConfig, settings: Settings) -> list[str]:
    """What the run itself gives away without noise, beside what its program does."""
    applies = {
        "each round's number of clients and seconds": True,
        "the failed clients' number, ids and errors": config.max_failed_fraction > 0,
        "the evaluation's metrics": config.evaluation is not None,
        "the initial state, from another run": settings.initial_state is not None,
    }
    return [release for release, is_released in applies.items() if is_released]


def _draws_at_server(package: Package) -> bool:
    """Whether the server draws random numbers, which may be noise that we know nothing about."""
    stages = package.staged.stages
    graphs = [graph for stage in stages for graph in (stage.prepare, stage.report)]
    return any(map(inspection.is_random, [*graphs, package.staged.update]))
