"""Asks a bucket for many things at once, since each request waits tens of milliseconds."""

from __future__ import annotations

import collections
import concurrent.futures
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tfbackend import storage

_T = TypeVar("_T")
_R = TypeVar("_R")

_THREADS = 16
# What one thread fetches at a time, unless a single range is larger.
_BATCH_BYTES = 8 << 20
_BATCH_REQUESTS = 32
# Past so many requests, reading across a small gap costs less than one more.
_MANY_REQUESTS = 128
_GAP_BYTES = 64 << 10


class Range(NamedTuple):
    """Some consecutive bytes of a file."""

    path: str
    start: int
    size: int


def each(function: Callable[[_T], _R], items: Sequence[_T], where: storage.Path) -> Iterator[_R]:
    """As `map`, for a function that uses the files at `where`. In a bucket, it runs ahead."""
    if storage.is_local(where) or len(items) < 2:
        yield from map(function, items)
        return
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        submitted = (pool.submit(function, item) for item in items)
        pending = collections.deque(itertools.islice(submitted, _THREADS))
        while pending:
            yield pending.popleft().result()
            pending.extend(itertools.islice(submitted, 1))


def any_remote(paths: Iterable[str]) -> str:
    """For files in several places, the `where` of `each`: one that is in a bucket, if any is."""
    return next((path for path in paths if not storage.is_local(path)), "")


def ranges(wanted: Sequence[Range]) -> Iterator[memoryview]:
    """The bytes of each range, which come out short if the file ends before them.

    Give the ranges of a file together and in order, so that neighbours can share a request.
    """
    if wanted:
        for fetched in each(_fetch, _batches(_requests(wanted)), wanted[0].path):
            yield from fetched


def _requests(wanted: Sequence[Range]) -> list[list[Range]]:
    """Groups the ranges that touch. If that leaves many groups, the nearest are joined too."""
    gaps = [
        after.start - before.start - before.size if after.path == before.path else math.inf
        for before, after in itertools.pairwise(wanted)
    ]
    widest = sorted(gaps)[-_MANY_REQUESTS] if len(gaps) >= _MANY_REQUESTS else 0
    bridged = max(0, min(widest, _GAP_BYTES))
    requests = [[wanted[0]]]
    for gap, after in zip(gaps, wanted[1:], strict=True):
        if 0 <= gap <= bridged and after.start + after.size - requests[-1][0].start <= _BATCH_BYTES:
            requests[-1].append(after)
        else:
            requests.append([after])
    return requests


def _batches(requests: list[list[Range]]) -> list[list[list[Range]]]:
    """Shares requests out among the threads. Each batch opens one file, which is a request too."""
    batches: list[list[list[Range]]] = []
    path, size = None, 0
    for request in requests:
        span = _span(request)
        is_full = size + span.size > _BATCH_BYTES
        if span.path != path or is_full or len(batches[-1]) == _BATCH_REQUESTS:
            batches.append([])
            path, size = span.path, 0
        batches[-1].append(request)
        size += span.size
    return batches


def _fetch(batch: list[list[Range]]) -> list[memoryview]:
    spans = list(map(_span, batch))
    fetched = storage.read_ranges(spans[0].path, [(span.start, span.size) for span in spans])
    return [
        memoryview(data)[start - span.start :][:size]
        for request, span, data in zip(batch, spans, fetched, strict=True)
        for _, start, size in request
    ]


def _span(request: list[Range]) -> Range:
    (path, start, _), last = request[0], request[-1]
    return Range(path, start, last.start + last.size - start)
