"""Converting and checking what users pass to the operators.

Each function takes `what`, the operand's name in an error message.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tfbackend.language import (
    blocks,
    computation,
    dtypes,
    intrinsics,
    leaves,
    placements,
    type_checks,
    types,
)
from tfbackend.tracing import calls, value


def placed(
    operand: Any, placement: placements.PlacementLiteral | None, what: str
) -> tuple[blocks.Node, types.Type]:
    """A value at that placement (None for either), zipped if need be, and its member type."""
    node = value.to_block(operand)
    given = node.type_signature
    found = intrinsics.placement_of(given) if leaves.leaf_types(given) else placement
    if found is None or placement not in (None, found):
        raise type_checks.MismatchError(_explain_placement(given, placement, what))
    if isinstance(given, types.FederatedType):
        return node, given.member
    return calls.zip_placed(node, found), intrinsics.zipped_member(given)


_HOW_TO_MOVE = {
    None: "Place it with `federated_value`.",
    placements.SERVER: "Send it to the clients with `federated_broadcast`.",
    placements.CLIENTS: "Aggregate it first, for instance with `federated_sum`.",
}


def _explain_placement(
    given: types.Type, placement: placements.PlacementLiteral | None, what: str
) -> str:
    wanted = f"at {placement}" if placement else "all at CLIENTS or all at SERVER"
    message = f"{what} must be placed {wanted}, but it is {types.brief(given)}."
    parts = leaves.leaf_types(given)
    found = [part.placement if isinstance(part, types.FederatedType) else None for part in parts]
    if placement is None:
        placement = placements.CLIENTS if placements.CLIENTS in found else placements.SERVER
    for path, part, where in zip(leaves.leaf_paths(given), parts, found, strict=True):
        if where is not placement:
            culprit = f"at {path}: {types.brief(part)}. " if path else ""
            return f"{message}\n  {culprit}{_HOW_TO_MOVE[where]}"
    return message


def check_unplaced(type_signature: types.Type, what: str) -> None:
    if types.has_placement(type_signature) or types.has_function(type_signature):
        raise type_checks.MismatchError(
            f"{what} cannot hold placed values or functions, but it is "
            f"{types.brief(type_signature)}."
        )


def sequence(operand: Any, what: str) -> tuple[blocks.Node, types.SequenceType]:
    """A sequence, placed or not, and its type without the placement."""
    node = value.to_block(operand)
    given = node.type_signature
    member = types.member_of(given)
    if not isinstance(member, types.SequenceType):
        raise type_checks.MismatchError(
            f"{what} must be a sequence, but it is {types.brief(given)}."
        )
    return node, member


def function(operand: Any, argument: types.Type | None, what: str) -> blocks.Node:
    """A function that takes an `argument`, whatever the order of its named fields."""
    if isinstance(operand, computation.PolymorphicComputation) and argument is not None:
        operand = operand.fn_for_argument_type(argument)
    node = value.to_block(operand)
    fn_type = node.type_signature
    if not isinstance(fn_type, types.FunctionType):
        raise type_checks.MismatchError(
            f"{what} must be a computation, not {types.brief(fn_type)}."
        )
    check_unplaced(fn_type.result, f"The result of {what}")
    if argument is None or fn_type.parameter is None:
        if argument is not fn_type.parameter:
            raise type_checks.MismatchError(
                f"{what} must take {types.brief(argument)}, "
                f"but it takes {types.brief(fn_type.parameter)}."
            )
        return node
    reorder = calls.reordering(argument, fn_type.parameter)
    fitted = argument if reorder is None else reorder.type_signature.result
    type_checks.check_assignable(fn_type.parameter, fitted, f"The argument for {what}")
    if reorder is None:
        return node
    return reorder.with_children([calls.call(node, reorder.result)])


def returning(fn: blocks.Node, wanted: types.Type) -> blocks.Node:
    """The function of one parameter `fn`, with its result's fields in the order of `wanted`."""
    fn_type = fn.type_signature
    assert isinstance(fn_type, types.FunctionType) and fn_type.parameter is not None
    reorder = calls.reordering(fn_type.result, wanted)
    if reorder is None:
        return fn
    return calls.function(fn_type.parameter, lambda x: calls.call(reorder, calls.call(fn, x)))


def total_hint(step: Any) -> types.Type | None:
    """The type of the running total that `step(total, element)` declares, if it does."""
    fn_type = step.type_signature if isinstance(step, types.TypedObject) else None
    pair = fn_type.parameter if isinstance(fn_type, types.FunctionType) else None
    return pair[0] if isinstance(pair, types.StructType) and len(pair) == 2 else None


def fold(
    zero: Any, step: Any, element: types.Type, what: str
) -> tuple[blocks.Node, blocks.Node, types.Type]:
    """The zero and the step of a fold over `element`s, and the type of the running total."""
    declared = total_hint(step)
    start = value.to_block(zero, declared)
    check_unplaced(start.type_signature, f"The zero for {what}")
    total = start.type_signature if declared is None else declared
    start = calls.fit(start, total)
    type_checks.check_assignable(total, start.type_signature, f"The zero for {what}")
    fn = returning(function(step, types.StructType([total, element]), what), total)
    result = calls.result_type(fn)
    type_checks.check_assignable(total, result, f"The result of {what}")
    # The step's result may say more about shapes, and its containers are those users expect back.
    return start, fn, result if result.is_assignable_from(start.type_signature) else total


class Tensors(NamedTuple):
    """The tensors that an operator works on."""

    description: str
    kinds: str
    known_shapes: bool = False


SUMMABLE = Tensors("numbers of fully known shape", "iufc", known_shapes=True)
INTEGERS = Tensors("integers", "iu")
FLOATS = Tensors("floating-point or complex numbers", "fc")
ORDERED = Tensors("integers and floats", "iuf")


def check_tensors(member: types.Type, allowed: Tensors, operator: str) -> None:
    for index, leaf in enumerate(leaves.leaf_types(member)):
        if not (
            isinstance(leaf, types.TensorType)
            and dtypes.kind(leaf.dtype) in allowed.kinds
            and (dtypes.is_shape_fully_defined(leaf.shape) or not allowed.known_shapes)
        ):
            path = leaves.leaf_paths(member)[index]
            raise type_checks.MismatchError(
                f"{operator} works on {allowed.description}, but "
                f"{path or 'its value'} is {types.brief(leaf)}."
            )


def is_scalar(type_signature: types.Type, kinds: str) -> bool:
    return (
        isinstance(type_signature, types.TensorType)
        and type_signature.shape == ()
        and dtypes.kind(type_signature.dtype) in kinds
    )
