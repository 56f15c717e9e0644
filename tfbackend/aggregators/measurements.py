"""Users' own measurements, added to those of any factory."""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from tfbackend.aggregators.factory import (
    AggregationFactory,
    WeightedAggregationFactory,
    build_process,
    wrap_factory,
)
from tfbackend.language import types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing.value import to_value


def add_measurements(
    inner_agg_factory: AggregationFactory,
    *,
    client_measurement_fn: Callable[..., Any] | None = None,
    server_measurement_fn: Callable[[Any], Any] | None = None,
) -> AggregationFactory:
    """Adds named measurements to those of a factory. A later one replaces an earlier namesake.

    Both functions are traced as the body of a federated computation, and return a mapping from
    names to values at the server.

    Args:
      inner_agg_factory: The factory to measure. The result is weighted if this is.
      client_measurement_fn: Takes the clients' values and, for a weighted factory, their weights.
        It sees them before any noise, so a private run lists its results as not private.
      server_measurement_fn: Takes the aggregate.
    """

    def create(value_type: types.Type, *weight_type: types.Type) -> AggregationProcess:
        inner = inner_agg_factory.create(value_type, *weight_type)

        def step(state: Any, value: Any, *weight: Any) -> tuple[Any, Any, Any]:
            output = inner.next(state, value, *weight)
            measurements = _by_name(output.measurements, "inner_agg_factory")
            if client_measurement_fn is not None:
                measured = client_measurement_fn(value, *weight)
                measurements.update(_by_name(measured, "client_measurement_fn"))
            if server_measurement_fn is not None:
                measured = server_measurement_fn(output.result)
                measurements.update(_by_name(measured, "server_measurement_fn"))
            return output.state, output.result, measurements

        return build_process(inner.initialize, step, value_type, *weight_type)

    factory = wrap_factory(inner_agg_factory, create)
    if client_measurement_fn is None and server_measurement_fn is None:
        raise ValueError("Give client_measurement_fn, server_measurement_fn or both.")
    weighted = isinstance(factory, WeightedAggregationFactory)
    client_arguments = ["value", "weight"] if weighted else ["value"]
    _check_takes(client_measurement_fn, "client_measurement_fn", client_arguments)
    _check_takes(server_measurement_fn, "server_measurement_fn", ["result"])
    return factory


def _check_takes(fn: Callable[..., Any] | None, name: str, arguments: list[str]) -> None:
    if fn is None:
        return
    signature = inspect.signature(fn)
    try:
        signature.bind(*arguments)
    except TypeError:
        raise ValueError(
            f"For this factory {name} must take ({', '.join(arguments)}); it takes {signature}."
        ) from None


def _by_name(measurements: Any, source: str) -> OrderedDict[str, Any]:
    """Splits a named structure, placed as a whole or field by field, into its fields."""
    value = to_value(measurements, None)
    struct = types.member_of(value.type_signature)
    if not isinstance(struct, types.StructType) or any(name is None for name, _ in struct.items()):
        raise TypeError(
            f"The measurements of {source} must have names, as in OrderedDict(total=...); "
            f"got {value.type_signature}."
        )
    return OrderedDict((str(name), value[index]) for index, (name, _) in enumerate(struct.items()))
