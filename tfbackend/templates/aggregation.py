"""A stateful way to take the clients' values to the server."""

from __future__ import annotations

from tfbackend.language import computation, leaves, placements, type_checks, types, user_code
from tfbackend.templates import measured


class AggregationProcess(measured.MeasuredProcess):
    """A `MeasuredProcess` from values at the clients to a result at the server.

    `next` takes the state at the server, a value at the clients and perhaps a weight at the
    clients. Its state, result and measurements are all at the server, and the result has the
    value's member type.
    """

    @user_code.entry_point
    def __init__(
        self, initialize_fn: computation.Computation, next_fn: computation.Computation
    ) -> None:
        super().__init__(initialize_fn, next_fn, next_is_multi_arg=True)
        parameters, output = next_fn.type_signature.parameter, next_fn.type_signature.result
        assert isinstance(parameters, types.StructType) and isinstance(output, types.StructType)
        _check_placed(initialize_fn.type_signature.result, placements.SERVER, "The state")
        if len(parameters) < 2:
            raise type_checks.MismatchError(
                "next_fn must take the state and a value to aggregate, but it takes "
                f"{types.brief(parameters)}."
            )
        for parameter in parameters[1:]:
            _check_placed(parameter, placements.CLIENTS, "What next_fn takes after the state")
        for name, part in output.items():
            _check_placed(part, placements.SERVER, f"The {name} that next_fn returns")
        self._is_weighted = len(parameters) == 3

    @property
    def is_weighted(self) -> bool:
        """Whether `next` takes a weight for each client."""
        return self._is_weighted


def _check_placed(given: types.Type, placement: placements.PlacementLiteral, what: str) -> None:
    if not types.is_placed_at(given, placement):
        is_nest = isinstance(given, types.StructType) and leaves.leaf_types(given)
        advice = " Join a container of placed values with `federated_zip`." if is_nest else ""
        raise type_checks.MismatchError(
            f"{what} must be placed at {placement}, but it is {types.brief(given)}.{advice}"
        )
