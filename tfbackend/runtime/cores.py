"""Counts this process's cores, and cuts work into even shares for them."""

from __future__ import annotations

import itertools
import os

import numpy as np


def balanced_slices(weights: np.ndarray, count: int) -> list[slice]:
    """Cuts items into at most `count` consecutive slices, none empty, of about equal weight."""
    if not len(weights):
        return []
    ends = np.cumsum(weights)
    middles = ends - weights / 2
    cuts = np.searchsorted(middles, np.arange(1, count) * ends[-1] / count).tolist()
    bounds = sorted({0, *cuts, len(weights)})
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
