import numpy as np
import tensorflow as tf

import tfbackend as tff


def test_a_long_dataset_and_an_empty_one_are_stacked_whole():
    for size in (0, 70_000):
        stacked = tff.analytics.data_processing.to_stacked_tensor(tf.data.Dataset.range(size))
        np.testing.assert_array_equal(stacked, np.arange(size))


def test_counts_take_a_fractional_threshold():
    threshold = tff.analytics.histogram_processing.threshold_histogram
    keys, counts = threshold(["a", "b"], np.array([2, 3], np.int64), 2.5)
    assert (list(keys.numpy()), list(counts.numpy()), counts.dtype) == ([b"b"], [3], tf.int64)
