"""How many bytes a value takes: judged from its type, or counted in the value itself."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfbackend.graphs import columns
from tfbackend.language import dtypes, leaves, types

_PYTHON_SCALAR_BYTES = 8


class Size(NamedTuple):
    """A number of bytes. Unless it is exact, it leaves out leaves whose size varies."""

    bytes: int
    is_exact: bool


def of_type(value_type: types.Type) -> Size:
    """The size of a type's values. Strings, sequences and unknown shapes make it inexact."""
    sizes = [_leaf_bytes(leaf) for leaf in leaves.leaf_types(value_type)]
    return Size(sum(size or 0 for size in sizes), None not in sizes)


def of_value(value: Any) -> int:
    """About how many bytes are in an array, a string, a column or a nest of these."""
    if isinstance(value, str | bytes):
        return len(value)
    if hasattr(value, "nbytes"):
        has_strings = getattr(value, "dtype", None) == "O" and hasattr(value, "flat")
        return value.nbytes + (sum(map(operator.length_hint, value.flat)) if has_strings else 0)
    if isinstance(value, columns.Packed):
        value = vars(value)
    if isinstance(value, Mapping | Sequence):
        return sum(map(of_value, value.values() if isinstance(value, Mapping) else value))
    return _PYTHON_SCALAR_BYTES


def _leaf_bytes(leaf: types.Type) -> int | None:
    if not isinstance(leaf, types.TensorType) or leaf.dtype == dtypes.STRING:
        return None
    count = dtypes.num_elements_in_shape(leaf.shape)
    return None if count is None else count * leaf.dtype.itemsize
