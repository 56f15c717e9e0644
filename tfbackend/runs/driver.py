"""Runs many rounds into a folder, and resumes them."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import logging
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tfbackend import errors, plurals, storage
from tfbackend.beam_pipelines import runners
from tfbackend.rounds import arguments, steps
from tfbackend.runs import directory, metrics_log, monitor, reader, recovery, setup, weights
from tfbackend.runs.budget import inheritance, limit, total
from tfbackend.runs.budget.accountant import Account, PrivacyAccountant
from tfbackend.runs.config import RunConfig
from tfbackend.runs.experiment import data_changes, launches, origins, seeding, training
from tfbackend.runs.plan import RunPlan

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.launcher import Launcher

_LOGGER = logging.getLogger(__name__)

_GRAPPLER_ADVICE = "Give `Package.from_process` a grappler_config, and run that package."
_RUNNER_ADVICE = 'Give a runner and its options as pipeline_options=["--runner=inline"].'
# For the flags of `tfbackend run` that are no keyword here.
_KEYWORD_ADVICE = {
    "eval": "The flag --eval is the keyword `evaluation`.",
    "set": 'The flag --set is the keyword `settings`, as in settings={"learning_rate": 0.1}.',
    "json": "The run that is returned holds what --json prints.",
    "tensorboard": "Only the command writes TensorBoard's files. Here, use `on_round`.",
    "grappler_config": _GRAPPLER_ADVICE,
    "disable_meta_optimizer": _GRAPPLER_ADVICE,
    "shared_filesystem": f"Add --experiments={runners.SHARED_FILESYSTEM} to pipeline_options.",
    "runner_logs": "Beam's log goes to Python's `logging`.",
    "runner": _RUNNER_ADVICE,
    "": f"Give a program's own arguments as `settings`. {_RUNNER_ADVICE}",
}


def run_rounds(
    program: Any,
    data: Any,
    rounds: int,
    out: storage.Path,
    *,
    settings: Mapping[str, Any] | None = None,
    new_data: bool = False,
    clients_per_round: int | None = None,
    holdout: float | None = None,
    seed: int | None = None,
    initial_state: storage.Path | None = None,
    public_initial_state: bool = False,
    evaluation: Any = None,
    eval_data: Any = None,
    eval_every: int = 1,
    delta: float | None = None,
    max_epsilon: float | None = None,
    max_failed_fraction: float = 0.0,
    keep_checkpoints: int | None = None,
    keep_every: int | None = None,
    take_over: bool = False,
    pipeline_options: runners.Options = None,
    rounds_per_job: int | None = None,
    shards: int | None = None,
    xla: bool | None = None,
    on_round: Callable[[metrics_log.Record], None] | None = None,
    **data_options: Any,
) -> reader.Run | None:
    """Runs rounds until the run in `out` has that many, and returns it; None for a dry run.

    The same call resumes after a crash, an error or an interrupt. Arguments mean what the flags of
    `tfbackend run` with their names mean.

    Args:
        program: A `mapreduce.Package`, its path, anything that `Package.from_process` takes, or a
            function that returns one of these.
        data: A store; tables, with `client_column`; a `ClientData`; or a mapping from id to data.
        rounds: The total, counting rounds that are already committed.
        out: The run's folder.
        settings: As `--set`: keyword arguments for the programs and data that are functions. If
            `program` is built already, they are recorded as those that it was built with.
        new_data: Lets the run go on over other data than it had.
        clients_per_round: The cohort's size. A private process takes its aggregator's, as the
            expected size, and refuses another.
        holdout: The share of the clients that never train, chosen by a hash of the id. They are
            evaluated, unless there is `eval_data`.
        seed: Fixes the cohorts, the clients' random work and, if `program` is a function, its
            initial weights; but never privacy noise.
        initial_state: Another run, whose last state or model a new run starts from. The new run
            inherits the privacy that it has spent.
        public_initial_state: Declares that the data behind that state needs no protection.
        evaluation: A program, given like `program`, that evaluates the current model. By default a
            learning process evaluates its own.
        eval_data: Its clients, given like `data`. All of them take part.
        eval_every: How many rounds lie between evaluations. The last round is evaluated too.
        delta: The delta at which a private run's epsilon is logged; by default 1e-5.
        max_epsilon: Stops the run, with no error, before the round that would pass this epsilon.
        max_failed_fraction: The share of a cohort that may fail and be left out.
        keep_checkpoints: How many of the newest checkpoints to keep; by default, all.
        keep_every: Also keeps the checkpoint of every round whose number is a multiple of this.
        take_over: Takes the run even from a launch that may be alive, which then stops.
        pipeline_options: Beam's `PipelineOptions`, or a list of its flags. By default the embedded
            runner is used, and with `["--runner=inline"]` no Beam.
        rounds_per_job: How many rounds one Beam job holds.
        shards: The most tasks that a cohort is cut into.
        xla: Whether to use XLA. By default the graphs decide.
        on_round: Called on this thread with each newly committed line of `metrics.jsonl`.
        **data_options: How `data` and `eval_data` are read: `client_column`, `batch_size`, ...

    Raises:
        InputError: An argument cannot be used, or the run in `out` was started with others.
        RunError: A round failed, and those before it are committed; or no client trained.
    """
    parameters = inspect.signature(run_rounds).parameters
    options = arguments.data_options("run_rounds", data_options, _KEYWORD_ADVICE, parameters)
    with seeding.seeded(seed if origins.is_function(program) else None):
        trained, evaluated, clients, held_out = origins.build(
            [program, evaluation], [data, eval_data], settings
        )
    config = RunConfig(
        program=trained.value,
        program_origin=trained.origin,
        data=clients.value,
        data_origin=clients.origin,
        data_options=options,
        clients_per_round=clients_per_round,
        holdout=holdout,
        seed=seed,
        initial_state=None if initial_state is None else storage.absolute(initial_state),
        public_initial_state=bool(public_initial_state),
        rounds=rounds,
        new_data=new_data,
        evaluation=evaluated.value,
        eval_origin=evaluated.origin,
        eval_data=held_out.value,
        eval_data_origin=held_out.origin,
        eval_every=eval_every,
        delta=delta,
        max_epsilon=max_epsilon,
        max_failed_fraction=max_failed_fraction,
        keep_checkpoints=keep_checkpoints,
        keep_every=keep_every,
        take_over=take_over,
        pipeline_options=pipeline_options,
        rounds_per_job=rounds_per_job,
        shards=shards,
        xla=xla,
    )
    if not os.fspath(out):
        raise errors.InputError("--out is empty. Name a folder for the run.")
    package = config.package  # Compiled before anything is written, as is the evaluation.
    limit.check_program(config)
    if config.eval_package is not None:
        weights.check_evaluation(package, config.eval_package)
    if holdout is not None:
        _warn_if_held_out_is_unused(config)
    folder = directory.RunFolder(storage.absolute(out))

    with contextlib.ExitStack() as stack:
        launcher = _launcher(config, folder, stack)
        if launcher is not None and launcher.is_dry_run:
            monitor.dry_run(RunPlan(folder, config, launcher), launcher)
            return None
        try:
            run = stack.enter_context(setup.open_run(folder, config))
            history = recovery.History(folder, config)
            run = _settle_data(run, config, history)
            accountant = _accountant(run, config, history)
            rounds = limit.last_round(config, accountant, history.rounds)
            _record_total(folder, accountant, history)
            if history.rounds < rounds or not _is_recorded_as_finished(folder, history.rounds):
                launch = _launch(run, config, history.rounds, rounds)
                stack.enter_context(launches.recorded(run.lease, launch))
        except OSError as error:
            if isinstance(error, PermissionError | NotADirectoryError | FileNotFoundError):
                raise errors.InputError(steps.describe_os_error(error)) from error
            raise errors.RunError(steps.describe_os_error(error)) from error
        done = history.rounds
        if done < rounds:
            if done:
                _LOGGER.info("Resuming %s after round %d.", out, done)
            plan = RunPlan(folder, config, launcher, run, accountant, rounds)
            monitor.JobMonitor(plan, run.lease, history, on_round).run(launcher)
            history.rewrite_log()
            if take_over:
                history.remove_twins()
                _record_total(folder, accountant, history)
        result = reader.load_run(out)
        training.check(result.records, run.settings.data_of(result.rounds).first_round)
        if done >= max(config.rounds, 1):
            _LOGGER.info("Nothing to do: %s already has %s.", out, plurals.count(done, "round"))
            if config.eval_package is not None and "eval" not in result.records[-1]:
                _LOGGER.warning(
                    "Round %d stays unevaluated: a launch evaluates only its own rounds. "
                    "`tfbackend evaluate` gives the figures of any round.",
                    done,
                )
    return result


def _warn_if_held_out_is_unused(config: RunConfig) -> None:
    if config.eval_package is None:
        _LOGGER.warning(
            "The held-out clients stay out of the rounds, but nothing evaluates them, since the "
            "program is no learning process. To evaluate them, add --eval PROGRAM."
        )
    elif config.eval_data is not None:
        _LOGGER.warning(
            "The evaluation is over --eval_data. The clients that --holdout keeps out of training "
            "are in no round, and are left for a final test with `tfbackend evaluate`."
        )


def _settle_data(run: setup.OpenRun, config: RunConfig, history: recovery.History) -> setup.OpenRun:
    """Records a change of data, now that it is known which round comes next."""
    folder, done = run.lease.folder, history.rounds
    if done < config.rounds:
        undone = len(history.discarded)
        settings = data_changes.record(folder, run.settings, run.data, done, undone)
        return dataclasses.replace(run, settings=settings)
    if not run.settings.data_of(done).has_data_of(run.data):
        raise errors.InputError(
            f"{folder.path} already has {plurals.count(done, 'round')}, so none would use the new "
            f"data. --rounds is the total: ask for more than {done}."
        )
    return run


def _accountant(
    run: setup.OpenRun, config: RunConfig, history: recovery.History
) -> PrivacyAccountant | None:
    """That of a private run. It warns at once if the run's noise will give no epsilon."""
    may_fail = config.max_failed_fraction > 0 or inheritance.may_have_failed(history.records)
    account = Account.of([run.stored, run.package], run.settings, may_fail)
    leaks = account.spent(history.rounds + 1, history.discarded).leaks
    if leaks and account.privacy is not None and config.max_epsilon is None:
        _LOGGER.warning("No epsilon is claimed, because %s.", "; and ".join(leaks))
    return PrivacyAccountant.of(config, account, history.discarded)


