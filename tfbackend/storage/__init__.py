"""Reading and writing paths: on the local disk, or on any filesystem that Beam knows.

Only what a bucket can do is offered. There is no append, lock or rename, and a folder exists for
as long as a file lies under it. Beam is imported only for a path that is not local.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from tfbackend import drafts, errors

Path = str | os.PathLike[str]

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?[]")
_WRITE_BYTES = 1 << 20


def is_local(path: Path) -> bool:
    """Whether the path has no scheme, such as `gs://`."""
    return not _SCHEME.match(os.fspath(path))


def absolute(path: Path) -> str:
    """The path in a form that holds in any working directory, with no trailing separator."""
    return os.path.abspath(path) if is_local(path) else os.fspath(path).rstrip("/")


def resolved(path: Path) -> str:
    """The absolute path, with any links followed."""
    return os.path.realpath(path) if is_local(path) else absolute(path)


def join(base: Path, *names: str) -> str:
    """The path of `names` under `base`. A name may itself hold `/`."""
    if is_local(base):
        return os.path.join(base, *names)
    return "/".join([os.fspath(base).rstrip("/"), *names])


def basename(path: Path) -> str:
    """The last name in the path."""
    return os.path.basename(absolute(path))


def is_file(path: Path) -> bool:
    """Whether a file, not a folder, is at the path."""
    if is_local(path):
        return os.path.isfile(path)
    return bool(_filesystem(path).exists(absolute(path))) and not is_folder(path)


def is_folder(path: Path) -> bool:
    """Whether a folder is at the path."""
    return os.path.isdir(path) if is_local(path) else bool(file_sizes(path))


def exists(path: Path) -> bool:
    """Whether a file or a folder is at the path."""
    if is_local(path):
        return os.path.exists(path)
    return bool(_filesystem(path).exists(absolute(path))) or is_folder(path)


def size(path: Path) -> int:
    """A file's length in bytes."""
    if is_local(path):
        return os.path.getsize(path)
    return int(_filesystem(path).size(os.fspath(path)))


def modified(path: Path) -> float:
    """When a file was last written, in seconds since the epoch."""
    if is_local(path):
        return os.path.getmtime(path)
    return float(_filesystem(path).last_updated(os.fspath(path)))


def file_sizes(folder: Path) -> dict[str, int]:
    """The size of every file under a folder, at any depth, in order of name.

    Names are relative and use `/`. A missing folder has no files.
    """
    sizes = {}
    if is_local(folder):
        for parent, _, names in os.walk(folder):
            for name in names:
                if drafts.FILE.fullmatch(name):
                    continue
                path = os.path.join(parent, name)
                with contextlib.suppress(FileNotFoundError):  # Deleted while we were listing.
                    size_in_bytes = os.path.getsize(path)
                    sizes[os.path.relpath(path, folder).replace(os.sep, "/")] = size_in_bytes
    else:
        prefix = absolute(folder) + "/"
        pattern = _WILDCARD.sub("?", prefix) + "**"  # Beam's globs have no escape.
        for found in _filesystem(folder).match([pattern])[0].metadata_list:
            # Some tools mark a folder with an empty object.
            if found.path.startswith(prefix) and not found.path.endswith("/"):
                sizes[found.path[len(prefix) :]] = found.size_in_bytes
    return dict(sorted(sizes.items()))


def list_names(folder: Path) -> list[str]:
    """The sorted names of the files and folders directly in a folder; none if it is missing."""
    if not is_local(folder):
        return sorted({name.partition("/")[0] for name in file_sizes(folder)})
    if not os.path.isdir(folder):
        return []
    return sorted(name for name in os.listdir(folder) if not drafts.FILE.fullmatch(name))


def match(pattern: Path) -> list[str]:
    """The sorted files that a glob matches. `*` stays within one name, and `**` crosses folders."""
    text = os.fspath(pattern)
    if is_local(text):
        return sorted(path for path in glob.glob(text, recursive=True) if os.path.isfile(path))
    if not _WILDCARD.search(text):
        return [text] if is_file(text) else []
    found = _filesystem(text).match([text])[0].metadata_list
    return sorted(entry.path for entry in found if not entry.path.endswith("/"))


def open_read(path: Path) -> BinaryIO:
    """A seekable stream of a file's bytes, as stored. Raises `FileNotFoundError`."""
    if is_local(path):
        return open(path, "rb")
    from apache_beam.io.filesystem import CompressionTypes

    filesystem, text = _filesystem(path), os.fspath(path)
    if not filesystem.exists(text):  # Each filesystem has an error of its own for this.
        raise FileNotFoundError(2, "No such file or directory", text)
    return filesystem.open(text, compression_type=CompressionTypes.UNCOMPRESSED)


@contextlib.contextmanager
def open_write(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A stream that replaces a file, making its folders. A failed write leaves no part of itself.

    A local file appears whole, as an object in a bucket does. Other filesystems may show a part
    after a crash, so whoever needs a commit writes a small marker last. A `durable` local file is
    flushed to the disk before it appears. What a killed write of the same file left is removed.
    """
    with _open_local(path, durable) if is_local(path) else _open_remote(path) as stream:
        yield stream


def read_bytes(path: Path) -> bytes:
    """A file's contents. Raises `FileNotFoundError`."""
    with open_read(path) as stream:
        return stream.read()


def write_bytes(path: Path, data: bytes, durable: bool = False) -> None:
    """Replaces a file, as `open_write` does."""
    with open_write(path, durable) as stream:
        stream.write(data)


def write_pieces(path: Path, pieces: Iterable[bytes | memoryview], durable: bool = False) -> None:
    """As `write_bytes`, for contents that are too large to join."""
    with open_write(path, durable) as stream:
        for piece in pieces:
            # A bucket's stream may take only bytes.
            for start in range(0, len(piece), _WRITE_BYTES):
                stream.write(bytes(piece[start : start + _WRITE_BYTES]))


def copy_file(source: Path, target: Path) -> None:
    """Copies one file, also from one filesystem to another."""
    with open_read(source) as reader, open_write(target) as writer:
        shutil.copyfileobj(reader, writer)


def delete(path: Path) -> None:
    """Removes a file, or a folder with all that is in it. A missing path is no error."""
    if not is_local(path):
        filesystem = _filesystem(path)
        files = [join(path, name) for name in file_sizes(path)]
        if files:
            filesystem.delete(files)
        if filesystem.exists(absolute(path)):
            filesystem.delete([absolute(path)])
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)


@contextlib.contextmanager
def _open_local(path: Path, durable: bool) -> Iterator[BinaryIO]:
    path = os.path.abspath(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with drafts.file_for(path) as draft:
        with open(draft, "wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(draft, path)


@contextlib.contextmanager
def _open_remote(path: Path) -> Iterator[BinaryIO]:
    from apache_beam.io.filesystem import CompressionTypes

    filesystem, text = _filesystem(path), os.fspath(path)
    stream = filesystem.create(text, compression_type=CompressionTypes.UNCOMPRESSED)
    try:
        with stream:
            yield stream
    except BaseException:
        # Closing the stream has published whatever was written so far.
        with contextlib.suppress(OSError):
            filesystem.delete([text])
        raise


def _filesystem(path: Path) -> Any:
    from apache_beam.io.filesystems import FileSystems

    try:
        return FileSystems.get_filesystem(os.fspath(path))
    except ValueError as error:
        raise errors.InputError(
            f"Beam has no filesystem for {os.fspath(path)}. Check the scheme, and install what it "
            "needs, such as apache-beam[gcp] for gs:// or apache-beam[aws] for s3://."
        ) from error
