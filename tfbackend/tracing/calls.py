"""Calls of intrinsics as trees, and reshaping an argument to fit a parameter."""

from __future__ import annotations

from collections.abc import Callable

from tfbackend.language import blocks, intrinsics, leaves, placements, trampoline, types, user_code


def call(fn: blocks.Node, argument: blocks.Node | None) -> blocks.Call:
    """A call that remembers the user's line."""
    return blocks.Call(fn, argument, user_code.current_line())


def call_intrinsic(
    definition: intrinsics.IntrinsicDef,
    argument: blocks.Node,
    result: types.Type,
    parameter: types.Type | None = None,
) -> blocks.Call:
    """A call of the intrinsic's instance for `parameter`: by default, the argument's type."""
    parameter = argument.type_signature if parameter is None else parameter
    return call(blocks.Intrinsic(definition.uri, types.FunctionType(parameter, result)), argument)


def function(parameter: types.Type, body: Callable[[blocks.Node], blocks.Node]) -> blocks.Lambda:
    """The function whose result is `body` of its parameter.

    Its parameter's name is one that no traced value has, so `body` may use those freely.
    """
    return blocks.Lambda("x", parameter, body(blocks.Reference("x", parameter)))


def result_type(fn: blocks.Node) -> types.Type:
    assert isinstance(fn.type_signature, types.FunctionType)
    return fn.type_signature.result


def map_placed(fn: blocks.Node, value: blocks.Node, *, keep_all_equal: bool = False) -> blocks.Node:
    """Calls `fn` on each member of a placed value."""
    placed = value.type_signature
    assert isinstance(placed, types.FederatedType)
    if placed.placement is placements.SERVER:
        definition, all_equal = intrinsics.FEDERATED_APPLY, True
    elif placed.all_equal and keep_all_equal:
        definition, all_equal = intrinsics.FEDERATED_MAP_ALL_EQUAL, True
    else:
        definition, all_equal = intrinsics.FEDERATED_MAP, False
    members = types.FederatedType(placed.member, placed.placement, all_equal)
    result = types.FederatedType(result_type(fn), placed.placement, all_equal)
    parameter = types.StructType([fn.type_signature, members])
    return call_intrinsic(definition, blocks.Struct([fn, value]), result, parameter)


def place(value: blocks.Node, placement: placements.PlacementLiteral) -> blocks.Node:
    """Puts an unplaced value at the server, or at every client."""
    definition = (
        intrinsics.FEDERATED_VALUE_AT_SERVER
        if placement is placements.SERVER
        else intrinsics.FEDERATED_VALUE_AT_CLIENTS
    )
    result = types.FederatedType(value.type_signature, placement, all_equal=True)
    return call_intrinsic(definition, value, result)


def broadcast(value: blocks.Node) -> blocks.Node:
    """Sends the server's value to every client."""
    result = intrinsics.at_clients(types.member_of(value.type_signature), all_equal=True)
    return call_intrinsic(intrinsics.FEDERATED_BROADCAST, value, result)


def map_sequence(fn: blocks.Node, sequence: blocks.Node) -> blocks.Node:
    result = types.SequenceType(result_type(fn))
    return call_intrinsic(intrinsics.SEQUENCE_MAP, blocks.Struct([fn, sequence]), result)


def zip_placed(nest: blocks.Node, placement: placements.PlacementLiteral) -> blocks.Node:
    """One placed value of a nest of values that all have that placement."""
    definition = (
        intrinsics.FEDERATED_ZIP_AT_SERVER
        if placement is placements.SERVER
        else intrinsics.FEDERATED_ZIP_AT_CLIENTS
    )
    nest_type = nest.type_signature
    parameter = leaves.map_types(lambda t: types.FederatedType(t.member, placement), nest_type)
    result = types.FederatedType(intrinsics.zipped_member(nest_type), placement)
    return call_intrinsic(definition, nest, result, parameter)


def select(source: blocks.Node, index: int) -> blocks.Node:
    """An element of a struct, without a `Selection` if the struct is written out."""
    if isinstance(source, blocks.Struct):
        return source[index]
    return blocks.Selection(source, index=index)


def fit(node: blocks.Node, target: types.Type, *, zip_nests: bool = True) -> blocks.Node:
    """`node` with its fields in the order of `target`'s, and zipped where `target` is placed.

    What cannot be made to fit is left as it is, for the caller's type check to report.
    """
    return trampoline.run(_fit(node, target, zip_nests))


def _fit(node: blocks.Node, target: types.Type, zip_nests: bool) -> trampoline.Steps[blocks.Node]:
    source = node.type_signature
    match target, source:
        case types.StructType(), types.StructType() if target is not source:
            order = leaves.match_fields([name for name, _ in source.items()], target)
            if order is None:
                return node
            elements = [select(node, index) for index in order]
            fields = []
            for (name, wanted), element in zip(target.items(), elements, strict=True):
                fields.append((name, (yield _fit(element, wanted, zip_nests))))
            is_changed = any(new is not old for (_, new), old in zip(fields, elements, strict=True))
            if is_changed or order != sorted(order):
                return blocks.Struct(fields, target.python_container)
        case types.FederatedType(), types.StructType() if zip_nests:
            is_empty = not leaves.leaf_types(source)
            if is_empty or intrinsics.placement_of(source) is target.placement:
                return (yield _fit(zip_placed(node, target.placement), target, zip_nests))
        case types.FederatedType(), types.FederatedType():
            if (reorder := reordering(source.member, target.member)) is not None:
                return map_placed(reorder, node, keep_all_equal=True)
        case types.SequenceType(), types.SequenceType():
            if (reorder := reordering(source.element, target.element)) is not None:
                return map_sequence(reorder, node)
    return node


def reordering(
    source: types.Type, target: types.Type, *, zip_nests: bool = True
) -> blocks.Lambda | None:
    """A function that puts the fields of a `source` in the order of `target`, if one is needed."""
    if target.is_assignable_from(source):
        return None
    reorder = function(source, lambda value: fit(value, target, zip_nests=zip_nests))
    return None if isinstance(reorder.result, blocks.Reference) else reorder
