"""Measurements that show how large the clients' updates and their aggregate are."""

from collections import OrderedDict
from typing import Any

import tensorflow as tf

from tfbackend.aggregators.factory import AggregationFactory
from tfbackend.aggregators.measurements import add_measurements
from tfbackend.language import leaves, types
from tfbackend.language.placements import CLIENTS
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def add_debug_measurements(aggregation_factory: AggregationFactory) -> AggregationFactory:
    """Returns the same aggregator, with five more float32 measurements.

    `average_client_norm` and `std_dev_client_norm` describe the Euclidean norms of the clients'
    values, weighted as the factory weighs them. The variance is the unbiased one, and 0 for one
    client. These two get no noise and no secure sum. `server_update_max`, `server_update_norm` and
    `server_update_min` describe all the aggregate's entries.
    """
    if not isinstance(aggregation_factory, AggregationFactory):
        raise TypeError(
            "`aggregation_factory` must be an aggregation factory, such as "
            f"`aggregators.MeanFactory()`; got {aggregation_factory!r}."
        )
    return add_measurements(
        aggregation_factory, client_measurement_fn=_of_clients, server_measurement_fn=_of_aggregate
    )


def add_debug_measurements_with_mixed_dtype(
    aggregation_factory: AggregationFactory,
) -> AggregationFactory:
    """The same as `add_debug_measurements`, which here takes any mix of floats and integers."""
    return add_debug_measurements(aggregation_factory)


def _of_clients(value: Any, weight: Any = None) -> Any:
    weight = operators.federated_value(1.0, CLIENTS) if weight is None else weight
    value_type = value.type_signature.member

    @tensorflow_computation(value_type, weight.type_signature.member)
    def terms(value: Any, weight: tf.Tensor) -> tf.Tensor:
        # In float32, the variance of nearly equal norms would be rounding error, or negative.
        norm = tf.cast(_norm(_entries(value, value_type)), tf.float64)
        weight = tf.cast(weight, tf.float64)
        return tf.stack([weight, weight * weight, weight * norm, weight * norm * norm])

    @tensorflow_computation(terms.type_signature.result)
    def describe(totals: tf.Tensor) -> Any:
        weights, squared_weights, norms, squared_norms = tf.unstack(totals)
        mean = norms / weights
        spread = squared_norms / weights - mean * mean
        correction = tf.math.divide_no_nan(weights * weights, weights * weights - squared_weights)
        variance = correction * tf.where(spread < 0, tf.zeros_like(spread), spread)
        return OrderedDict(
            average_client_norm=tf.cast(mean, tf.float32),
            std_dev_client_norm=tf.cast(tf.sqrt(variance), tf.float32),
        )

    totals = operators.federated_sum(operators.federated_map(terms, (value, weight)))
    return operators.federated_map(describe, totals)


def _of_aggregate(aggregate: Any) -> Any:
    value_type = aggregate.type_signature.member

    @tensorflow_computation(value_type)
    def describe(value: Any) -> Any:
        tensors = _entries(value, value_type)
        norm = _norm(tensors)

        def extreme(reduce: Any) -> tf.Tensor:
            # Whether a maximum keeps a NaN depends on the device; a sum always does.
            return tf.where(tf.math.is_nan(norm), norm, reduce(list(map(reduce, tensors))))

        return OrderedDict(
            server_update_max=extreme(tf.reduce_max),
            server_update_norm=norm,
            server_update_min=extreme(tf.reduce_min),
        )

    return operators.federated_map(describe, aggregate)


def _entries(value: Any, value_type: types.Type) -> list[tf.Tensor]:
    tensors = leaves.flatten_value(value, value_type)
    if not all(each.dtype.is_floating or each.dtype.is_integer for each in tensors):
        raise TypeError(
            f"Debug measurements need floats or integers; the values are {types.brief(value_type)}."
        )
    return [tf.cast(each, tf.float32) for each in tensors]


def _norm(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(2 * tf.reduce_sum([0.0, *map(tf.nn.l2_loss, tensors)]))
