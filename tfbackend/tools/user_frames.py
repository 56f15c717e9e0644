"""Shows an error in the user's code with the user's frames alone."""

from __future__ import annotations

import pathlib
import traceback

_OWN_PACKAGE = pathlib.Path(__file__).resolve().parents[1]
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_MAX_FRAMES = 8

_user_folders: set[pathlib.Path] = set()


def add_folder(folder: pathlib.Path) -> None:
    """Counts the code below `folder` as the user's, except for libraries installed there."""
    _user_folders.add(folder.resolve())


def trace(error: BaseException) -> str:
    """The user's frames in the error or its cause, as Python prints them, or ''."""
    cause: BaseException | None = error
    while cause is not None:
        frames = [
            frame for frame in traceback.extract_tb(cause.__traceback__) if is_users(frame.filename)
        ]
        if frames:
            lines = traceback.format_list(frames[-_MAX_FRAMES:])
            return "In your code (most recent call last):\n" + "".join(lines)
        cause = cause.__cause__
    return ""


def summary(error: BaseException) -> str:
    """The error's class and message, as at the end of a traceback."""
    if type(error).__module__.startswith("tfbackend."):  # Users know ours by their builtin base.
        builtin = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
        return f"{builtin.__name__}: {error}"
    return "".join(traceback.format_exception_only(error)).rstrip()


def is_users(filename: str) -> bool:
    """Whether a source file is part of a program that a command has loaded."""
    path = pathlib.Path(filename).resolve()
    if not path.is_file() or path.is_relative_to(_OWN_PACKAGE):
        return False
    return any(
        path.is_relative_to(folder) and _LIBRARY_FOLDERS.isdisjoint(path.relative_to(folder).parts)
        for folder in _user_folders
    )
