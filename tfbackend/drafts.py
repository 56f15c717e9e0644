"""Local files and folders that are still being written, and the removal of a killed writer's.

A writer holds a lock on its draft, which the system frees however the process ends. So a draft
that can be locked has no writer. Where there are no locks, no draft is taken for abandoned.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import uuid
from collections.abc import Iterator

if sys.platform != "win32":
    import fcntl

FILE = re.compile(r"\.(?P<target>.*)\.[0-9a-f]{32}\.partial", re.DOTALL)
FOLDER_PREFIX = ".tfbackend-draft-"

# A folder with more names is listed only once, or filling it would take quadratic time.
_MANY_NAMES = 256
_seen_in_large_folder: dict[str, list[str]] = {}


@contextlib.contextmanager
def file_for(path: str) -> Iterator[str]:
    """Yields a new, empty file beside `path`, which is removed unless the caller renames it."""
    folder, target = os.path.split(path)
    for name in _file_drafts(folder):
        if (match := FILE.fullmatch(name)) and match["target"] == target:
            _remove_if_abandoned(os.path.join(folder, name))
    with _held(os.path.join(folder, f".{target}."), ".partial", is_folder=False) as draft:
        yield draft


@contextlib.contextmanager
def folder_in(parent: str) -> Iterator[str]:
    """Yields a new, empty folder in `parent`, which is removed afterwards."""
    for name in _names(parent):
        if name.startswith(FOLDER_PREFIX):
            _remove_if_abandoned(os.path.join(parent, name))
    with _held(os.path.join(parent, FOLDER_PREFIX), "", is_folder=True) as draft:
        yield draft


@contextlib.contextmanager
def locked(path: str, wait: bool = True) -> Iterator[bool]:
    """Locks a file or a folder against other threads and processes. Yields whether it did."""
    with contextlib.ExitStack() as opened:
        is_locked = False
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                mode = os.O_RDONLY if os.path.isdir(path) else os.O_RDWR  # As NFS needs.
                descriptor = os.open(path, mode)
                opened.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                is_locked = True
        yield is_locked


@contextlib.contextmanager
def _held(prefix: str, suffix: str, is_folder: bool) -> Iterator[str]:
    while True:
        draft = f"{prefix}{uuid.uuid4().hex}{suffix}"
        if is_folder:
            os.mkdir(draft, 0o700)
        else:
            open(draft, "xb").close()
        try:
            with locked(draft):
                if os.path.exists(draft):  # Until it was locked, it looked abandoned.
                    yield draft
                    return
        finally:
            _remove(draft)


def _file_drafts(folder: str) -> list[str]:
    if folder in _seen_in_large_folder:
        return _seen_in_large_folder[folder]
    names = _names(folder)
    found = [name for name in names if name.endswith(".partial")]
    if len(names) > _MANY_NAMES:
        _seen_in_large_folder[folder] = found
    return found


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except PermissionError:  # Writing to a folder needs no right to list it.
        return []


def _remove_if_abandoned(draft: str) -> None:
    with locked(draft, wait=False) as is_abandoned:
        if is_abandoned:
            _remove(draft)


def _remove(draft: str) -> None:
    if os.path.isdir(draft):
        shutil.rmtree(draft, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.remove(draft)
