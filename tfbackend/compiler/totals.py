"""How a running total is kept: wide enough that no order or grouping of its terms can spoil it.

A total has one part or two. Each only ever gains terms, so partial totals are joined by adding.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfbackend.graphs import flat_tracing, specs
from tfbackend.language import dtypes, types

# A float32 total stops growing long before a million clients, so small ones are kept in float64.
# For a model's weights that would cost more than it gains.
_MAX_WIDENED_VALUES = 1024
_HALF_BITS = 32


def part_types(leaf_types: Sequence[types.TensorType]) -> list[types.TensorType]:
    """The parts of each leaf's total, one leaf after another."""
    return [
        types.TensorType(dtype, leaf.shape) for leaf in leaf_types for dtype in _part_dtypes(leaf)
    ]


def terms(tensors: Sequence[tf.Tensor], leaf_types: Sequence[types.TensorType]) -> list[tf.Tensor]:
    """What the tensors add to each part."""
    found = []
    for tensor, leaf in zip(tensors, leaf_types, strict=True):
        wide, *upper = _part_dtypes(leaf)
        found += [tf.cast(tensor, wide), *(_upper_half(tensor) for _ in upper)]
    return found


def results(
    parts: Sequence[tf.Tensor], leaf_types: Sequence[types.TensorType], operator: str
) -> list[tf.Tensor]:
    """Each leaf's total in its own dtype. It is an error if an integer does not fit."""
    remaining = iter(parts)
    return [_result(remaining, leaf, operator) for leaf in leaf_types]


def _part_dtypes(leaf: types.TensorType) -> list[type | np.dtype]:
    dtype, size = specs.tf_dtype(leaf), dtypes.num_elements_in_shape(leaf.shape)
    if dtype.is_integer:
        # Nothing is wider than 64 bits. A sum of the terms' upper halves shows if those wrapped.
        return [leaf.dtype, np.int64] if dtype.size == 8 else [np.int64]
    if dtype.is_floating and size is not None and size <= _MAX_WIDENED_VALUES:
        return [np.float64]
    return [np.float32 if dtype.is_floating and dtype.size < 4 else leaf.dtype]


def _upper_half(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.bitwise.right_shift(tensor, tf.constant(_HALF_BITS, tensor.dtype)), tf.int64)


def _result(parts: Iterator[tf.Tensor], leaf: types.TensorType, operator: str) -> tf.Tensor:
    dtype, total = specs.tf_dtype(leaf), next(parts)
    if dtype.is_integer:
        if dtype.size == 8:
            # The lower halves carry less than 1 for each term. Wrapping shifts this by 2**32.
            carried = _upper_half(total) - next(parts)
            fits = (carried >= 0) & (carried < 2**_HALF_BITS)
        else:
            fits = (total >= dtype.min) & (total <= dtype.max)
        flat_tracing.require(tf.reduce_all(fits), dtypes.overflow_message(operator, leaf.dtype))
    return tf.cast(total, dtype)
