"""The dtypes and shapes that a tensor may have."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tfbackend.protos import data_type_pb2

ArrayShape = Sequence[int | None] | None
"""A size for each dimension, None where it is unknown; or None if even the rank is unknown."""

STRING = np.dtype(np.str_)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

TO_PROTO: dict[np.dtype, data_type_pb2.DataType] = {
    np.dtype(np.bool_): data_type_pb2.DT_BOOL,
    np.dtype(np.int8): data_type_pb2.DT_INT8,
    np.dtype(np.int16): data_type_pb2.DT_INT16,
    np.dtype(np.int32): data_type_pb2.DT_INT32,
    np.dtype(np.int64): data_type_pb2.DT_INT64,
    np.dtype(np.uint8): data_type_pb2.DT_UINT8,
    np.dtype(np.uint16): data_type_pb2.DT_UINT16,
    np.dtype(np.uint32): data_type_pb2.DT_UINT32,
    np.dtype(np.uint64): data_type_pb2.DT_UINT64,
    np.dtype(np.float16): data_type_pb2.DT_HALF,
    np.dtype(np.float32): data_type_pb2.DT_FLOAT,
    np.dtype(np.float64): data_type_pb2.DT_DOUBLE,
    np.dtype(np.complex64): data_type_pb2.DT_COMPLEX64,
    np.dtype(np.complex128): data_type_pb2.DT_COMPLEX128,
    BFLOAT16: data_type_pb2.DT_BFLOAT16,
    STRING: data_type_pb2.DT_STRING,
}
_FROM_PROTO = {int(number): dtype for dtype, number in TO_PROTO.items()}


def from_proto(number: int) -> np.dtype:
    if number not in _FROM_PROTO:
        raise ValueError(f"{number} is not the number of a supported dtype.")
    return _FROM_PROTO[number]


def is_dtype(value: object) -> bool:
    """Whether `value` is a dtype of NumPy's or TensorFlow's, or a NumPy scalar class."""
    if isinstance(value, type):
        return issubclass(value, np.generic)
    return isinstance(value, np.dtype) or hasattr(type(value), "as_numpy_dtype")


def to_dtype(value: Any) -> np.dtype:
    """The supported dtype that `value` names. Every kind of string is `STRING`."""
    if value is None:  # NumPy would read it as float64.
        raise TypeError("A tensor's dtype cannot be None.")
    dtype = np.dtype(getattr(value, "as_numpy_dtype", value))
    if dtype.kind in "USOT":
        return STRING
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if dtype not in TO_PROTO:
        raise TypeError(f"A tensor cannot have the dtype {dtype}: use a number, bool or string.")
    return dtype


def kind(dtype: np.dtype) -> str:
    """NumPy's letter for the kind of a dtype, with bfloat16 among the floats."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def to_shape(shape: Any) -> tuple[int | None, ...] | None:
    if shape is None or getattr(shape, "rank", 0) is None:  # The latter is a tf.TensorShape.
        return None
    try:
        sizes = tuple([None if size is None else operator.index(size) for size in shape])
    except TypeError:
        raise TypeError(f"A shape is a sequence of integers and Nones, not {shape!r}.") from None
    if any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"The shape {shape} has a negative size. Write None for an unknown one.")
    return sizes


def shape_accepts(target: ArrayShape, source: ArrayShape) -> bool:
    """Whether every tensor of shape `source` also has shape `target`."""
    if target is None or target == source:
        return True
    if source is None or len(source) != len(target):
        return False
    return all(want is None or want == size for want, size in zip(target, source, strict=True))


def is_shape_fully_defined(shape: ArrayShape) -> bool:
    """Whether the rank and every size are known."""
    return shape is not None and None not in shape


def num_elements_in_shape(shape: ArrayShape) -> int | None:
    """How many values a tensor of that shape holds, or None if the shape does not say."""
    if shape is None or None in shape:
        return None
    return math.prod(size or 0 for size in shape)


def overflow_message(operator: str, dtype: np.dtype) -> str:
    """What every engine says of a sum of integers that does not fit their dtype."""
    wider = "float64" if dtype.itemsize == 8 else "int64"
    return (
        f"The total of a {operator} overflows {dtype.name}. Cast the values to {wider} before "
        "the sum."
    )
