"""What a runner and its options imply: how work is spread, and what workers can reach."""

from __future__ import annotations

import logging
import math
import os
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

from apache_beam.options import pipeline_options as beam_options
from apache_beam.runners.portability import portable_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tfbackend import errors, storage
from tfbackend.beam_pipelines import runners, worker_wheel
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.runtime import cores

_LOGGER = logging.getLogger(__name__)

_EMBEDDED_MASTER = re.compile(r"\[auto\]|\[local\]|local(\[.*\])?|embed")
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_ASSUMED_CLUSTER_WORKERS = 16
_STAGING_FLAGS = {
    "extra_packages": "--extra_package",
    "requirements_file": "--requirements_file",
    "setup_file": "--setup_file",
}

# A cluster places tasks by hash, so it needs several for each worker to keep them all busy.
_TASKS_PER_WORKER = 4
_ROWS_PER_TASK = 1_000_000
_MAX_TASKS = 4096
# The job's graph has a tier of merges for each factor of 16, however few the clients are.
_MAX_SHARDS = 65_536

# Workers in this process start at once, and the runner's bookkeeping grows with its length.
_ROUNDS_PER_LOCAL_JOB = 20
# Elsewhere a job's workers take from seconds to minutes to start.
_ROUNDS_PER_JOB = 100


