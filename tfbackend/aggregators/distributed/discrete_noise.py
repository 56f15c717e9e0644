"""Noise on the integers."""

import math

import tensorflow as tf

from tfbackend.aggregators import noise

_REACH = 8  # Of a rounding with the scale 1. Any integer beyond has a chance below 1e-14.


def skellam(size: int, variance: tf.Tensor) -> tf.Tensor:
    """Differences of two Poisson values. A sum of such values is one too."""
    counts = tf.random.poisson([2, size], variance / 2, tf.float64)
    return tf.cast(counts[0] - counts[1], tf.int64)


def discrete_gaussian(size: int, scale: float) -> tf.Tensor:
    """Integers `k` with chances that follow `exp(-k**2 / (2 * scale**2))`.

    A normal value is rounded at random by a narrow discrete Gaussian around it (Peikert 2010, "An
    Efficient and Parallel Gaussian Sampler for Lattices"). From a scale of 2 on, each chance is
    right to eight digits. At any scale, the noise hides what its `normal_part` alone would.
    """
    if not scale:
        return tf.zeros([size], tf.int64)
    centres = normal_part(scale) * noise.standard_normal([size])[:, tf.newaxis]
    nearby = tf.round(centres) + tf.range(-_REACH, _REACH + 1, dtype=tf.float64)
    chances = tf.nn.softmax(-0.5 * tf.square((nearby - centres) / _rounding_part(scale)))
    passed = tf.cumsum(chances[:, :-1], 1) <= tf.random.uniform([size, 1], dtype=tf.float64)
    return tf.cast(nearby[:, 0], tf.int64) + tf.reduce_sum(tf.cast(passed, tf.int64), 1)


def normal_part(scale: float) -> float:
    """The deviation of the normal value behind a `discrete_gaussian`."""
    return math.sqrt(scale**2 - _rounding_part(scale) ** 2)


def _rounding_part(scale: float) -> float:
    return min(1.0, scale / 2)
