"""Adds local steps to a plan, from a user's computation or from TensorFlow code of our own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.compiler import plan
from tfbackend.graphs import bindings, boundary, flat_tracing
from tfbackend.language import blocks, leaves, placements, types


def flat_type(variables: Iterable[plan.Var]) -> types.StructType:
    return types.StructType([var.type for var in variables])


def call(
    computation: blocks.CompiledComputation,
    arguments: Sequence[plan.Var],
    placement: placements.PlacementLiteral,
    source_line: str | None = None,
) -> tuple[plan.Var, ...]:
    """The leaves of the computation's result."""
    parameter = computation.type_signature.parameter
    wanted = [] if parameter is None else leaves.leaf_types(parameter)
    inputs = [conform(var, leaf) for var, leaf in zip(arguments, wanted, strict=True)]
    return plan.Local(computation, inputs, placement, source_line).outputs


def apply(
    fn: Callable[[list[tf.Tensor]], Sequence[tf.Tensor]],
    arguments: Sequence[plan.Var],
    result_types: Sequence[types.Type],
    placement: placements.PlacementLiteral,
) -> tuple[plan.Var, ...]:
    """Traces `fn` on a list of tensors, in which a sequence is a variant, and adds it as a step."""
    if not result_types:
        return ()
    argument_types = [var.type for var in arguments]
    return call(flat_tracing.trace_leaves(fn, argument_types, result_types), arguments, placement)


def conform(var: plan.Var, leaf_type: types.Type) -> plan.Var:
    """The variable, laid out as a value of a type to which it can be assigned.

    Only a sequence can need work: the names of its fields set the order of its components.
    """
    own_type: Any = var.type
    if not isinstance(leaf_type, types.SequenceType):
        return var
    source, target = own_type.element, leaf_type.element
    if bindings.component_order(source) == bindings.component_order(target):
        return var
    (reordered,) = apply(
        lambda tensors: [boundary.reorder(tensors[0], source, target)],
        [var],
        [leaf_type],
        var.placement,
    )
    return reordered
