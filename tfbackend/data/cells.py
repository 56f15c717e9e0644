"""A column's cells as the dtype and shape that a program declares. Nothing is wrapped or cut."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend.data import gaps, numerals, schemas
from tfbackend.data.numerals import CellError, Marks, refuse
from tfbackend.graphs.columns import splits_of

Shape = tuple[int | None, ...] | None

BATCH_ADVICE = "If the program expects batches of rows, give --batch_size."


def convert(
    cells: pa.Array,
    dtype: np.dtype,
    shape: Shape,
    marks: Marks,
    filler: str | None,
    missing: Sequence[str] = (),
) -> pa.Array:
    """The cells with values of that dtype, and with `filler` for the empty and `missing` ones."""
    cells = gaps.emptied(cells, missing, marks.stated)
    if cells.type == schemas.TEXT and not holds_one_value(shape):
        cells, marks = _split_lists(cells, shape), Marks(".")  # Its commas separate the items.
        cells = gaps.emptied(cells, missing)
    cells = _convert(cells, dtype, marks, filler, missing)
    if not cells.null_count:
        return cells
    if filler is None:
        raise _empty_cell(cells)
    # Only whole lists are still empty.
    replacement = _parse_filler(filler, dtype, as_list=True)
    if schemas.innermost(cells.type)[1] > 1:
        raise _empty_cell(cells)
    return cells.cast(replacement.type).fill_null(replacement)


def holds_one_value(shape: Shape) -> bool:
    """Whether a cell that is no list will do for a tensor of that shape."""
    return shape is None or all(size == 1 for size in shape)


def tensors(cells: pa.Array, shape: Shape) -> tuple[pa.Array, np.ndarray]:
    """The values of converted cells, end to end, and each cell's shape as a row of a matrix."""
    values, shapes = _measure(cells, shape)
    if shape is None:
        return values, shapes
    if len(shape) == shapes.shape[1]:
        declared = np.array([-1 if size is None else size for size in shape], np.int64)
        wrong = ((shapes != declared) & (declared >= 0)).any(axis=1)
    else:  # Such as a flat list for a matrix, or a list of one for a scalar.
        sizes = [size for size in shape if size is not None]
        wrong = shapes.prod(axis=1) != math.prod(sizes)
        if not wrong.any():
            return values, np.broadcast_to(np.array(sizes, np.int64), (len(cells), len(sizes)))
    if wrong.any():
        row = int(wrong.argmax())
        expected = str(list(shape)).replace("None", "?")
        raise CellError(row, f"it has shape {shapes[row].tolist()}, where {expected} is expected.")
    return values, shapes.reshape(len(cells), len(shape))


def to_numpy(values: pa.Array, dtype: np.dtype) -> np.ndarray:
    """Converted values as the kernel takes them, sharing their memory where that can be."""
    if dtype.kind in "US":
        return values.cast(schemas.BYTES).to_numpy(zero_copy_only=False)
    return values.to_numpy(zero_copy_only=False).astype(dtype, copy=False)


def spelled_times(values: pa.Array) -> pa.Array:
    """Dates, times or durations as text. One that has no spelling is an error."""
    try:
        text = values.cast(schemas.TEXT)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:  # Such as an unknown zone.
        refuse(values.is_valid(), values, f"cannot be spelled ({error}). Save the column as text.")
        return pa.nulls(len(values), schemas.TEXT)
    # Arrow's words for a time such as a database's `infinity`.
    is_too_far = pc.starts_with(text, "<value out of range")
    refuse(is_too_far, values, "lies outside the calendar. Correct it, or save the column as text.")
    return text


def _measure(cells: pa.Array, shape: Shape) -> tuple[pa.Array, np.ndarray]:
    depth = schemas.innermost(cells.type)[1]
    shapes = np.zeros((len(cells), depth), np.int64)
    if not depth:
        return cells, shapes
    bounds = np.arange(len(cells) + 1)  # Row i owns items bounds[i] to bounds[i + 1] of `cells`.
    for axis in range(depth):
        lengths, counts = pc.list_value_length(cells).to_numpy(), np.diff(bounds)
        if shape is not None and len(shape) == depth:
            shapes[:, axis] = shape[axis] or 0  # An empty list does not show its inner sizes.
        shapes[counts > 0, axis] = lengths[bounds[:-1][counts > 0]]
        uneven = lengths != np.repeat(shapes[:, axis], counts)
        if uneven.any():
            row = int(np.searchsorted(bounds, uneven.argmax(), "right")) - 1
            raise CellError(row, "its inner lists differ in length, so it is no tensor.")
        bounds, cells = splits_of(lengths)[bounds], cells.flatten()
    return cells, shapes


