"""Reads TFRecord files of `tf.train.Example`."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np

from tfbackend.data.manifest import Source
from tfbackend.data.readers import examples, read_context as limits
from tfbackend.data.readers.read_context import Chunk, ReadContext

_RECORD_HEADER = struct.Struct("<QI")  # A length, and the checksum of that length.


def starts_record(head: bytes) -> bool:
    """Whether a file's first bytes are a record's header."""
    if len(head) < _RECORD_HEADER.size:
        return False
    return _RECORD_HEADER.unpack_from(head)[1] == _checksum(head[:8])


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields a row for each record, with a column of lists for each feature."""
    source = Source(context.file.name, "record")
    for group in examples.in_chunks(_records(stream, context)):
        numbers, records = zip(*group, strict=True)
        rows = context.batch(examples.features(numbers, records, context))
        yield Chunk(rows, np.array(numbers), source)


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
