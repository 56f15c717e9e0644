"""Converts a round's state and output between flat arrays and Python values, with no TensorFlow."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfbackend.language import arrays, leaves, types

Leaves = list[np.ndarray]


def to_value(tensors: Leaves, value_type: types.Type | None) -> Any:
    """The Python value with copies of those leaves. With no state, type and value are None."""
    if value_type is None:
        return None
    return leaves.pack_value([arrays.from_array(np.array(t)) for t in tensors], value_type)


def to_leaves(value: Any, value_type: types.Type | None) -> Leaves:
    """The inverse of `to_value`. A value that does not fit is refused, with its path."""
    if value_type is None:
        return []
    leaf_types: list[Any] = leaves.leaf_types(value_type)
    parts = leaves.flatten_value(value, value_type)
    return list(map(arrays.to_array, parts, leaf_types, leaves.leaf_paths(value_type)))
