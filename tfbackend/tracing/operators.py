"""The federated and sequence operators, as called inside a `federated_computation`.

Wherever one takes a placed value, it also takes a container of values with one placement, and
zips it. Wherever one takes a function, that may be polymorphic.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfbackend.language import blocks, dtypes, intrinsics, leaves, placements, type_checks, types
from tfbackend.language.intrinsics import at_clients, at_server
from tfbackend.language.placements import CLIENTS, SERVER, PlacementLiteral
from tfbackend.language.user_code import entry_point
from tfbackend.tracing import calls, operands
from tfbackend.tracing.value import Value, current_trace, to_block

_KEY = types.TensorType(np.int32)


@entry_point
def federated_value(value: Any, placement: PlacementLiteral) -> Value:
    """Places an unplaced value at the server, or at every client."""
    return current_trace().bind(_place(to_block(value), placement))


def _place(node: blocks.Node, placement: PlacementLiteral) -> blocks.Node:
    operands.check_unplaced(node.type_signature, "The value to place")
    return calls.place(node, placements.check(placement))


@entry_point
def federated_eval(fn: Any, placement: PlacementLiteral) -> Value:
    """Calls a computation of no arguments at the server, or separately at each client."""
    function = operands.function(fn, None, "federated_eval's function")
    definition = (
        intrinsics.FEDERATED_EVAL_AT_SERVER
        if placements.check(placement) is SERVER
        else intrinsics.FEDERATED_EVAL_AT_CLIENTS
    )
    result = types.FederatedType(calls.result_type(function), placement)
    return current_trace().bind(calls.call_intrinsic(definition, function, result))


@entry_point
def federated_map(fn: Any, arg: Any) -> Value:
    """Calls a computation on a value at the server, or on each client's value."""
    node, member = operands.placed(arg, None, "federated_map's argument")
    function = operands.function(fn, member, "federated_map's function")
    return current_trace().bind(calls.map_placed(function, node))


@entry_point
def federated_zip(value: Any) -> Value:
    """Turns a container of values that have one placement into one placed container."""
    nest = to_block(value)
    if not isinstance(nest.type_signature, types.StructType):
        raise type_checks.MismatchError(
            f"federated_zip takes a container, not {types.brief(nest.type_signature)}."
        )
    node, _ = operands.placed(nest, None, "federated_zip's argument")
    return current_trace().bind(node)


@entry_point
def federated_broadcast(value: Any) -> Value:
    """Sends a value at the server to every client."""
    node, _ = operands.placed(value, SERVER, "federated_broadcast's value")
    return current_trace().bind(calls.broadcast(node))


@entry_point
def federated_sum(value: Any) -> Value:
    """The sum of the clients' numbers, at the server. Their shapes must be fully known."""
    node, member = operands.placed(value, CLIENTS, "federated_sum's value")
    operands.check_tensors(member, operands.SUMMABLE, "federated_sum")
    return _aggregation(intrinsics.FEDERATED_SUM, node, member)


@entry_point
def federated_mean(value: Any, weight: Any = None) -> Value:
    """The mean of the clients' floats, at the server, with an optional scalar weight for each."""
    node, member = operands.placed(value, CLIENTS, "federated_mean's value")
    operands.check_tensors(member, operands.FLOATS, "federated_mean")
    if weight is None:
        return _aggregation(intrinsics.FEDERATED_MEAN, node, member)
    weights, weight_type = operands.placed(weight, CLIENTS, "federated_mean's weight")
    if not operands.is_scalar(weight_type, "iuf"):
        raise type_checks.MismatchError(
            f"federated_mean's weight must be one number, not {types.brief(weight_type)}."
        )
    definition = intrinsics.FEDERATED_WEIGHTED_MEAN
    parameter = types.StructType([at_clients(member), at_clients(weight_type)])
    argument = blocks.Struct([node, weights])
    call = calls.call_intrinsic(definition, argument, at_server(member), parameter)
    return current_trace().bind(call)


@entry_point
def federated_min(value: Any) -> Value:
    """The elementwise minimum of the clients' numbers, at the server."""
    node, member = operands.placed(value, CLIENTS, "federated_min's value")
    operands.check_tensors(member, operands.ORDERED, "federated_min")
    return _aggregation(intrinsics.FEDERATED_MIN, node, member)


@entry_point
def federated_max(value: Any) -> Value:
    """The elementwise maximum of the clients' numbers, at the server."""
    node, member = operands.placed(value, CLIENTS, "federated_max's value")
    operands.check_tensors(member, operands.ORDERED, "federated_max")
    return _aggregation(intrinsics.FEDERATED_MAX, node, member)


