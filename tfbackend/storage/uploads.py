"""Writes an object so that it appears whole, or the old one stays.

Arrow cannot abort a write: a stream that is closed or dropped stores what it has got. So the
contents are gathered first, and nothing of ours can fail while the stream is open.
"""

from __future__ import annotations

import contextlib
import mmap
import posixpath
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent import futures
from typing import Any

from tfbackend.storage import retries, services
from tfbackend.storage.paths import Address

_SPOOL_BYTES = 128 << 20  # More waits in a temporary file.
_LARGE_BYTES = 5 << 20  # S3's smallest part.
_CHUNK_BYTES = 64 << 20  # Arrow copies what it is given, until that is sent.


@contextlib.contextmanager
def open_write(address: Address) -> Iterator[Any]:
    """Yields a stream, whose contents are uploaded if the block ends well."""
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        yield spool
        contents: bytes | mmap.mmap
        if spool.seek(0, 2) > _SPOOL_BYTES:
            spool.flush()
            contents = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            spool.seek(0)
            contents = spool.read()
    retries.call(address, lambda: _upload_uninterrupted(address, memoryview(contents)))


def _upload_uninterrupted(address: Address, contents: memoryview) -> None:
    if threading.current_thread() is not threading.main_thread():
        return _upload(address, contents)
    with futures.ThreadPoolExecutor(1) as pool:  # Ctrl-C reaches the main thread alone.
        return pool.submit(_upload, address, contents).result()


def _upload(address: Address, contents: memoryview) -> None:
    filesystem, name = services.locate(address, for_large_write=len(contents) >= _LARGE_BYTES)
    draft = name
    if address.scheme == "hdfs":  # There a file can be seen while it is written.
        folder, base = posixpath.split(name)
        draft = posixpath.join(folder, f".{base}.{uuid.uuid4().hex}.partial")
    try:
        stream = filesystem.open_output_stream(draft, compression=None)
    except FileNotFoundError:
        raise retries.no_bucket(address) from None
    try:
        with stream:
            for start in range(0, len(contents), _CHUNK_BYTES):
                if start:
                    stream.flush()
                stream.write(contents[start : start + _CHUNK_BYTES])
    except FileNotFoundError as error:
        raise ConnectionError("it no longer knows the upload") from error
    if draft != name:
        filesystem.move(draft, name)
