"""Users' Python values as the kernel's arrays, and back."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import columns
from tfbackend.language import arrays, leaves, types
from tfbackend.runtime import endings
from tfbackend.runtime.arguments import draining, row_blocks


def pack_clients(
    values: Sequence[Any], member_type: types.Type, path: str = ""
) -> list[columns.Packed]:
    """A column for each leaf of the type, with an entry for each value. `path` is for errors."""
    return list(map(row_blocks.joined, gather_clients(values, member_type, path)))


def gather_clients(
    values: Sequence[Any], member_type: types.Type, path: str
) -> list[columns.Packed]:
    """As `pack_clients`, for the kernel alone: batches that already fit are not copied yet."""
    return [
        _sequences(parts, leaf, where)
        if isinstance(leaf, types.SequenceType)
        else _column(parts, leaf, where)
        for parts, leaf, where in _by_leaf(values, member_type, path)
    ]


def pack_value(value: Any, value_type: types.Type, path: str = "") -> list[Any]:
    """One value as `Leaves`."""
    return [
        row_blocks.joined(_sequences(parts, leaf, where))
        if isinstance(leaf, types.SequenceType)
        else arrays.to_array(parts[0], leaf, where)
        for parts, leaf, where in _by_leaf([value], value_type, path)
    ]


def unpack_clients(
    packed: Sequence[columns.Packed], member_type: types.Type, count: int
) -> list[Any]:
    return [unpack_value([_entry(leaf, i) for leaf in packed], member_type) for i in range(count)]


def unpack_value(values: Sequence[Any], value_type: types.Type) -> Any:
    """`Leaves` in the type's Python containers. A sequence is a list.

    Each array is a copy: TensorFlow's may be an argument, another result or a graph's constant.
    """
    parts = [
        [unpack_value(element, leaf.element) for element in value[0]]
        if isinstance(leaf, types.SequenceType)
        else arrays.from_array(
            arrays.aligned_copy(value) if isinstance(value, np.ndarray) else value
        )
        for value, (leaf, _) in zip(values, described(value_type, ""), strict=True)
    ]
    return leaves.pack_value(parts, value_type)


def _entry(leaf: columns.Packed, index: int) -> Any:
    return leaf.window(index, index + 1) if isinstance(leaf, columns.Sequences) else leaf[index]


@functools.lru_cache(maxsize=1024)
def described(value_type: types.Type, path: str) -> list[tuple[Any, str]]:
    return list(
        zip(leaves.leaf_types(value_type), leaves.leaf_paths(value_type, path), strict=True)
    )


def _by_leaf(
    values: Sequence[Any], value_type: types.Type, path: str
) -> Iterable[tuple[Sequence[Any], Any, str]]:
    """For each leaf: that part of every value, its type and its path."""
    parts_of = described(value_type, path)
    by_leaf: Iterable[Sequence[Any]] = [values]
    if isinstance(value_type, types.StructType):
        rows = list(map(leaves.flattener(value_type), values))
        by_leaf = zip(*rows, strict=True) if rows else [()] * len(parts_of)
    return ((parts, *where) for parts, where in zip(by_leaf, parts_of, strict=True))


def _column(values: Sequence[Any], tensor_type: types.TensorType, path: str) -> columns.Column:
    layout, dtype = columns.Layout.of(tensor_type), columns.host_dtype(tensor_type)
    kinds = set(map(type, values))
    if kinds == {np.ndarray} and layout is not columns.Layout.FLAT and not dtype.hasobject:
        skipped = int(layout is columns.Layout.ROWS)
        shape: Any = tensor_type.shape
        found = {(value.dtype, value.ndim, value.shape[skipped:]) for value in values}
        if found == {(dtype, len(shape), shape[skipped:])}:
            return (
                row_blocks.column_of(values) if skipped else columns.Column.of(tensor_type, values)
            )
    elif tensor_type.shape == () and len(kinds) == 1 and np.isscalar(values[0]):
        try:
            return columns.Column(
                arrays.to_array(values, types.TensorType(tensor_type.dtype, [None]))
            )
        except arrays.ValueMismatchError:
            pass  # Converting each alone says which is at fault.
    return columns.Column.of(tensor_type, [arrays.to_array(v, tensor_type, path) for v in values])


def _sequences(
    values: Sequence[Any], sequence_type: types.SequenceType, path: str
) -> columns.Sequences:
    element_type = sequence_type.element
    parts = []
    for is_dataset, group in itertools.groupby(values, lambda v: isinstance(v, tf.data.Dataset)):
        if is_dataset:
            parts.append(draining.drain(list(group), sequence_type, path))
        else:
            parts.append(
                _from_lists([_elements(v, sequence_type, path) for v in group], element_type, path)
            )
    return columns.concatenate(parts or [_from_lists([], element_type, path)])


def _from_lists(lists: Sequence[Any], element_type: types.Type, path: str) -> columns.Sequences:
    offsets = columns.splits_of(list(map(len, lists)))
    if isinstance(element_type, types.TensorType) and _are_rows(lists, element_type):
        rows_type = types.TensorType(element_type.dtype, [None, *(element_type.shape or ())])
        return columns.Sequences(offsets, (columns.Column(_column(lists, rows_type, path).values),))
    elements = list(itertools.chain.from_iterable(lists))
    by_leaf = _by_leaf(elements, element_type, f"{path}[*]")
    return columns.Sequences(offsets, tuple(itertools.starmap(_column, by_leaf)))


def _are_rows(lists: Sequence[Any], element_type: types.TensorType) -> bool:
    """Whether each sequence is one array, whose rows are its elements."""
    return (
        bool(lists)
        and columns.Layout.of(element_type) is columns.Layout.STACKED
        and all(type(each) is np.ndarray and len(each) for each in lists)
    )


def _elements(value: Any, sequence_type: types.SequenceType, path: str) -> Any:
    if type(value) is list or (isinstance(value, np.ndarray) and value.ndim):
        return value
    if isinstance(value, str | bytes | Mapping | np.ndarray) or not isinstance(value, Iterable):
        problem = f"it is a {type(value).__name__}. Give a list of elements or a tf.data.Dataset"
        raise arrays.misfit(sequence_type, path, problem)
    return list(endings.whole(value))
