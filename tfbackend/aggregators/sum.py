"""The plain sum."""

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import (
    UnweightedAggregationFactory,
    build_process,
    check_unweighted,
)
from tfbackend.language import types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators


class SumFactory(UnweightedAggregationFactory):
    """Sums the clients' values. It has no state and no measurements."""

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.tensor_leaves(value_type, "SumFactory")
        return build_process(
            lambda: (), lambda state, value: (state, operators.federated_sum(value), ()), value_type
        )


def sum_by_default(factory: object | None, name: str) -> UnweightedAggregationFactory:
    """Returns the unweighted factory passed as the argument `name`, or the sum if none was."""
    return SumFactory() if factory is None else check_unweighted(factory, name)
