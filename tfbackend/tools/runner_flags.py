"""The flags that choose a runner, shared by the commands that start jobs."""

from __future__ import annotations

import argparse
import logging
import sys

from tfbackend.beam_pipelines import runners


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
    _route_logs(args.runner_logs)
    options = [f"--runner={args.runner}"] if args.runner else []
    if args.shared_filesystem:
        options.append(f"--experiments={runners.SHARED_FILESYSTEM}")
    return options + args.runner_args


class _StandardError(logging.Handler):
    """Prints this library's messages, and Beam's on request: it logs a traceback for each error."""

    def __init__(self, shows_all: bool) -> None:
        super().__init__(logging.INFO)
        self._shows_all = shows_all

    def emit(self, record: logging.LogRecord) -> None:
        import tqdm

        if self._shows_all or record.name.startswith("tfbackend."):
            tqdm.tqdm.write(self.format(record), file=sys.stderr)


def _route_logs(shows_all: bool) -> None:
    root = logging.getLogger()
    others = [handler for handler in root.handlers if not isinstance(handler, _StandardError)]
    root.handlers = [*others, _StandardError(shows_all)]
    logging.getLogger(None if shows_all else "tfbackend").setLevel(logging.INFO)
