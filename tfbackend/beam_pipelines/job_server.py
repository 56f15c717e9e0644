"""One job server for all of a launcher's jobs. Beam would start one for each, and stop none."""

from __future__ import annotations

import signal
import types
from typing import Any

from apache_beam.options import pipeline_options as beam_options

from tfbackend import errors


class JobServer:
    """The server of a portable runner. It can be started again once it has been stopped."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._create = runner.default_job_server
        self._server: Any = None
        self._flink_master = ""

    def serve(self, options: beam_options.PipelineOptions) -> None:
        """Has the runner send the job with these options here, and starts the server if need be."""
        flink = options.view_as(beam_options.FlinkRunnerOptions)
        if self._server is None:
            self._start(options)
            self._flink_master = flink.flink_master  # Creating a server may have changed it.
        flink.flink_master = self._flink_master

    def stop(self) -> None:
        """Ends the server, and with it any job that runs inside it or is still being submitted."""
        server, self._server = self._server, None
        if server is not None:
            server.stop()

    def _start(self, options: beam_options.PipelineOptions) -> None:
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            self._server = self._create(options)
            service = self._server.start()
        except (RuntimeError, ValueError, OSError) as error:
            name = type(self._runner).__name__
            raise errors.RunError(f"The job server of {name} did not start: {error}") from error
        finally:
            # Beam's handler would stop the server before its job could be cancelled.
            if signal.getsignal(signal.SIGINT) is not on_interrupt:
                signal.signal(signal.SIGINT, on_interrupt)
        # A job that is stopped as it is submitted must not start the server again.
        running = types.SimpleNamespace(start=lambda: service)
        self._runner.default_job_server = lambda options: running

    def close(self) -> None:
        """Stops the server, and leaves the runner as it was."""
        self.stop()
        vars(self._runner).pop("default_job_server", None)