def _aggregation(definition: intrinsics.IntrinsicDef, node: blocks.Node, member: Any) -> Value:
    call = calls.call_intrinsic(definition, node, at_server(member), at_clients(member))
    return current_trace().bind(call)


@entry_point
def federated_aggregate(value: Any, zero: Any, accumulate: Any, merge: Any, report: Any) -> Value:
    """Aggregates the clients' values at the server with computations of your own.

    Groups of clients are each folded from `zero` with `accumulate(total, value)`, the groups are
    joined with `merge(total, total)`, and the result is `report(total)`. The grouping is the
    runner's choice, so `zero` must be an identity of `merge`, and `merge` must be associative
    and commutative.
    """
    return current_trace().bind(_aggregate(value, zero, accumulate, merge, report))


@entry_point
def regroupable_aggregate(value: Any, zero: Any, accumulate: Any, merge: Any, report: Any) -> Value:
    """As `federated_aggregate`, for the library's own folds, which are known to keep its laws."""
    call = _aggregate(value, zero, accumulate, merge, report)
    marked = blocks.RegroupableCall(call.function, call.argument, call.source_line)
    return current_trace().bind(marked)


def _aggregate(value: Any, zero: Any, accumulate: Any, merge: Any, report: Any) -> blocks.Call:
    node, member = operands.placed(value, CLIENTS, "federated_aggregate's value")
    start, step, total = operands.fold(zero, accumulate, member, "federated_aggregate's accumulate")
    pair = types.StructType([total, total])
    join = operands.returning(operands.function(merge, pair, "federated_aggregate's merge"), total)
    type_checks.check_assignable(total, calls.result_type(join), "The result of merge")
    finish = operands.function(report, total, "federated_aggregate's report")
    result = calls.result_type(finish)
    parameter = types.StructType(
        [
            at_clients(member),
            total,
            types.FunctionType(types.StructType([total, member]), total),
            types.FunctionType(pair, total),
            types.FunctionType(total, result),
        ]
    )
    argument = blocks.Struct([node, start, step, join, finish])
    definition = intrinsics.FEDERATED_AGGREGATE
    return calls.call_intrinsic(definition, argument, at_server(result), parameter)


@entry_point
def federated_secure_sum(value: Any, max_input: Any) -> Value:
    """The sum of the clients' integers, each of which must be from 0 to `max_input`.

    `max_input` is one unplaced integer, or one for each tensor. The values are checked against
    it and summed in the clear: no cryptography is involved.
    """
    return _secure_sum(intrinsics.FEDERATED_SECURE_SUM, value, max_input, "max_input")


@entry_point
def federated_secure_sum_bitwidth(value: Any, bitwidth: Any) -> Value:
    """As `federated_secure_sum`, for integers from 0 to `2**bitwidth - 1`."""
    return _secure_sum(intrinsics.FEDERATED_SECURE_SUM_BITWIDTH, value, bitwidth, "bitwidth")


@entry_point
def federated_secure_modular_sum(value: Any, modulus: Any) -> Value:
    """As `federated_secure_sum`, for any integers, summed modulo `modulus`."""
    return _secure_sum(intrinsics.FEDERATED_SECURE_MODULAR_SUM, value, modulus, "modulus")


def _secure_sum(definition: intrinsics.IntrinsicDef, value: Any, bound: Any, name: str) -> Value:
    node, member = operands.placed(value, CLIENTS, f"{definition.uri}'s value")
    operands.check_tensors(member, operands.INTEGERS, definition.uri)
    bounds = to_block(bound)
    if isinstance(bounds.type_signature, types.TensorType):
        bounds = leaves.fold(
            [bounds] * len(leaves.leaf_types(member)),
            member,
            lambda struct, fields: blocks.Struct(fields, struct.python_container),
        )
    scalars = leaves.map_types(lambda _: _KEY, member)
    bounds = calls.fit(bounds, scalars)
    bound_type = bounds.type_signature
    if not (
        all(operands.is_scalar(leaf, "iu") for leaf in leaves.leaf_types(bound_type))
        and scalars.is_assignable_from(leaves.map_types(lambda _: _KEY, bound_type))
    ):
        raise type_checks.MismatchError(
            f"{definition.uri}'s {name} must be an unplaced integer, or one for each tensor of "
            f"{types.brief(member)}, but it is {types.brief(bound_type)}."
        )
    parameter = types.StructType([at_clients(member), bound_type])
    argument = blocks.Struct([node, bounds])
    call = calls.call_intrinsic(definition, argument, at_server(member), parameter)
    return current_trace().bind(call)


