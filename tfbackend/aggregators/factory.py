"""The two kinds of aggregation factory, and the parts that every factory is assembled from."""

import abc
import inspect
from collections.abc import Callable
from typing import Any

from tfbackend.language import types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.measured import MeasuredProcessOutput
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation


class UnweightedAggregationFactory(abc.ABC):
    """Makes processes that aggregate one value from each client."""

    @abc.abstractmethod
    def create(self, value_type: types.Type) -> AggregationProcess:
        """Returns a process whose `next` takes its state and `{value_type}@CLIENTS`."""


class WeightedAggregationFactory(abc.ABC):
    """Makes processes that aggregate a value and a weight from each client."""

    @abc.abstractmethod
    def create(self, value_type: types.Type, weight_type: types.Type) -> AggregationProcess:
        """Returns a process whose `next` takes its state, the values and the weights."""


AggregationFactory = UnweightedAggregationFactory | WeightedAggregationFactory


def build_process(
    start: Callable[[], Any],
    step: Callable[..., tuple[Any, Any, Any]],
    value_type: types.Type,
    weight_type: types.Type | None = None,
    *,
    value_name: str = "value",
) -> AggregationProcess:
    """Traces two Python functions into an aggregation process.

    Args:
      start: Returns the first state.
      step: Takes the state, the value and, given a `weight_type`, the weight. Returns the new
        state, the result and the measurements. Each of these, like the first state, is a value
        at the server or a structure of them, which may be empty.
      value_type: What each client holds.
      weight_type: The clients' weights, for a weighted process.
      value_name: The name of the parameter for the clients' values.
    """

    def output(*arguments: Any) -> MeasuredProcessOutput:
        return MeasuredProcessOutput(*map(_at_server, step(*arguments)))

    initialize = federated_computation(lambda: _at_server(start()))
    parameters = {
        "state": initialize.type_signature.result,
        value_name: types.FederatedType(value_type, CLIENTS),
    }
    if weight_type is not None:
        parameters["weight"] = types.FederatedType(weight_type, CLIENTS)
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(output)["__signature__"] = inspect.Signature(
        [inspect.Parameter(n, kind) for n in parameters]
    )
    next_fn = federated_computation(output, *parameters.values())
    return AggregationProcess(initialize, next_fn)


def _at_server(value: Any) -> Any:
    if isinstance(getattr(value, "type_signature", None), types.FederatedType):
        return value
    return operators.federated_zip(value) if value else operators.federated_value(value, SERVER)


class _WeightedWrapper(WeightedAggregationFactory):
    def __init__(self, create: Callable[..., AggregationProcess]) -> None:
        self._create = create

    def create(self, value_type: types.Type, weight_type: types.Type) -> AggregationProcess:
        return self._create(value_type, weight_type)


class _UnweightedWrapper(UnweightedAggregationFactory):
    def __init__(self, create: Callable[..., AggregationProcess]) -> None:
        self._create = create

    def create(self, value_type: types.Type) -> AggregationProcess:
        return self._create(value_type)


def wrap_factory(
    inner: AggregationFactory, create: Callable[..., AggregationProcess]
) -> AggregationFactory:
    """Returns a factory, weighted if `inner` is, that calls `create(value_type, *weight_type)`."""
    if isinstance(inner, WeightedAggregationFactory):
        return _WeightedWrapper(create)
    if isinstance(inner, UnweightedAggregationFactory):
        return _UnweightedWrapper(create)
    raise TypeError(
        "inner_agg_factory must be an aggregation factory, such as SumFactory() or "
        f"MeanFactory(); got {inner!r}."
    )


def check_unweighted(factory: object, name: str) -> UnweightedAggregationFactory:
    """Returns the argument called `name` if it is an unweighted factory."""
    if not isinstance(factory, UnweightedAggregationFactory):
        raise TypeError(
            f"{name} must be an UnweightedAggregationFactory, such as SumFactory(); "
            f"got {factory!r}."
        )
    return factory
