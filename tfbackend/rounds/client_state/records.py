"""One client's state as a string of bytes, its record.

First come the numeric leaves whose shape is in their type, end to end. Each other leaf follows as
its rank and shape, the lengths of any strings, and its contents. Counts are 64-bit integers.
"""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbackend.graphs import sizes
from tfbackend.graphs.columns import Column, host_dtype
from tfbackend.language import arrays, leaves, types

Record = bytes | memoryview

_COUNT = np.dtype("<i8")


class Codec:
    """Converts between records and columns, which have an entry for each client."""

    def __init__(self, value_type: types.Type) -> None:
        self._types: list[Any] = leaves.leaf_types(value_type)
        leaf_sizes = dict(enumerate(map(sizes.of_type, self._types)))
        self._fixed = {n: size.bytes for n, size in leaf_sizes.items() if size.is_exact}
        self._varying = [n for n in leaf_sizes if n not in self._fixed]
        self._width = sum(self._fixed.values())

    def encode_one(self, tensors: Sequence[np.ndarray]) -> Record:
        """The record of a value with those leaves."""
        pairs = zip(self._types, map(arrays.to_host, tensors), strict=True)
        return self.encode([Column.of(leaf, [tensor]) for leaf, tensor in pairs])[0]

    def encode(self, columns: Sequence[Column]) -> list[Record]:
        """A record for each entry of the columns."""
        count, start = len(columns[0]), 0
        table = np.empty((count, self._width), np.uint8)
        for leaf, size in self._fixed.items():
            table[:, start : start + size] = _bytes_of(columns[leaf].values).reshape(count, size)
            start += size
        data, width = table.ravel().data, self._width
        heads: list[Record] = [data[n * width : (n + 1) * width] for n in range(count)]
        if not self._varying:
            return heads
        return [
            b"".join([head, *(_with_shape(columns[leaf][n]) for leaf in self._varying)])
            for n, head in enumerate(heads)
        ]

    def decode(self, records: Sequence[Record]) -> list[Column]:
        """The inverse of `encode`."""
        count, start, columns = len(records), 0, {}
        heads = b"".join([record[: self._width] for record in records])
        table = np.frombuffer(heads, np.uint8).reshape(count, self._width)
        for leaf, size in self._fixed.items():
            values = arrays.aligned_bytes(count * size)
            values.reshape(count, size)[...] = table[:, start : start + size]
            leaf_type = self._types[leaf]
            columns[leaf] = Column(values.view(leaf_type.dtype).reshape(count, *leaf_type.shape))
            start += size
        tails = [io.BytesIO(record[self._width :]) for record in records if self._varying]
        for leaf in self._varying:
            dtype = host_dtype(self._types[leaf])
            columns[leaf] = Column.of(self._types[leaf], [_shaped(tail, dtype) for tail in tails])
        return [columns[leaf] for leaf in range(len(self._types))]


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.ravel(array).view(np.uint8)


def _with_shape(tensor: np.ndarray) -> bytes:
    if tensor.dtype == object:
        lengths, data = arrays.join_strings(tensor.ravel().tolist())
    else:
        lengths, data = [], _bytes_of(tensor).tobytes()
    return np.array([tensor.ndim, *tensor.shape, *lengths], _COUNT).tobytes() + data


def _shaped(stream: io.BytesIO, dtype: np.dtype) -> np.ndarray:
    def counts(count: int) -> list[int]:
        return np.frombuffer(stream.read(count * _COUNT.itemsize), _COUNT).tolist()

    shape = counts(*counts(1))
    size = math.prod(shape)
    if dtype.hasobject:
        return np.array(list(map(stream.read, counts(size))), object).reshape(shape)
    return np.frombuffer(stream.read(size * dtype.itemsize), dtype).reshape(shape)
