"""Reading and writing paths: on the local disk, in S3, in GCS or in HDFS.

Only what a bucket can do is offered: there is no append or lock, and a folder needs no making.
A passing network error is retried. A lasting one raises `ConnectionError`, and a refusal
`PermissionError`; neither says anything about the file.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from tfbackend.storage import disk
from tfbackend.storage.paths import (
    FileStat as FileStat,
    Path as Path,
    absolute as absolute,
    basename as basename,
    is_local as is_local,
    join as join,
    resolved as resolved,
)


def stat(path: Path) -> FileStat | None:
    """The size and time of the file at the path, or None if no file is there."""
    return _backend(path).stat(path)


def is_file(path: Path) -> bool:
    """Whether a file, not a folder, is at the path."""
    return stat(path) is not None


def is_folder(path: Path) -> bool:
    """Whether a folder is at the path. In a bucket, an empty one may or may not be."""
    return _backend(path).is_folder(path)


def exists(path: Path) -> bool:
    """Whether a file or a folder is at the path."""
    return _backend(path).exists(path)


def size(path: Path) -> int:
    """A file's length in bytes. Raises `FileNotFoundError`."""
    return _existing(path).size


def modified(path: Path) -> float:
    """When a file was last written, in seconds since the epoch. Raises `FileNotFoundError`."""
    return _existing(path).modified


def file_stats(folder: Path) -> dict[str, FileStat]:
    """Every file under a folder, at any depth, in order of name.

    Names are relative and use `/`. A missing folder has no files.
    """
    return dict(sorted(_backend(folder).file_stats(folder)))


def file_sizes(folder: Path) -> dict[str, int]:
    """As `file_stats`, with the sizes alone."""
    return {name: found.size for name, found in file_stats(folder).items()}


def list_names(folder: Path) -> list[str]:
    """The sorted names of the files and folders directly in a folder; none if it is missing."""
    return sorted(_backend(folder).list_names(folder))


def match_stats(pattern: Path) -> dict[str, FileStat]:
    """The files that a glob matches, in order. `*` stays within a name; `**` is any folders."""
    return dict(sorted(_backend(pattern).match_stats(os.fspath(pattern))))


def match(pattern: Path) -> list[str]:
    """As `match_stats`, with the paths alone."""
    return list(match_stats(pattern))


def open_read(path: Path) -> BinaryIO:
    """A seekable stream of a file's bytes, as stored. Raises `FileNotFoundError`."""
    return _backend(path).open_read(path)


def read_bytes(path: Path) -> bytes:
    """A file's contents. Raises `FileNotFoundError`."""
    return _backend(path).read_bytes(path)


def read_ranges(path: Path, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    """The bytes at each `(start, size)`, with no others fetched. The file's end cuts one short.

    It is for files that are written once: it may not notice that one has been replaced.
    """
    return _backend(path).read_ranges(path, ranges)


@contextlib.contextmanager
def open_write(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A stream that replaces a file. The new one appears whole, or else the old one stays.

    A `durable` local file is flushed to the disk before it appears. What a killed write of the same
    local file left is removed.
    """
    with _backend(path).open_write(path, durable) as stream:
        yield stream


def write_bytes(path: Path, data: bytes, durable: bool = False) -> None:
    """Replaces a file, as `open_write` does."""
    with open_write(path, durable) as stream:
        stream.write(data)


def write_pieces(path: Path, pieces: Iterable[bytes | memoryview], durable: bool = False) -> None:
    """As `write_bytes`, for contents that are too large to join."""
    with open_write(path, durable) as stream:
        for piece in pieces:
            stream.write(piece)


def copy_file(source: Path, target: Path) -> None:
    """Copies one file, also from one filesystem to another."""
    with open_read(source) as reader, open_write(target) as writer:
        shutil.copyfileobj(reader, writer)


def publish(draft: Path, target: Path) -> None:
    """Replaces `target` by `draft` in one step, which fails once `draft` has been deleted.

    Both are on one filesystem, and the folder of `target` exists. The draft may stay.
    """
    _backend(draft).publish(draft, target)


def delete(path: Path) -> None:
    """Removes a file, or a folder with all that is in it. A missing path is no error."""
    _backend(path).delete(path)


def _existing(path: Path) -> FileStat:
    if (found := stat(path)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    return found


def _backend(path: Path) -> Any:
    if is_local(path):
        return disk
    from tfbackend.storage import remote  # Arrow takes long to import.

    return remote
