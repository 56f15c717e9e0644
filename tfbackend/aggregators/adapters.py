"""Wrappers that fit a factory to another interface: with weights, or with one flat vector."""

import math
from typing import Any

import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import (
    AggregationFactory,
    UnweightedAggregationFactory,
    WeightedAggregationFactory,
    build_process,
    check_unweighted,
    wrap_factory,
)
from tfbackend.language import leaves, types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def as_weighted_aggregator(
    unweighted_aggregator: UnweightedAggregationFactory,
) -> WeightedAggregationFactory:
    """Returns a factory that takes weights and ignores them."""
    return _IgnoringWeights(check_unweighted(unweighted_aggregator, "unweighted_aggregator"))


class _IgnoringWeights(WeightedAggregationFactory):
    def __init__(self, inner_factory: UnweightedAggregationFactory) -> None:
        self._inner_factory = inner_factory

    def create(self, value_type: types.Type, weight_type: types.Type) -> AggregationProcess:
        inner = self._inner_factory.create(value_type)

        def step(state: Any, value: Any, weight: Any) -> tuple[Any, Any, Any]:
            output = inner.next(state, value)
            return output.state, output.result, output.measurements

        return build_process(inner.initialize, step, value_type, weight_type)


def concat_factory(inner_agg_factory: AggregationFactory) -> AggregationFactory:
    """Hands the inner factory all of a value's tensors as one vector, and splits its result.

    The tensors must have known shapes and one integer or floating-point dtype. The state and the
    measurements are the inner factory's.
    """

    def create(value_type: types.Type, *weight_type: types.Type) -> AggregationProcess:
        dtype = checks.check_one_dtype(value_type, "concat_factory")
        if not (checks.is_float(dtype) or checks.is_integer(dtype)):
            raise TypeError(f"concat_factory takes only integers or floats; got {value_type}.")
        checks.check_known_shapes(value_type, "concat_factory")
        shapes: list[Any] = [t.shape for t in checks.tensor_leaves(value_type, "concat_factory")]

        @tensorflow_computation(value_type)
        def join(value: Any) -> tf.Tensor:
            return tf.concat(
                [tf.reshape(x, [-1]) for x in leaves.flatten_value(value, value_type)], axis=0
            )

        @tensorflow_computation(join.type_signature.result)
        def split(vector: tf.Tensor) -> Any:
            pieces = tf.split(vector, [math.prod(shape) for shape in shapes])
            return leaves.pack_value(list(map(tf.reshape, pieces, shapes)), value_type)

        inner = inner_agg_factory.create(join.type_signature.result, *weight_type)

        def step(state: Any, value: Any, *weight: Any) -> tuple[Any, Any, Any]:
            output = inner.next(state, operators.federated_map(join, value), *weight)
            return output.state, operators.federated_map(split, output.result), output.measurements

        return build_process(inner.initialize, step, value_type, *weight_type)

    return wrap_factory(inner_agg_factory, create)