class Target:
    """A runner and its options.

    Attributes:
        options: Beam's `PipelineOptions`.
        name: The runner's class name.
    """

    def __init__(self, runner: Any, options: beam_options.PipelineOptions) -> None:
        self._runner = runner
        self.options = options
        self.name = type(runner).__name__

    @property
    def is_embedded(self) -> bool:
        return isinstance(self._runner, FnApiRunner)

    @property
    def is_dataflow(self) -> bool:
        return "Dataflow" in self.name

    @property
    def is_dry_run(self) -> bool:
        return bool(self._view(beam_options.TestOptions).dry_run)

    @property
    def runs_in_this_process(self) -> bool:
        """Whether the workers are threads of this process, which start at no cost."""
        if self.is_embedded:
            return self._view(beam_options.DirectOptions).direct_running_mode != "multi_processing"
        environment = self._view(beam_options.PortableOptions).environment_type
        is_loopback = environment == "LOOPBACK" or not (environment or self.is_remote)
        debug = self._view(beam_options.DebugOptions)
        return is_loopback and not debug.lookup_experiment("use_loopback_process_worker")

    @property
    def workers(self) -> int:
        """How many workers the options ask for, or a guess where the runner decides."""
        cpus = os.cpu_count() or 1
        if self.is_embedded:
            return self._view(beam_options.DirectOptions).direct_num_workers or cpus
        if self.is_dataflow:
            pool = self._view(beam_options.WorkerOptions)
            return pool.max_num_workers or pool.num_workers or _ASSUMED_CLUSTER_WORKERS
        parallelism = self._view(beam_options.FlinkRunnerOptions).parallelism
        if parallelism > 0:
            return parallelism
        return _ASSUMED_CLUSTER_WORKERS if self.is_remote else cpus

    @property
    def is_remote(self) -> bool:
        """Whether workers run on other machines or in containers, apart from this one's files."""
        if self.is_dataflow:
            return True
        if not isinstance(self._runner, portable_runner.PortableRunner):
            return False
        portable = self._view(beam_options.PortableOptions)
        master = self._master
        if not portable.environment_type:
            # Beam's default is a container, unless the runner is embedded in its job server.
            return master is None or not _EMBEDDED_MASTER.fullmatch(master)
        if portable.environment_type in ("PROCESS", "EXTERNAL"):
            return not all(map(_is_this_machine, filter(None, [master, portable.job_endpoint])))
        return portable.environment_type == "DOCKER"

    @property
    def has_cluster(self) -> bool:
        """Whether the options name the master of a Flink or Spark cluster."""
        return self._master is not None and not _EMBEDDED_MASTER.fullmatch(self._master)

    @property
    def rounds_per_job(self) -> int:
        """The default for `--rounds_per_job`."""
        return _ROUNDS_PER_LOCAL_JOB if self.runs_in_this_process else _ROUNDS_PER_JOB

    def parallelism(self, rows: float, shards: int | None) -> Parallelism:
        """How to spread a cohort of about that many rows. `shards` overrides the task count."""
        shards = shards and min(shards, _MAX_SHARDS)
        if self.is_embedded:
            return Parallelism(shards or self.workers, max(cores.core_count() // self.workers, 1))
        tasks = max(_TASKS_PER_WORKER * self.workers, math.ceil(rows / _ROWS_PER_TASK))
        return Parallelism(shards or min(tasks, _MAX_TASKS))

    def check_reach(self, paths: Mapping[str, storage.Path]) -> None:
        """Refuses paths that workers could not open. Each key says what its path is for."""
        debug = self._view(beam_options.DebugOptions)
        if not self.is_remote or debug.lookup_experiment(runners.SHARED_FILESYSTEM):
            return
        local = [
            f"  {role}: {os.fspath(path)}" for role, path in paths.items() if storage.is_local(path)
        ]
        if local:
            scheme = "gs://" if self.is_dataflow else "s3:// or gs://"
            raise errors.InputError(
                "\n".join(
                    [
                        f"The workers of {self.name} cannot reach this machine's files:",
                        *local,
                        f"Use {scheme} paths. If every worker mounts these paths under the same "
                        "names, pass --shared_filesystem.",
                    ]
                )
            )

    def stage_library(self, folder: str) -> None:
        """Sends remote workers a wheel of this library, unless the options provide for it.

        The wheel is written to `folder`, which must last until the job is submitted.
        """
        setup = self._view(beam_options.SetupOptions)
        packages = list(setup.extra_packages or [])
        is_named = any(os.path.basename(path).startswith("tfbackend-") for path in packages)
        if not self.is_remote:
            return
        if not self._can_fetch_staged_files:
            self._check_nothing_needs_staging()
        if is_named:
            return
        if image := self._container_image():
            _LOGGER.warning("The workers' image, %s, must hold this version of tfbackend.", image)
        elif self._can_fetch_staged_files:
            setup.extra_packages = [*packages, worker_wheel.build(folder)]

    @property
    def _master(self) -> str | None:
        return {
            "FlinkRunner": self._view(beam_options.FlinkRunnerOptions).flink_master,
            "SparkRunner": self._view(beam_options.SparkRunnerOptions).spark_master_url,
            "PrismRunner": "local",
        }.get(self.name)

    @property
    def _can_fetch_staged_files(self) -> bool:
        """A cluster opens them at the job server's path, by default in a temporary folder here."""
        return bool(
            self._master is None
            or _is_this_machine(self._master)
            or self._view(beam_options.JobServerOptions).artifacts_dir
            or self._view(beam_options.PortableOptions).job_endpoint
            or self._view(beam_options.FlinkRunnerOptions).flink_submit_uber_jar
            or self._view(beam_options.SparkRunnerOptions).spark_submit_uber_jar
        )

    def _check_nothing_needs_staging(self) -> None:
        setup = self._view(beam_options.SetupOptions)
        environment = self._view(beam_options.PortableOptions).environment_type
        needed = [flag for name, flag in _STAGING_FLAGS.items() if getattr(setup, name)]
        if environment in (None, "DOCKER") and not self._container_image():
            needed.append("tfbackend")
        if needed:
            raise errors.InputError(
                f"The workers of {self.name} cannot fetch {' and '.join(needed)} from this "
                "machine. Give them an image that holds all they need, with "
                "--environment_config=IMAGE; or pass --artifacts_dir=FOLDER, which every machine "
                "of the cluster must mount at that path."
            )

    def _container_image(self) -> str | None:
        portable = self._view(beam_options.PortableOptions)
        image = self._view(beam_options.WorkerOptions).sdk_container_image
        if portable.environment_type in (None, "DOCKER"):
            image = image or portable.lookup_environment_option("docker_container_image")
            image = image or portable.environment_config
        return image

    def _view(self, group: type) -> Any:
        return self.options.view_as(group)


def _is_this_machine(address: str) -> bool:
    if _EMBEDDED_MASTER.fullmatch(address):
        return True
    url = address if "://" in address else f"//{address}"
    return urllib.parse.urlsplit(url).hostname in _LOOPBACK_HOSTS
