"""The operators on sequences, and `federated_select`, as local steps that use tf.data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.compiler import local_steps, plan, totals
from tfbackend.graphs import boundary, components, purify, specs
from tfbackend.language import leaves, placements, types

_no_autograph = tf.autograph.experimental.do_not_convert
Tensors = Sequence[tf.Tensor]


def map_elements(
    function: plan.Function, sequence: plan.Var, placement: placements.PlacementLiteral
) -> plan.Var:
    element_type = function.computation.type_signature.result

    def mapped(tensors: Tensors) -> Tensors:
        variant, *captured = tensors
        call = _bound(function, captured)
        dataset = _components(variant, sequence)
        return [_map(dataset, lambda *parts: call(_in_leaf_order(parts, sequence)), element_type)]

    arguments = [sequence, *function.captured]
    return local_steps.apply(mapped, arguments, [types.SequenceType(element_type)], placement)[0]


def reduce_elements(
    function: plan.Function,
    sequence: plan.Var,
    zero: Sequence[plan.Var],
    placement: placements.PlacementLiteral,
) -> tuple[plan.Var, ...]:
    def reduced(tensors: Tensors) -> Tensors:
        variant, start, captured = tensors[0], tensors[1 : 1 + len(zero)], tensors[1 + len(zero) :]
        call = _bound(function, captured)

        def step(state: Tensors, parts: Tensors) -> tuple[tf.Tensor, ...]:
            return tuple(call([*state, *_in_leaf_order(parts, sequence)]))

        return _components(variant, sequence).reduce(tuple(start), _no_autograph(step))

    result_types = leaves.leaf_types(function.computation.type_signature.result)
    if any(isinstance(leaf, types.SequenceType) for leaf in result_types):
        raise plan.CannotStage("`sequence_reduce` cannot be compiled with a sequence as its state.")
    arguments = [sequence, *zero, *function.captured]
    return local_steps.apply(reduced, arguments, result_types, placement)


def sum_elements(
    sequence: plan.Var, placement: placements.PlacementLiteral
) -> tuple[plan.Var, ...]:
    leaf_types: list[Any] = leaves.leaf_types(_element_type(sequence))
    part_specs = [specs.leaf_spec(part) for part in totals.part_types(leaf_types)]
    if not all(spec.shape.is_fully_defined() for spec in part_specs):
        raise plan.CannotStage("`sequence_sum` is compiled only for elements of a known shape.")

    def add(sums: Tensors, parts: Tensors) -> tuple[tf.Tensor, ...]:
        return tuple(map(tf.add, sums, totals.terms(_in_leaf_order(parts, sequence), leaf_types)))

    def summed(tensors: Tensors) -> Tensors:
        zeros = tuple(tf.zeros(spec.shape, spec.dtype) for spec in part_specs)
        sums = _components(tensors[0], sequence).reduce(zeros, _no_autograph(add))
        return totals.results(sums, leaf_types, "sequence_sum")

    return local_steps.apply(summed, [sequence], leaf_types, placement)


def select(function: plan.Function, keys: plan.Var, source: Sequence[plan.Var]) -> plan.Var:
    """Each client picks its own slices from the whole value: one operator holds all the data."""
    element_type = function.computation.type_signature.result

    def selected(tensors: Tensors) -> Tensors:
        own_keys, *rest = tensors
        whole, call = rest[: len(source)], _bound(function, rest[len(source) :])
        dataset = tf.data.Dataset.from_tensor_slices(own_keys)
        return [_map(dataset, lambda key: call([*whole, key]), element_type)]

    arguments = [keys, *source, *function.captured]
    result_types = [types.SequenceType(element_type)]
    return local_steps.apply(selected, arguments, result_types, placements.CLIENTS)[0]


def _element_type(sequence: plan.Var) -> types.Type:
    assert isinstance(sequence.type, types.SequenceType)
    return sequence.type.element


def _components(variant: tf.Tensor, sequence: plan.Var) -> tf.data.Dataset:
    return boundary.components(variant, _element_type(sequence))


def _in_leaf_order(parts: Tensors, sequence: plan.Var) -> list[tf.Tensor]:
    return components.to_leaves(parts, _element_type(sequence))


def _bound(function: plan.Function, captured: Tensors) -> Callable[[Tensors], list[tf.Tensor]]:
    result_types = leaves.leaf_types(function.computation.type_signature.result)

    def call(arguments: Tensors) -> list[tf.Tensor]:
        results = purify.inline(function.computation, [*captured, *arguments])
        for result, leaf in zip(results, result_types, strict=True):
            result.set_shape(specs.leaf_spec(leaf).shape)
        return results

    return call


def _map(dataset: tf.data.Dataset, fn: Callable[..., Any], element_type: types.Type) -> tf.Tensor:
    def mapped(*arguments: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(components.from_leaves(fn(*arguments), element_type))

    return tf.data.experimental.to_variant(dataset.map(_no_autograph(mapped)))
