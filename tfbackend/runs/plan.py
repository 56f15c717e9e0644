"""Turns a launch's config into the chain of steps that its jobs run."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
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
from tfbackend.runs.budget.accountant import PrivacyAccountant
from tfbackend.runs.config import RunConfig
from tfbackend.runs.settings import reading_options
from tfbackend.runs.setup import OpenRun

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.target import Target


class RunPlan:
    """What each round of a launch does.

    Args:
        folder: The run's files.
        config: What the launch asks for.
        target: The runner, or None for an inline run.
        run: The open run. With None, no path is opened, and the plan serves only for a dry run.
        accountant: That of a private run.
        last_round: Where the launch ends, if not at `config.rounds`.
    """

    def __init__(
        self,
        folder: directory.RunFolder,
        config: RunConfig,
        target: Target | None,
        run: OpenRun | None = None,
        accountant: PrivacyAccountant | None = None,
        last_round: int | None = None,
    ) -> None:
        self.folder, self.config, self._target, self._run = folder, config, target, run
        self.last_round = config.rounds if last_round is None else last_round
        # The open run has chosen between the stored package and the given one.
        package = run.package if run else config.package
        store = run.store if run else self._unopened_store(config.data)
        path = run.package_path if run else folder.file(directory.PACKAGE)
        populations = run.settings.populations if run else ()
        sampling = dataclasses.replace(config.sampling, populations=populations)
        self._training = self._rounds(package, path, store, sampling)
        self._evaluation = None
        if config.eval_package is not None:
            data = config.data if config.eval_data is None else config.eval_data
            store = (run and run.eval_store) or self._unopened_store(data)
            scratch = run.lease.scratch if run else folder.file(directory.SCRATCH)
            path = storage.join(scratch, directory.EVALUATION)
            self._evaluation = self._rounds(config.eval_package, path, store, config.eval_sampling)
        self._accountant, self._evaluated_on = accountant, None
        if run is not None:
            _check_same_rows(self._training(1), run)
            if self._evaluation is not None:
                self._evaluated_on = _evaluated_on(self._evaluation(1), config)

    @property
    def program(self) -> worker_cache.PackageRef:
        """The package that the rounds run."""
        return self._training(1).program

    def steps(self, numbers: range, job_folder: str | None = None) -> Iterator[Step]:
        """The chain for those rounds. It starts from the checkpoint before the first.

        With a `job_folder`, it commits only while that holds a permit.
        """
        for number in numbers:
            training, evaluation = self._training(number), None
            yield steps.Begin(self.folder, training)
            yield from steps_of(training)
            is_due = number % self.config.eval_every == 0 or number == self.last_round
            if self._evaluation is not None and is_due:
                evaluation = self._evaluation(number)
                yield steps.BeginEvaluation(training, evaluation)
                yield from steps_of(evaluation)
                yield steps.EndEvaluation()
            lease = self._run.lease.file if self._run else None
            yield steps.CommitRound(
                self.folder,
                training,
                evaluation,
                self._accountant,
                self._evaluated_on,
                lease,
                job_folder,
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
