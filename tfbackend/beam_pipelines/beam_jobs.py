"""A Beam pipeline as a `Job`, with its workers' errors and deaths brought back to the caller."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import psutil

from tfbackend import errors
from tfbackend.beam_pipelines import failures, runner_threads, worker_main
from tfbackend.rounds import jobs

_LOGGER = logging.getLogger(__name__)

_WORKER_EXITED = "Worker subprocess exited"
_WORKER_MODULES = (worker_main.__name__, "apache_beam.runners.worker.sdk_worker")
_LOCATE_SECONDS = 0.5


class BeamJob(jobs.Job):
    """A submitted pipeline. Its result is Beam's `PipelineResult`. Always call `stop`.

    Args:
        pipeline: What to run.
        locate: From Beam's result to a line that says where the job is, or None if it is too soon
            to say. It is not given for the embedded runner, whose jobs cannot be cancelled either.
        abandon: Ends a job that has not succeeded, whether or not Beam's own `cancel` has.
    """

    def __init__(
        self,
        pipeline: beam.Pipeline,
        locate: Callable[[Any], str | None] | None = None,
        abandon: Callable[[], None] | None = None,
    ) -> None:
        self._locate, self._abandon = locate, abandon
        self._submitted: Any = None
        self._is_stopped = self._has_succeeded = False
        self._older_workers = _child_workers()
        self._older_threads = set(threading.enumerate())
        # When one of its worker processes dies, the embedded runner waits for ever. The only sign
        # is an exception on the thread that watched the process.
        self._has_lost_worker = False
        self._outer_hook = threading.excepthook
        threading.excepthook = self._on_thread_error
        super().__init__(lambda: self._run_pipeline(pipeline))

    def stop(self) -> None:
        """Cancels the job if it may still be running, and ends worker processes that it left."""
        self._is_stopped = True
        if not self._has_succeeded:
            jobs.Job(self._cancel).stop()  # The call has no timeout of its own.
            if self._abandon is not None:
                self._abandon()
        for worker in _child_workers() - self._older_workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        super().stop()
        # A hung runner may yet report the workers that were ended above.
        if threading.excepthook == self._on_thread_error and not self._has_lost_worker:
            threading.excepthook = self._outer_hook

    def _run_pipeline(self, pipeline: beam.Pipeline) -> Any:
        try:
            self._submitted = pipeline.run()
            if self._is_stopped:  # While it was being staged, there was nothing to cancel.
                self._cancel()
            elif self._locate is not None:
                jobs.Job(self._announce)
            state = self._submitted.wait_until_finish()
        except Exception as error:
            raise failures.as_our_error(error) from error
        if state not in (None, beam.runners.runner.PipelineState.DONE):
            raise errors.RunError(f"The job ended in the state {state}.")
        self._has_succeeded = True
        return self._submitted

    def _announce(self) -> None:
        assert self._locate is not None
        while not (line := self._locate(self._submitted)):
            if self.wait(_LOCATE_SECONDS):
                return
        _LOGGER.info("%s", line)

    def _cancel(self) -> None:
        if self._submitted is None or self._locate is None:
            return
        try:
            self._submitted.cancel()
        except Exception as error:  # Each runner has its own, and the server may be gone.
            if self._abandon is None and not self.wait(0):
                cause = str(failures.as_our_error(error))
                _LOGGER.warning("The job could not be cancelled, and may still run. %s", cause)

    def _on_thread_error(self, event: threading.ExceptHookArgs) -> None:
        is_of_this_job = event.thread not in self._older_threads
        if is_of_this_job and str(event.exc_value).startswith(_WORKER_EXITED):
            self._has_lost_worker = True
            self._fail(
                errors.TransientError(
                    f"A worker died ({event.exc_value}). If memory ran out, use fewer workers."
                )
            )
        elif not runner_threads.log_error(event):
            self._outer_hook(event)


def _child_workers() -> set[psutil.Process]:
    """The worker processes that Beam has started from this process."""
    workers = set()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            if any(module in command for module in _WORKER_MODULES):
                workers.add(child)
    return workers
