"""Layers, losses and metrics such as users write."""

import keras
import tensorflow as tf

register = keras.saving.register_keras_serializable("tests")


@register
class Centred(keras.layers.Layer):
    """Subtracts a running mean that it has just moved, so that a gradient could leak through."""

    def build(self, shape):
        self.mean = self.add_weight(shape=shape[-1:], initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.move(tf.cast(tf.reduce_mean(x, axis=0), self.variable_dtype))
        return x - self.mean

    def move(self, target):
        self.mean.assign(0.5 * (self.mean + target))


@register
class CentredSometimes(Centred):
    def move(self, target):
        def write():
            Centred.move(self, target)
            return True

        tf.cond(target[0] > 0, write, lambda: False)


@register
class CentredInPlace(Centred):
    def move(self, target):
        self.mean.value.scatter_add(tf.IndexedSlices(0.1 * target[:1], tf.constant([0])))


@register
class Shrinking(keras.layers.Layer):
    """Reads a trainable weight both before and after it writes it."""

    def build(self, shape):
        self.scale = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x, training=False):
        before = x * self.scale
        if training:
            self.scale.assign(0.9 * self.scale)
        return before + 0.5 * x * self.scale


@register
class Penalised(keras.layers.Layer):
    def call(self, x):
        self.add_loss(0.05 * tf.square(x))
        return x


@register
class Compiled(keras.layers.Dense):
    @tf.function
    def call(self, x):
        return super().call(x)


@register
class Clipped(keras.constraints.Constraint):
    def __call__(self, weight):
        return tf.clip_by_value(weight, -0.3, 0.4)


def quartic(labels, predictions):
    return 0.1 * tf.reduce_mean(tf.square(tf.square(labels - predictions)), axis=-1)


class PlainTotal(keras.metrics.Metric):
    """Keeps its totals in variables that Keras does not track."""

    def __init__(self, name="plain_total"):
        super().__init__(name=name)
        self.sums = {"predictions": tf.Variable(0.0), "batches": tf.Variable(0.0)}

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.sums["predictions"].assign_add(tf.reduce_sum(tf.cast(y_pred, tf.float32)))
        self.sums["batches"].assign_add(1.0)

    def result(self):
        return self.sums["predictions"] / self.sums["batches"]


class PositiveBatches(keras.metrics.Metric):
    """Writes in a branch, inside a `tf.function`."""

    def __init__(self, name="positive_batches"):
        super().__init__(name=name)
        self.count = self.add_weight(initializer="zeros")

    @tf.function
    def update_state(self, y_true, y_pred, sample_weight=None):
        if tf.reduce_sum(tf.cast(y_true, tf.float32)) > 0:
            self.count.assign_add(1.0)

    def result(self):
        return self.count


class MeanPrediction(keras.metrics.Metric):
    """Keeps its totals in another metric."""

    def __init__(self, name="mean_prediction"):
        super().__init__(name=name)
        self.inner = keras.metrics.Mean()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.inner.update_state(tf.reduce_mean(y_pred, axis=-1), sample_weight)

    def result(self):
        return self.inner.result()
