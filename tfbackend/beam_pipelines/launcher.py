"""Checks a runner's options, and starts jobs on it."""

from __future__ import annotations

import contextlib
import copy
import functools
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners.portability import portable_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import environments

from tfbackend import errors
from tfbackend.beam_pipelines import (
    beam_jobs,
    flink,
    job_server,
    option_checks,
    resubmissions,
    runners,
    target,
    worker_main,
)
from tfbackend.rounds import jobs

_LOGGER = logging.getLogger(__name__)

Build = Callable[[beam.Pipeline], object]

# Beam's DirectRunner downloads Prism and picks an engine by itself. Ours is always the same one.
_EMBEDDED_NAMES = ("fnapi", "fnapirunner", "direct", "directrunner")
# A worker also stays this long after its job, beside those of the next.
_WORKER_LINGER_MILLISECONDS = 60_000
# Its network buffers grow with the square of the parallelism, and its memory does not.
_EMBEDDED_FLINK_PARALLELISM = 8
_DATAFLOW_CONSOLE = (
    "https://console.cloud.google.com/dataflow/jobs/{region}/{job}?project={project}"
)

# Beam walks a pipeline by recursion, and Dataflow takes graphs up to 10 MB. This many shuffles meet
# both limits, since no step holds a graph, a model or data.
_MAX_SHUFFLES = 200
# Flink's job server overflows its stack on a chain that long.
_MAX_SHUFFLES_ON_A_JOB_SERVER = 60


class Launcher(target.Target):
    """One runner with its options checked. Close it, or use `with`, to stop what it started.

    Nothing is contacted before a job is planned.
    """

    def __init__(self, options: runners.Options = None) -> None:
        parsed = _parse(options)
        self._asked_flink_version = _given_flink_version(parsed)
        super().__init__(_create_runner(parsed), parsed)
        self._resources = contextlib.ExitStack()
        self._has_staged = False

        self._view(beam_options.StandardOptions).runner = None
        # Workers need nothing from the user's script, whose globals may not even pickle.
        self._view(beam_options.SetupOptions).save_main_session = False
        portable = self._view(beam_options.PortableOptions)
        if not self.runs_in_this_process and not int(portable.environment_cache_millis):
            # Otherwise Flink restarts workers between steps, and each imports TensorFlow again.
            portable.environment_cache_millis = _WORKER_LINGER_MILLISECONDS
        test = self._view(beam_options.TestOptions)
        if str(test.dry_run).lower() in ("false", "0"):  # To Beam, any text is true.
            test.dry_run = False
        option_checks.check(self)

        self._job_server = None
        if isinstance(self._runner, portable_runner.PortableRunner) and not portable.job_endpoint:
            self._job_server = job_server.JobServer(self._runner)
            self._resources.callback(self._job_server.close)
        self._flink: flink.Cluster | None = None
        if self.name == "FlinkRunner":
            self._complete_flink_options()

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the job server, if one was started, and deletes the staged wheel."""
        self._resources.close()

    def max_shuffles(self) -> int:
        """How long a chain one job may be, whatever `--rounds_per_job` says."""
        if self.is_embedded or self.is_dataflow:
            return _MAX_SHUFFLES
        if self.name != "FlinkRunner":
            return _MAX_SHUFFLES_ON_A_JOB_SERVER
        if self._flink is not None and not self.is_dry_run:
            slot = self._flink.smallest_slot()
        elif self._flink is None and self._job_server is not None:
            slot = flink.Slot.embedded(self.workers)
        else:
            slot = flink.DEFAULT_SLOT
        return min(slot.max_shuffles(self.workers), _MAX_SHUFFLES_ON_A_JOB_SERVER)

    def pipeline(self, build: Build) -> beam.Pipeline:
        """A pipeline for this runner, with the steps that `build` adds to it."""
        if self.is_remote and not self._has_staged:
            self.stage_library(self._resources.enter_context(tempfile.TemporaryDirectory()))
            self._has_staged = True
        options = copy.deepcopy(self.options)
        if self.is_embedded and not self.runs_in_this_process:
            # The runner has our command for its workers, and this mode would replace it.
            options.view_as(beam_options.DirectOptions).direct_running_mode = None
        try:
            pipeline = beam.Pipeline(self._runner, options)
        except ValueError as error:
            raise errors.InputError(str(error)) from error
        with _reusing_views(pipeline.options):
            build(pipeline)
        return pipeline

    def dry_run(self, pipeline: beam.Pipeline) -> Any:
        """Under `is_dry_run`, checks a pipeline made by `pipeline`, and returns its graph."""
        # Only Dataflow's runner heeds the option. Any other would run the job.
        return pipeline.run().job.proto_pipeline if self.is_dataflow else pipeline.to_runner_api()

    def start(self, pipeline: beam.Pipeline) -> jobs.Job:
        """Submits a pipeline made by `pipeline`, and returns at once."""
        cloud = pipeline.options.view_as(beam_options.GoogleCloudOptions)
        if self._flink is not None:
            self._flink.cancel_jobs()  # One may have come back with its JobManager.
            cloud.job_name = self._flink.new_job_name()
        if self._job_server is not None:
            if self.name == "FlinkRunner":
                self._choose_flink_version(pipeline.options)
            self._job_server.serve(pipeline.options)
        locate = None if self.is_embedded else functools.partial(self._locate, cloud.job_name)
        abandon = self._abandon if self._job_server or self._flink else None
        return beam_jobs.BeamJob(pipeline, locate, abandon)

    def run(self, build: Build) -> Any:
        """Runs the steps that `build` adds to a pipeline, and returns Beam's result.

        An `InputError` or `RunError` on a worker is raised here as the same kind. A job that is
        lost is built and submitted again, so each step must be safe to repeat, even meanwhile.
        """
        again = resubmissions.Resubmissions()
        while True:
            try:
                return self._run_once(build)
            except errors.TransientError as loss:
                again.pause(loss)

    def _run_once(self, build: Build) -> Any:
        job = self.start(self.pipeline(build))
        try:
            job.wait()
        finally:
            job.stop()
        return job.result()

    def _complete_flink_options(self) -> None:
        options = self._view(beam_options.FlinkRunnerOptions)
        portable = self._view(beam_options.PortableOptions)
        if self.has_cluster:
            job_name = self._view(beam_options.GoogleCloudOptions).job_name
            self._flink = flink.Cluster(options.flink_master, job_name)
            # This is Beam's default, which it loses if an uber jar's server is created first.
            portable.environment_type = portable.environment_type or "DOCKER"
        elif options.parallelism <= 0 and not portable.job_endpoint:
            options.parallelism = min(self.workers, _EMBEDDED_FLINK_PARALLELISM)

    def _choose_flink_version(self, job_options: beam_options.PipelineOptions) -> None:
        """It decides which job server Beam downloads, and Beam's default is the newest Flink."""
        options = job_options.view_as(beam_options.FlinkRunnerOptions)
        asked, found = self._asked_flink_version, self._flink and self._flink.version()
        if found and asked not in (None, found):
            _LOGGER.warning("The cluster runs Flink %s, not --flink_version=%s.", found, asked)
            self._asked_flink_version = found
        known = options.PUBLISHED_FLINK_VERSIONS
        if found and found not in known and not options.flink_job_server_jar:
            raise errors.InputError(
                f"The cluster runs Flink {found}, and this Beam has job servers only for "
                f"{', '.join(known)}. Name one with --flink_job_server_jar."
            )
        options.flink_version = found or asked or flink.TESTED_VERSION

    def _locate(self, job_name: str, result: Any) -> str | None:
        """A submitted job's id and its page in the runner's console, once they are known."""
        if self.is_dataflow:
            cloud, job = self._view(beam_options.GoogleCloudOptions), result.job_id()
            page = _DATAFLOW_CONSOLE.format(region=cloud.region, job=job, project=cloud.project)
            return f"Dataflow job {job}: {page}"
        if self._flink is not None:
            job = self._flink.job_id(job_name)
            return job and f"Flink job {job}: {self._flink.url}/#/job/{job}/overview"
        return f"{self.name} job {getattr(result, '_job_id', job_name)}"

    def _abandon(self) -> None:
        """Ends a job that has not succeeded. The next gets a new server, as this may be dead."""
        if self._job_server is not None:
            self._job_server.stop()
        if self._flink is not None:
            try:
                self._flink.cancel_jobs()
            except errors.TransientError as error:
                _LOGGER.warning("The job could not be cancelled, and may still run. %s", error)


