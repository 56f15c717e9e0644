"""Reads TFRecord files of `tf.train.Example`."""

from __future__ import annotations

import io
import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from tfbackend.data.manifest import Source
from tfbackend.data.readers import examples, read_context as limits
from tfbackend.data.readers.read_context import Chunk, ReadContext

_RECORD_HEADER = struct.Struct("<QI")  # A length, and the checksum of that length.
_HEAD_BYTES = 1024  # Room for zlib's table of codes, and a record's header after it.


def starts_record(head: bytes) -> bool:
    """Whether a file's first bytes are a record's header."""
    if len(head) < _RECORD_HEADER.size:
        return False
    return _RECORD_HEADER.unpack_from(head)[1] == _checksum(head[:8])


def is_deflated(head: bytes) -> bool:
    """Whether a file was written with TensorFlow's `ZLIB` option, which has no magic number."""
    inflater = zlib.decompressobj()
    try:
        start = inflater.decompress(head, _RECORD_HEADER.size)
    except zlib.error:
        return False
    return not starts_record(head) and (starts_record(start) or (inflater.eof and not start))


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields a row for each record, with a column of lists for each feature."""
    source = Source(context.file.name, "record")
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    if is_deflated(head):
        stream = io.BufferedReader(_Inflated(stream))
    for group in examples.in_chunks(_records(stream, context)):
        numbers, records = zip(*group, strict=True)
        rows = context.batch(examples.features(numbers, records, context))
        yield Chunk(rows, np.array(numbers), source)


class _Inflated(io.RawIOBase):
    """The contents of zlib streams, one after another. Arrow's would take a cut one for whole."""

    def __init__(self, packed: BinaryIO) -> None:
        self._packed = packed
        self._inflater = zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            has_ended = self._inflater.eof
            packed = self._inflater.unused_data if has_ended else self._inflater.unconsumed_tail
            packed = packed or self._packed.read(io.DEFAULT_BUFFER_SIZE)
            if has_ended:
                if not packed:
                    return 0
                self._inflater = zlib.decompressobj()
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed and not self._inflater.eof:
                raise EOFError("its compressed data ends early")


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _records(stream: BinaryIO, context: ReadContext) -> Iterator[tuple[int, bytes]]:
    damaged = "the record is cut short or fails its checksum. Write the file again."
    for number in itertools.count(1):
        head = stream.read(_RECORD_HEADER.size)
        if not head:
            return
        if not starts_record(head):
            raise context.error(damaged, number, "record")
        length, _ = _RECORD_HEADER.unpack(head)
        if length > limits.MAX_ROW_BYTES:
            raise context.too_large(number, "record")
        record = stream.read(length)
        if stream.read(4) != struct.pack("<I", _checksum(record)):
            raise context.error(damaged, number, "record")
        yield number, record
