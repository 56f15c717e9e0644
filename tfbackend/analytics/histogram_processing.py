"""What the server does with a histogram once it is summed."""

from typing import Any

import tensorflow as tf

__all__ = ["threshold_histogram"]


def threshold_histogram(
    histogram_keys: Any, histogram_values: Any, threshold: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the keys whose value is at least `threshold`, and those values."""
    values = tf.convert_to_tensor(histogram_values)
    bound = tf.convert_to_tensor(threshold, dtype_hint=values.dtype)
    if bound.dtype == values.dtype:
        is_kept = values >= bound
    else:  # Such as counts against 2.5.
        is_kept = tf.cast(values, tf.float64) >= tf.cast(bound, tf.float64)
    return tf.boolean_mask(histogram_keys, is_kept), tf.boolean_mask(values, is_kept)