@contextlib.contextmanager
def _reusing_views(options: beam_options.PipelineOptions) -> Iterator[None]:
    """Beam takes several views of the options for each step, and builds a parser for each view.

    Views share their values, so one of each kind will do.
    """
    vars(options)["view_as"] = functools.cache(options.view_as)
    try:
        yield
    finally:
        del vars(options)["view_as"]  # A copy of the options must not get these views.


def _parse(options: runners.Options) -> beam_options.PipelineOptions:
    if isinstance(options, beam_options.PipelineOptions):
        return copy.deepcopy(options)
    if isinstance(options, str) or not isinstance(options, Sequence | None):
        raise TypeError(f"Expected PipelineOptions or a list of Beam's flags, not {options!r}.")
    parsed = beam_options.PipelineOptions(list(options or []))
    try:
        parsed.get_all_options()
    except SystemExit:  # How argparse refuses a value, once it has said why.
        raise errors.InputError(f"Beam refused its options: {' '.join(options or [])}") from None
    return parsed


def _given_flink_version(options: beam_options.PipelineOptions) -> str | None:
    """Beam tells a given value from its default only in these fields, until a view is taken."""
    is_flag = any(flag.startswith("--flink_version") for flag in options._flags or ())
    if not (is_flag or "flink_version" in options._all_options):
        return None
    return options.view_as(beam_options.FlinkRunnerOptions).flink_version


def _create_runner(options: beam_options.PipelineOptions) -> Any:
    name = options.view_as(beam_options.StandardOptions).runner
    if isinstance(name, beam.runners.PipelineRunner):
        return name
    if name is None or name.lower() in _EMBEDDED_NAMES:
        if options.view_as(beam_options.DirectOptions).direct_running_mode != "multi_processing":
            return FnApiRunner()
        # With -P, no file in the user's working folder can shadow a library.
        words = [sys.executable, "-P", "-m", worker_main.__name__]
        command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
        return FnApiRunner(environments.SubprocessSDKEnvironment.from_command_string(command))
    try:
        return beam.runners.create_runner(name)
    except (ValueError, ImportError, AttributeError) as error:
        raise errors.InputError(
            f"There is no runner {name!r} here. Use {runners.INLINE}, {runners.EMBEDDED} (the "
            "default), PrismRunner, FlinkRunner, SparkRunner, DataflowRunner or PortableRunner."
        ) from error