def _convert(
    cells: pa.Array, dtype: np.dtype, marks: Marks, filler: str | None, missing: Sequence[str] = ()
) -> pa.Array:
    if not schemas.is_list(cells.type):
        values = _convert_values(cells, dtype, marks)
        if values is not cells and dtype.kind not in "US":  # Only now is -9,000 known to be -9.
            values = gaps.emptied(values, missing)
        if values.null_count and filler is not None:
            if filler.lstrip().startswith("[") and values.null_count == len(values):
                return pa.nulls(len(values), pa.large_list(values.type))
            values = values.fill_null(_parse_filler(filler, dtype, as_list=False).cast(values.type))
        return values
    inner = cells.flatten()
    with _blaming_the_list(cells):
        converted = _convert(inner, dtype, Marks(marks.stated), filler, missing)
        if converted.null_count:
            raise _empty_cell(converted)
    if converted is inner:
        return cells
    if pa.types.is_fixed_size_list(cells.type) and not cells.null_count and cells.type.list_size:
        return pa.FixedSizeListArray.from_arrays(converted, cells.type.list_size)
    offsets = pa.array(_list_splits(cells))
    return pa.LargeListArray.from_arrays(offsets, converted, mask=cells.is_null())


def _list_splits(lists: pa.Array) -> np.ndarray:
    return splits_of(pc.list_value_length(lists).fill_null(0).to_numpy())


@contextlib.contextmanager
def _blaming_the_list(lists: pa.Array) -> Iterator[None]:
    """Turns an error about an item of some lists into one about the list that holds it."""
    try:
        yield
    except CellError as error:
        row = int(np.searchsorted(_list_splits(lists), error.row, "right")) - 1
        raise type(error)(row, error.problem, error.marker) from None


def _convert_values(values: pa.Array, dtype: np.dtype, marks: Marks) -> pa.Array:
    if dtype.kind in "US":
        return _to_strings(values)
    if dtype.kind not in "biuf" or dtype.name == "bfloat16":  # Arrow has no such numbers.
        dtype = np.dtype(np.float64 if dtype == np.complex128 else np.float32)
    target = pa.from_numpy_dtype(dtype)
    if values.type == target:
        return values
    if pa.types.is_null(values.type) or not len(values):
        return pa.nulls(len(values), target)
    if pa.types.is_decimal(values.type):
        values, marks = values.cast(schemas.TEXT), Marks(".")
    if values.type == schemas.BYTES:
        values = _as_text(values)
    if values.type == schemas.TEXT:
        if dtype.kind == "b":
            return numerals.parse_booleans(values)
        if dtype.kind == "f":
            values = numerals.parse_floats(values, marks)
        else:
            values = numerals.parse_integers(values, marks, signed=dtype != np.uint64)
    return _narrow(values, dtype)


def _to_strings(values: pa.Array) -> pa.Array:
    kind = values.type
    if kind in (schemas.TEXT, schemas.BYTES):
        return values
    # Each of these has one exact spelling. A float or a boolean has several.
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return values.cast(schemas.TEXT)
    if pa.types.is_temporal(kind):
        return spelled_times(values)
    refuse(values.is_valid(), values, "is not text. Declare the field with the column's type.")
    return pa.nulls(len(values), schemas.TEXT)


def _as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(schemas.TEXT)
    except pa.ArrowInvalid:
        cells = values.to_pylist()
        return pa.array([cell and cell.decode(errors="replace") for cell in cells], schemas.TEXT)


def _narrow(values: pa.Array, dtype: np.dtype) -> pa.Array:
    """Numbers in another dtype. Floats may round; nothing else may change."""
    kind = values.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        refuse(values.is_valid(), values, f"is not {dtype.name}. Declare the field as a string.")
        return pa.nulls(len(values), pa.from_numpy_dtype(dtype))
    empty = values.is_null().to_numpy(False) if values.null_count else None
    given = (values if empty is None else values.fill_null(pa.scalar(0).cast(kind))).to_numpy(False)
    with np.errstate(all="ignore"):
        narrowed = given.astype(dtype)
    if dtype.kind == "f":
        changed = np.isinf(narrowed) & ~np.isinf(given)
    elif dtype.kind in "iu" and given.dtype.kind == "f":
        changed = (narrowed != given) | (given >= np.float64(np.iinfo(dtype).max + 1))
    else:
        changed = narrowed != given
    refuse(changed, values, f"does not fit {dtype.name}. Correct it, or declare a wider type.")
    return pa.array(narrowed, mask=empty)


def _split_lists(text: pa.Array, shape: Shape) -> pa.Array:
    """Text cells such as `[1, 2]` as lists. A vector of known size needs no brackets."""
    cells = pc.utf8_trim_whitespace(text)
    if shape is None or None in shape:
        plain = pc.invert(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]")))
        refuse(plain, text, f"is not a list such as [1, 2]. {BATCH_ADVICE}")
    items = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[][]", " "))
    lists = pc.split_pattern_regex(items, r"\s*,\s*|\s+").cast(pa.large_list(schemas.TEXT))
    return pc.if_else(pc.equal(items, ""), pa.scalar([], lists.type), lists)


def _parse_filler(filler: str, dtype: np.dtype, as_list: bool) -> pa.Scalar:
    text = pa.array([filler], schemas.TEXT)
    try:
        return _convert(_split_lists(text, ()) if as_list else text, dtype, Marks(), None)[0]
    except CellError as error:
        raise FillerError(error.problem) from None


class FillerError(Exception):
    """What the user gave for empty cells does not fit the column."""


class EmptyCellError(CellError):
    """A cell is empty, and the user has not said what that means."""


def _empty_cell(cells: pa.Array) -> CellError:
    return EmptyCellError(pc.index(cells.is_null(), True).as_py(), "the cell is empty.")
