"""Floats as integers in the same order, so that a search needs no guess at their range."""

import tensorflow as tf

_SAME_WIDTH = {2: tf.int16, 4: tf.int32, 8: tf.int64}


def key_dtype(dtype: tf.DType) -> tf.DType:
    """The integers that hold the keys of a float dtype. Few kernels take narrower ones."""
    return tf.int64 if dtype.size == 8 else tf.int32


def from_floats(values: tf.Tensor) -> tf.Tensor:
    """Keys of as many bits as the floats have. Every NaN gets the highest, above infinity's."""
    same_width = _SAME_WIDTH[values.dtype.size]
    bits = tf.cast(tf.bitcast(values, same_width), key_dtype(values.dtype))
    highest = tf.constant(same_width.max, bits.dtype)
    return tf.where(tf.math.is_nan(values), highest, _reverse_negatives(bits, same_width))


def to_floats(keys: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """The floats of `dtype` that have these keys."""
    same_width = _SAME_WIDTH[dtype.size]
    return tf.bitcast(tf.cast(_reverse_negatives(keys, same_width), same_width), dtype)


def _reverse_negatives(bits: tf.Tensor, same_width: tf.DType) -> tf.Tensor:
    """A float has a sign and a magnitude, so the bits of a negative one grow as it falls."""
    sign = tf.bitwise.right_shift(bits, 8 * same_width.size - 1)
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.bitwise_and(sign, same_width.max))
