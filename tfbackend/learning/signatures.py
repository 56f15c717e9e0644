"""Checks on the computations that a learning process, or a part of one, is made from."""

import collections
from typing import Any

from tfbackend.language import structure, type_checks, types
from tfbackend.language.computation import Computation, function_type
from tfbackend.language.placements import PlacementLiteral
from tfbackend.tracing.federated import federated_computation


def member_at(placement: PlacementLiteral, placed: Any, what: str) -> types.Type:
    """Returns the member of a type that must be at `placement`."""
    if not types.is_placed_at(placed, placement):
        raise TypeError(f"{what} must be placed at {placement}; its type is {types.brief(placed)}.")
    return placed.member


def parameters(computation: Any, names: tuple[str, ...], what: str) -> list[types.Type]:
    """Returns the types of the parameters of a computation that must take exactly `names`."""
    parameter = function_type(computation, what).parameter
    if not isinstance(parameter, types.StructType) or len(parameter) != len(names):
        raise TypeError(
            f"{what} must take {len(names)} arguments ({', '.join(names)}); "
            f"it takes {types.brief(parameter)}."
        )
    return list(parameter)


def input_of(process: Any, position: int) -> Any:
    """The member type of an argument of a process's `next`. The state is at position 0."""
    return process.next.type_signature.parameter[position].member


def result_of(process: Any) -> Any:
    """The member type of a measured process's result."""
    return process.next.type_signature.result[1].member


def has_fields(struct: types.Type, names: tuple[str, ...]) -> bool:
    return isinstance(struct, types.StructType) and tuple(structure.name_list(struct)) == names


def check_getter(getter: Any, state_type: types.Type, what: str) -> None:
    """Checks a computation that reads something out of an unplaced state."""
    parameter = function_type(getter, what).parameter
    if parameter is None:
        raise TypeError(f"{what} must take the state, without its placement.")
    type_checks.check_assignable(parameter, state_type, f"The state that {what} is given")


def check_setter(setter: Any, state_type: types.Type, what: str) -> None:
    """Checks a computation that returns an unplaced state with something written into it."""
    state, _ = parameters(setter, ("the state", "the new value"), what)
    type_checks.check_assignable(state, state_type, f"The state that {what} is given")
    type_checks.check_assignable(state_type, setter.type_signature.result, f"The result of {what}")


def hparams_accessors(
    state_type: types.Type, getter: Computation | None, setter: Computation | None
) -> tuple[Computation, Computation]:
    """Checks `get_hparams_fn` and `set_hparams_fn`. By default there are no hyperparameters."""
    if getter is None:
        getter = federated_computation(lambda state: collections.OrderedDict(), state_type)
    check_getter(getter, state_type, "get_hparams_fn")
    if setter is None:
        hparams_type = function_type(getter, "get_hparams_fn").result
        setter = federated_computation(lambda state, hparams: state, state_type, hparams_type)
    check_setter(setter, state_type, "set_hparams_fn")
    return getter, setter
