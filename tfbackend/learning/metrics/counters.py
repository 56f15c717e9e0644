"""Keras metrics that count what a client has seen."""

from typing import Any

import keras
import tensorflow as tf


class NumExamplesCounter(keras.metrics.Sum):
    """The number of examples: the first dimension of the labels, summed."""

    def __init__(self, name: str = "num_examples", dtype: Any = tf.int64) -> None:
        super().__init__(name=name, dtype=tf.as_dtype(dtype).name)

    def update_state(self, y_true: Any, y_pred: Any = None, sample_weight: Any = None) -> None:
        labels = tf.nest.flatten(y_true)[0]
        if not hasattr(labels, "shape"):
            raise ValueError(f"Labels must be arrays or tensors to be counted; got {y_true!r}.")
        self.total.assign_add(tf.cast(tf.shape(labels)[0], self.dtype))


class NumBatchesCounter(keras.metrics.Sum):
    """The number of batches."""

    def __init__(self, name: str = "num_batches", dtype: Any = tf.int64) -> None:
        super().__init__(name=name, dtype=tf.as_dtype(dtype).name)

    def update_state(self, y_true: Any, y_pred: Any = None, sample_weight: Any = None) -> None:
        self.total.assign_add(tf.ones([], self.dtype))
