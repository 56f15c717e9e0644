"""TensorFlow's random numbers from integer arithmetic, because XLA's own differ from them.

Philox4x32-10: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011.
Every tensor here is uint64, holding 32 bits unless it is a key or a counter.
"""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

ALGORITHM = 1  # Philox, to TensorFlow's stateless ops.
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
_SEED_SCRAMBLING_KEY = 0x02461E29_3EC8F720


class Stream(NamedTuple):
    """A key of shape [1] and a counter of shape [2], low half first, as stateless ops take them."""

    key: tf.Tensor
    counter: tf.Tensor

    @classmethod
    def of_seeds(cls, seed: tf.Tensor, seed2: tf.Tensor, position: tf.Tensor | int = 0) -> Stream:
        """The stream of a stateful op with these seeds, `position` blocks in."""
        seed, seed2, position = (tf.cast(part, tf.uint64) for part in (seed, seed2, position))
        return cls(tf.stack([seed]), tf.stack([position, seed2]))


def words(stream: Stream, indices: tf.Tensor) -> tf.Tensor:
    """The stream's 32-bit words at these indices."""
    indices = tf.cast(indices, tf.uint64)
    block = tf.bitwise.right_shift(indices, _uint64(2))
    lanes = _block(stream.key[0], stream.counter[0] + block, stream.counter[1])
    is_odd, is_late = (tf.bitwise.bitwise_and(indices, _uint64(bit)) > 0 for bit in (1, 2))
    early, late = tf.where(is_odd, lanes[1], lanes[0]), tf.where(is_odd, lanes[3], lanes[2])
    return tf.where(is_late, late, early)


def new_keys(seed: tf.Tensor, seed2: tf.Tensor, count: int) -> tf.Tensor:
    """Rows of two int64, unrelated to each other and to those of other seeds. Not for XLA."""
    stream = Stream.of_seeds(seed, seed2)
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[count, 2], key=stream.key, counter=stream.counter, alg=ALGORITHM, dtype=tf.int64
    )


def stream_of_stateless_seed(seed: tf.Tensor) -> Stream:
    seed = tf.cast(tf.cast(seed, tf.int64), tf.uint64)
    mixed = _block(_uint64(_SEED_SCRAMBLING_KEY), seed[0], seed[1])
    return Stream(tf.stack([_join(*mixed[:2])]), tf.stack([_uint64(0), _join(*mixed[2:])]))


def uniform_floats(stream: Stream, shape: tf.Tensor) -> tf.Tensor:
    mantissa = tf.bitwise.bitwise_and(words(stream, _indices(shape)), _uint64(2**23 - 1))
    return tf.cast(tf.cast(mantissa, tf.int32), tf.float32) * 2.0**-23


def uniform_integers(
    stream: Stream, shape: tf.Tensor, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    indices = _indices(shape)
    if low.dtype == tf.int64:
        bits = _join(words(stream, 2 * indices), words(stream, 2 * indices + 1))
    else:
        bits = words(stream, indices)
    start, stop = (tf.cast(tf.cast(limit, tf.int64), tf.uint64) for limit in (low, high))
    return tf.cast(start + tf.math.floormod(bits, stop - start), low.dtype)


def _indices(shape: tf.Tensor) -> tf.Tensor:
    """Row-major positions, built axis by axis so that XLA can follow a dynamic size."""
    indices = tf.zeros([], shape.dtype)
    for size in tf.unstack(shape):
        indices = indices[..., None] * size + tf.range(size)
    return indices


def _block(key: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> list[tf.Tensor]:
    keys = _split(key)
    state = [*_split(low), *_split(high)]
    for _ in range(10):
        low_0, high_0 = _split(state[0] * _uint64(_MULTIPLIERS[0]))
        low_1, high_1 = _split(state[2] * _uint64(_MULTIPLIERS[1]))
        state = [_xor(high_1, state[1], keys[0]), low_1, _xor(high_0, state[3], keys[1]), low_0]
        keys = [_split(k + _uint64(step))[0] for k, step in zip(keys, _KEY_INCREMENTS, strict=True)]
    return state


def _xor(a: tf.Tensor, b: tf.Tensor, c: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(tf.bitwise.bitwise_xor(a, b), c)


def _split(whole: tf.Tensor) -> list[tf.Tensor]:
    low = tf.bitwise.bitwise_and(whole, _uint64(2**32 - 1))
    return [low, tf.bitwise.right_shift(whole, _uint64(32))]


def _join(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.bitwise_or(low, tf.bitwise.left_shift(high, _uint64(32)))


def _uint64(number: int) -> tf.Tensor:
    return tf.constant(number, tf.uint64)
