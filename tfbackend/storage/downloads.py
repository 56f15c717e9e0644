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

Range = tuple[int, int]


class Download(io.RawIOBase):
    """An open object. Raises `FileNotFoundError`."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._file: Any = None
        self._size: int | None = None
        self._position = 0
        self._held: collections.deque[tuple[int, bytes]] = collections.deque()  # Newest first.
        retries.call(address, self._opened)

    @property
    def size(self) -> int:
        assert self._size is not None
        return self._size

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
        data = self.fetch(self._position, self.size)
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
            (position, fetched := self.fetch(position, min(size, stop - position)))
        )
        while len(self._held) > 1 and sum(len(data) for _, data in self._held) > _HELD_BYTES:
            self._held.pop()
        return memoryview(fetched)

    def _opened(self) -> Any:
        if (file := self._file) is not None:
            return file
        filesystem, name = services.locate(self._address)
        file = filesystem.open_input_file(name)
        with _lost_if_closed():
            size = file.size()
        if self._size not in (None, size):
            raise OSError("it was replaced while it was being read")
        self._file, self._size = file, size
        return file

    def _read(self, start: int, size: int) -> bytes:
        file = self._opened()
        try:
            with _lost_if_closed():
                data = file.read_at(size, start)
            if len(data) < size:
                raise ConnectionError("its answer was cut short")
        except OSError:
            self._file = None  # Opening it again tells a deleted object from a lost connection.
            raise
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
