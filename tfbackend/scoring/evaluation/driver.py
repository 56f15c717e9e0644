"""`evaluate`: checks its arguments, runs the job, and sums up what that leaves."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import logging
import os
import tempfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage, waits
from tfbackend.beam_pipelines import partition, runners
from tfbackend.data import fields, names
from tfbackend.data.options import DataOptions
from tfbackend.rounds import arguments, steps, worker_cache
from tfbackend.rounds.cohorts import Sampling
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.rounds.round import Round
from tfbackend.rounds.values import to_value
from tfbackend.runs import config, directory, metrics_log
from tfbackend.runs.experiment import origins
from tfbackend.runs.reader import Run, load_run
from tfbackend.runs.spread import files as spread_files
from tfbackend.runs.spread.summary import Spread
from tfbackend.scoring import paths, table_files
from tfbackend.scoring.evaluation import clients, job
from tfbackend.scoring.evaluation.figures import ClientFigures
from tfbackend.scoring.evaluation.model import EvaluatedModel
from tfbackend.scoring.table_options import TrainingTable

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.launcher import Launcher

_LOGGER = logging.getLogger(__name__)

_FAILURES_NAMED = 100
_KEYWORD_ADVICE = {
    "eval": "The flag --eval is the keyword `evaluation`.",
    "runner": 'Give a runner as pipeline_options=["--runner=inline"].',
}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        metrics: The metrics over all clients, by name.
        facts: All of it in JSON's values, as `tfbackend evaluate --json` prints it.
    """

    metrics: Any
    facts: dict[str, Any]

    @property
    def round(self) -> int:
        """The round whose model was evaluated."""
        return self.facts["round"]

    @property
    def spread(self) -> Spread | None:
        """Each scalar metric's quantiles across clients, and the worst tenth; None if unknown."""
        return self.facts["spread"]


