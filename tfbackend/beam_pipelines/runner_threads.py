"""Keeps the tracebacks of Beam's and gRPC's threads off the terminal. It imports neither."""

from __future__ import annotations

import logging
import threading
import traceback

_LIBRARIES = ("apache_beam", "grpc")


def log_error(event: threading.ExceptHookArgs) -> bool:
    """Puts a thread's error in Beam's log and returns True, if the thread is the runner's.

    Several of them fail whenever a connection breaks, and the job's own error has the news.
    """
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(event.exc_traceback)
    )
    started_in = next((module for module in modules if module != threading.__name__), "")
    if started_in.partition(".")[0] not in _LIBRARIES:
        return False
    logging.getLogger(started_in).info("A thread has failed.", exc_info=event.exc_value)
    return True
