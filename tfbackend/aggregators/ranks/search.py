"""Finds, for each coordinate, the clients' key of a given rank, from counts alone.

Each trip to the clients settles the next four bits. It cuts the range that is left into 16 parts,
and counts the keys below each of the 15 cuts. Counts are integers, so no order or grouping of the
clients changes them, and a client adds at most 1 to each, whatever it holds.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.language import types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_DIGIT_BITS = 4
_CUTS = 2**_DIGIT_BITS - 1
# An int64 has a lane for each cut, so that one addition counts a client at all of them.
_LANE_BITS = 4
_FULL_LANE = 2**_LANE_BITS - 1
_LANE_STARTS = _LANE_BITS * np.arange(_CUTS, dtype=np.int64)
_ONE_IN_EACH_LANE = np.sum(1 << _LANE_STARTS)


def keys_at_ranks(keys: Any, ranks: Any, bits: int) -> Any:
    """Returns, at the server, the key that has each rank among its coordinate's keys.

    Args:
      keys: At each client, a vector of signed integers of `bits` bits.
      ranks: At the server, an int32 matrix with a column for each coordinate. The lowest key has
        the rank 0. The first trip does not need them, so it may also be the one that counts.
      bits: A multiple of four.
    """
    keys_type, ranks_type = keys.type_signature.member, ranks.type_signature.member
    dtype, shape = tf.as_dtype(keys_type.dtype), ranks_type.shape
    range_type = types.TensorType(keys_type.dtype, shape)

    @tensorflow_computation
    def whole_range() -> tf.Tensor:
        return tf.fill(shape, tf.constant(-(2 ** (_DIGIT_BITS - 1)), dtype))

    @tensorflow_computation(keys_type, range_type, keys_type.dtype)
    def mark(keys: tf.Tensor, start: tf.Tensor, unsettled: tf.Tensor) -> tf.Tensor:
        """A 1 in as many lanes as there are cuts above the key."""
        leading = tf.bitwise.right_shift(keys, unsettled)
        part = tf.minimum(tf.maximum(leading, start), start + _CUTS) - start
        return tf.bitwise.right_shift(_ONE_IN_EACH_LANE, tf.cast(part * _LANE_BITS, tf.int64))

    @tensorflow_computation(range_type, types.TensorType(np.int32, (_CUTS, *shape)), ranks_type)
    def settle(start: tf.Tensor, counts: tf.Tensor, ranks: tf.Tensor) -> tf.Tensor:
        return start + tf.reduce_sum(tf.cast(counts <= ranks, dtype), axis=0)

    extend = tensorflow_computation(lambda settled: settled * 2**_DIGIT_BITS, range_type)
    fold = _lane_sum(shape)
    settled = None
    for unsettled in reversed(range(0, bits, _DIGIT_BITS)):
        if settled is None:
            start = operators.federated_eval(whole_range, SERVER)
        else:
            start = operators.federated_map(extend, settled)
        shift = operators.federated_value(dtype.as_numpy_dtype(unsettled), CLIENTS)
        marks = operators.federated_map(mark, (keys, operators.federated_broadcast(start), shift))
        counts = operators.regroupable_aggregate(marks, fold[0](), *fold[1:])
        settled = operators.federated_map(settle, (start, counts, ranks))
    return settled


def _lane_sum(shape: tuple[int, int]) -> tuple[Any, Any, Any, Any]:
    """The zero, accumulate, merge and report that total each lane of the clients' marks.

    The accumulator has the totals, the marks that are not yet in them, and how many those are.
    """

    @tensorflow_computation
    def zero() -> Any:
        return tf.zeros((_CUTS, *shape), tf.int32), tf.zeros(shape, tf.int64), tf.constant(0)

    def totals(accumulator: Any) -> tf.Tensor:
        counts, lanes, _ = accumulator
        lowered = tf.bitwise.right_shift(lanes, _LANE_STARTS.reshape(-1, 1, 1))
        return counts + tf.bitwise.bitwise_and(tf.cast(lowered, tf.int32), _FULL_LANE)

    accumulator_type = zero.type_signature.result

    @tensorflow_computation(accumulator_type, accumulator_type[1])
    def accumulate(accumulator: Any, marks: tf.Tensor) -> Any:
        counts, lanes, waiting = accumulator
        return tf.cond(
            waiting < _FULL_LANE,
            lambda: (counts, lanes + marks, waiting + 1),
            lambda: (totals(accumulator), marks, tf.constant(1)),
        )

    @tensorflow_computation(accumulator_type, accumulator_type)
    def merge(left: Any, right: Any) -> Any:
        return totals(left) + right[0], right[1], right[2]

    return zero, accumulate, merge, tensorflow_computation(totals, accumulator_type)
