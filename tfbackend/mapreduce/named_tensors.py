"""A value as the flat dict of plain tensors that a SavedModel's signature takes or returns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import column_tensors, specs as tensor_specs
from tfbackend.graphs.columns import Layout, Sequences
from tfbackend.graphs.lowering.scope import Scope, Value, as_tensor
from tfbackend.language import containers, leaves, types

# The tensors of one field of a sequence's elements, in the order of `column_tensors`.
_SUFFIXES = {
    Layout.STACKED: [""],
    Layout.ROWS: ["", "_splits"],
    Layout.FLAT: ["", "_splits", "_shapes", "_shape_splits"],
}


class NamedTensors:
    """Names the tensors of a type after their paths: `state_weights_0` for `weights[0]`.

    A sequence has a tensor for each field of its elements, with all the elements in it.

    Attributes:
        specs: The tensors, by name, in leaf order.
        structure: The names, nested as the value is, in lists and dicts.
    """

    def __init__(self, prefix: str, value_type: types.Type) -> None:
        self.specs: dict[str, tf.TensorSpec] = {}
        self._leaf_types = leaves.leaf_types(value_type)
        self._taken: set[str] = set()
        described = zip(leaves.leaf_paths(value_type), self._leaf_types, strict=True)
        nested = [self._add_leaf(f"{prefix}_{path}", leaf) for path, leaf in described]
        self.structure = leaves.fold(nested, value_type, _as_json)

    def read(self, scope: Scope, tensors: Iterator[tf.Tensor]) -> list[Value]:
        """Takes this value's tensors, in the order of `specs`, and returns its leaves."""
        return [
            _read_sequence(scope, leaf, tensors)
            if isinstance(leaf, types.SequenceType)
            else next(tensors)
            for leaf in self._leaf_types
        ]

    def write(self, scope: Scope, values: Iterator[Value]) -> list[tf.Tensor]:
        """The inverse of `read`."""
        tensors = []
        for leaf in self._leaf_types:
            if isinstance(leaf, types.SequenceType):
                writer = column_tensors.Writer(scope, leaf)
                writer.append(next(values))
                tensors += writer.finish()[1:]  # Without the offsets.
            else:
                tensors.append(as_tensor(next(values)))
        return tensors

    def _add_leaf(self, path: str, leaf: types.Type) -> Any:
        if not isinstance(leaf, types.SequenceType):
            return self._add(path, [""], [tensor_specs.leaf_spec(leaf)])
        fields = zip(
            column_tensors.column_types(leaf), leaves.leaf_paths(leaf.element), strict=True
        )
        names = [
            self._add(
                f"{path}_{field_path}",
                _SUFFIXES[Layout.of(field)],
                column_tensors.tensor_specs(field),
            )
            for field, field_path in fields
        ]
        return leaves.fold(names, leaf.element, _as_json)

    def _add(self, path: str, suffixes: list[str], specs: Sequence[tf.TensorSpec]) -> str:
        # TensorFlow would rewrite anything but a plain identifier, and it ignores case.
        name = "_".join(re.findall("[A-Za-z0-9]+", path))
        while any(name.lower() + suffix in self._taken for suffix in suffixes):
            name += "_"
        for suffix, spec in zip(suffixes, specs, strict=True):
            self.specs[name + suffix] = tf.TensorSpec(spec.shape, spec.dtype, name + suffix)
            self._taken.add(name.lower() + suffix)
        return name


def _as_json(struct: types.StructType, fields: containers.Fields) -> Any:
    if fields and all(name is not None for name, _ in fields):
        return dict(fields)
    return [value for _, value in fields]


def _read_sequence(
    scope: Scope, sequence_type: types.SequenceType, tensors: Iterator[tf.Tensor]
) -> Value:
    """The columns' own sizes tell how many elements there are, so no offsets are asked for."""
    fields = column_tensors.column_types(sequence_type)
    columns = tuple(column_tensors.from_arrays(field, tensors) for field in fields)
    lengths = []
    for column in columns:
        rows = tf.shape(column.values, tf.int64)[0]
        if column.splits is None:
            lengths.append(rows)
        else:
            scope.check(tf.equal(column.splits[-1], rows), "Splits must end at the last row.")
            lengths.append(tf.size(column.splits, tf.int64) - 1)
    scope.check(tf.equal(lengths, lengths[0]), "A sequence's fields must be equally long.")
    with tf.control_dependencies(scope.pending_checks()):
        packed = Sequences(tf.pad(lengths[:1], [[1, 0]]), columns)
    return column_tensors.read(scope, sequence_type, packed, tf.zeros([], tf.int64))
