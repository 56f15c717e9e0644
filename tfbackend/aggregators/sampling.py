"""Uniform samples of the clients' values.

Each client draws a random priority and the highest ones are kept. Because the draw happens at the
client, and not while accumulating, every grouping of the clients gives the same sample.
"""

from collections import OrderedDict
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.aggregators.tensors import map_leaves
from tfbackend.graphs import specs
from tfbackend.language import leaves, types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_PRIORITY_BITS = 62  # Enough that two clients never tie.


def federated_sample(value: Any, max_num_samples: int = 100) -> Any:
    """Returns, at the server, the values of up to `max_num_samples` clients chosen at random.

    Each tensor gains a first dimension with a row for each chosen client. The rows of all tensors
    are in the same order, which is random.
    """
    value_type = checks.client_member(value, "federated_sample")
    checks.check_known_shapes(value_type, "federated_sample")
    return _sample(value, checks.count(max_num_samples, "max_num_samples")).samples


class UnweightedReservoirSamplingFactory(UnweightedAggregationFactory):
    """Samples clients uniformly, as `federated_sample` does.

    The measurements have the structure of the value, and count for each tensor the clients,
    sampled or not, in which it is not finite.

    Args:
      sample_size: The most clients to keep.
      return_sampling_metadata: Whether the result is `random_seed` (always -1, for each client
        has its own), `random_values` (the priorities, as int32) and `samples`, rather than the
        samples alone.
    """

    def __init__(self, sample_size: int, return_sampling_metadata: bool = False) -> None:
        self._size = checks.count(sample_size, "sample_size")
        self._with_metadata = return_sampling_metadata

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_known_shapes(value_type, "UnweightedReservoirSamplingFactory")

        @tensorflow_computation(value_type)
        def flag_non_finite(value: Any) -> Any:
            return map_leaves(_non_finite_flag, value, value_type)

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            reservoir = _sample(value, self._size)
            flags = operators.federated_map(flag_non_finite, value)
            result = reservoir if self._with_metadata else reservoir.samples
            return state, result, operators.federated_sum(flags)

        return build_process(lambda: (), step, value_type)


def _non_finite_flag(tensor: tf.Tensor) -> tf.Tensor:
    if not tensor.dtype.is_floating:
        return tf.zeros([], tf.int64)
    return tf.cast(~tf.reduce_all(tf.math.is_finite(tensor)), tf.int64)


def _sample(value: Any, size: int) -> Any:
    """Samples a client value into `random_seed`, `random_values` and `samples` at the server."""
    value_type = value.type_signature.member
    # An entry is a priority and then the value's tensors. A reservoir is a stack of entries.
    entry_types = [types.TensorType(np.int64), *checks.tensor_leaves(value_type, "Sampling")]
    shapes = [leaf.shape or () for leaf in entry_types]
    columns = list(zip(entry_types, shapes, strict=True))
    reservoir_type = types.to_type(
        tuple(types.TensorType(leaf.dtype, (None, *shape)) for leaf, shape in columns)
    )

    @tensorflow_computation(value_type)
    def draw(value: Any) -> Any:
        priority = tf.random.uniform([], 0, 2**_PRIORITY_BITS, tf.int64)
        return (priority, *leaves.flatten_value(value, value_type))

    @tensorflow_computation
    def empty() -> Any:
        return tuple(tf.zeros((0, *shape), specs.tf_dtype(leaf)) for leaf, shape in columns)

    def highest(first: Any, second: Any) -> Any:
        joined = [tf.concat(pair, axis=0) for pair in zip(first, second, strict=True)]
        kept = tf.math.top_k(joined[0], tf.minimum(size, tf.size(joined[0]))).indices
        return tuple(tf.gather(column, kept) for column in joined)

    @tensorflow_computation(reservoir_type, draw.type_signature.result)
    def accumulate(reservoir: Any, entry: Any) -> Any:
        return highest(reservoir, [tensor[tf.newaxis] for tensor in entry])

    @tensorflow_computation(reservoir_type)
    def report(reservoir: Any) -> Any:
        priorities, *samples = reservoir
        return OrderedDict(
            random_seed=tf.constant([-1, -1], tf.int64),
            random_values=tf.cast(priorities // 2 ** (_PRIORITY_BITS - 31), tf.int32),
            samples=leaves.pack_value(samples, value_type),
        )

    merge = tensorflow_computation(highest, reservoir_type, reservoir_type)
    entries = operators.federated_map(draw, value)
    return operators.regroupable_aggregate(entries, empty(), accumulate, merge, report)
