"""The simplest process: a first state, and a step from each state to the next."""

from __future__ import annotations

from tfbackend.language import computation, leaves, placements, type_checks, types, user_code
from tfbackend.tracing import calls


class IterativeProcess:
    """Two computations: `initialize()` gives a state, and `next(state, ...)` the one after.

    The state is `next_fn`'s parameter or the first of them, and its result or the first of them.
    `next_is_multi_arg=True` says that it is the first parameter, where both readings would fit.
    """

    @user_code.entry_point
    def __init__(
        self,
        initialize_fn: computation.Computation,
        next_fn: computation.Computation,
        next_is_multi_arg: bool | None = None,
    ) -> None:
        initialize_type = computation.function_type(initialize_fn, "initialize_fn")
        next_type = computation.function_type(next_fn, "next_fn")
        if initialize_type.parameter is not None:
            raise type_checks.MismatchError(
                "initialize_fn must take nothing, but it takes "
                f"{types.brief(initialize_type.parameter)}."
            )
        if next_type.parameter is None:
            raise type_checks.MismatchError("next_fn must take the state, but it takes nothing.")
        first_state = initialize_type.result
        options = _whole_or_first(next_type.parameter)
        if next_is_multi_arg is not None:
            if next_is_multi_arg and len(options) == 1:
                raise type_checks.MismatchError(
                    "next_is_multi_arg is set, but next_fn takes only "
                    f"{types.brief(next_type.parameter)}."
                )
            options = [options[1] if next_is_multi_arg else options[0]]
        fitting = [option for option in options if can_feed(option, first_state)]
        if not fitting:
            expected = _likeliest(options, first_state)
            type_checks.check_assignable(expected, first_state, "The result of initialize_fn")
        self._state_type = fitting[0]
        self._check_next_result(next_type.result)
        self._initialize_fn, self._next_fn = initialize_fn, next_fn

    def _check_next_result(self, result: types.Type) -> None:
        options = _whole_or_first(result)
        if not any(can_feed(self._state_type, option) for option in options):
            returned = _likeliest(options, self._state_type)
            if is_same_at_clients(self._state_type) and not is_same_at_clients(returned):
                raise type_checks.MismatchError(
                    f"next_fn takes the state as {types.brief(self._state_type)}, with one value "
                    f"for all CLIENTS, but returns {types.brief(returned)}, with one for each. "
                    "Declare that part of its parameter as tff.FederatedType(..., tff.CLIENTS)."
                )
            type_checks.check_assignable(
                self._state_type, returned, "The state that next_fn returns"
            )

    @property
    def initialize(self) -> computation.Computation:
        """The computation that gives the first state."""
        return self._initialize_fn

    @property
    def next(self) -> computation.Computation:
        """The computation of one round."""
        return self._next_fn

    @property
    def state_type(self) -> types.Type:
        """The type of the state, as `next` takes it."""
        return self._state_type


def can_feed(parameter: types.Type, given: types.Type) -> bool:
    """Whether a call could pass a `given` for that parameter: fields match by name."""
    reorder = calls.reordering(given, parameter, zip_nests=False)
    return parameter.is_assignable_from(given if reorder is None else calls.result_type(reorder))


def is_same_at_clients(state: types.Type) -> bool:
    """Whether a part of a state is placed at CLIENTS, and has one value for all of them."""
    parts = leaves.leaf_types(state)
    return any(types.is_placed_at(part, placements.CLIENTS) and part.all_equal for part in parts)


def _whole_or_first(type_signature: types.Type) -> list[types.Type]:
    has_first = isinstance(type_signature, types.StructType) and len(type_signature) > 0
    return [type_signature, *list(type_signature.children())[: 1 if has_first else 0]]


def _likeliest(options: list[types.Type], state: types.Type) -> types.Type:
    """Which of the options was probably meant to be the state, for an error message."""
    size = len(leaves.leaf_types(state))
    return min(reversed(options), key=lambda option: abs(len(leaves.leaf_types(option)) - size))