def _record_total(
    folder: directory.RunFolder, accountant: PrivacyAccountant | None, history: recovery.History
) -> None:
    if accountant is not None and (history.discarded or not history.rounds):
        now = dataclasses.replace(accountant, discards=history.discarded)
        total.record(folder, history.records, now.after(history.rounds))


def _is_recorded_as_finished(folder: directory.RunFolder, rounds: int) -> bool:
    last = launches.newest(folder)
    return last is not None and last.status == launches.FINISHED and last.target_rounds <= rounds


def _launch(run: setup.OpenRun, config: RunConfig, done: int, target: int) -> launches.Launch:
    return launches.Launch(
        holder=run.lease.holder.name,
        first_round=done + 1,
        target_rounds=int(target),
        evaluation=config.evaluation_name,
        eval_data=config.eval_data_sources,
        versions=launches.versions(),
        started=launches.now(),
        keep_checkpoints=config.keep_checkpoints and int(config.keep_checkpoints),
        keep_every=config.keep_every and int(config.keep_every),
    )


def _launcher(
    config: RunConfig, folder: directory.RunFolder, stack: contextlib.ExitStack
) -> Launcher | None:
    """The checked runner, or None for an inline run."""
    if runners.is_inline(config.pipeline_options):
        return None
    from tfbackend.beam_pipelines.launcher import Launcher

    launcher = stack.enter_context(Launcher(config.pipeline_options))
    paths: dict[str, storage.Path] = {"--out": folder.path}
    # A Python object needs no path: this process writes its store under --out.
    for flag, data in (("--data", config.data), ("--eval_data", config.eval_data)):
        for path in data if isinstance(data, list | tuple) else [data]:
            if isinstance(path, str | os.PathLike) and storage.is_local(path):
                paths[flag] = path
    launcher.check_reach(paths)
    return launcher
