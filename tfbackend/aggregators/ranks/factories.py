"""The coordinate-wise median and trimmed mean (Yin et al., 2018), which withstand poisoning."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.aggregators.ranks import keys, search
from tfbackend.language import leaves, types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


class MedianFactory(UnweightedAggregationFactory):
    """Each coordinate's median, as `np.nanmedian` gives it, for any number of clients.

    While fewer than half of the clients are poisoned, it lies within the honest clients' values.
    A NaN is left out, and a coordinate with no other value is NaN. Memory does not grow with the
    cohort: instead a round makes nine trips to the clients, for float32. There is no state, and
    there are no measurements.

    It takes no weights, which a client could inflate. Where a weighted factory is needed, wrap it
    in `as_weighted_aggregator`.
    """

    def create(self, value_type: types.Type) -> AggregationProcess:
        return _by_coordinate(_median, value_type, "MedianFactory")


class TrimmedMeanFactory(UnweightedAggregationFactory):
    """Each coordinate's mean without its lowest and highest values, as `scipy.stats.trim_mean`.

    While no more clients are poisoned than are trimmed from each end, it lies within the honest
    clients' values. In all else it is like `MedianFactory`.

    Args:
      trim_fraction: The share of the values to drop from each end, from 0 to below 0.5. Their
        number is rounded down.
    """

    def __init__(self, trim_fraction: float) -> None:
        self._fraction = checks.number(trim_fraction, "trim_fraction")
        if not 0 <= self._fraction < 0.5:
            raise ValueError(
                "trim_fraction is dropped from each end, so it must be at least 0 and below 0.5; "
                f"got {trim_fraction}. To keep only the middle, use MedianFactory."
            )

    def create(self, value_type: types.Type) -> AggregationProcess:
        statistic = functools.partial(_trimmed_mean, fraction=self._fraction)
        return _by_coordinate(statistic, value_type, "TrimmedMeanFactory")


def _by_coordinate(
    statistic: Callable[[Any, Any, tf.DType], Any], value_type: types.Type, user: str
) -> AggregationProcess:
    """Gives `statistic` each dtype's tensors as one vector of keys, and the counts of numbers."""
    checks.check_floats(value_type, user)
    checks.check_known_shapes(value_type, user)
    leaf_types: list[Any] = checks.tensor_leaves(value_type, user)
    groups: dict[tf.DType, list[int]] = {}
    for position, leaf in enumerate(leaf_types):
        groups.setdefault(tf.as_dtype(leaf.dtype), []).append(position)

    def join(value: Any, positions: list[int]) -> Any:
        flat = leaves.flatten_value(value, value_type)
        vector = tf.concat([tf.reshape(flat[n], [-1]) for n in positions], axis=0)
        return keys.from_floats(vector), tf.cast(~tf.math.is_nan(vector), tf.int32)

    def split(*vectors: tf.Tensor) -> Any:
        found: dict[int, tf.Tensor] = {}
        for vector, positions in zip(vectors, groups.values(), strict=True):
            shapes = [leaf_types[n].shape for n in positions]
            pieces = tf.split(vector, [math.prod(shape) for shape in shapes])
            found.update(zip(positions, map(tf.reshape, pieces, shapes), strict=True))
        return leaves.pack_value([found[n] for n in sorted(found)], value_type)

    def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
        vectors = []
        for dtype, positions in groups.items():
            own_keys, is_number = _map(functools.partial(join, positions=positions), value)
            vectors.append(statistic(own_keys, operators.federated_sum(is_number), dtype))
        return state, _map(split, *vectors) if vectors else operators.federated_sum(value), ()

    return build_process(lambda: (), step, value_type)


def _median(own_keys: Any, count: Any, dtype: tf.DType) -> Any:
    """Searches for the lower middle value. A last trip finds the next one up."""

    def compare(own_keys: tf.Tensor, lower: tf.Tensor) -> Any:
        is_above = own_keys > lower
        highest = tf.constant(own_keys.dtype.max, own_keys.dtype)
        return tf.cast(~is_above, tf.int32), tf.where(is_above, own_keys, highest)

    def middle(lower: tf.Tensor, reached: tf.Tensor, above: tf.Tensor, count: tf.Tensor) -> Any:
        upper = tf.where(reached > count // 2, lower, above)
        low, high = _numbers(lower, dtype), _numbers(upper, dtype)
        return _result(tf.where(tf.equal(lower, upper), low, low / 2 + high / 2), count, dtype)

    rank = _map(lambda count: ((count - 1) // 2)[tf.newaxis], count)
    lower = _map(lambda rows: rows[0], search.keys_at_ranks(own_keys, rank, 8 * dtype.size))
    reached, above = _map(compare, own_keys, operators.federated_broadcast(lower))
    totals = operators.federated_sum(reached), operators.federated_min(above)
    return _map(middle, lower, *totals, count)


def _trimmed_mean(own_keys: Any, count: Any, dtype: tf.DType, fraction: float) -> Any:
    """Searches for the first and the last value that are kept. A last trip sums the values.

    Those that are trimmed count as the nearer end, and are then taken off. So ties need no care.
    """

    def trimmed(count: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.cast(count, tf.float64) * fraction, tf.int32)

    def clip(own_keys: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        values = _numbers(own_keys, dtype)
        clipped = tf.minimum(tf.maximum(values, low), high)
        return tf.where(tf.math.is_nan(values), np.float64(0), clipped)

    def mean(total: tf.Tensor, low: tf.Tensor, high: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        dropped = tf.cast(trimmed(count), tf.float64)
        result = (total - dropped * (low + high)) / (tf.cast(count, tf.float64) - 2 * dropped)
        result = tf.minimum(tf.maximum(result, low), high)  # Rounding must not leave the range.
        is_finite = tf.math.is_finite(low) & tf.math.is_finite(high)
        return _result(tf.where(is_finite, result, low + high), count, dtype)

    ranks = _map(lambda count: tf.stack([trimmed(count), count - 1 - trimmed(count)]), count)
    found = search.keys_at_ranks(own_keys, ranks, 8 * dtype.size)
    low, high = _map(lambda rows: tuple(tf.unstack(_numbers(rows, dtype))), found)
    clipped = _map(clip, own_keys, *map(operators.federated_broadcast, (low, high)))
    return _map(mean, operators.federated_sum(clipped), low, high, count)


def _numbers(some_keys: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(keys.to_floats(some_keys, dtype), tf.float64)


def _result(values: tf.Tensor, count: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.where(count > 0, values, np.float64(np.nan)), dtype)


def _map(function: Callable[..., Any], *values: Any) -> Any:
    """Applies TensorFlow code to values that have one placement."""
    together: Any = operators.federated_zip(values)
    traced = tensorflow_computation(lambda parts: function(*parts), together.type_signature.member)
    return operators.federated_map(traced, together)
