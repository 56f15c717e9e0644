"""Reorders rows with the bytes that lie under their nulls, which Arrow's `take` would clear.

They mean nothing, but a store's fingerprint hashes them, so merging runs must not change them.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tfbackend.data import schemas


def reordered(rows: pa.RecordBatch, order: np.ndarray) -> pa.RecordBatch:
    """The rows at those positions. `rows` is no slice of another batch."""
    return pa.record_batch([_take(column, order) for column in rows.columns], rows.schema)


def _take(array: pa.Array, order: np.ndarray) -> pa.Array:
    if not _hides_bytes(array):
        return array.take(order)
    count, children = array.type.num_buffers, None
    buffers = [None, *array.buffers()[1:count]]
    if schemas.is_list(array.type):
        size = getattr(array.type, "list_size", None)
        of_places = pa.large_list(pa.int64()) if size is None else pa.list_(pa.int64(), size)
        places = [pa.array(np.arange(len(array.values)))]
        bare = pa.Array.from_buffers(of_places, len(array), buffers, children=places).take(order)
        children = [_take(array.values, bare.values.to_numpy())]
    else:
        bare = pa.Array.from_buffers(array.type, len(array), buffers).take(order)
    validity = array.is_valid().take(order).buffers()[1]
    buffers = [validity, *bare.buffers()[1:count]]
    return pa.Array.from_buffers(array.type, len(order), buffers, children=children)


def _hides_bytes(array: pa.Array) -> bool:
    """Whether it has nulls, in a type that a program can read."""
    if isinstance(array.type, pa.LargeListType | pa.FixedSizeListType):
        return bool(array.null_count) or _hides_bytes(array.values)
    is_plain = not pa.types.is_nested(array.type) and not pa.types.is_null(array.type)
    return is_plain and bool(array.null_count)
