"""A Beam pipeline as a `Job`, with its workers' errors and deaths brought back to the caller."""

from __future__ import annotations

import contextlib
import logging
import re
import threading
from typing import Any

import apache_beam as beam
import psutil

from tfbackend import errors
from tfbackend.beam_pipelines import worker_main
from tfbackend.rounds import jobs

_LOGGER = logging.getLogger(__name__)

# Runners pass a worker's exception on as the text of its traceback, to which Beam adds the step.
_OUR_ERROR = re.compile(
    r"tfbackend\.errors\.(?P<kind>\w+): (?P<message>(?:(?!tfbackend\.errors\.).)*?)"
    r" \[while running '",
    re.DOTALL,
)
_STEP = re.compile(r" \[while running '.*", re.DOTALL)
_CAUSE = re.compile(r"^(?:Caused by: )?[\w.$]*(?:Error|Exception)\b.*", re.MULTILINE)
_WORKER_EXITED = "Worker subprocess exited"
# These threads of Beam's fail whenever a worker's connection breaks, and add nothing to the news.
_CONNECTION_THREADS = ("beam_control_read", "read_grpc_client_inputs")
_WORKER_MODULES = (worker_main.__name__, "apache_beam.runners.worker.sdk_worker")


class BeamJob(jobs.Job):
    """A submitted pipeline. Its result is Beam's `PipelineResult`. Always call `stop`."""

    def __init__(self, pipeline: beam.Pipeline) -> None:
        self._submitted: Any = None
        self._older_workers = _child_workers()
        self._has_lost_worker = False
        # When one of its worker processes dies, the embedded runner waits for ever. The only sign
        # is an exception on the thread that watched the process.
        self._outer_hook = threading.excepthook
        threading.excepthook = self._on_thread_error
        super().__init__(lambda: self._run_pipeline(pipeline))

    def stop(self) -> None:
        """Cancels the job if it is still running, and ends worker processes that it left."""
        if not self.wait(0) and self._submitted is not None:
            try:
                self._submitted.cancel()
            except Exception as error:  # Each runner has its own, and the server may be gone.
                _LOGGER.warning("The job could not be cancelled, and may still run: %s", error)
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
            state = self._submitted.wait_until_finish()
        except Exception as error:
            raise _as_our_error(error) from error
        if state not in (None, beam.runners.runner.PipelineState.DONE):
            raise errors.RunError(f"The job ended in the state {state}.")
        return self._submitted

    def _on_thread_error(self, event: threading.ExceptHookArgs) -> None:
        if str(event.exc_value).startswith(_WORKER_EXITED):
            self._has_lost_worker = True
            self._fail(
                errors.RunError(
                    f"A worker died ({event.exc_value}). If memory ran out, use fewer workers."
                )
            )
        elif event.thread is None or event.thread.name not in _CONNECTION_THREADS:
            self._outer_hook(event)


def _as_our_error(error: Exception) -> Exception:
    """The error that a worker raised, without the tracebacks around it."""
    if isinstance(error, errors.InputError):
        return errors.InputError(_STEP.sub("", str(error)))
    if isinstance(error, errors.RunError):
        return errors.RunError(_STEP.sub("", str(error)))
    text = f"{type(error).__name__}: {error}"
    if ours := list(_OUR_ERROR.finditer(text)):
        kind = errors.InputError if ours[-1]["kind"] == "InputError" else errors.RunError
        return kind(ours[-1]["message"])
    cause = (_CAUSE.findall(text) or [text])[-1]
    return errors.RunError(f"The job failed: {_STEP.sub('', cause)}")


def _child_workers() -> set[psutil.Process]:
    """The worker processes that Beam has started from this process."""
    workers = set()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            command = " ".join(child.cmdline())
            if any(module in command for module in _WORKER_MODULES):
                workers.add(child)
    return workers
