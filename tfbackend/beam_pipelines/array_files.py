"""Lists of arrays and columns as `.npz` bytes, with nothing pickled.

NumPy cannot store bytes objects or bfloat16 by itself. So each file holds a `layout`, in JSON, that
says how its numbered arrays make up the values.
"""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbackend.graphs.columns import Column, Sequences, splits_of
from tfbackend.language.arrays import to_host
from tfbackend.language.dtypes import BFLOAT16

Value = np.ndarray | Column | Sequences


def dumps(values: Sequence[Value]) -> bytes:
    """The contents of a file that holds `values`. Equal values give equal bytes."""
    arrays: list[np.ndarray] = []
    layout = json.dumps([_lay_out(value, arrays) for value in values]).encode()
    stream = io.BytesIO()
    np.savez(stream, *arrays, layout=np.frombuffer(layout, np.uint8))
    return stream.getvalue()


def loads(data: bytes) -> list[Any]:
    """The inverse of `dumps`."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return [_restore(entry, arrays) for entry in json.loads(arrays["layout"].tobytes())]


def size_of(value: Value | None) -> int:
    """About how many bytes a value takes."""
    if value is None:
        return 0
    if isinstance(value, Sequences):
        return value.offsets.nbytes + sum(map(size_of, value.columns))
    if isinstance(value, Column):
        return size_of(value.values) + size_of(value.splits) + size_of(value.shapes)
    array = np.asarray(value)
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def _lay_out(value: Value | None, arrays: list[np.ndarray]) -> Any:
    def add(array: np.ndarray) -> str:
        arrays.append(array)
        return f"arr_{len(arrays) - 1}"

    if value is None:
        return None
    if isinstance(value, Sequences):
        columns = [_lay_out(column, arrays) for column in value.columns]
        return {"sequences": [_lay_out(value.offsets, arrays), *columns]}
    if isinstance(value, Column):
        parts = (value.values, value.splits, value.shapes)
        return {"column": [_lay_out(part, arrays) for part in parts]}
    array = to_host(value)
    if array.dtype == object:
        lengths = np.array([len(text) for text in array.flat], np.int64).reshape(array.shape)
        return {"strings": [add(lengths), add(np.frombuffer(b"".join(array.flat), np.uint8))]}
    if array.dtype == BFLOAT16:
        return {"bfloat16": add(array.view(np.uint16))}
    return {"array": add(array)}


def _restore(entry: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if entry is None:
        return None
    [(kind, parts)] = entry.items()
    if kind == "sequences":
        offsets, *columns = (_restore(part, arrays) for part in parts)
        return Sequences(offsets, tuple(columns))
    if kind == "column":
        return Column(*(_restore(part, arrays) for part in parts))
    if kind == "strings":
        lengths, text = arrays[parts[0]], arrays[parts[1]].tobytes()
        bounds = itertools.pairwise(splits_of(lengths.ravel()).tolist())
        return np.array([text[start:stop] for start, stop in bounds], object).reshape(lengths.shape)
    if kind == "bfloat16":
        return arrays[parts].view(BFLOAT16)
    return arrays[parts]
