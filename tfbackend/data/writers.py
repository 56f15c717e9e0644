"""Keeps a store whole however many write to it, with no lock and no rename.

Each writer fills a folder of its own, and whoever commits clears away the other folders. So the one
danger is that a folder is deleted and then committed. Two empty files beside it rule that out:

    the folder's writer                     whoever clears it away
    1. writes FOLDER.committing             1. deletes FOLDER.writing
    2. stops if FOLDER.writing is gone      2. stops if FOLDER.committing is there
    3. writes the manifest                  3. stops if the manifest names the folder
    4. deletes FOLDER.committing            4. deletes the folder

Each acts before it looks, so at least one sees the other. Nobody waits, so the dead block nobody.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from tfbackend import errors, storage
from tfbackend.data import manifest
from tfbackend.data.manifest import Manifest

_PERMIT = ".writing"
_COMMITTING = ".committing"
OWN_NAME = re.compile(rf"({manifest.FOLDER_NAME.pattern})(\{_PERMIT}|\{_COMMITTING})?")

# A writer that began to commit so long ago was killed as it did.
_ABANDONED_SECONDS = 24 * 3600


@contextlib.contextmanager
def writing(store: str, folder: str) -> Iterator[None]:
    """Permits a new folder to be committed. At the end it is deleted, unless it is the store's."""
    permit = storage.join(store, folder + _PERMIT)
    storage.write_bytes(permit, b"")
    try:
        yield
    except Exception as error:
        # Whoever took the permit away also deleted the files that this writer was using.
        if not storage.exists(permit) and not _is_current(store, folder):
            raise _overtaken(store) from error
        raise
    finally:
        _clear(store, folder)


def commit(store: str, finished: Manifest) -> None:
    """Makes a folder the store's. Deletes the others, which stops any writer that is at work."""
    with _committing(store, finished.folder):
        if not storage.exists(storage.join(store, finished.folder + _PERMIT)):
            raise _overtaken(store)
        finished.write(store)
    matches = map(OWN_NAME.fullmatch, storage.list_names(store))
    for folder in sorted({match[1] for match in matches if match}):
        _clear(store, folder)


def amend(store: str, changed: Manifest) -> None:
    """Rewrites the manifest of the store's present folder."""
    with _committing(store, changed.folder):
        if not _is_current(store, changed.folder):
            raise _overtaken(store)
        changed.write(store)


@contextlib.contextmanager
def _committing(store: str, folder: str) -> Iterator[None]:
    sign = storage.join(store, folder + _COMMITTING)
    storage.write_bytes(sign, b"")
    try:
        yield
    finally:
        storage.delete(sign)


def _clear(store: str, folder: str) -> None:
    """Deletes a folder that is not the store's, once it can never be."""
    # Others may be writing or deleting there too. What is left is cleared by the next commit.
    with contextlib.suppress(OSError, errors.InputError):
        path = storage.join(store, folder)
        storage.delete(path + _PERMIT)
        if storage.exists(path + _COMMITTING):
            now = storage.modified(storage.join(store, manifest.FILE_NAME))  # By the same clock.
            if now - storage.modified(path + _COMMITTING) < _ABANDONED_SECONDS:
                return
            storage.delete(path + _COMMITTING)
        if not _is_current(store, folder):
            storage.delete(path)


def _is_current(store: str, folder: str) -> bool:
    return manifest.is_store(store) and Manifest.read(store).folder == folder


def _overtaken(store: str) -> errors.RunError:
    return errors.RunError(
        f"Another partitioning of {store} finished first, and the store holds its rows. "
        "Repeat the command to replace them, or choose another --out."
    )
