"""Opens a table's file, unpacks it, and tells a failure of its storage from damage to it."""

from __future__ import annotations

import bz2
import contextlib
import errno
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, cast

from tfbackend import storage
from tfbackend.data.readers import tfrecord

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    # The digit is the level. A block follows it, or the end of an empty file.
    **{b"BZh%d%s" % (n, mark): bz2.open for n in range(1, 10) for mark in (b"1AY", b"\x17rE")},
    b"\xfd7zXZ\0": lzma.open,
    b"]\0\0": lzma.open,
}


@contextlib.contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """Opens a file, decompressing it if need be. Arrow's streams cannot seek, as readers must."""
    with stored(path) as stream, contextlib.ExitStack() as stack:
        head = stream.read(12)
        stream.seek(0)
        for magic, decompressed in _COMPRESSIONS.items():
            if head.startswith(magic) and not tfrecord.starts_record(head):
                stream = stack.enter_context(decompressed(stream))
        yield stream


@contextlib.contextmanager
def stored(path: str) -> Iterator[BinaryIO]:
    """Opens a file as it is. If its storage fails, that is raised, whatever a reader made of it."""
    with storage.open_read(path) as stream:
        watched = _Watched(stream)
        try:
            yield cast(BinaryIO, watched)
        except Exception:
            if watched.failure is None:
                raise
        if watched.failure is not None:
            raise watched.failure


def is_storage_failure(error: BaseException) -> bool:
    """Whether an error is from a disk or a bucket, and so says nothing of the file's contents."""
    # Decoders raise `OSError` with no number, and a damaged offset makes a seek invalid.
    has_number = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return has_number or isinstance(error, ConnectionError | PermissionError)


class _Watched(io.BufferedIOBase):
    """Keeps the error of a failed read, which zipfile and Arrow may report as a bad file."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._stream.read(-1 if size is None else size)
        except OSError as error:
            if is_storage_failure(error):
                self.failure = error
            raise
