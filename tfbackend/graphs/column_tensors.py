"""Columns inside a graph: reading values out of flat tensors, and gathering values into them.

A `Column` travels as its values, then its splits, then the two arrays of its shapes, as far as its
layout has them. `Sequences` travel as their offsets, then each column in leaf order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import columns, components, private, specs
from tfbackend.graphs.columns import Layout
from tfbackend.graphs.lowering import buffers, sequences
from tfbackend.graphs.lowering.scope import Scope, Value, as_tensor
from tfbackend.language import leaves, types

_INDEX_SPEC = tf.TensorSpec([None], tf.int64)


def column_types(leaf_type: types.Type) -> list[Any]:
    """The tensor type of each column that a leaf packs into."""
    if isinstance(leaf_type, types.SequenceType):
        return leaves.leaf_types(leaf_type.element)
    return [leaf_type]


def tensor_specs(leaf_type: types.Type) -> list[tf.TensorSpec]:
    found = [_INDEX_SPEC] if isinstance(leaf_type, types.SequenceType) else []
    for column_type in column_types(leaf_type):
        dtype, layout = specs.tf_dtype(column_type), Layout.of(column_type)
        if layout is Layout.STACKED:
            found += [tf.TensorSpec([None, *column_type.shape], dtype)]
        elif layout is Layout.ROWS:
            found += [tf.TensorSpec(column_type.shape, dtype), _INDEX_SPEC]
        else:
            found += [tf.TensorSpec([None], dtype), _INDEX_SPEC, _INDEX_SPEC, _INDEX_SPEC]
    return found


def to_arrays(packed: columns.Packed) -> list[np.ndarray]:
    if isinstance(packed, columns.Sequences):
        return [packed.offsets, *(array for c in packed.columns for array in to_arrays(c))]
    splits = [] if packed.splits is None else [packed.splits]
    return [packed.values, *splits, *([] if packed.shapes is None else to_arrays(packed.shapes))]


def from_arrays(leaf_type: Any, arrays: Iterator[Any]) -> Any:
    """Takes one leaf's arrays from the iterator. Given tensors, it gives columns of tensors."""
    if isinstance(leaf_type, types.SequenceType):
        offsets = next(arrays)
        parts = tuple(from_arrays(part, arrays) for part in column_types(leaf_type))
        return columns.Sequences(offsets, parts)
    layout = Layout.of(leaf_type)
    return columns.Column(
        next(arrays),
        None if layout is Layout.STACKED else next(arrays),
        from_arrays(columns.SHAPE_TYPE, arrays) if layout is Layout.FLAT else None,
    )


@dataclasses.dataclass(frozen=True)
class Bounds:
    """What XLA may assume of one leaf's packed values.

    Attributes:
        rows: For each column, the most rows in one of its tensors. The column's values go on for
            at least that many rows past the last.
        is_uniform: Every tensor has just that many.
        longest: The most elements in a sequence or, with `in_rows=True`, the most rows in all its
            batches. It is a function so that its use can be noticed.
    """

    rows: tuple[int, ...]
    is_uniform: bool
    longest: Callable[..., int]


def read(
    scope: Scope,
    leaf_type: Any,
    packed: Any,
    index: tf.Tensor,
    bounds: Bounds | None = None,
    is_aligned: bool = False,
) -> Value:
    """Value `index` of a leaf packed as tensors. XLA needs `bounds`.

    If the caller knows that the leaf `is_aligned`, the graph shows that a batch has one size.
    """
    if not isinstance(leaf_type, types.SequenceType):
        return _tensor_at(leaf_type, packed, index, bounds, 0)
    part_types = column_types(leaf_type)
    start = tf.gather(packed.offsets, index)

    def pick(indices: tf.Tensor) -> list[tf.Tensor]:
        parts = [
            _tensor_at(part_type, column, start + indices, bounds, position)
            for position, (part_type, column) in enumerate(
                zip(part_types, packed.columns, strict=True)
            )
        ]
        batched = [i for i, part in enumerate(part_types) if _has_rows(part)]
        for i in batched[1:] if is_aligned else ():
            sizes = [tf.shape(parts[batched[0]])[0], *tf.unstack(tf.shape(parts[i]))[1:]]
            parts[i], shape = tf.reshape(parts[i], sizes), parts[i].shape
            parts[i].set_shape(shape)
        return components.from_leaves(parts, leaf_type.element)

    is_stacked = all(Layout.of(part_type) is Layout.STACKED for part_type in part_types)
    length = tf.gather(packed.offsets, index + 1) - start
    view = sequences.View(length, pick, pick if is_stacked else None)
    bound = sequences.unbounded if bounds is None else bounds.longest
    dataset = sequences.of_view(scope, components.specs_of(leaf_type.element), view, bound)
    if {Layout.of(part_type) for part_type in part_types} != {Layout.ROWS}:
        return dataset
    unbatched = sequences.Unbatched(
        lambda: _rows(scope, leaf_type.element, packed.columns, start, length),
        lambda: sequences.unbounded() if bounds is None else bounds.longest(in_rows=True),
    )
    return dataclasses.replace(dataset, unbatched=unbatched)


def is_aligned(leaf_type: types.Type, packed: Any) -> bool:
    """Whether the tensors of each batch have the same number of rows, as they nearly always do."""
    if not isinstance(leaf_type, types.SequenceType):
        return True
    rows = [
        np.diff(part.splits) if part.shapes is None else part.shapes.values[part.shapes.splits[:-1]]
        for part_type, part in zip(column_types(leaf_type), packed.columns, strict=True)
        if _has_rows(part_type)
    ]
    return all(np.array_equal(rows[0], other) for other in rows[1:])


