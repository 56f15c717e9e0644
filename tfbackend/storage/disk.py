"""The functions of `storage`, for local paths."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
from collections.abc import Iterable, Iterator
from stat import S_ISREG
from typing import BinaryIO

from tfbackend import drafts
from tfbackend.storage.paths import FileStat, Path

exists = os.path.exists
is_folder = os.path.isdir


def stat(path: Path) -> FileStat | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):  # As `os.path.isfile` has it.
        return None
    return FileStat(found.st_size, found.st_mtime) if S_ISREG(found.st_mode) else None


def file_stats(folder: Path) -> Iterator[tuple[str, FileStat]]:
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names if not _is_draft(name)):
            with contextlib.suppress(FileNotFoundError):  # Deleted while we were listing.
                found = os.stat(path)
                name = os.path.relpath(path, folder).replace(os.sep, "/")
                yield name, FileStat(found.st_size, found.st_mtime)


def list_names(folder: Path) -> Iterable[str]:
    return [n for n in os.listdir(folder) if not _is_draft(n)] if os.path.isdir(folder) else []


def match_stats(pattern: str) -> Iterator[tuple[str, FileStat]]:
    return ((path, found) for path in glob.glob(pattern, recursive=True) if (found := stat(path)))


def open_read(path: Path) -> BinaryIO:
    return open(path, "rb")


def read_bytes(path: Path) -> bytes:
    with open_read(path) as stream:
        return stream.read()


def read_ranges(path: Path, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    with open_read(path) as stream:
        for start, size in ranges:
            stream.seek(start)
            yield stream.read(size)


@contextlib.contextmanager
def open_write(path: Path, durable: bool) -> Iterator[BinaryIO]:
    path = os.path.abspath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with drafts.file_for(path) as draft:
        with open(draft, "wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(draft, path)


publish = os.replace


def delete(path: Path) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        # A file that another process adds or removes meanwhile must not save the others.
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


def _is_draft(name: str) -> bool:
    return drafts.FILE.fullmatch(name) is not None
