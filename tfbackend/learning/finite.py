"""Finding, and blanking, values that hold a NaN or an infinity."""

from typing import Any

import tensorflow as tf

from tfbackend.aggregators.tensors import widened


def all_finite(values: Any) -> tf.Tensor:
    """Whether every entry of a structure of tensors is finite.

    A sum keeps any NaN or infinity, and costs one pass where a test and a reduction cost two. It
    also overflows for entries so large that they could not be averaged.
    """
    tensors = map(tf.convert_to_tensor, tf.nest.flatten(values))
    totals = [tf.reduce_sum(widened(tensor)) for tensor in tensors if tensor.dtype.is_floating]
    return tf.reduce_all([True, *map(tf.math.is_finite, totals)])


def zeros_unless(keep: tf.Tensor, values: Any) -> Any:
    """Selects rather than multiplies, because NaN times zero is NaN."""
    return tf.nest.map_structure(lambda x: select(keep, x, tf.zeros_like(x)), values)


def select(condition: tf.Tensor, if_true: Any, if_false: Any) -> tf.Tensor:
    """`tf.where` for a scalar condition. This older op hands on a buffer instead of copying it."""
    return tf.compat.v1.where(condition, if_true, if_false)
