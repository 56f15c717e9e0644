"""Runs one fused graph at the server, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import column_tensors, columns, inspection, loading, purify, specs
from tfbackend.graphs.lowering import building, randomness
from tfbackend.graphs.lowering.scope import Scope, Value, as_tensor
from tfbackend.language import blocks, leaves, types
from tfbackend.runtime import keys

# A tensor is an array. A sequence is a `Sequences` that holds just the one.
Leaves = list[Any]


class Piece:
    """A computation, loaded. Its datasets become loops, and its random ops take a key."""

    def __init__(self, computation: blocks.CompiledComputation, config: Any) -> None:
        signature = computation.type_signature
        parameter_types = (
            [] if signature.parameter is None else leaves.leaf_types(signature.parameter)
        )
        self._result_types = leaves.leaf_types(signature.result)
        self._is_random = inspection.is_random(computation)
        source = purify.local_graph(computation)

        def run(builder: building.Builder, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
            draws = builder.draws(inputs.pop() if self._is_random else None)
            arguments = read_leaves(builder.scope, parameter_types, iter(inputs))
            return _write_leaves(
                builder.scope, self._result_types, builder.call(source, arguments, draws)
            )

        graph = source
        has_sequences = any(map(_is_sequence, parameter_types + self._result_types))
        uses_tf_data = any(map(inspection.is_tf_data, inspection.operations(computation)))
        if self._is_random or has_sequences or uses_tf_data:
            key_specs = [randomness.KEY_SPEC] if self._is_random else []
            graph = building.build(run, leaf_specs(parameter_types) + key_specs).graph
        self._graph = loading.LoadedGraph(graph, config)

    def __call__(self, arguments: Sequence[Any], key: bytes | None = None) -> Leaves:
        inputs = leaf_arrays(arguments) + ([keys.server_key(key)] if self._is_random else [])
        try:
            outputs = iter(self._graph(inputs))
        except tf.errors.OpError as error:
            raise errors.RunError(f"TensorFlow code failed: {loading.cause_of(error)}") from None
        return [
            column_tensors.from_arrays(leaf, outputs) if _is_sequence(leaf) else next(outputs)
            for leaf in self._result_types
        ]


def leaf_specs(leaf_types: Sequence[types.Type]) -> list[tf.TensorSpec]:
    """The tensors that carry `Leaves` of these types into a graph."""
    return [
        spec
        for leaf in leaf_types
        for spec in (
            column_tensors.tensor_specs(leaf) if _is_sequence(leaf) else [specs.leaf_spec(leaf)]
        )
    ]


def leaf_arrays(values: Sequence[Any]) -> list[np.ndarray]:
    arrays: list[np.ndarray] = []
    for value in values:
        arrays += (
            column_tensors.to_arrays(value) if isinstance(value, columns.Sequences) else [value]
        )
    return arrays


def read_leaves(
    scope: Scope, leaf_types: Sequence[types.Type], tensors: Iterator[tf.Tensor]
) -> list[Value]:
    def sequence(leaf: types.Type) -> Value:
        packed = column_tensors.from_arrays(leaf, tensors)
        return column_tensors.read(scope, leaf, packed, tf.zeros([], tf.int64))

    return [sequence(leaf) if _is_sequence(leaf) else next(tensors) for leaf in leaf_types]


def _write_leaves(
    scope: Scope, leaf_types: Sequence[types.Type], values: Sequence[Value]
) -> list[tf.Tensor]:
    tensors = []
    for leaf, value in zip(leaf_types, values, strict=True):
        if _is_sequence(leaf):
            writer = column_tensors.Writer(scope, leaf)
            writer.append(value)
            tensors += writer.finish()
        else:
            tensors.append(as_tensor(value))
    return tensors


def _is_sequence(leaf: types.Type) -> bool:
    return isinstance(leaf, types.SequenceType)
