"""Refuses a runner's options before anything is started, where they cannot work."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil

from apache_beam.options import pipeline_options as beam_options

from tfbackend import errors, storage
from tfbackend.beam_pipelines import runners
from tfbackend.beam_pipelines.target import Target

_DATAFLOW_NEEDS = {
    "project": "--project=PROJECT",
    "region": "--region=REGION",
    "temp_location": "--temp_location=gs://BUCKET/tmp",
}


def check(target: Target) -> None:
    """Raises `InputError`, with the fix."""
    given = target.options.get_all_options(drop_default=True, retain_unknown_options=True)
    runners.refuse_storage_flags(f"--{name}" for name in given)
    if target.options.view_as(beam_options.StandardOptions).streaming:
        raise errors.InputError("These are batch jobs. Leave out --streaming.")
    if target.options.view_as(beam_options.GoogleCloudOptions).template_location:
        raise errors.InputError(
            "A template cannot follow a job's progress or resume it. Leave out "
            "--template_location; to check a job without submitting it, pass --dry_run=true."
        )
    if target.is_dataflow:
        _check_dataflow(target)
    elif target.name in ("FlinkRunner", "SparkRunner", "PrismRunner", "PortableRunner"):
        _check_job_server(target)


def _check_dataflow(target: Target) -> None:
    # Left to itself, Beam would run gcloud for a region and create a bucket for its files.
    cloud = target.options.view_as(beam_options.GoogleCloudOptions)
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


def _check_job_server(target: Target) -> None:
    if target.options.view_as(beam_options.PortableOptions).job_endpoint:
        return
    if target.name == "PortableRunner":
        raise errors.InputError("PortableRunner needs --job_endpoint=HOST:PORT.")
    files = {
        "flink_job_server_jar": beam_options.FlinkRunnerOptions,
        "spark_job_server_jar": beam_options.SparkRunnerOptions,
        "prism_location": beam_options.PrismRunnerOptions,
    }
    for name, group in files.items():
        path = getattr(target.options.view_as(group), name)
        if path and storage.is_local(path) and not os.path.exists(path):
            raise errors.InputError(f"--{name} names {path}, which does not exist.")
    java = target.options.view_as(beam_options.JobServerOptions).job_server_java_launcher
    if target.name != "PrismRunner" and shutil.which(java) is None:
        raise errors.InputError(
            f"{target.name} starts a job server with `{java}`, which was not found. Install "
            "Java 17, or pass --job_endpoint for a server that is already running."
        )


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # One of its parents is missing.
        return False
