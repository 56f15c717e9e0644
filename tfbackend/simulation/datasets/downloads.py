"""Fetches the published datasets into the folders where TensorFlow Federated keeps them.

A file gets its name only once it is complete and checked. A cached file is checked again at each
use, since another program may have left a part of one there.
"""

import contextlib
import errno
import hashlib
import logging
import lzma
import os
import socket
import struct
from collections.abc import Iterator

from tfbackend import drafts, errors, storage
from tfbackend.data.readers import sqlite

BASE_URL = "https://storage.googleapis.com/tff-datasets-public"
TIMEOUT_SECONDS = 15.0

_LOGGER = logging.getLogger(__name__)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CHUNK_BYTES = 1 << 20
# Of SQLite's header: the magic text, the size of a page, the number of changes, the number of
# pages, and the number of changes at which the pages were counted.
_SQLITE_HEADER = struct.Struct(">16sH6xII60xI")


def database(name: str, cache_dir: storage.Path | None) -> str:
    """The path of an SQLite file in the cache. If need be, it is unpacked from `<name>.lzma`."""
    path = os.path.join(_folder(cache_dir, "~/.tff"), name)
    if _is_whole_database(path):
        return path
    with _sole_writer(path):
        if not _is_whole_database(path):
            _warn_if_present(path, "it is not a whole SQLite file")
            _fetch_database(path)
    return path


def archive(name: str, sha256: str, cache_dir: storage.Path | None) -> str:
    """The path of a file with that hash in the cache, which is laid out as Keras's is."""
    path = os.path.join(_folder(cache_dir, "~/.keras"), "datasets", name)
    if _sha256(path) == sha256:
        return path
    with _sole_writer(path):
        if _sha256(path) != sha256:
            _warn_if_present(path, f"its SHA-256 is not {sha256}")
            with _downloaded(path) as draft:
                if _sha256(draft) != sha256:
                    raise _failure(path, f"its SHA-256 is not {sha256}")
                os.replace(draft, path)
    return path


def _fetch_database(path: str) -> None:
    packed = f"{path}.lzma"
    if os.path.isfile(packed):
        try:
            return _unpack(packed, path)
        except errors.DamageError as error:
            _warn_if_present(packed, str(error))
    with _downloaded(packed) as draft:
        os.replace(draft, packed)  # If unpacking is stopped, the download need not be repeated.
    try:
        _unpack(packed, path)
    except errors.DamageError as error:
        storage.delete(packed)
        raise _failure(packed, error) from None
    storage.delete(packed)


@contextlib.contextmanager
def _downloaded(path: str) -> Iterator[str]:
    """Yields a draft with what is published under the name of `path`."""
    import keras  # It is slow to import, and a cached file needs none of it.

    folder, name = os.path.split(path)
    with drafts.folder_in(folder) as scratch:
        try:
            with _sockets_time_out():
                draft = keras.utils.get_file(name, _url(path), cache_dir=scratch)
        except Exception as error:  # Keras raises this very class.
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                raise
            cause = error.__context__ if type(error) is Exception else None
            raise _failure(path, cause or error) from None
        yield draft


def _unpack(packed: str, path: str) -> None:
    """Raises `DamageError` unless `packed` holds a whole SQLite file."""
    import keras

    with drafts.file_for(path) as draft, open(packed, "rb") as source:
        progress = keras.utils.Progbar(os.path.getsize(packed), unit_name="byte")
        print(f"Unpacking {packed}")
        try:
            with lzma.open(source) as reader, open(draft, "wb") as writer:
                while chunk := reader.read(_CHUNK_BYTES):
                    writer.write(chunk)
                    progress.update(source.tell() - 1)  # Or it could reach its end many times.
                writer.flush()
                os.fsync(writer.fileno())
        except (EOFError, lzma.LZMAError) as error:
            raise errors.DamageError(f"it is not a whole LZMA archive ({error})") from None
        progress.update(progress.target)
        if not _is_whole_database(draft):
            raise errors.DamageError("it does not hold a whole SQLite file")
        os.replace(draft, path)


@contextlib.contextmanager
def _sole_writer(path: str) -> Iterator[None]:
    """Waits for any other process that is fetching `path`, and explains the disk's errors."""
    folder, name = os.path.split(path)
    lock = os.path.join(folder, f".{name}.lock")
    try:
        os.makedirs(folder, exist_ok=True)
        open(lock, "ab").close()
        with drafts.locked(lock, wait=False) as is_free:
            if not is_free:
                _LOGGER.warning("Waiting for any other process that is fetching %s.", path)
        with drafts.locked(lock):
            yield
    except OSError as error:
        if error.errno is None:  # One of `_failure`.
            raise
        fix = "Make room there" if error.errno in _NO_ROOM else "Make that folder writable"
        raise OSError(
            error.errno, f"Cannot write {path}: {error.strerror}. {fix}, or pass another cache_dir."
        ) from None


@contextlib.contextmanager
def _sockets_time_out() -> Iterator[None]:
    """Keras takes no timeout, and would wait for ever on a silent host."""
    with contextlib.ExitStack() as stack:
        if socket.getdefaulttimeout() is None:
            stack.callback(socket.setdefaulttimeout, None)
            socket.setdefaulttimeout(TIMEOUT_SECONDS)
        yield


def _is_whole_database(path: str) -> bool:
    """Whether the file has all the pages that its header counts. Nothing else of it is read."""
    if not os.path.isfile(path) or (size := os.path.getsize(path)) < _SQLITE_HEADER.size:
        return False
    with open(path, "rb") as file:
        header = _SQLITE_HEADER.unpack(file.read(_SQLITE_HEADER.size))
    magic, page_bytes, changes, pages, counted_at = header
    page_bytes = 1 << 16 if page_bytes == 1 else page_bytes
    return magic == sqlite.MAGIC and (changes != counted_at or size >= pages * page_bytes)


def _sha256(path: str) -> str | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _folder(cache_dir: storage.Path | None, default: str) -> str:
    if not isinstance(cache_dir, str | os.PathLike | None):
        raise TypeError(f"cache_dir must be the path of a folder, or None; got {cache_dir!r}.")
    if cache_dir is not None and not storage.is_local(cache_dir):
        raise ValueError(f"cache_dir must be a folder on this machine; got {cache_dir}.")
    return os.path.abspath(os.path.expanduser(default if cache_dir is None else cache_dir))


def _url(path: str) -> str:
    return f"{BASE_URL}/{os.path.basename(path)}"


def _warn_if_present(path: str, fault: str) -> None:
    if os.path.exists(path):
        _LOGGER.warning("Fetching %s again, since %s.", path, fault)


def _failure(path: str, cause: object) -> ConnectionError:
    return ConnectionError(
        f"Cannot download {_url(path)}: {getattr(cause, 'reason', cause)}. Try again, or fetch "
        f"that file another way and save it as {path}."
    )
