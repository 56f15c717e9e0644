"""A model's predictions as the columns of a table."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend.data import fields, names, schemas
from tfbackend.graphs.columns import Column, splits_of
from tfbackend.language import dtypes, types

_STEM = "prediction"
# An output with more values than this is one column of lists.
_MAX_COLUMNS = 1000


def suffixes(prediction_type: types.Type) -> list[str]:
    """What follows `prediction` in each column's name, such as `_0` or `_price`."""
    found = []
    for output in fields.declared(types.SequenceType(prediction_type), None):
        shape = _spread_shape(output.type)
        for index in np.ndindex(*(size for size in shape or () if size != 1)):
            found.append("".join(f"_{part}" for part in (*output.path, *index)))
    return found


def column_names(suffixes: Sequence[str], taken: Collection[str]) -> list[str]:
    """Names that start with `prediction`, or else `prediction2` and so on, and are not `taken`."""
    distinct: dict[str, str] = {}
    for suffix in suffixes:
        while names.fold(suffix) in distinct:  # As for a vector `a` beside an output `a_0`.
            suffix += "_"
        distinct[names.fold(suffix)] = suffix
    folded = set(map(names.fold, taken))
    stems = itertools.chain([_STEM], (f"{_STEM}{number}" for number in itertools.count(2)))
    stem = next(stem for stem in stems if not any(stem + end in folded for end in distinct))
    return [stem + suffix for suffix in distinct.values()]


def arrays(column: Column, row_type: types.TensorType) -> Iterator[pa.Array]:
    """One output of the model, as an array for each of its `suffixes`."""
    shape = _spread_shape(row_type)
    if shape is None:
        yield _lists(column, row_type)
    else:
        by_row = column.values.reshape(len(column), math.prod(shape))
        yield from map(_values, np.ascontiguousarray(by_row.T))


def nulls(count: int, schema: pa.Schema) -> pa.RecordBatch:
    """What stands beside rows that have no prediction."""
    return pa.record_batch([pa.nulls(count, field.type) for field in schema], schema)


def _spread_shape(row_type: types.TensorType) -> tuple[int, ...] | None:
    """The shape of an output whose values get a column each."""
    count = dtypes.num_elements_in_shape(row_type.shape)
    if not count or count > _MAX_COLUMNS:
        return None
    return tuple(size for size in row_type.shape or () if size is not None)


def _lists(column: Column, row_type: types.TensorType) -> pa.Array:
    """A list for each row, nested as deep as the rank. It is flat if the rank is unknown."""
    inner = column.values.shape[1:]
    if column.splits is None:
        shapes = np.broadcast_to(np.array(inner, np.int64), (len(column), len(inner)))
    elif column.shapes is not None and row_type.shape is not None:
        shapes = column.shapes.values.reshape(len(column), len(row_type.shape))
    else:
        sizes = np.broadcast_to(np.array(inner, np.int64), (len(column), len(inner)))
        shapes = np.column_stack([np.diff(column.splits), sizes])
    lists = _values(column.values.ravel())
    for axis in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        lists = pa.LargeListArray.from_arrays(splits_of(lengths), lists)
    return lists


def _values(values: np.ndarray) -> pa.Array:
    if values.dtype == object:
        return pa.array([text.decode(errors="backslashreplace") for text in values], schemas.TEXT)
    if values.dtype.kind == "c":
        return pa.array(values.astype(str), schemas.TEXT)
    return pa.array(values.astype(np.float32) if values.dtype == dtypes.BFLOAT16 else values)
