"""Whether two results are the same: integers and strings exactly, floats to a relative 1e-4."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbackend.language import arrays

_RELATIVE = 1e-4
_RELATIVE_FOR_16_BITS = 2e-2
# Rounding leaves errors in proportion to a tensor's largest values, also on those near zero.
_OF_LARGEST = 0.1
_SMALLEST_SCALE = 0.1


class Difference(NamedTuple):
    """The first leaf that differs, and the values that it has on each side, as text."""

    leaf: int
    expected: str
    found: str


def first_difference(
    expected: Sequence[Any], found: Sequence[Any], skipped: Sequence[bool]
) -> Difference | None:
    """Compares two lists of tensors, but for those that are `skipped`."""
    for leaf, (left, right, skip) in enumerate(zip(expected, found, skipped, strict=True)):
        if not skip and (texts := _compare(arrays.to_host(left), arrays.to_host(right))):
            return Difference(leaf, *texts)
    return None


def _compare(expected: np.ndarray, found: np.ndarray) -> tuple[str, str] | None:
    if expected.shape != found.shape:
        return f"shape {list(expected.shape)}", f"shape {list(found.shape)}"
    same = _close(expected, found) if expected.dtype.kind in "fcV" else expected == found
    if np.all(same):
        return None
    index = np.unravel_index(np.argmin(same), expected.shape)
    where = f" at {list(map(int, index))}" if index else ""
    return f"{expected[index]!s:.80}{where}", f"{found[index]!s:.80}"


def _close(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    relative = _RELATIVE_FOR_16_BITS if expected.dtype.itemsize < 4 else _RELATIVE
    if expected.dtype.itemsize < 4:
        expected, found = expected.astype(np.float32), found.astype(np.float32)
    scale = np.max(np.abs(expected), initial=_SMALLEST_SCALE, where=np.isfinite(expected))
    return np.isclose(found, expected, relative, relative * _OF_LARGEST * scale, equal_nan=True)
