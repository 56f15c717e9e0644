"""The flags that choose a runner, shared by the commands that start jobs."""

from __future__ import annotations

import argparse

from tfbackend.beam_pipelines import runners
from tfbackend.tools import logs


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the flags."""
    group = parser.add_argument_group("runner")
    group.add_argument(
        "--runner",
        metavar="NAME",
        help=f"{runners.EMBEDDED} (Beam's embedded runner, the default), {runners.INLINE} (no "
        "Beam), PrismRunner, FlinkRunner, DataflowRunner, or another of Beam's",
    )
    group.add_argument(
        "--shared_filesystem",
        action="store_true",
        help="remote workers mount this machine's paths under the same names",
    )
    group.add_argument("--runner_logs", action="store_true", help="show Beam's log on stderr")


def pipeline_options(args: argparse.Namespace) -> list[str]:
    """Beam's flags for this command line. It also sets which log lines reach stderr."""
    logs.route(args.runner_logs)
    options = [f"--runner={args.runner}"] if args.runner else []
    if args.shared_filesystem:
        options.append(f"--experiments={runners.SHARED_FILESYSTEM}")
    return options + args.runner_args
