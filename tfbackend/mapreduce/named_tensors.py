"""A value as the flat dict of plain tensors that a SavedModel's signature takes or returns."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import column_tensors
from tfbackend.graphs import specs as tensor_specs
from tfbackend.graphs.columns import Layout
from tfbackend.graphs.lowering.scope import Scope, as_tensor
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
        self._names: list[list[str]] = []  # For each leaf.
        self._taken: set[str] = set()
        nested = []
        for leaf, path in zip(self._leaf_types, leaves.leaf_paths(value_type), strict=True):
            self._names.append([])
            nested.append(self._add_leaf(f"{prefix}_{path}", leaf))
        self.structure = leaves.fold(nested, value_type, _as_json)

    def read(self, tensors: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        """The value's leaves as a computation's graph takes them."""
        return [
            _to_variant([tensors[name] for name in names], leaf)
            if isinstance(leaf, types.SequenceType)
            else tensors[names[0]]
            for leaf, names in zip(self._leaf_types, self._names, strict=True)
        ]

    def write(self, values: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """The inverse of `read`."""
        tensors = {}
        for value, leaf, names in zip(values, self._leaf_types, self._names, strict=True):
            parts = _from_variant(value, leaf) if isinstance(leaf, types.SequenceType) else [value]
            for name, part in zip(names, parts, strict=True):
                part.set_shape(self.specs[name].shape)
                tensors[name] = part
        return tensors

    def __len__(self) -> int:
        """The number of leaves."""
        return len(self._leaf_types)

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
            self._names[-1].append(name + suffix)
        return name


def _as_json(struct: types.StructType, fields: containers.Fields) -> Any:
    if fields and all(name is not None for name, _ in fields):
        return dict(fields)
    return [value for _, value in fields]


def _to_variant(tensors: Sequence[tf.Tensor], sequence_type: types.SequenceType) -> tf.Tensor:
    """The columns' own sizes tell how many elements there are, so no offsets are asked for."""
    remaining = iter(tensors)
    fields = column_tensors.column_types(sequence_type)
    lengths = []
    for column in [column_tensors.from_arrays(field, remaining) for field in fields]:
        if column.splits is None:
            lengths.append(tf.shape(column.values, tf.int64)[0])
        else:
            rows = tf.shape(column.values, tf.int64)[0]
            tf.debugging.assert_equal(column.splits[-1], rows, "Splits must end at the last row.")
            lengths.append(tf.size(column.splits, tf.int64) - 1)
    tf.debugging.assert_equal(lengths, lengths[0], "A sequence's fields must be equally long.")
    offsets = tf.pad(lengths[:1], [[1, 0]])
    packed = column_tensors.from_arrays(sequence_type, iter([offsets, *tensors]))
    return as_tensor(column_tensors.read(Scope(), sequence_type, packed, tf.zeros([], tf.int64)))


def _from_variant(variant: tf.Tensor, sequence_type: types.SequenceType) -> list[tf.Tensor]:
    writer = column_tensors.Writer(Scope(), sequence_type)
    writer.append(variant)
    _, *tensors = writer.finish()
    return tensors
