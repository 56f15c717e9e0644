"""The process that builds a hierarchical histogram in each round, with or without noise."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.analytics.hierarchical import counting, mechanisms
from tfbackend.analytics.hierarchical.tree import Tree
from tfbackend.language import types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.iterative import IterativeProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

_RECORDS = types.SequenceType(np.float32)
_NO_NOISE, _CENTRAL, _DISTRIBUTED = "no-noise", "central-gaussian", "distributed-discrete-gaussian"
_MAX_BITS = 22


@attrs.frozen(eq=False)
class ServerOutput:
    """The state, which is the last round's result.

    Attributes:
        aggregated_hierarchical_histogram: The `flat_values` and `nested_row_splits` of a
            `tf.RaggedTensor` with a row for each layer.
        round_timestamp: When the round ran, in seconds since 1970.
    """

    aggregated_hierarchical_histogram: dict[str, Any]
    round_timestamp: Any


def build_hierarchical_histogram_process(
    lower_bound: float,
    upper_bound: float,
    num_bins: int,
    arity: int = 2,
    clip_mechanism: str = "sub-sampling",
    max_records_per_user: int = 10,
    dp_mechanism: str = "no-noise",
    noise_multiplier: float = 0.0,
    expected_clients_per_round: int = 10,
    bits: int = 22,
    enable_secure_sum: bool = True,
) -> IterativeProcess:
    """Returns a process that counts the clients' float32 records in every node of a tree of bins.

    `next` returns a `ServerOutput` of that round's clients alone, and an empty tuple.
    `HierarchicalHistogramDecoder` answers queries on it.

    Args:
      lower_bound: Where the first bin starts. Smaller records are left out.
      upper_bound: Where the last bin ends. Records from here on are left out, and so is NaN.
      num_bins: The number of equal bins. Empty ones follow them, up to a power of `arity`.
      arity: The number of each node's children.
      clip_mechanism: `"sub-sampling"` keeps a random few of a client's records. `"distinct"` first
        keeps only one in each bin.
      max_records_per_user: How many are kept.
      dp_mechanism: `"no-noise"`; `"central-gaussian"`, which gives floats; or
        `"distributed-discrete-gaussian"`, whose whole noise the server draws too.
      noise_multiplier: The deviation of the noise on each node, over the most that one client can
        move the whole tree in the Euclidean norm.
      expected_clients_per_round: For the distributed mechanism, to check that `bits` are enough.
      bits: For the distributed mechanism, whose counts wrap around at `2**(bits - 1)`. At most 22.
      enable_secure_sum: Whether the sum is a secure one. The distributed mechanism needs that.
    """
    lower, upper = counting.checked_range(lower_bound, upper_bound)
    if checks.count(arity, "arity") < 2:
        raise ValueError(f"arity must be at least 2; got {arity}.")
    _check_choice(clip_mechanism, "clip_mechanism", ("sub-sampling", "distinct"))
    _check_choice(dp_mechanism, "dp_mechanism", (_NO_NOISE, _CENTRAL, _DISTRIBUTED))
    tree = Tree(checks.count(num_bins, "num_bins"), int(arity))
    limit = checks.count(max_records_per_user, "max_records_per_user")
    summing = mechanisms.Summing(tree, limit, clip_mechanism == "distinct", bool(enable_secure_sum))
    multiplier = checks.not_negative(noise_multiplier, "noise_multiplier")
    clients = checks.count(expected_clients_per_round, "expected_clients_per_round")
    if checks.count(bits, "bits") > _MAX_BITS:
        raise ValueError(f"bits must be at most {_MAX_BITS}; got {bits}.")

    aggregate: Callable[[Any], Any]
    if dp_mechanism == _DISTRIBUTED:
        _check_distributed(summing, multiplier, clients, bits)
        aggregate = summing.with_discrete_noise(multiplier, int(bits))
    elif dp_mechanism == _CENTRAL:
        aggregate = summing.with_gaussian_noise(multiplier)
    else:
        aggregate = summing.exact
        if multiplier:
            warnings.warn(
                f"noise_multiplier={multiplier:g} adds no noise while dp_mechanism is "
                f"{_NO_NOISE!r}. For privacy, choose {_CENTRAL!r}.",
                stacklevel=2,
            )
    dtype = tf.float32 if dp_mechanism == _CENTRAL else tf.int32
    count = tensorflow_computation(
        lambda records: counting.counts_of(records, lower, upper, tree.bins), _RECORDS
    )

    @tensorflow_computation
    def nothing_yet() -> ServerOutput:
        return ServerOutput(tree.ragged(tf.zeros([tree.size], dtype)), tf.zeros([], tf.int64))

    def stamped(nodes: tf.Tensor) -> ServerOutput:
        return ServerOutput(tree.ragged(nodes), tf.cast(tf.timestamp(), tf.int64))

    initialize = federated_computation(lambda: operators.federated_eval(nothing_yet, SERVER))

    @federated_computation(initialize.type_signature.result, types.FederatedType(_RECORDS, CLIENTS))
    def next_fn(_: Any, client_data: Any) -> tuple[Any, Any]:
        nodes = aggregate(operators.federated_map(count, client_data))
        output = operators.federated_map(tensorflow_computation(stamped), nodes)
        return output, operators.federated_value((), SERVER)

    return IterativeProcess(initialize, next_fn)


def _check_choice(value: object, name: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def _check_distributed(
    summing: mechanisms.Summing, multiplier: float, clients: int, bits: int
) -> None:
    if not summing.is_secure:
        raise ValueError(
            f"{_DISTRIBUTED!r} needs enable_secure_sum=True. For a plain sum, use {_CENTRAL!r}."
        )
    reach = clients * summing.limit + 4 * math.sqrt(clients) * multiplier * summing.sensitivity
    if reach >= 2 ** (bits - 1):
        raise ValueError(
            f"With {clients:,} clients and this noise, a count needs {int(math.log2(reach)) + 2} "
            f"bits, and would wrap around in bits={bits}. Raise bits, up to {_MAX_BITS}, lower "
            f"max_records_per_user, or use {_CENTRAL!r}, which never wraps."
        )
