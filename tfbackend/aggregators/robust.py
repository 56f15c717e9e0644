"""Clipping and zeroing: bounds on the norm of each client's value, fixed or adaptive."""

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, tensors
from tfbackend.aggregators.factory import (
    AggregationFactory,
    UnweightedAggregationFactory,
    build_process,
    wrap_factory,
)
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.language import leaves, types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

# (value, its type, bound) -> (the value brought within the bound, its former norm)
_Limit = Callable[[Any, types.Type, tf.Tensor], tuple[Any, tf.Tensor]]


class _Names(NamedTuple):
    """What a wrapper calls its inner measurements, its bound and its count of offenders."""

    inner: str
    norm: str
    offenders: str


def clipping_factory(
    clipping_norm: float | EstimationProcess,
    inner_agg_factory: AggregationFactory,
    clipped_count_sum_factory: UnweightedAggregationFactory | None = None,
) -> AggregationFactory:
    """Scales down each value whose Euclidean norm, over all its tensors, exceeds a bound.

    A value with a NaN or an infinity becomes zeros, and counts as clipped. The measurements are
    `clipping` (the inner ones), `clipping_norm` and `clipped_count`.

    Args:
      clipping_norm: The bound, or a process that estimates it from the clients' norms.
      inner_agg_factory: Aggregates the clipped values. The result is weighted if this is.
      clipped_count_sum_factory: Counts the clipped clients. By default `SumFactory()`.
    """
    counter = sum_by_default(clipped_count_sum_factory, "clipped_count_sum_factory")
    names = _Names("clipping", "clipping_norm", "clipped_count")
    return _bounding_factory(clipping_norm, inner_agg_factory, counter, tensors.clip, names)


def zeroing_factory(
    zeroing_norm: float | EstimationProcess,
    inner_agg_factory: AggregationFactory,
    norm_order: float = math.inf,
    zeroed_count_sum_factory: UnweightedAggregationFactory | None = None,
) -> AggregationFactory:
    """Replaces with zeros each value whose norm exceeds a bound, or that is not finite.

    A zeroed client keeps its weight. The measurements are `zeroing` (the inner ones),
    `zeroing_norm` and `zeroed_count`.

    Args:
      zeroing_norm: The bound, or a process that estimates it from the clients' norms.
      inner_agg_factory: Aggregates what is left. The result is weighted if this is.
      norm_order: 1, 2 or `math.inf`, which is the largest absolute entry.
      zeroed_count_sum_factory: Counts the zeroed clients. By default `SumFactory()`.
    """
    if checks.number(norm_order, "norm_order") not in (1, 2, math.inf):
        raise ValueError(f"norm_order must be 1.0, 2.0 or math.inf; got {norm_order}.")

    def zero(value: Any, value_type: types.Type, bound: tf.Tensor) -> tuple[Any, tf.Tensor]:
        norm = tensors.global_norm(leaves.flatten_value(value, value_type), norm_order)
        rejected = tensors.exceeds(norm, bound)
        kept = tensors.map_leaves(
            lambda x: tf.where(rejected, tf.zeros([], x.dtype), x), value, value_type
        )
        return kept, norm

    counter = sum_by_default(zeroed_count_sum_factory, "zeroed_count_sum_factory")
    names = _Names("zeroing", "zeroing_norm", "zeroed_count")
    return _bounding_factory(zeroing_norm, inner_agg_factory, counter, zero, names)


def _bounding_factory(
    norm: float | EstimationProcess,
    inner_factory: AggregationFactory,
    count_factory: UnweightedAggregationFactory,
    limit: _Limit,
    names: _Names,
) -> AggregationFactory:
    estimator = norm if isinstance(norm, EstimationProcess) else _constant(norm, names.norm)
    checks.check_estimator(estimator, names.norm)
    counter = count_factory.create(types.TensorType(np.int32))

    def state_of(norm_state: Any, inner_state: Any, count_state: Any) -> Any:
        keys = (names.norm, "inner_agg", f"{names.offenders}_agg")
        return OrderedDict(zip(keys, (norm_state, inner_state, count_state), strict=True))

    def create(value_type: types.Type, *weight_type: types.Type) -> AggregationProcess:
        checks.check_floats(value_type, f"{names.inner}_factory")
        inner = inner_factory.create(value_type, *weight_type)

        @tensorflow_computation(value_type, np.float32)
        def enforce(value: Any, bound: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
            limited, norm = limit(value, value_type, bound)
            return limited, norm, tf.cast(tensors.exceeds(norm, bound), tf.int32)

        def start() -> Any:
            return state_of(estimator.initialize(), inner.initialize(), counter.initialize())

        def step(state: Any, value: Any, *weight: Any) -> tuple[Any, Any, Any]:
            bound = estimator.report(state[0])
            limited, norms, offended = operators.federated_map(
                enforce, (value, operators.federated_broadcast(bound))
            )
            output = inner.next(state[1], limited, *weight)
            counted = counter.next(state[2], offended)
            return (
                state_of(estimator.next(state[0], norms), output.state, counted.state),
                output.result,
                OrderedDict(zip(names, (output.measurements, bound, counted.result), strict=True)),
            )

        return build_process(start, step, value_type, *weight_type)

    return wrap_factory(inner_factory, create)


def _constant(norm: object, name: str) -> EstimationProcess:
    """An estimator that ignores the clients and always reports `norm`."""
    bound = checks.number(norm, f"{name}, unless it is an EstimationProcess,")
    if not bound >= 0:
        raise ValueError(f"{name} must be at least 0; got {norm}.")
    initialize = federated_computation(lambda: operators.federated_value((), SERVER))
    state_type = initialize.type_signature.result
    norms_type = types.FederatedType(np.float32, CLIENTS)
    return EstimationProcess(
        initialize,
        federated_computation(lambda state, value: state, state_type, norms_type),
        federated_computation(lambda state: operators.federated_value(bound, SERVER), state_type),
    )
