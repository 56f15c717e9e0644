"""A round's values as strict JSON, for its line in `metrics.jsonl`."""

from __future__ import annotations

import base64
import io
import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfbackend.language import types

Record = dict[str, Any]

_MAX_INLINE_VALUES = 10_000
_MAX_PADDING = 4  # As a multiple of the size that strings have when they are joined.

# Stores the bytes of the .npy file for the leaf at an index, and returns the file's name.
SaveTensor = Callable[[int, bytes], str]


def to_json(tensors: list[np.ndarray], value_type: types.Type, save: SaveTensor) -> Any:
    """A value as objects, lists, numbers, booleans and strings. Large tensors go to `save`."""
    return _value(enumerate(tensors), value_type, save)


def to_line(record: Record) -> bytes:
    """The record as a line of `metrics.jsonl`."""
    return json.dumps(record, allow_nan=False).encode() + b"\n"


def number(value: float) -> float | str:
    """A float, or its name where JSON has no such number."""
    if math.isnan(value):
        return "NaN"
    return value if math.isfinite(value) else ("Infinity" if value > 0 else "-Infinity")


def _value(
    tensors: Iterator[tuple[int, np.ndarray]], value_type: types.Type, save: SaveTensor
) -> Any:
    if isinstance(value_type, types.StructType):
        fields = [(name, _value(tensors, field, save)) for name, field in value_type.items()]
        if all(name is None for name, _ in fields):
            return [value for _, value in fields]
        return {name or str(index): value for index, (name, value) in enumerate(fields)}
    index, tensor = next(tensors)
    array = np.asarray(tensor)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.size <= _MAX_INLINE_VALUES:
        return _plain(array.tolist())
    arrays = _strings(array) if array.dtype == object else {"file": array}
    return {key: save(index, _npy(part)) for key, part in arrays.items()}


def _strings(array: np.ndarray) -> dict[str, np.ndarray]:
    """NumPy pads each string to the longest, and takes zeros at the end of one for padding."""
    strings = array.ravel().tolist()
    lengths = np.fromiter(map(len, strings), np.int64)
    is_compact = lengths.max() <= _MAX_PADDING * (lengths.mean() + lengths.itemsize)
    if is_compact and not any(string.endswith(b"\0") for string in strings):
        return {"file": array.astype(np.bytes_)}
    joined = np.frombuffer(b"".join(strings), np.uint8)
    return {"file": joined, "ends": lengths.cumsum().reshape(array.shape)}


def _npy(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return number(value)
    if isinstance(value, complex):
        return {"real": number(value.real), "imag": number(value.imag)}
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return value
