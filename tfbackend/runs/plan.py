"""Turns what a launch asks for into the `Plan` that its workers follow."""

from __future__ import annotations

import dataclasses
import logging
import os
from typing import TYPE_CHECKING, Any

from tfbackend import storage
from tfbackend.beam_pipelines import layouts
from tfbackend.rounds import cohorts, worker_cache
from tfbackend.rounds import round as rounds
from tfbackend.runs import directory, setup
from tfbackend.runs.accountant import Spending
from tfbackend.runs.run_steps import Plan

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.launcher import Launcher

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Choices:
    """The arguments of `run_rounds` that may differ from one launch of a run to the next."""

    eval_every: int
    delta: float | None
    max_failed_fraction: float
    shards: int | None
    xla: bool | None


def for_run(
    run: setup.OpenRun,
    request: setup.Request,
    choices: Choices,
    launcher: Launcher | None,
    discarded: int,
) -> Plan:
    """The plan for more rounds of an open run."""

    def sized(template: rounds.Round) -> rounds.Round:
        assert template.clients is not None
        store = template.clients.reader(template.program).store
        rows = store.num_rows * template.sampling.probability(len(store))
        layout = layouts.layout(launcher, rows, choices.shards)
        return dataclasses.replace(
            template, layout=layout, scratch=run.lease.scratch, permit=run.lease.permit
        )

    # The stored package is the one that runs, though the one given differs only in its weights.
    request = dataclasses.replace(request, package=run.package)
    plan = _outline(run.lease.folder, request, choices, run.store, run.eval_store, rounds.Layout(1))
    population = run.settings.population
    _warn_of_another_cohort_size(request, population)
    released = _released_by_the_run(run, request, choices)
    return dataclasses.replace(
        plan,
        training=sized(plan.training),
        evaluation=plan.evaluation and sized(plan.evaluation),
        spending=Spending.of(
            run.package, choices.delta, request.sampling, population, discarded, released
        ),
    )


def for_dry_run(
    folder: directory.RunFolder, request: setup.Request, choices: Choices, launcher: Launcher
) -> Plan:
    """A plan of the same shape as a run's, made without opening any path."""

    def store(data: Any) -> str:
        is_path = isinstance(data, str | os.PathLike)
        return storage.absolute(data) if is_path else folder.file(directory.DATA)

    layout = layouts.layout(launcher, 0, choices.shards)
    return _outline(folder, request, choices, store(request.data), store(request.eval_data), layout)


def _outline(
    folder: directory.RunFolder,
    request: setup.Request,
    choices: Choices,
    store: str,
    eval_store: str | None,
    layout: rounds.Layout,
) -> Plan:
    training = rounds.Round(
        0,
        worker_cache.Program.of(request.package, folder.file(directory.PACKAGE), choices.xla),
        worker_cache.StoredClients(store, request.data_options),
        request.sampling,
        layout,
        folder.file(directory.SCRATCH),
        choices.max_failed_fraction,
    )
    evaluation = None
    if request.evaluation is not None and eval_store is not None:
        path = folder.file(directory.EVALUATION, directory.PACKAGE)
        evaluation = dataclasses.replace(
            training,
            program=worker_cache.Program.of(request.evaluation, path, choices.xla),
            clients=worker_cache.StoredClients(eval_store, request.data_options),
            sampling=cohorts.Sampling(seed=request.sampling.seed),
        )
    return Plan(folder, training, evaluation, choices.eval_every, None)


def _released_by_the_run(run: setup.OpenRun, request: setup.Request, choices: Choices) -> list[str]:
    """What the run itself gives away without noise, beside what its program does."""
    applies = {
        "each round's number of clients and seconds": True,
        "the failed clients' number, ids and errors": choices.max_failed_fraction > 0,
        "the evaluation's metrics": request.evaluation is not None,
        "the initial state, from another run": run.settings.initial_state is not None,
    }
    return [release for release, is_released in applies.items() if is_released]


def _warn_of_another_cohort_size(request: setup.Request, population: int) -> None:
    privacy, size = request.package.privacy, request.sampling.clients_per_round or population
    if privacy is not None and privacy.clients_per_round != size:
        _LOGGER.warning(
            "The private aggregator is set up for %g clients a round, and this run has %d. "
            "Epsilon holds, but the averaged update is scaled by their ratio.",
            privacy.clients_per_round,
            size,
        )
