"""How many distinct strings the clients hold, by HyperLogLog (Flajolet et al., 2007).

A 32-bit hash picks a register with its first bits. A register keeps the highest *rank* it has seen,
which is the place of the first 1 among the other bits.
"""

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.graphs import flat_tracing
from tfbackend.language import types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation
from tfbackend.tracing.value import Value

__all__ = [
    "HLL_ALPHA",
    "HLL_BIT_INDEX_HEAD",
    "HLL_BIT_INDEX_TAIL",
    "HLL_SKETCH_SIZE",
    "build_client_hyperloglog_computation",
    "build_federated_secure_max_computation",
    "create_federated_hyperloglog_computation",
]

_HASH_BITS = 32
_HASHES_AT_ONCE = 4096
_SIZES = [2**bits for bits in range(4, 17)]
# The paper's corrections of the estimate's bias. Larger sketches have a formula.
_ALPHAS = {16: 0.673, 32: 0.697, 64: 0.709}

# The default sketch: its registers, the bits that pick one, the other bits, and its correction.
HLL_SKETCH_SIZE = 32
HLL_BIT_INDEX_HEAD = HLL_SKETCH_SIZE.bit_length() - 1
HLL_BIT_INDEX_TAIL = _HASH_BITS - HLL_BIT_INDEX_HEAD
HLL_ALPHA = _ALPHAS[HLL_SKETCH_SIZE]


def create_federated_hyperloglog_computation(
    *, use_secagg: bool = False, sketch_size: int = HLL_SKETCH_SIZE
) -> Computation:
    """Returns a computation from `{string*}@CLIENTS` to the estimated number of distinct strings.

    Args:
      use_secagg: Whether the sketches are joined by a secure sum.
      sketch_size: The number of registers, a power of two from 16 to 65,536. The estimate's
        relative error is about `1.04 / sqrt(sketch_size)`, which is 18% by default.
    """
    strings_type = types.SequenceType(np.str_)
    highest = (
        build_federated_secure_max_computation(sketch_size=sketch_size)
        if use_secagg
        else operators.federated_max
    )

    def hashed(batch: tf.Tensor) -> tf.Tensor:
        # TFF's hash mixes very short strings poorly, which a larger sketch would show.
        if sketch_size == HLL_SKETCH_SIZE:
            return tf.strings.to_hash_bucket_fast(batch, 2**_HASH_BITS)
        return tf.strings.to_hash_bucket_strong(batch, 2**_HASH_BITS, key=[0, 0])

    @tensorflow_computation(strings_type)
    def sketch(strings: tf.data.Dataset) -> tf.Tensor:
        return _registers(strings.batch(_HASHES_AT_ONCE).map(hashed), sketch_size)

    estimate = tensorflow_computation(_estimate, sketch.type_signature.result)

    @federated_computation(types.FederatedType(strings_type, CLIENTS))
    def count_distinct(client_data: Value) -> Value:
        sketches = operators.federated_map(sketch, client_data)
        return operators.federated_map(estimate, highest(sketches))

    return count_distinct


def build_client_hyperloglog_computation(*, sketch_size: int = HLL_SKETCH_SIZE) -> Computation:
    """Returns a computation from a sequence of int64 hashes, each of 32 bits, to their sketch."""

    def checked(hashes: tf.Tensor) -> tf.Tensor:
        fit = tf.reduce_all((hashes >= 0) & (hashes < 2**_HASH_BITS))
        message = "A hash must be from 0 to 2**32 - 1. Take it modulo 2**32."
        with tf.control_dependencies([flat_tracing.require(fit, message)]):
            return tf.identity(hashes)

    @tensorflow_computation(types.SequenceType(np.int64))
    def sketch(client_data: tf.data.Dataset) -> tf.Tensor:
        return _registers(client_data.batch(_HASHES_AT_ONCE).map(checked), sketch_size)

    return sketch


def build_federated_secure_max_computation(*, sketch_size: int = HLL_SKETCH_SIZE) -> Computation:
    """Returns a computation that takes the maximum of the clients' sketches by a secure sum.

    Each client votes for the rank in each of its registers, and the highest rank with a vote wins.
    """
    ranks = np.arange(_tail_bits(sketch_size) + 2, dtype=np.int64)
    sketch_type = types.TensorType(np.int64, [sketch_size])

    @tensorflow_computation(sketch_type)
    def votes(sketch: tf.Tensor) -> tf.Tensor:
        fit = tf.reduce_all((sketch >= 0) & (sketch <= ranks[-1]))
        flat_tracing.require(fit, f"A sketch's entries must be from 0 to {ranks[-1]}.")
        return tf.one_hot(sketch, len(ranks), dtype=tf.int32)

    @tensorflow_computation(votes.type_signature.result)
    def highest_voted(totals: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.cast(totals > 0, tf.int64) * ranks, axis=1)

    @federated_computation(types.FederatedType(sketch_type, CLIENTS))
    def secure_max(sketch: Value) -> Value:
        totals = operators.federated_secure_sum(operators.federated_map(votes, sketch), 1)
        return operators.federated_map(highest_voted, totals)

    return secure_max


def _tail_bits(sketch_size: int) -> int:
    if checks.count(sketch_size, "sketch_size") not in _SIZES:
        raise ValueError(
            f"sketch_size must be a power of two from {_SIZES[0]} to {_SIZES[-1]}; "
            f"got {sketch_size}."
        )
    return _HASH_BITS - (int(sketch_size).bit_length() - 1)


def _registers(batches_of_hashes: tf.data.Dataset, size: int) -> tf.Tensor:
    tail = _tail_bits(size)

    def add(registers: tf.Tensor, hashes: tf.Tensor) -> tf.Tensor:
        powers = 2 ** np.arange(tail, dtype=np.int64)
        bit_lengths = tf.searchsorted(powers, hashes % 2**tail, "right", tf.int64)
        places = hashes[:, tf.newaxis] // 2**tail
        return tf.tensor_scatter_nd_max(registers, places, tail + 1 - bit_lengths)

    return batches_of_hashes.reduce(tf.zeros([size], tf.int64), add)


def _estimate(sketch: tf.Tensor) -> tf.Tensor:
    size, hashes = sketch.shape[0], float(2**_HASH_BITS)
    ranks = tf.cast(tf.maximum(sketch, 0), tf.float64)  # The maximum of no clients is far below.
    alpha = _ALPHAS.get(size, 0.7213 / (1 + 1.079 / size))
    raw = alpha * size**2 / tf.reduce_sum(0.5**ranks)
    # Few strings show in how many registers are empty. Very many begin to share hashes.
    empty = tf.reduce_sum(tf.cast(tf.equal(ranks, 0), tf.float64))
    few = tf.round(size * tf.math.log(size / tf.maximum(empty, 1)))
    many = -hashes * tf.math.log1p(-tf.minimum(raw, hashes - 1) / hashes)
    is_few, is_many = (raw <= 2.5 * size) & (empty > 0), raw > hashes / 30
    return tf.cast(tf.where(is_few, few, tf.where(is_many, many, raw)), tf.int64)
