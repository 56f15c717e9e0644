"""Dispatches to a command, and turns its errors into a few lines and an exit status.

A command is a module of this package with a docstring (a summary, then an `Example:`),
`add_flags(parser)` and `execute(args) -> int`. It sets `BEAM_OPTIONS = True` to accept Beam's
flags, and imports heavy modules inside `execute`, so that `--help` is quick. It may have
`on_bad_flags(words, error)`, which is called before such an error is shown.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NoReturn

from tfbackend import __version__, errors, native_logs
from tfbackend.tools import flags, libraries, logs, status, stdout, user_frames, wording

COMMANDS = (
    "package",
    "run",
    "partition",
    "describe",
    "verify",
    "evaluate",
    "predict",
    "export",
    "report",
    "serve",
)

FAILED = 1
BAD_INPUT = 2

_BAD_PATH_ERRORS = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)

_OVERVIEW = """\
usage: tfbackend COMMAND [flags]

Compile a federated program to TensorFlow graphs, package it, and run it on Apache Beam.

commands:
{commands}

`tfbackend COMMAND --help` lists a command's flags; `tfbackend --version` gives the version.

Example:
  tfbackend run program.py:process --data events.csv --client_column user --rounds 20 --out run
  tfbackend export run --out model"""

_BEAM_NOTE = (
    "Beam's own options, such as --direct_num_workers=2, are accepted too.\n"
    "Whatever follows `--` goes to the runner unchecked."
)


def run(*command: str) -> NoReturn:
    """Runs this process's command line, after the words in `command`, and exits."""
    native_logs.quieten()
    libraries.watch()
    logs.route()
    logs.route_thread_errors()
    try:
        exit_status = main([*command, *sys.argv[1:]])
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has what it wants. Python must not flush to it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_status = FAILED
    finally:
        stdout.close_after_object()
    sys.exit(exit_status)


def main(argv: Sequence[str]) -> int:
    """Runs a command line, less the program's name, and returns the exit status."""
    try:
        return _dispatch(argv)
    except KeyboardInterrupt:
        return _complain("Interrupted.", FAILED)
    except errors.RunError as error:
        return _complain(str(error), FAILED)
    except errors.InputError as error:
        return _complain(user_frames.trace(error) + str(error), BAD_INPUT)
    except BrokenPipeError:
        raise
    except Exception as error:
        if trace := user_frames.trace(error):
            return _complain(trace + user_frames.summary(error), BAD_INPUT)
        if isinstance(error, OSError) and error.strerror:
            is_bad_path = isinstance(error, _BAD_PATH_ERRORS)
            place = f": {error.filename}" if error.filename else ""
            return _complain(f"{error.strerror}{place}", BAD_INPUT if is_bad_path else FAILED)
        raise  # A fault of ours: its traceback is what a bug report needs.


def command_parser(name: str) -> flags.Parser:
    """The parser of one command, with its flags declared."""
    module = _module(name)
    description, heading, example = (inspect.getdoc(module) or "").partition("Example:")
    beam_options = getattr(module, "BEAM_OPTIONS", False)
    parser = flags.Parser(
        f"tfbackend {name}",
        description=description.strip(),
        epilog=(f"{_BEAM_NOTE}\n\n" if beam_options else "") + heading + example,
        beam_options=beam_options,
    )
    module.add_flags(parser)
    return parser


def _dispatch(argv: Sequence[str]) -> int:
    if not argv:
        print(_overview(), file=sys.stderr)
        return BAD_INPUT
    name, *rest = argv
    if name in ("--help", "-h"):
        print(_overview())
        return 0
    if name == "--version":
        print("tfbackend", __version__)
        return 0
    if name not in COMMANDS:
        raise errors.InputError(
            f"Unknown command {name!r}.{flags.did_you_mean(name, COMMANDS)}\n"
            f"The commands are: {', '.join(COMMANDS)}."
        )
    try:
        args = command_parser(name).parse(rest)
    except SystemExit:  # How argparse ends once it has printed the help.
        return 0
    except errors.InputError as error:
        if hasattr(_module(name), "on_bad_flags"):
            _module(name).on_bad_flags(rest, error)
        raise
    starts_jobs = getattr(_module(name), "BEAM_OPTIONS", False)
    with status.shown(), _terminating_as_interrupt() if starts_jobs else contextlib.nullcontext():
        return _module(name).execute(args)


@contextlib.contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    """Lets SIGTERM, which schedulers send, cancel a job and clean up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, signal.default_int_handler) for number in stops]
    try:
        yield
    finally:
        for number, handler in zip(stops, handlers, strict=True):
            signal.signal(number, handler)


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"tfbackend.tools.{command}")


def _overview() -> str:
    summaries = {name: (_module(name).__doc__ or "").partition("\n")[0] for name in COMMANDS}
    lines = [f"  {name:<11}{summary}" for name, summary in summaries.items()]
    return _OVERVIEW.format(commands="\n".join(lines))


def _complain(message: str, exit_status: int) -> int:
    print(wording.harmless(message), file=sys.stderr)
    return exit_status
