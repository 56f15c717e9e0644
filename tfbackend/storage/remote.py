"""The functions of `storage`, for paths with a scheme."""

from __future__ import annotations

import contextlib
import fnmatch
import io
import itertools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, TypeVar

from pyarrow import fs

from tfbackend import drafts
from tfbackend.storage import retries, services, uploads
from tfbackend.storage.downloads import Download, Replaced
from tfbackend.storage.paths import Address, FileStat, Path

_T = TypeVar("_T")

_REREADS = 20
_WILDCARD = re.compile(r"[*?[]")

_known_buckets: set[tuple[int, str]] = set()


def exists(path: Path) -> bool:
    return _info(path).type != fs.FileType.NotFound


def is_folder(path: Path) -> bool:
    return _info(path).type == fs.FileType.Directory


def stat(path: Path) -> FileStat | None:
    info = _info(path)
    return _stat_of(info) if info.is_file else None


def file_stats(folder: Path, recursive: bool = True) -> list[tuple[str, FileStat]]:
    def listing(filesystem: fs.FileSystem, name: str) -> list[tuple[str, FileStat]]:
        infos = filesystem.get_file_info(fs.FileSelector(name, True, recursive))
        start = len(name.rstrip("/")) + 1
        return [(info.path[start:], _stat_of(info)) for info in infos if _is_listed(info)]

    return _request(folder, listing)


def list_names(folder: Path) -> set[str]:
    # On GCS, a listing of one level leaves the folders out.
    return {name.partition("/")[0] for name, _ in file_stats(folder)}


def match_stats(pattern: str) -> list[tuple[str, FileStat]]:
    address = Address.of(pattern)
    names = address.key.split("/")
    fixed = list(itertools.takewhile(lambda name: not _WILDCARD.search(name), names))
    if fixed == names:
        return [(pattern, found)] if (found := stat(pattern)) else []
    root, rest = str(address._replace(key="/".join(fixed))), names[len(fixed) :]
    listed = file_stats(root, recursive=len(rest) > 1 or rest == ["**"])
    return [(f"{root}/{name}", found) for name, found in listed if _matches(name.split("/"), rest)]


def open_read(path: Path) -> BinaryIO:
    return io.BufferedReader(Download(Address.of(path)))


def read_bytes(path: Path) -> bytes:
    def read() -> bytes:
        with Download(Address.of(path)) as download:
            return download.readall()

    for _ in range(_REREADS):
        with contextlib.suppress(Replaced):
            return read()
    return read()


def read_ranges(path: Path, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    with Download(Address.of(path)) as download:
        yield from download.fetch_all(ranges)


def open_write(path: Path, durable: bool) -> contextlib.AbstractContextManager[BinaryIO]:
    return uploads.open_write(Address.of(path))


def publish(draft: Path, target: Path) -> None:
    address = Address.of(target)
    # A copy within a bucket is one step at the server, as a move is in HDFS.
    step = fs.FileSystem.move if address.scheme == "hdfs" else fs.FileSystem.copy_file
    _request(draft, lambda filesystem, name: step(filesystem, name, services.locate(address)[1]))


def delete(path: Path) -> None:
    if not Address.of(path).key:
        raise ValueError(f"{path} is a whole bucket, which is never deleted.")

    def remove(filesystem: fs.FileSystem, name: str) -> None:
        kind = filesystem.get_file_info(name).type
        try:
            if kind == fs.FileType.File:
                filesystem.delete_file(name)
            elif kind == fs.FileType.Directory:
                filesystem.delete_dir(name)
        except OSError:
            # Another process may have been quicker, and GCS lacks an object for the folder itself.
            if filesystem.get_file_info(name).type != fs.FileType.NotFound:
                raise

    with contextlib.suppress(FileNotFoundError):
        _request(path, remove)


def _request(path: Path, request: Callable[[fs.FileSystem, str], _T]) -> _T:
    address = Address.of(path)
    return retries.call(address, lambda: request(*services.locate(address)))


def _info(path: Path) -> fs.FileInfo:
    info = _request(path, lambda filesystem, name: filesystem.get_file_info(name))
    if info.type == fs.FileType.NotFound:
        address = Address.of(path)
        if not _may_exist(*services.locate(address._replace(key=""))):
            raise retries.no_bucket(address)
    return info


def _may_exist(filesystem: fs.FileSystem, bucket: str) -> bool:
    """A bucket that is there is asked for once. Its user may lack the right to ask."""
    if (id(filesystem), bucket) not in _known_buckets:
        with contextlib.suppress(OSError):
            if filesystem.get_file_info(bucket).type == fs.FileType.NotFound:
                return False
        _known_buckets.add((id(filesystem), bucket))
    return True


def _stat_of(info: fs.FileInfo) -> FileStat:
    return FileStat(info.size, info.mtime_ns / 1e9)


def _is_listed(info: fs.FileInfo) -> bool:
    """Some tools mark a folder with an empty object, whose name ends in a slash."""
    name = posixpath.basename(info.path)
    return info.is_file and bool(name) and not drafts.FILE.fullmatch(name)


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a file's path matches a glob, by the rules of Python's `glob`."""
    if not names or not patterns:
        return not names and not patterns
    name, pattern = names[0], patterns[0]
    may_match = pattern.startswith(".") or not name.startswith(".")
    if pattern != "**":
        is_match = may_match and fnmatch.fnmatchcase(name, pattern)
        return is_match and _matches(names[1:], patterns[1:])
    if may_match and (len(names) == len(patterns) == 1 or _matches(names[1:], patterns)):
        return True
    return _matches(names, patterns[1:])
