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
    return tf.nest.map_structure(lambda x: tf.where(keep, x, tf.zeros_like(x)), values)