def evaluate(
    run: Run | storage.Path,
    data: Any = None,
    *,
    round: int | str | None = None,
    per_client: storage.Path | None = None,
    held_out: bool = False,
    evaluation: Any = None,
    settings: Mapping[str, Any] | None = None,
    max_failed_fraction: float = 0.0,
    scratch: storage.Path | None = None,
    pipeline_options: runners.Options = None,
    shards: int | None = None,
    xla: bool | None = None,
    **data_options: Any,
) -> Evaluation | None:
    """Evaluates a run's model on some clients, through the dataset computation that training used.

    The run keeps the result for its report.

    Args:
        run: A run from `load_run` or `run_rounds`, or its folder.
        data: Anything that `run_rounds` takes as data. With `held_out`, by default the run's own.
        round: A number, "best" or "best:METRIC". By default, the last.
        per_client: A `.csv` or `.parquet` file to write, with a row for each client.
        held_out: Takes only the clients that the run's `holdout` keeps out of training.
        evaluation: A program, given as to `run_rounds`, in place of the run's own evaluation.
        settings: As `--set`: keyword arguments for `evaluation` and `data`, if they are functions.
        max_failed_fraction: The share of the clients that may fail and be left out.
        scratch: A folder for temporary files that workers can reach. By default, the run's;
            or the system's, if this process evaluates a run that lies in a bucket.
        pipeline_options: Beam's options or flags. Without any, this process does the work.
        shards: The most tasks that the clients are cut into.
        xla: Whether to use XLA. By default the graphs decide.
        **data_options: Fields of `DataOptions`, for data that differs from training's.

    Returns:
        The result, or `None` if Beam's `--dry_run` asked only for the job's check.

    Raises:
        InputError: The run holds no evaluation, or the data does not fit its model.
        RunError: Too many clients failed, or the job did.
    """
    parameters = inspect.signature(evaluate).parameters
    given = arguments.data_options("evaluate", data_options, _KEYWORD_ADVICE, parameters)
    arguments.check_counts(shards=shards)
    arguments.check_fraction(max_failed_fraction=max_failed_fraction)
    if per_client is not None:
        table_files.check_path(per_client, "--per_client")
    run = run if isinstance(run, Run) else load_run(run)
    number = run.round_number(round)
    sampling = clients.sampling(run, held_out)
    if data is None and not held_out:
        raise errors.InputError("Give the clients to evaluate as --data, or add --held_out.")
    data = clients.own_store(run, number) if data is None else data
    if evaluation is None:  # Or `settings` would be taken for those of a program that is built.
        evaluation = origins.Built(None, origins.Origin(run.path))
    program, source = origins.build([evaluation], [data], settings)
    arguments.check_one_store(data=source.value)
    named = None if program.value is None else config.as_package(program.value)
    request = _Request(
        run=run,
        number=number,
        model=EvaluatedModel.of(run, number, named),
        program=None if named is None else str(program.origin),
        data=source,
        given=given,
        sampling=sampling,
        per_client=per_client,
        max_failed_fraction=max_failed_fraction,
        pipeline_options=pipeline_options,
        shards=shards,
        xla=xla,
    )
    return request.carry_out(scratch)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Request:
    """The checked arguments of `evaluate`. `program` names the one that was given, if any."""

    run: Run
    number: int
    model: EvaluatedModel
    program: str | None
    data: origins.Built
    given: DataOptions
    sampling: Sampling
    per_client: storage.Path | None
    max_failed_fraction: float
    pipeline_options: runners.Options
    shards: int | None
    xla: bool | None

    def carry_out(self, scratch: storage.Path | None) -> Evaluation | None:
        if self.per_client is not None and not self.model.is_by_client:
            raise errors.InputError(
                f"--per_client needs each client's own figures, and {self.program} gives only its "
                "output. As --eval, name a process from `build_fed_eval` with the default "
                "distributor and aggregation, or one that trains the model."
            )
        parent = self._scratch_parent(scratch)
        with contextlib.ExitStack() as stack:
            launcher = self._launcher(parent, stack)
            if launcher is not None and launcher.is_dry_run:
                unopened = worker_cache.StoreRef(storage.join(parent, directory.DATA), self.given)
                job.dry_run(self._round(unopened, parent, launcher, rows=0), self.model, launcher)
                return None
            reading = self._reading()
            stack.enter_context(steps.plain_errors())
            folder = stack.enter_context(paths.scratch_beside(storage.join(parent, "evaluation")))
            result = self._evaluate(reading, folder, launcher)
        try:
            run_folder = directory.RunFolder(storage.absolute(self.run.path))
            spread_files.write_evaluated(run_folder, result.facts)
        except OSError as error:
            cause = steps.describe_os_error(error)
            _LOGGER.warning("The run's report will not show this result. %s", cause)
        return result

    @property
    def _is_a_job(self) -> bool:
        return bool(self.pipeline_options) and not runners.is_inline(self.pipeline_options)

    def _scratch_parent(self, scratch: storage.Path | None) -> str:
        if storage.is_local(self.run.path):
            suits_run = os.access(self.run.path, os.W_OK)
        else:  # This process would upload the files only to download them.
            suits_run = self._is_a_job
        default = self.run.path if suits_run else tempfile.gettempdir()
        return storage.absolute(default if scratch is None else scratch)

    def _launcher(self, scratch: str, stack: contextlib.ExitStack) -> Launcher | None:
        if not self._is_a_job:
            return None
        from tfbackend.beam_pipelines.launcher import Launcher

        launcher = stack.enter_context(Launcher(self.pipeline_options))
        needed: dict[str, storage.Path] = {"--scratch": scratch}
        if local := next(filter(storage.is_local, arguments.paths_in(self.data.value)), None):
            needed["--data"] = local
        if self.model.snapshot.indexes:
            needed["the clients' state"] = self.model.snapshot.folder
        launcher.check_reach(needed)
        return launcher

    def _reading(self) -> clients.Reading:
        given, client_type = self.given, self.model.package.client_type
        training = TrainingTable.of(self.run, self.number)
        if client_type == self.run.package.client_type:
            given = training.with_columns_named(fields.declared(client_type, None), given)
        reading = clients.Reading.of(training, self.data.value, given)
        flags = {"--per_client": self.per_client, "--held_out": self.sampling.holdout}
        reading.check_suits(self.model, [flag for flag, is_set in flags.items() if is_set])
        if self.per_client is not None:
            trained = [path for period in self.run.settings.periods for path in period.sources]
            tables = [*(file.path for file in reading.files), *trained]
            patterns = arguments.paths_in(self.data.value)
            paths.check_apart(self.per_client, patterns, tables, "--per_client")
        return reading

    def _round(
        self, store: worker_cache.StoreRef, scratch: str, launcher: Launcher | None, rows: float
    ) -> Round:
        path = storage.join(scratch, directory.PACKAGE)
        return Round(
            number=self.number,
            program=worker_cache.PackageRef.of(self.model.package, path, self.xla),
            clients=store,
            sampling=self.sampling,
            parallelism=(
                launcher.parallelism(rows, self.shards)
                if launcher
                else Parallelism.inline(self.shards)
            ),
            scratch=scratch,
            max_failed_fraction=self.max_failed_fraction,
            failures_named=_FAILURES_NAMED,
        )

    def _evaluate(
        self, reading: clients.Reading, scratch: str, launcher: Launcher | None
    ) -> Evaluation:
        package, has_clients = self.model.package, reading.no_clients is None
        path = partition.prepare_store(
            reading.tables or self.data.value,
            storage.join(scratch, directory.DATA),
            package.client_type,
            reading.options,
            self.pipeline_options,
        )
        reference = worker_cache.StoreRef(path, reading.options)
        store = reference.reader(worker_cache.PackageRef.of(package, "", self.xla)).store
        chosen = self.sampling.candidates(store)
        if not len(chosen):
            raise errors.InputError(
                f"None of the {len(store):,} clients of this data is among those that --holdout "
                f"{self.sampling.holdout:g} keeps out of training. Leave out --held_out."
            )
        trained_on = clients.count_trained_on(self.run, self.number, store, chosen, reading)
        this_round = self._round(reference, scratch, launcher, self.sampling.expected_rows(store))
        model = self.model if reading.has_real_ids else self.model.for_new_clients()
        with waits.on("Evaluating"):
            outcome = job.run(this_round, model, launcher)
        _warn_of_failures(outcome, len(chosen))
        spread = self._by_client(outcome)
        logged = metrics_log.to_json(outcome.output, package.output_type, lambda *_: "not kept")
        sources = [storage.absolute(path) for path in arguments.paths_in(self.data.value)]
        facts = {
            "kind": "evaluation",
            "run": self.run.path,
            "round": self.number,
            "program": self.program,
            "data": sources or [str(self.data.origin)],
            "held_out": self.sampling.of_held_out,
            "clients": len(chosen) if has_clients else None,
            "rows": outcome.rows,
            "trained_on_clients": trained_on,
            "failed_clients": outcome.failed,
            "failures": outcome.failures,
            "metrics": self.model.metrics_in(logged),
            "spread": spread if has_clients else None,
            "per_client": None if self.per_client is None else os.fspath(self.per_client),
        }
        metrics = self.model.metrics_in(to_value(outcome.output, package.output_type))
        return Evaluation(metrics, facts)

    def _by_client(self, outcome: job.Outcome) -> Spread | None:
        """Writes the table by client, if one was asked for, and returns the spread."""
        if not self.model.is_by_client:
            return None
        figures = ClientFigures(outcome.parts, self.model.package.output_type)
        spread = figures.spread()
        if not spread["clients"]:
            cause = "the dataset computation leaves none of the rows"
            raise errors.InputError(f"There is no example to evaluate: {cause}. Check --data.")
        if self.per_client is not None:
            figures.write(self.per_client)
        return spread


def _warn_of_failures(outcome: job.Outcome, clients: int) -> None:
    if not outcome.failed:
        return
    first, listed = outcome.failures[0], names.listed([f["client"] for f in outcome.failures])
    cause = f"Client {names.quoted(first['client'])}: {first['cause']}"
    if outcome.failed == clients:
        raise errors.RunError(f"Every client failed. {cause}")
    _LOGGER.warning(
        "%s of %s clients failed and are left out, among them %s. %s",
        f"{outcome.failed:,}",
        f"{clients:,}",
        listed,
        cause,
    )
