"""Decides which log lines reach a command's stderr."""

from __future__ import annotations

import logging
import sys
import threading

from tfbackend.beam_pipelines import runner_threads
from tfbackend.tools import user_frames, wording


def route(shows_all: bool = False) -> None:
    """Shows our messages and the user's, and Beam's on request: it logs a traceback for each error.

    Call it before Beam is imported. Without its cloud extras, Beam logs a warning as it loads,
    which would also give the root logger a handler that prints everything.
    """
    root = logging.getLogger()
    others = [handler for handler in root.handlers if not isinstance(handler, _StandardError)]
    root.handlers = [*others, _StandardError(shows_all)]
    logging.getLogger(None if shows_all else "tfbackend").setLevel(logging.INFO)


def route_thread_errors() -> None:
    """Sends the runner's threads' errors to Beam's log. Some come long after their job's end."""
    outer = threading.excepthook
    threading.excepthook = lambda event: runner_threads.log_error(event) or outer(event)


class _StandardError(logging.Handler):
    def __init__(self, shows_all: bool) -> None:
        super().__init__(logging.INFO)
        self._shows_all = shows_all

    def emit(self, record: logging.LogRecord) -> None:
        import tqdm

        is_ours = record.name.startswith("tfbackend.")
        if self._shows_all or is_ours or user_frames.is_users(record.pathname):
            text = wording.harmless(self.format(record)) if is_ours else self.format(record)
            tqdm.tqdm.write(text, file=sys.stderr)  # Above the progress bar.