@entry_point
def federated_select(client_keys: Any, max_key: Any, server_val: Any, select_fn: Any) -> Value:
    """Gives each client the sequence of `select_fn(server_val, key)` for each of its keys.

    `client_keys` is an int32 vector of known length at the clients. `max_key`, an int32 at the
    server, is a hint at the largest key. As in TFF it is not enforced: `select_fn` gets every key.
    """
    return _select(intrinsics.FEDERATED_SELECT, client_keys, max_key, server_val, select_fn)


@entry_point
def federated_secure_select(
    client_keys: Any, max_key: Any, server_val: Any, select_fn: Any
) -> Value:
    """As `federated_select`. It marks the keys as private, but nothing here hides them."""
    return _select(intrinsics.FEDERATED_SECURE_SELECT, client_keys, max_key, server_val, select_fn)


def _select(
    definition: intrinsics.IntrinsicDef, client_keys: Any, max_key: Any, server_val: Any, fn: Any
) -> Value:
    keys, keys_type = operands.placed(client_keys, CLIENTS, f"{definition.uri}'s client_keys")
    if not (
        isinstance(keys_type, types.TensorType)
        and types.TensorType(np.int32, [None]).is_assignable_from(keys_type)
        and dtypes.is_shape_fully_defined(keys_type.shape)
    ):
        raise type_checks.MismatchError(
            f"{definition.uri}'s client_keys must be an int32 vector of known length, "
            f"not {types.brief(keys_type)}."
        )
    bound = to_block(max_key)
    type_checks.check_assignable(
        at_server(_KEY), bound.type_signature, f"{definition.uri}'s max_key"
    )
    table, table_type = operands.placed(server_val, SERVER, f"{definition.uri}'s server_val")
    pair = types.StructType([table_type, _KEY])
    function = operands.function(fn, pair, f"{definition.uri}'s select_fn")
    piece = calls.result_type(function)
    parameter = types.StructType(
        [
            at_clients(keys_type),
            at_server(_KEY),
            at_server(table_type),
            types.FunctionType(pair, piece),
        ]
    )
    argument = blocks.Struct([keys, bound, table, function])
    result = at_clients(types.SequenceType(piece))
    return current_trace().bind(calls.call_intrinsic(definition, argument, result, parameter))


@entry_point
def sequence_map(fn: Any, arg: Any) -> Value:
    """Calls a computation on each element of a sequence, which may be placed."""
    node, sequence = operands.sequence(arg, "sequence_map's argument")
    function = operands.function(fn, sequence.element, "sequence_map's function")
    if node.type_signature is sequence:
        return current_trace().bind(calls.map_sequence(function, node))
    local = calls.function(sequence, lambda member: calls.map_sequence(function, member))
    return current_trace().bind(calls.map_placed(local, node))


@entry_point
def sequence_sum(value: Any) -> Value:
    """The sum of the elements of a sequence, which may be placed."""
    node, sequence = operands.sequence(value, "sequence_sum's value")
    operands.check_tensors(sequence.element, operands.SUMMABLE, "sequence_sum")

    def total(member: blocks.Node) -> blocks.Node:
        return calls.call_intrinsic(intrinsics.SEQUENCE_SUM, member, sequence.element)

    if node.type_signature is sequence:
        return current_trace().bind(total(node))
    return current_trace().bind(calls.map_placed(calls.function(sequence, total), node))


@entry_point
def sequence_reduce(value: Any, zero: Any, op: Any) -> Value:
    """Folds a sequence in order with `op(total, element)`, starting from `zero`.

    If the sequence is placed, `zero` may have the same placement or none.
    """
    node, sequence = operands.sequence(value, "sequence_reduce's value")

    def reduce(member: blocks.Node, first: Any) -> blocks.Node:
        start, step, total = operands.fold(first, op, sequence.element, "sequence_reduce's op")
        step_type = types.FunctionType(types.StructType([total, sequence.element]), total)
        parameter = types.StructType([sequence, total, step_type])
        argument = blocks.Struct([member, start, step])
        return calls.call_intrinsic(intrinsics.SEQUENCE_REDUCE, argument, total, parameter)

    placed = node.type_signature
    if not isinstance(placed, types.FederatedType):
        return current_trace().bind(reduce(node, zero))
    first = to_block(zero, operands.total_hint(op))
    if not types.has_placement(first.type_signature):
        first = _place(first, placed.placement)
    first, _ = operands.placed(first, placed.placement, "sequence_reduce's zero")
    pairs, pair = operands.placed((node, first), None, "sequence_reduce's arguments")
    local = calls.function(pair, lambda both: reduce(calls.select(both, 0), calls.select(both, 1)))
    return current_trace().bind(calls.map_placed(local, pairs))
