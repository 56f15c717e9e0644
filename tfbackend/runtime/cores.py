"""Shares work among this process's cores."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

_T = TypeVar("_T")


def balanced_runs(weights: np.ndarray, count: int) -> list[slice]:
    """Cuts items into at most `count` consecutive runs, none empty, of about equal weight."""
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


def in_parallel(jobs: Sequence[Callable[[], _T]]) -> list[_T]:
    """The jobs' results. The first job runs in this thread, and the earliest error is raised."""
    others = [_threads().submit(job) for job in jobs[1:]]
    try:
        return [jobs[0](), *(future.result() for future in others)]
    finally:
        for future in others:
            future.cancel()


@functools.cache
def _threads() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(core_count(), "tfbackend")
