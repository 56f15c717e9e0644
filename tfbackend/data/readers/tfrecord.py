"""TFRecord files of `tf.train.Example`."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c
import numpy as np

from tfbackend.data.manifest import Source
from tfbackend.data.readers import examples, reading as limits
from tfbackend.data.readers.reading import Chunk, Reading

_RECORD_HEADER = struct.Struct("<QI")  # A length, and the checksum of that length.


def starts_record(head: bytes) -> bool:
    """Whether a file's first bytes are a record's header."""
    if len(head) < _RECORD_HEADER.size:
        return False
    return _RECORD_HEADER.unpack_from(head)[1] == _checksum(head[:8])


def read(stream: BinaryIO, reading: Reading) -> Iterator[Chunk]:
    """A row for each record, with a column of lists for each feature."""
    source = Source(reading.file.name, "record")
    for group in examples.in_chunks(_records(stream, reading)):
        numbers, records = zip(*group, strict=True)
        rows = reading.batch(examples.features(numbers, records, reading))
        yield Chunk(rows, np.array(numbers), source)


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def _records(stream: BinaryIO, reading: Reading) -> Iterator[tuple[int, bytes]]:
    damaged = "the record is cut short or fails its checksum. Write the file again."
    for number in itertools.count(1):
        head = stream.read(_RECORD_HEADER.size)
        if not head:
            return
        if not starts_record(head):
            raise reading.error(damaged, number, "record")
        length, _ = _RECORD_HEADER.unpack(head)
        if length > limits.MAX_ROW_BYTES:
            raise reading.too_large(number, "record")
        record = stream.read(length)
        if stream.read(4) != struct.pack("<I", _checksum(record)):
            raise reading.error(damaged, number, "record")
        yield number, record
