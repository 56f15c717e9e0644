"""Checks a runner's options, and starts jobs on it."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners.portability import portable_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms import environments

from tfbackend import errors, storage
from tfbackend.beam_pipelines import beam_jobs, runners, target, worker_main
from tfbackend.rounds import jobs

Build = Callable[[beam.Pipeline], object]

# Beam's DirectRunner downloads Prism and picks an engine by itself. Ours is always the same one.
_EMBEDDED_NAMES = ("fnapi", "fnapirunner", "direct", "directrunner")
_DATAFLOW_NEEDS = {
    "project": "--project=PROJECT",
    "region": "--region=REGION",
    "temp_location": "--temp_location=gs://BUCKET/tmp",
}
_WORKER_LINGER_MILLISECONDS = 600_000


class Launcher(target.Target):
    """One runner with its options checked. Close it, or use `with`, to stop what it started.

    Nothing is contacted before a job starts.
    """

    def __init__(self, options: runners.Options = None) -> None:
        parsed = _parse(options)
        super().__init__(_create_runner(parsed), parsed)
        self._resources = contextlib.ExitStack()
        self._has_job_server = False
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
        self._check_options()
        FileSystems.set_options(self.options)

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the job server, if one was started, and deletes the staged wheel."""
        self._resources.close()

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
        self._start_job_server(pipeline)
        return beam_jobs.BeamJob(pipeline)

    def run(self, build: Build) -> Any:
        """Runs the steps that `build` adds to a pipeline, and returns Beam's result.

        An `InputError` or `RunError` on a worker is raised here as the same kind.
        """
        job = self.start(self.pipeline(build))
        try:
            job.wait()
        finally:
            job.stop()
        return job.result()

    def _check_options(self) -> None:
        if self._view(beam_options.StandardOptions).streaming:
            raise errors.InputError("These are batch jobs. Leave out --streaming.")
        if self._view(beam_options.GoogleCloudOptions).template_location:
            raise errors.InputError(
                "A template cannot follow a job's progress or resume it. Leave out "
                "--template_location; to check a job without submitting it, pass --dry_run=true."
            )
        if self.is_dataflow:
            self._check_dataflow_options()
        elif self.name in ("FlinkRunner", "SparkRunner", "PrismRunner", "PortableRunner"):
            self._check_job_server_options()

    def _check_dataflow_options(self) -> None:
        # Left to itself, Beam would run gcloud for a region and create a bucket for its files.
        cloud = self._view(beam_options.GoogleCloudOptions)
        missing = [flag for name, flag in _DATAFLOW_NEEDS.items() if not getattr(cloud, name)]
        if missing:
            raise errors.InputError(f"Dataflow also needs {' '.join(missing)}.")
        for name in ("temp_location", "staging_location"):
            location = getattr(cloud, name)
            if location and not re.fullmatch(r"gs://[^/]+/.*", location):
                raise errors.InputError(f"--{name} must be gs://BUCKET/FOLDER, not {location}.")
        if not _is_installed("google.cloud.storage"):
            raise errors.InputError(
                "Dataflow needs Beam's Google Cloud libraries. In the project's folder, run: "
                'pip install ".[gcp]"'
            )

    def _check_job_server_options(self) -> None:
        if self._view(beam_options.PortableOptions).job_endpoint:
            return
        if self.name == "PortableRunner":
            raise errors.InputError("PortableRunner needs --job_endpoint=HOST:PORT.")
        files = {
            "flink_job_server_jar": beam_options.FlinkRunnerOptions,
            "spark_job_server_jar": beam_options.SparkRunnerOptions,
            "prism_location": beam_options.PrismRunnerOptions,
        }
        for name, group in files.items():
            path = getattr(self._view(group), name)
            if path and storage.is_local(path) and not os.path.exists(path):
                raise errors.InputError(f"--{name} names {path}, which does not exist.")
        java = self._view(beam_options.JobServerOptions).job_server_java_launcher
        if self.name != "PrismRunner" and shutil.which(java) is None:
            raise errors.InputError(
                f"{self.name} starts a job server with `{java}`, which was not found. Install "
                "Java 17, or pass --job_endpoint for a server that is already running."
            )

    def _start_job_server(self, pipeline: beam.Pipeline) -> None:
        """Starts one server for all our jobs. Beam would start one for each, and stop none."""
        needs_server = (
            isinstance(self._runner, portable_runner.PortableRunner)
            and not self._view(beam_options.PortableOptions).job_endpoint
        )
        if self._has_job_server or not needs_server:
            return
        # Creating a server completes the options, for this job and for those that follow.
        server = self._runner.default_job_server(pipeline.options)
        self.options = copy.deepcopy(pipeline.options)
        self._resources.callback(server.stop)
        try:
            server.start()  # It sets a signal handler, which a job's own thread could not.
        except (RuntimeError, ValueError, OSError) as error:
            raise errors.RunError(
                f"The job server of {self.name} did not start: {error}"
            ) from error
        self._runner.default_job_server = lambda options: server
        self._has_job_server = True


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


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # One of its parents is missing.
        return False
