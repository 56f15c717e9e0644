"""Results as the JSON in which they were recorded, and how two of them differ."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tests.conformance.support import fields

RTOL, ATOL = 1e-4, 1e-6


def normalise(tff: Any, value: Any) -> Any:
    """Returns `value` as JSON data; the key "$" names the dtype or the container."""
    if isinstance(value, tf.RaggedTensor):
        return {"$": f"ragged {value.dtype.name}", "data": normalise(tff, value.to_list())}
    if isinstance(value, tf.SparseTensor):
        parts = {k: normalise(tff, getattr(value, k)) for k in ("indices", "values", "dense_shape")}
        return {"$": "sparse", **parts}
    if isinstance(value, tf.data.Dataset):
        return [normalise(tff, element) for element in value]
    if isinstance(value, (tf.Tensor, tf.Variable)):
        return normalise(tff, value.numpy())
    if isinstance(value, bytes):
        return {"$": "bytes", "data": value.decode("latin-1")}
    if isinstance(value, (np.ndarray, np.generic)):
        data = normalise(tff, value.tolist())
        if value.dtype.kind in "OSU":  # TensorFlow and NumPy disagree on string dtypes.
            return {"$": f"string{list(value.shape)}", "data": data} if value.shape else data
        return {"$": f"{value.dtype.name}{list(value.shape)}", "data": data}
    if isinstance(value, complex):
        return {"$": "complex", "data": normalise(tff, [value.real, value.imag])}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "data": repr(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if type(value) is list:
        return [normalise(tff, element) for element in value]
    items = fields(tff, value)
    if items is None:
        raise TypeError(f"cannot normalise a {type(value).__name__}")
    named = {f"#{i}" if k is None else str(k): normalise(tff, v) for i, (k, v) in enumerate(items)}
    return {"$": type(value).__name__, **named}


def brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 240 else text[:237] + "..."


def differences(want: Any, got: Any, path: str = "result") -> Iterator[str]:
    """Yields one line for each place where `got` departs from `want`."""
    if type(want) is not type(got):
        yield f"{path}: expected {brief(want)}, got {brief(got)}"
    elif isinstance(want, dict):
        if want["$"] != got["$"]:
            yield f"{path}: expected {brief(want)}, got {brief(got)}"
        elif list(want) != list(got):
            yield f"{path}: expected fields {list(want)[1:]}, got {list(got)[1:]}"
        else:
            for key in want:
                yield from differences(want[key], got[key], f"{path}.{key}")
    elif isinstance(want, list) and len(want) == len(got):
        for index, (left, right) in enumerate(zip(want, got, strict=True)):
            yield from differences(left, right, f"{path}[{index}]")
    elif not (
        abs(got - want) <= ATOL + RTOL * abs(want) if isinstance(want, float) else want == got
    ):
        yield f"{path}: expected {brief(want)}, got {brief(got)}"
