"""Cuts a run's rounds into jobs, follows each by its commits, and replaces one that is lost."""

from __future__ import annotations

import contextlib
import functools
import logging
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tfbackend import errors, plurals, storage, waits
from tfbackend.beam_pipelines import resubmissions
from tfbackend.rounds import jobs, shared_files, spill, steps
from tfbackend.runs import description, metrics_log, recovery
from tfbackend.runs.lease import Lease
from tfbackend.runs.plan import RunPlan
from tfbackend.runs.steps import PERMIT

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.launcher import Launcher

_LOGGER = logging.getLogger(__name__)

_POLL_SECONDS_ON_DISK = 0.1
_POLL_SECONDS_ELSEWHERE = 2.0


class JobMonitor:
    """Runs jobs, and logs and reports the rounds that they commit as they do."""

    def __init__(
        self,
        plan: RunPlan,
        lease: Lease,
        history: recovery.History,
        on_round: Callable[[metrics_log.Record], None] | None,
    ) -> None:
        self._plan = plan
        self._lease = lease
        self._history = history
        self._on_round = on_round
        self._first_round = history.rounds + 1
        self._reported = history.rounds
        self._job_folder: str | None = None
        self._first_wait = contextlib.ExitStack()

    def run(self, launcher: Launcher | None) -> None:
        """Runs jobs until the last round is committed. Errors say where the run stands."""
        activity = f"Compiling the clients' work, and running round {self._first_round}"
        self._first_wait.enter_context(waits.on(activity))
        try:
            self._run_jobs(launcher)
            self._describe()  # A kernel may have given up XLA since the first round.
        except errors.RunError as error:
            raise errors.RunError(self._failure(str(error))) from error
        except OSError as error:
            raise errors.RunError(self._failure(steps.describe_os_error(error))) from error
        finally:
            self._first_wait.close()

    def _run_jobs(self, launcher: Launcher | None) -> None:
        again = resubmissions.Resubmissions()
        try:
            while self._reported < self._plan.last_round:
                before = self._reported
                try:
                    self._run_job(launcher)
                except errors.TransientError as loss:
                    if launcher is None:
                        raise
                    if self._reported > before:
                        again.reset()
                    again.pause(loss)
                else:
                    again.reset()
        except BaseException:
            # The log may have been cut short, or a round committed since. A resume mends it too.
            with contextlib.suppress(OSError):
                if self._lease.is_held():
                    self._history.catch_up()
                    self._history.rewrite_log()
            raise

    def _run_job(self, launcher: Launcher | None) -> None:
        """Runs one job from the last committed round.

        The fence stays from job to job, so a round that is run again draws its cohort and its noise
        again as they were. A job that was given up loses only its permit to commit.
        """
        self._revoke_permit()
        self._report_new_rounds()
        numbers = range(self._history.rounds + 1, self._plan.last_round + 1)
        if not numbers:
            return
        if launcher is None:
            job = jobs.Job(functools.partial(steps.run_inline, self._plan.steps(numbers)))
        else:
            numbers = _one_job(self._plan, numbers, launcher)
            if not (launcher.is_embedded and launcher.runs_in_this_process):
                _LOGGER.info(
                    "Starting rounds %d to %d on %s.", numbers[0], numbers[-1], launcher.name
                )
            self._job_folder = storage.join(self._lease.scratch, f"job-{uuid.uuid4().hex}")
            with steps.plain_errors():
                storage.write_bytes(storage.join(self._job_folder, PERMIT), b"")
            job = launcher.start(_pipeline(self._plan, numbers, launcher, self._job_folder))
        self._follow(job, may_resubmit=launcher is not None)
        with steps.plain_errors():
            storage.delete(spill.lasting_folder(self._lease.scratch))
        if self._history.rounds < numbers[-1]:
            raise errors.RunError(
                "The job ended, but its rounds are not in the run's folder. "
                "Every worker must see the same files at that path."
            )

    def _follow(self, job: jobs.Job, may_resubmit: bool) -> None:
        is_local = storage.is_local(self._plan.folder.path)
        try:
            while not job.wait(_POLL_SECONDS_ON_DISK if is_local else _POLL_SECONDS_ELSEWHERE):
                self._report_new_rounds()
            self._report_new_rounds()
            job.result()
        except BaseException as error:
            if not (may_resubmit and isinstance(error, errors.TransientError)):
                with contextlib.suppress(OSError):  # Storage may be what has failed.
                    self._lease.stop_workers()
            job.stop()
            raise
        finally:
            shared_files.forget()
        job.stop()

    def _revoke_permit(self) -> None:
        """After this the last job commits nothing, even if a worker of it is about to."""
        if self._job_folder is not None:
            with steps.plain_errors():
                storage.delete(storage.join(self._job_folder, PERMIT))
                storage.delete(self._job_folder)
            self._job_folder = None

    def _report_new_rounds(self) -> None:
        with steps.plain_errors():
            if not self._lease.is_held():
                raise errors.RunError("Another launch has taken the run over.")
            self._history.catch_up()
        if self._history.rounds == self._reported:
            return
        for record in self._history.records[self._reported :]:
            # The step that committed this round may be tried again, and reads this round's files.
            with steps.plain_errors():
                storage.delete(spill.folder_for(self._lease.scratch, record["round"] - 1))
            self._reported = record["round"]
            self._first_wait.close()
            if self._on_round is not None:
                self._on_round(record)
            if record["round"] == self._first_round:
                self._describe()

    def _describe(self) -> None:
        description.record(self._plan.folder, self._plan.program, self._first_round)

    def _failure(self, cause: str) -> str:
        done = self._history.rounds
        kept = f"The run is saved up to round {done}. " if done else ""
        return f"Round {done + 1} failed. {cause}\n{kept}Repeat the command to go on from there."


def dry_run(plan: RunPlan, launcher: Launcher) -> Any:
    """Builds and checks the first job of a new run, and submits nothing. Returns its graph."""
    numbers = _one_job(plan, range(1, max(plan.config.rounds, 1) + 1), launcher)
    graph = launcher.dry_run(_pipeline(plan, numbers, launcher))
    _LOGGER.info(
        "Dry run: a job of %s for %s has a graph of %d kB. Nothing was read or submitted.",
        plurals.count(len(numbers), "round"),
        launcher.name,
        graph.ByteSize() // 1000,
    )
    return graph


def _one_job(plan: RunPlan, numbers: range, launcher: Launcher) -> range:
    """The first rounds of `numbers`: as many as were asked for, if a job can hold them."""
    from tfbackend.beam_pipelines import transforms

    numbers = numbers[: plan.config.rounds_per_job or launcher.rounds_per_job]
    shuffles, limit = 0, launcher.max_shuffles()
    for count, number in enumerate(numbers):
        shuffles += transforms.shuffle_count(plan.steps(range(number, number + 1)))
        if shuffles > limit:
            return numbers[: max(count, 1)]
    return numbers


def _pipeline(
    plan: RunPlan, numbers: range, launcher: Launcher, job_folder: str | None = None
) -> Any:
    import apache_beam as beam

    from tfbackend.beam_pipelines import transforms

    rounds = f"Rounds {numbers[0]} to {numbers[-1]}" >> transforms.Steps(
        plan.steps(numbers, job_folder)
    )
    return launcher.pipeline(lambda pipeline: pipeline | beam.Impulse() | rounds)
