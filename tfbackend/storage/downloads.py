"""Reads an object by exact ranges, or as a stream that reads ahead while it is read in order."""

from __future__ import annotations

import collections
import contextlib
import errno
import io
import itertools
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

from tfbackend.storage import retries, services
from tfbackend.storage.paths import Address

_MIN_READ_AHEAD = 256 << 10
_MAX_REQUEST_BYTES = 16 << 20
_HELD_BYTES = 64 << 20
_THREADS = 8
_GZIP_ENCODED = "Content-Encoding: gzip. Upload it as a plain file, or as a .gz file"
# Hashes and not times, since a step that is repeated writes the same bytes again.
_VERSION_KEYS = ("ETag", "crc32c")

Range = tuple[int, int]


class Replaced(OSError):
    """An object was written again while it was being read."""


class Download(io.RawIOBase):
    """An open object. As a stream, it gives one version's bytes or raises `Replaced`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._file: Any = None
        self._version: list[Any] | None = None
        self._position = 0
        self._held: collections.deque[tuple[int, bytes]] = collections.deque()  # Newest first.
        retries.call(address, self._opened)

    @property
    def size(self) -> int:
        assert self._version is not None
        return self._version[0]

    def fetch(self, start: int, size: int) -> bytes:
        """The bytes of a range, or those that lie before the end. Threads may share it."""
        size = min(size, self.size - start)
        return retries.call(self._address, lambda: self._read(start, size)) if size > 0 else b""

    def fetch_all(self, ranges: Iterable[Range]) -> Iterator[bytes]:
        """The bytes of each range. Neighbours share a request, and a few requests run at once."""
        groups = _joined(ranges)
        with futures.ThreadPoolExecutor(_THREADS) as pool:
            while batch := list(itertools.islice(groups, _THREADS)):
                starts = [group[0][0] for group in batch]
                sizes = [sum(size for _, size in group) for group in batch]
                fetched = pool.map(self.fetch, starts, sizes)
                for group, first, data in zip(batch, starts, fetched, strict=True):
                    yield from (data[at - first : at - first + size] for at, size in group)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument", str(self._address))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.size:
            return 0
        data = self._ahead(len(buffer))[: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        data = self._fetch_checked(self._position, self.size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._file = None  # Arrow's own `close` can cost a request.
        self._held.clear()
        super().close()

    def _ahead(self, wanted: int) -> memoryview:
        """Some bytes from the position on. Readers go back, so the last few fetches are kept."""
        position, size, stop = self._position, max(wanted, _MIN_READ_AHEAD), self.size
        for start, data in self._held:
            if start <= position < start + len(data):
                return memoryview(data)[position - start :]
            if position == start + len(data):
                size = max(size, min(2 * len(data), _MAX_REQUEST_BYTES))
            elif position < start:
                stop = min(stop, start)
        self._held.appendleft(
            (position, fetched := self._fetch_checked(position, min(size, stop - position)))
        )
        while len(self._held) > 1 and sum(len(data) for _, data in self._held) > _HELD_BYTES:
            self._held.pop()
        return memoryview(fetched)

    def _opened(self) -> Any:
        if (file := self._file) is None:
            file = self._file = self._open_same_version()
        return file

    def _open_same_version(self) -> Any:
        filesystem, name = services.locate(self._address)
        file = filesystem.open_input_file(name)
        try:
            with _lost_if_closed():
                size, metadata = file.size(), file.metadata()
        except ConnectionError:
            self._raise_cause(filesystem, name)
            raise
        # GCS unpacks such an object as it sends it, and gives the size of what it has stored.
        if self._address.scheme == "gs" and metadata.get("Content-Encoding") == b"gzip":
            raise OSError(errno.ENOTSUP, f"It has {_GZIP_ENCODED}", str(self._address))
        version = [size, *map(metadata.get, _VERSION_KEYS)]
        if self._version not in (None, version):
            raise Replaced(errno.ESTALE, "It was replaced as it was being read", str(self._address))
        self._version = version
        return file

    def _raise_cause(self, filesystem: Any, name: str) -> None:
        """A plain stream reports the error that a seekable file hides."""
        try:
            filesystem.open_input_stream(name, compression=None)
        except OSError as error:
            if "Status(DATA_LOSS" not in str(error):
                raise
            problem = f"Its checksum fails, perhaps since it has {_GZIP_ENCODED}"
            raise OSError(errno.EIO, problem, str(self._address)) from None

    def _read(self, start: int, size: int) -> bytes:
        file = self._opened()
        try:
            with _lost_if_closed():
                data = file.read_at(size, start)
            if len(data) < size:
                raise ConnectionError("its answer was cut short")
        except OSError as error:
            self._file = None
            self._opened()  # This tells an object that has gone or changed from a lost connection.
            if isinstance(error, FileNotFoundError):  # On GCS, that generation of it.
                raise ConnectionError("it was written again") from error
            raise
        return data

    def _fetch_checked(self, start: int, size: int) -> bytes:
        """On S3 alone, Arrow reads whichever version is there, and pads one that is shorter."""
        data = self.fetch(start, size)
        if data and self._address.scheme == "s3":
            retries.call(self._address, self._open_same_version)
        return data


@contextlib.contextmanager
def _lost_if_closed() -> Iterator[None]:
    """On GCS, Arrow calls a file closed if a request for it has failed."""
    try:
        yield
    except ValueError as error:
        raise ConnectionError("the connection was lost") from error


def _joined(ranges: Iterable[Range]) -> Iterator[list[Range]]:
    """Groups of ranges that follow each other with no gap."""
    group: list[Range] = []
    for start, size in ranges:
        if group and (start != sum(group[-1]) or start + size - group[0][0] > _MAX_REQUEST_BYTES):
            yield group
            group = []
        group.append((start, size))
    if group:
        yield group