def _has_rows(tensor_type: types.TensorType) -> bool:
    return (tensor_type.shape or ())[:1] == (None,)


def _rows(
    scope: Scope, batch_type: types.Type, parts: Sequence[Any], start: tf.Tensor, length: tf.Tensor
) -> sequences.View:
    """The rows of `length` batches, which already lie end to end in each column."""

    def rows_before(batch: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.gather(column.splits, start + batch) for column in parts])

    first = rows_before(tf.zeros_like(start))

    def check_sizes(batch: tf.Tensor) -> None:
        sizes = rows_before(batch + 1) - rows_before(batch)
        scope.check(sizes == sizes[0], "Tensors to slice differ in length:", sizes)

    def pick(indices: tf.Tensor) -> list[tf.Tensor]:
        rows = [tf.gather(column.values, first[i] + indices) for i, column in enumerate(parts)]
        return components.from_leaves(rows, batch_type)

    if len(parts) > 1:
        scope.repeat(length, check_sizes)
    return sequences.View(tf.reduce_min(rows_before(length) - first), pick, pick)


def _tensor_at(
    tensor_type: types.TensorType,
    column: Any,
    index: tf.Tensor,
    bounds: Bounds | None,
    position: int,
) -> tf.Tensor:
    if column.splits is None:
        return tf.gather(column.values, index)
    start, stop = tf.gather(column.splits, index), tf.gather(column.splits, index + 1)
    if bounds is not None:
        shape = [bounds.rows[position], *column.values.shape[1:]]
        corner = tf.pad([start], [[0, len(shape) - 1]])
        padded = private.xla.dynamic_slice(column.values, corner, tf.constant(shape, tf.int64))
        padded.set_shape(shape)
        if bounds.is_uniform:
            return padded
        # The rows that follow may be another client's, which no fault of XLA's must expose.
        numbers = tf.reshape(tf.range(shape[0], dtype=tf.int64), [-1] + [1] * (len(shape) - 1))
        own = tf.where(numbers < stop - start, padded, tf.zeros([], padded.dtype))
        return buffers.first_rows(own, stop - start)
    rows = column.values[start:stop]
    if column.shapes is not None:
        rows = tf.reshape(rows, _tensor_at(columns.SHAPE_TYPE, column.shapes, index, None, 0))
    rows.set_shape(tensor_type.shape)
    return rows


class Writer:
    """Gathers values of one leaf type, in a loop, into that leaf's tensors."""

    def __init__(self, scope: Scope, leaf_type: types.Type) -> None:
        self._scope = scope
        self._type = leaf_type
        self._columns = [_ColumnWriter(scope, part) for part in column_types(leaf_type)]
        if isinstance(leaf_type, types.SequenceType):
            self._lengths = buffers.ListBuffer(scope, tf.TensorSpec([], tf.int64))

    def append(self, value: Value) -> None:
        if not isinstance(self._type, types.SequenceType):
            self._columns[0].append(as_tensor(value))
            return
        element_type = self._type.element
        dataset = sequences.of_variant(self._scope, components.specs_of(element_type), value)
        if not dataset.is_finite:
            cardinality = tf.raw_ops.DatasetCardinality(input_dataset=dataset.tensor())
            self._scope.check(cardinality != tf.data.INFINITE_CARDINALITY, ENDLESS_MESSAGE)
        with self._scope.block(), tf.control_dependencies(self._scope.pending_checks()):
            length = self._scope.cell(tf.identity(tf.zeros([], tf.int64)))

            def write(element: list[tf.Tensor]) -> None:
                parts = components.to_leaves(element, element_type)
                for column, part in zip(self._columns, parts, strict=True):
                    column.append(part)
                length.value += 1

            dataset.for_each(write)
            self._lengths.append(length.value)

    def finish(self) -> list[tf.Tensor]:
        is_sequence = isinstance(self._type, types.SequenceType)
        offsets = [_splits(self._lengths.stacked())] if is_sequence else []
        return offsets + [tensor for column in self._columns for tensor in column.finish()]


class FixedWriter:
    """A `Writer` for XLA, of tensors of one shape. Its result has `capacity` rows, used or not."""

    def __init__(self, scope: Scope, leaf_type: types.Type, capacity: int) -> None:
        self._values = buffers.FixedBuffer(scope, specs.leaf_spec(leaf_type), capacity)
        self._count = scope.cell(tf.zeros([], tf.int64))

    def append(self, value: Value) -> None:
        self._values.append(as_tensor(value), self._count.value)
        self._count.value += 1

    def finish(self) -> list[tf.Tensor]:
        return [self._values.stacked()]


ENDLESS_MESSAGE = "An endless dataset cannot be stored. End it with `take`."


class _ColumnWriter:
    def __init__(self, scope: Scope, tensor_type: types.TensorType) -> None:
        self._layout = Layout.of(tensor_type)
        spec = specs.leaf_spec(tensor_type)
        if self._layout is Layout.FLAT:
            spec = tf.TensorSpec([None], spec.dtype)
            self._shapes = _ColumnWriter(scope, columns.SHAPE_TYPE)
        self._values = buffers.Collector(scope, spec)

    def append(self, tensor: tf.Tensor) -> None:
        if self._layout is Layout.FLAT:
            self._shapes.append(tf.shape(tensor, tf.int64))
            tensor = tf.reshape(tensor, [-1])
        self._values.append(tensor)

    def finish(self) -> list[tf.Tensor]:
        self._values.finish()
        if self._layout is Layout.STACKED:
            return [self._values.stacked()]
        values, lengths = self._values.concatenated()
        shapes = self._shapes.finish() if self._layout is Layout.FLAT else []
        return [values, _splits(lengths), *shapes]


def _splits(lengths: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])
