"""Keeps stdout for a command's one JSON object, whatever else in the process prints."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_STDOUT, _STDERR = 1, 2

_has_printed_object = False


@contextlib.contextmanager
def diverted() -> Iterator[None]:
    """Sends to stderr all that Python, native code and new processes write to stdout."""
    sys.stdout.flush()
    original = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()  # Something may have held on to the real one.
        os.dup2(original, _STDOUT)
        os.close(original)


def print_object(facts: Mapping[str, Any]) -> None:
    """Prints the object, on one line."""
    global _has_printed_object
    _has_printed_object = True
    print(json.dumps(facts, allow_nan=False), flush=True)


def close_after_object() -> None:
    """For a process that is about to exit: exit handlers and C's buffers may yet print."""
    if _has_printed_object:
        os.dup2(_STDERR, _STDOUT)
