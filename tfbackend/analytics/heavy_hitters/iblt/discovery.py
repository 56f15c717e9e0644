"""One round that finds the clients' commonest strings."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.analytics.heavy_hitters.iblt import decoders, layout, summing
from tfbackend.analytics.heavy_hitters.iblt.contributions import BATCHES_OF_STRINGS, Contribution
from tfbackend.analytics.heavy_hitters.iblt.encoders import IbltTensorEncoder
from tfbackend.language import types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.learning import callbacks
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation
from tfbackend.tracing.value import Value

_MAX_BITWIDTH = 62


@attrs.frozen(eq=False)
class ServerOutput:
    """What a round of heavy hitters finds.

    Attributes:
        clients: How many took part.
        heavy_hitters: The strings, commonest first.
        heavy_hitters_unique_counts: How many clients gave each.
        heavy_hitters_counts: How often they gave it.
        num_not_decoded: The pairs of a client and a string that could not be read. Unless it is 0,
            strings are missing, and `capacity` should be larger.
        round_timestamp: When the round ran, in seconds since 1970.
    """

    clients: Any
    heavy_hitters: Any
    heavy_hitters_unique_counts: Any
    heavy_hitters_counts: Any
    num_not_decoded: Any
    round_timestamp: Any


def build_iblt_computation(
    *,
    string_max_bytes: int = 10,
    max_words_per_user: int | None = None,
    multi_contribution: bool = True,
    capacity: int = 1000,
    k_anonymity: int = 1,
    max_heavy_hitters: int | None = None,
    string_postprocessor: Callable[[tf.Tensor], tf.Tensor] | None = None,
    secure_sum_bitwidth: int | None = None,
    decode_iblt_fn: Callable[..., Any] | None = None,
    seed: int = 0,
    batch_size: int = 1,
    repetitions: int = 3,
) -> Computation:
    """Returns a computation from the clients' batches of strings to a `ServerOutput`.

    Args:
      string_max_bytes: Longer strings are cut to this many bytes.
      max_words_per_user: The most that one client adds to all counts together. It gives its first
        batches or, without `multi_contribution`, its commonest strings.
      multi_contribution: Whether a string counts each time that a client has it, or once.
      capacity: How many distinct strings the clients of a round may give.
      k_anonymity: A string that fewer clients gave is left out.
      max_heavy_hitters: How many of the commonest strings to return; by default all.
      string_postprocessor: Maps the vector of strings before it is returned.
      secure_sum_bitwidth: If given, all sums are secure, and a client's count in one cell of the
        sketch must fit in this many bits, at most 62.
      decode_iblt_fn: Is called, by keyword, in place of `decode_iblt_tensor_tf`.
      seed: Chooses the hash functions.
      batch_size: The number of strings in each of the clients' batches.
      repetitions: The number of tables in the sketch, at least 3.
    """
    contribution = Contribution(
        max_words_per_user, multi_contribution, batch_size, string_max_bytes
    )
    checks.count(k_anonymity, "k_anonymity")
    if max_heavy_hitters is not None:
        checks.count(max_heavy_hitters, "max_heavy_hitters")
    settings: dict[str, Any] = {
        "value_shape": (1,),
        "capacity": capacity,
        "string_max_bytes": string_max_bytes,
        "repetitions": repetitions,
        "seed": seed,
    }
    if decode_iblt_fn is None:
        settings |= layout.SUREST_HASHING
    add_up = _adder(IbltTensorEncoder(**settings), secure_sum_bitwidth)

    @tensorflow_computation(BATCHES_OF_STRINGS)
    def counted(batches: tf.data.Dataset) -> tuple[tf.Tensor, tf.Tensor]:
        strings, counts = contribution.of(batches)
        return strings, counts[:, tf.newaxis]

    @tensorflow_computation
    def commonest(sketch: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, ...]:
        decode = decode_iblt_fn or decoders.decode_iblt_tensor_tf
        strings, givers, counts, not_decoded = callbacks.call(
            lambda: decode(iblt=sketch, iblt_values=values, **settings)
        )
        counts = tf.reshape(counts, [-1])
        order = tf.argsort(counts, direction="DESCENDING", stable=True)
        kept = tf.boolean_mask(order, tf.gather(givers, order) >= k_anonymity)[:max_heavy_hitters]
        strings, givers, counts = (tf.gather(each, kept) for each in (strings, givers, counts))
        if string_postprocessor is not None:
            strings = callbacks.call(string_postprocessor, strings)
        return strings, givers, counts, not_decoded

    now = tensorflow_computation(lambda: tf.cast(tf.timestamp(), tf.int64))

    @federated_computation(types.FederatedType(BATCHES_OF_STRINGS, CLIENTS))
    def heavy_hitters(examples: Value) -> Value:
        clients, sketches = add_up(operators.federated_map(counted, examples))
        strings, givers, counts, not_decoded = operators.federated_map(commonest, sketches)
        timestamp = operators.federated_eval(now, SERVER)
        return operators.federated_zip(
            ServerOutput(clients, strings, givers, counts, not_decoded, timestamp)
        )

    return heavy_hitters


def _adder(encoder: IbltTensorEncoder, bitwidth: int | None) -> Callable[[Value], tuple[Any, Any]]:
    """What turns the clients' strings and counts into their number and their summed sketches."""

    def plainly(pairs: Value) -> tuple[Any, Any]:
        clients = operators.federated_sum(operators.federated_value(1, CLIENTS))
        return clients, summing.summed_sketches(encoder, pairs)

    if bitwidth is None:
        return plainly
    if not (isinstance(bitwidth, int | np.integer) and 1 <= bitwidth <= _MAX_BITWIDTH):
        raise ValueError(
            f"secure_sum_bitwidth must be an integer from 1 to {_MAX_BITWIDTH}; got {bitwidth!r}."
        )

    def securely(pairs: Value) -> tuple[Any, Any]:
        encode = tensorflow_computation(encoder.compute_iblt)
        sketch, counts = operators.federated_map(encode, pairs)
        return operators.federated_secure_sum(operators.federated_value(1, CLIENTS), 1), (
            operators.federated_secure_modular_sum(sketch, np.int64(encoder.field_size)),
            operators.federated_secure_sum(counts, np.int64(2 ** int(bitwidth) - 1)),
        )

    return securely
