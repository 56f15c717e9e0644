"""Turns a launch's config into the chain of steps that its jobs run."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import cohorts, worker_cache
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.rounds.round import Round
from tfbackend.rounds.steps import Step, steps_of
from tfbackend.runs import directory, steps
from tfbackend.runs.accountant import PrivacyAccountant
from tfbackend.runs.config import RunConfig
from tfbackend.runs.settings import reading_options
from tfbackend.runs.setup import OpenRun

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.target import Target

_LOGGER = logging.getLogger(__name__)


class RunPlan:
    """What each round of a launch does.

    Args:
        folder: The run's files.
        config: What the launch asks for.
        target: The runner, or None for an inline run.
        run: The open run. With None, no path is opened, and the plan serves only for a dry run.
        discarded: How many of the run's rounds were undone.
    """

    def __init__(
        self,
        folder: directory.RunFolder,
        config: RunConfig,
        target: Target | None,
        run: OpenRun | None = None,
        discarded: int = 0,
    ) -> None:
        self.folder, self.config, self._target, self._run = folder, config, target, run
        # The open run has chosen between the stored package and the given one.
        package = run.package if run else config.package
        store = run.store if run else self._unopened_store(config.data)
        path = run.package_path if run else folder.file(directory.PACKAGE)
        self._training = self._rounds(package, path, store, config.sampling)
        self._evaluation = None
        if config.eval_package is not None:
            data = config.data if config.eval_data is None else config.eval_data
            store = (run and run.eval_store) or self._unopened_store(data)
            scratch = run.lease.scratch if run else folder.file(directory.SCRATCH)
            path = storage.join(scratch, directory.EVALUATION)
            self._evaluation = self._rounds(config.eval_package, path, store, config.eval_sampling)
        self._accountant, self._evaluated_on = None, None
        if run is not None:
            _check_same_rows(self._training(1), run)
            _warn_of_another_cohort_size(config, run.data.training_population)
            self._accountant = PrivacyAccountant.of(config, run.settings, package, discarded)
            if self._evaluation is not None:
                self._evaluated_on = _evaluated_on(self._evaluation(1), config)

    @property
    def program(self) -> worker_cache.PackageRef:
        """The package that the rounds run."""
        return self._training(1).program

    def steps(self, numbers: range) -> Iterator[Step]:
        """The chain for those rounds. It starts from the checkpoint before the first."""
        for number in numbers:
            training, evaluation = self._training(number), None
            yield steps.Begin(self.folder, training)
            yield from steps_of(training)
            is_due = number % self.config.eval_every == 0 or number == self.config.rounds
            if self._evaluation is not None and is_due:
                evaluation = self._evaluation(number)
                yield steps.BeginEvaluation(training, evaluation)
                yield from steps_of(evaluation)
                yield steps.EndEvaluation()
            yield steps.CommitRound(
                self.folder, training, evaluation, self._accountant, self._evaluated_on
            )
        yield steps.EndJob()

    def _rounds(
        self, package: Package, path: str, store: str, sampling: cohorts.Sampling
    ) -> Callable[[int], Round]:
        """A function from a number to that round of a package over a store."""
        config, run = self.config, self._run
        program = worker_cache.PackageRef.of(package, path, config.xla)
        clients = worker_cache.StoreRef(store, config.data_options)
        rows = sampling.expected_rows(clients.reader(program).store) if run else 0
        return functools.partial(
            Round,
            program=program,
            clients=clients,
            sampling=sampling,
            parallelism=(
                self._target.parallelism(rows, config.shards)
                if self._target
                else Parallelism.inline(config.shards)
            ),
            scratch=run.lease.scratch if run else self.folder.file(directory.SCRATCH),
            max_failed_fraction=config.max_failed_fraction,
            fence=run.lease.fence if run else None,
        )

    def _unopened_store(self, data: Any) -> str:
        is_path = isinstance(data, str | os.PathLike)
        return storage.absolute(data) if is_path else self.folder.file(directory.DATA)


def _check_same_rows(training: Round, run: OpenRun) -> None:
    assert training.clients is not None
    if training.clients.reader(training.program).store.fingerprint != run.data.fingerprint:
        raise errors.RunError(
            f"{run.store} was partitioned again while this launch was starting. Repeat the command."
        )


def _evaluated_on(evaluation: Round, config: RunConfig) -> str:
    """A hash of all but the model that an evaluation's figures depend on."""
    assert evaluation.clients is not None
    reader = evaluation.clients.reader(evaluation.program)
    # A program's own evaluation is the same throughout its run, even if a release changes graphs.
    program = None if config.evaluation is None else evaluation.program.package.fingerprint
    reading = [reading_options(config.data_options), reader.cell_options]
    conditions = [program, reader.store.fingerprint, evaluation.sampling.holdout, reading]
    return hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:16]


def _warn_of_another_cohort_size(config: RunConfig, population: int) -> None:
    privacy, size = config.package.privacy, config.clients_per_round or population
    if privacy is not None and privacy.clients_per_round != size:
        _LOGGER.warning(
            "The private aggregator is set up for %g clients a round, and this run has %d. "
            "Epsilon holds, but the averaged update is scaled by their ratio.",
            privacy.clients_per_round,
            size,
        )
