"""Aggregations written out as `federated_aggregate`, for executors that know only that."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tfbackend.compiler import fuse, normalise, plan, schedule
from tfbackend.language import blocks, computation, intrinsics, leaves, placements, types, walks
from tfbackend.tracing import federated, operators


def replace_intrinsics_with_bodies(comp: blocks.Node) -> tuple[blocks.Node, bool]:
    """The tree with its sums, means, minima and maxima written out, and whether it had any."""
    return _replace(comp, intrinsics.Channel.DEFAULT)


def replace_secure_intrinsics_with_bodies(
    comp: computation.ConcreteComputation,
) -> computation.ConcreteComputation:
    """The computation with plain operators for the secure ones. Ranges are still checked."""
    block, _ = _replace(comp.to_building_block(), intrinsics.Channel.SECURE)
    block, _ = walks.transform_postorder(block, _select_in_the_clear)
    return computation.ConcreteComputation(building_block=block, annotated_type=comp.type_signature)


def _select_in_the_clear(node: blocks.Node) -> tuple[blocks.Node, bool]:
    if isinstance(node, blocks.Intrinsic) and node.uri == intrinsics.FEDERATED_SECURE_SELECT.uri:
        return blocks.Intrinsic(intrinsics.FEDERATED_SELECT.uri, node.type_signature), True
    return node, False


def _replace(block: blocks.Node, channel: intrinsics.Channel) -> tuple[blocks.Node, bool]:
    body_of = functools.cache(_body)

    def replace(node: blocks.Node) -> tuple[blocks.Node, bool]:
        if not isinstance(node, blocks.Intrinsic) or node.uri == intrinsics.FEDERATED_AGGREGATE.uri:
            return node, False
        if node.intrinsic_def().aggregation_kind is not channel:
            return node, False
        return body_of(node), True

    return walks.transform_postorder(block, replace)


def _body(intrinsic: blocks.Intrinsic) -> blocks.Node:
    """The compiler's own fold for the intrinsic, as a function of the same type."""
    signature: Any = intrinsic.type_signature
    program = normalise.normalise(intrinsic)
    if not program.results:
        nothing = leaves.pack_value([], signature.result.member)
        return _traced(lambda _: operators.federated_value(nothing, placements.SERVER), signature)

    step = program.results[0].step
    assert isinstance(step, plan.Aggregate)
    fold = schedule.fold_for(step)
    total_type = types.StructType(fold.accumulator_types)
    left, right = ([plan.Var(t, placements.SERVER) for t in total_type] for _ in range(2))
    # The parameter is the value alone, or a pair of it and a weight or a secure sum's bound.
    item_type: Any = leaves.map_types(types.member_of, signature.parameter)
    has_bound = bool(step.settings)
    bound = program.parameters[len(step.values) :]

    zero = _piece(bound, fold.zero(), item_type[1] if has_bound else None, total_type)
    accumulate = _piece(
        [*left, *program.parameters],
        fold.accumulate(left, fold.upload),
        types.StructType([total_type, item_type]),
        total_type,
    )
    pair_type = types.StructType([total_type, total_type])
    merge = _piece([*left, *right], fold.merge(left, right), pair_type, total_type)
    report = _piece(left, fold.report(left), total_type, signature.result.member)

    def body(argument: Any) -> Any:
        start, items = zero(argument[1]) if has_bound else zero(), argument
        if has_bound:
            items = (argument[0], operators.federated_value(argument[1], placements.CLIENTS))
        return operators.regroupable_aggregate(items, start, accumulate, merge, report)

    return _traced(body, signature)


def _piece(
    inputs: Sequence[plan.Var],
    outputs: Sequence[plan.Var],
    parameter: types.Type | None,
    result: types.Type,
) -> computation.ConcreteComputation:
    graph = fuse.fuse(inputs, outputs, types.FunctionType(parameter, result))
    return computation.ConcreteComputation.from_building_block(graph)


def _traced(body: Any, signature: types.FunctionType) -> blocks.Node:
    return federated.federated_computation(body, signature.parameter).to_building_block()
