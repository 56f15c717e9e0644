"""Orthogonal maps of a vector that follow from a seed, and take `d log d` operations.

See Suresh et al. (2017), "Distributed Mean Estimation with Limited Communication".
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_BITS_AT_ONCE = 4  # A product with a small matrix is faster than as many passes of sums.


class Transform(NamedTuple):
    """A kind of rotation.

    Attributes:
        name: What measurements call it.
        padded: The least size, from a given one up, that it takes.
        forward: Rotates a vector of such a size, by a seed.
        backward: Undoes that, by the same seed.
    """

    name: str
    padded: Callable[[int], int]
    forward: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    backward: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def walsh_hadamard(vector: tf.Tensor) -> tf.Tensor:
    """The orthonormal Walsh-Hadamard transform, which is its own inverse."""
    size = vector.shape[0]
    bits = size.bit_length() - 1
    for done in range(0, bits, _BITS_AT_ONCE):
        factors = [np.array([[1.0, 1.0], [1.0, -1.0]])] * min(_BITS_AT_ONCE, bits - done)
        matrix = tf.constant(functools.reduce(np.kron, factors), vector.dtype)
        # This transforms the index's lowest bits and makes them its highest, so all get a turn.
        vector = tf.matmul(matrix, tf.reshape(vector, [-1, matrix.shape[0]]), transpose_b=True)
    return tf.reshape(vector, [size]) * size**-0.5


def _signs(vector: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    is_kept = tf.random.stateless_uniform(vector.shape, seed) < 0.5
    return 2 * tf.cast(is_kept, vector.dtype) - 1


def _phases(pairs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A random number of quarter turns for each entry. They are exact, and need no sines."""
    quarters = tf.cast(4 * tf.random.stateless_uniform(pairs.shape, seed), tf.int32)
    return tf.gather(tf.constant(np.array([1, 1j, -1, -1j]), pairs.dtype), quarters)


def _as_complex(vector: tf.Tensor) -> tf.Tensor:
    return tf.complex(*tf.split(vector, 2))


def _as_real(pairs: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.math.real(pairs), tf.math.imag(pairs)], 0)


def _fourier(vector: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    pairs = _as_complex(vector)
    return _as_real(tf.signal.fft(pairs * _phases(pairs, seed))) / math.sqrt(pairs.shape[0])


def _inverse_fourier(vector: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    pairs = tf.signal.ifft(_as_complex(vector))
    return _as_real(pairs * tf.math.conj(_phases(pairs, seed))) * math.sqrt(pairs.shape[0])


HADAMARD = Transform(
    "hd",
    lambda size: size and 1 << (size - 1).bit_length(),
    lambda vector, seed: walsh_hadamard(vector * _signs(vector, seed)),
    lambda vector, seed: walsh_hadamard(vector) * _signs(vector, seed),
)
FOURIER = Transform("dft", lambda size: size + size % 2, _fourier, _inverse_fourier)
