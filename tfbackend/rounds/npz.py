"""Lists of arrays and columns as `.npz` bytes, with nothing pickled.

NumPy cannot store bytes objects or bfloat16 by itself. So each file holds a `layout`, in JSON, that
says how its numbered arrays make up the values.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfbackend.graphs.columns import Column, Sequences
from tfbackend.language.arrays import aligned, join_strings, split_strings, to_host
from tfbackend.language.dtypes import BFLOAT16

Value = np.ndarray | Column | Sequences


def dumps(values: Sequence[Value]) -> bytes:
    """The contents of a file that holds `values`. Equal values give equal bytes."""
    return b"".join(pieces(values))


def pieces(values: Sequence[Value | None]) -> list[Any]:
    """`dumps` in pieces, the large ones of which are the arrays' own memory."""
    arrays: list[np.ndarray] = []
    layout = json.dumps([_lay_out(value, arrays) for value in values]).encode()
    named = {"layout": np.frombuffer(layout, np.uint8)}
    named |= {f"arr_{index}": array for index, array in enumerate(arrays)}
    stream: Any = _Pieces()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in named.items():
            header = np.lib.format.header_data_from_array_1_0(array)
            flat = array.ravel("F" if header["fortran_order"] else "C")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                member.write(flat.view(np.uint8).data)
    return list(stream.by_offset.values())


class _Pieces(io.RawIOBase):
    """Keeps what is written, with no copy. A zip file seeks only to write a whole header again."""

    def __init__(self) -> None:
        self.by_offset: dict[int, Any] = {}
        self._offset = 0

    def write(self, data: Any) -> int:
        if len(data):
            self.by_offset[self._offset] = data
        self._offset += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (self._offset if whence == io.SEEK_CUR else 0)
        return self._offset


def loads(data: bytes) -> list[Any]:
    """The inverse of `dumps`."""
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return [_restore(entry, arrays) for entry in json.loads(arrays["layout"].tobytes())]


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
        lengths, data = join_strings(array.ravel().tolist())
        shaped_lengths = np.array(lengths, np.int64).reshape(array.shape)
        return {"strings": [add(shaped_lengths), add(np.frombuffer(data, np.uint8))]}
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
        lengths, data = arrays[parts[0]], arrays[parts[1]].tobytes()
        strings = split_strings(lengths.ravel().tolist(), data)
        return np.array(strings, object).reshape(lengths.shape)
    if kind == "bfloat16":
        return aligned(arrays[parts]).view(BFLOAT16)
    return aligned(arrays[parts])
