"""Pointing at the user's code in errors, and keeping ours out of their tracebacks."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_OWN_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = frozenset([_OWN_PACKAGE, "tensorflow", "keras", "contextlib", "functools"])
_MISTAKES = (TypeError, ValueError, LookupError, AttributeError)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def current_line() -> str | None:
    """Where the user's code called us, such as "file.py:12"."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _package(frame) in _LIBRARIES:
        frame = frame.f_back
    if frame is None:
        return None
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def blame(error: BaseException) -> None:
    """Drops our frames from the traceback, and adds the user's line to a message of ours.

    Re-raise with a bare `raise`, which adds no frame. Set TFBACKEND_TRACEBACK=1 to keep all.
    """
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    # An error passes through several entry points, and the first one removes the evidence.
    if "_is_ours" not in vars(error):
        vars(error)["_is_ours"] = bool(entries) and _package(entries[-1].tb_frame) == _OWN_PACKAGE
        has_message = len(error.args) == 1 and isinstance(error.args[0], str)
        if vars(error)["_is_ours"] and has_message and (line := current_line()):
            error.args = (f"{error.args[0]}\n  in {line}",)
    if os.environ.get("TFBACKEND_TRACEBACK"):
        return
    # TensorFlow's frames explain an error that it raised, but not one of ours.
    hidden = _LIBRARIES if vars(error)["_is_ours"] else {_OWN_PACKAGE}
    kept = None
    for entry in reversed(entries):
        if _package(entry.tb_frame) not in hidden:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept


def entry_point(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Marks a function that users call while they write a program: its errors are theirs."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except _MISTAKES as error:
            blame(error)
            raise

    return call
