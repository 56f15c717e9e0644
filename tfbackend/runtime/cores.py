"""Counts this process's cores, cuts work into even shares for them, and runs those."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import os
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

_T = TypeVar("_T")
_THIS_THREAD = threading.local()
_MAX_SLICES = 2**53  # The largest count that a float holds.
# Threads start only as they are needed. A share must not wait for one: it may be called by another
# share, as from a dataset's generator, or a server's abandoned calls may never give theirs back.
_MAX_THREADS = 2**16


def balanced_slices(weights: np.ndarray, count: int) -> list[slice]:
    """Cuts items into at most `count` consecutive slices, none empty, of about equal weight."""
    if not len(weights):
        return []
    ends = np.cumsum(weights)
    middles = ends - weights / 2
    count = min(count, _MAX_SLICES)
    shares = np.minimum(np.floor(middles * count / (ends[-1] or 1)), count - 1)
    bounds = [0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), len(weights)]
    return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def balanced_shares(weights: np.ndarray, count: int) -> list[list[int]]:
    """Deals items out to at most `count` shares, none empty, the heaviest first. Each is sorted."""
    shares: list[list[int]] = [[] for _ in range(min(count, len(weights)))]
    loads = np.zeros(len(shares))
    for item in np.argsort(-weights, kind="stable").tolist():
        shares[lightest := int(loads.argmin())].append(item)
        loads[lightest] += weights[item]
    return sorted(map(sorted, shares))


def on_threads(function: Callable[[int], _T], count: int) -> list[_T]:
    """Calls `function` on each number below `count`. Raises the first error."""
    if count == 1:
        return [function(0)]
    futures = [_threads(2 * count > core_count()).submit(function, n) for n in range(count)]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def has_one_core() -> bool:
    """Whether this is one of so many threads that an op would find no idle core to help it."""
    return getattr(_THIS_THREAD, "has_one_core", False)


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _threads(with_one_core: bool) -> concurrent.futures.ThreadPoolExecutor:
    def start() -> None:
        _THIS_THREAD.has_one_core = with_one_core

    return concurrent.futures.ThreadPoolExecutor(_MAX_THREADS, "tfbackend", start)
