"""Means, as the quotient of two sums that other factories may compute.

Those are given float32 for 16-bit floats, whose total may overflow where their mean does not.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, tensors
from tfbackend.aggregators.factory import (
    UnweightedAggregationFactory,
    WeightedAggregationFactory,
    build_process,
)
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.language import types
from tfbackend.language.placements import CLIENTS
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


class MeanFactory(WeightedAggregationFactory):
    """The weighted mean: the sum of value times weight, over the sum of the weights.

    The measurements are those of the two sums, as `mean_value` and `mean_weight`.

    Args:
      value_sum_factory: Sums the weighted values. By default `SumFactory()`.
      weight_sum_factory: Sums the weights. By default `SumFactory()`.
      no_nan_division: Whether a total weight of zero gives zeros rather than NaN.
    """

    def __init__(
        self,
        value_sum_factory: UnweightedAggregationFactory | None = None,
        weight_sum_factory: UnweightedAggregationFactory | None = None,
        no_nan_division: bool = False,
    ) -> None:
        self._value_sum = sum_by_default(value_sum_factory, "value_sum_factory")
        self._weight_sum = sum_by_default(weight_sum_factory, "weight_sum_factory")
        self._divide = tf.math.divide_no_nan if no_nan_division else tf.math.divide

    def create(self, value_type: types.Type, weight_type: types.Type) -> AggregationProcess:
        checks.check_floats(value_type, "MeanFactory")
        if not isinstance(weight_type, types.TensorType):
            raise TypeError(
                "MeanFactory needs the type of one client's weight, with no placement, such as "
                f"TensorType(np.float32); got {weight_type}."
            )
        value_sum = self._value_sum.create(tensors.widened_type(value_type))
        weight_sum = self._weight_sum.create(tensors.widened_type(weight_type))

        def start() -> Any:
            return OrderedDict(
                value_sum_process=value_sum.initialize(), weight_sum_process=weight_sum.initialize()
            )

        def step(state: Any, value: Any, weight: Any) -> tuple[Any, Any, Any]:
            value, weight = tensors.widened_at_clients(value), tensors.widened_at_clients(weight)
            weighted = _scale(tf.math.multiply, value, weight, value.type_signature.member)
            values = value_sum.next(state.value_sum_process, weighted)
            weights = weight_sum.next(state.weight_sum_process, weight)
            return (
                OrderedDict(value_sum_process=values.state, weight_sum_process=weights.state),
                _scale(self._divide, values.result, weights.result, value_type),
                OrderedDict(mean_value=values.measurements, mean_weight=weights.measurements),
            )

        return build_process(start, step, value_type, weight_type)


class UnweightedMeanFactory(UnweightedAggregationFactory):
    """The sum of the values over the number of clients.

    The measurements are those of the two sums, as `mean_value` and `mean_count`.

    Args:
      value_sum_factory: Sums the values. By default `SumFactory()`.
      count_sum_factory: Sums an int32 one from each client. By default `SumFactory()`.
    """

    def __init__(
        self,
        value_sum_factory: UnweightedAggregationFactory | None = None,
        count_sum_factory: UnweightedAggregationFactory | None = None,
    ) -> None:
        self._value_sum = sum_by_default(value_sum_factory, "value_sum_factory")
        self._count_sum = sum_by_default(count_sum_factory, "count_sum_factory")

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_floats(value_type, "UnweightedMeanFactory")
        value_sum = self._value_sum.create(tensors.widened_type(value_type))
        count_sum = self._count_sum.create(types.TensorType(np.int32))

        def start() -> Any:
            return value_sum.initialize(), count_sum.initialize()

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            values = value_sum.next(state[0], tensors.widened_at_clients(value))
            counts = count_sum.next(state[1], operators.federated_value(1, CLIENTS))
            return (
                (values.state, counts.state),
                _scale(tf.math.divide, values.result, counts.result, value_type),
                OrderedDict(mean_value=values.measurements, mean_count=counts.measurements),
            )

        return build_process(start, step, value_type)


def _scale(operation: Callable[..., tf.Tensor], value: Any, factor: Any, result: types.Type) -> Any:
    """Multiplies or divides every tensor of a placed value by a factor at the same place."""
    value_type = value.type_signature.member

    @tensorflow_computation(value_type, factor.type_signature.member)
    def scale(value: Any, factor: tf.Tensor) -> Any:
        scaled = tensors.map_leaves(
            lambda x: operation(x, tf.cast(factor, x.dtype)), value, value_type
        )
        return tensors.narrowed(scaled, result)

    return operators.federated_map(scale, (value, factor))
