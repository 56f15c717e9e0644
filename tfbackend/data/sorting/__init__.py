"""Sorting rows by client through files, in steps that any runner can spread over its workers.

1. `runs.write`, for each share of the tasks: sort rows into runs, and merge those on a local disk.
2. `parts.plan`, once: cut the range of ids into parts of about equal size, and share them out.
3. `parts.write`, for each share of the parts: fetch its range of every run, and write its parts.

Every share of the parts may need a piece of every run. Both kinds of share grow as the square root
of the data, so the pieces keep their size, and a row passes through a bucket's scratch files once.

Only descriptions of files pass between the steps. Each may be repeated, and writes the same bytes.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Sequence
from typing import TypeVar

from tfbackend import drafts, storage

_T = TypeVar("_T")

# The size of a task, of a run before it is merged, and of a part. A worker holds a few times this.
PART_BYTES = 64 << 20
# The most runs or parts that a worker keeps on its disk.
MAX_SPOOLED = 64

# A piece costs little on a disk, so there the work is spread more widely.
_MIN_LOCAL_SHARES = 64


def shares(items: Sequence[_T], folder: str) -> list[Sequence[_T]]:
    """Cuts a store's tasks, or its parts, into the stretches that one worker does at a time."""
    count = max(math.ceil(2 * math.sqrt(len(items))), math.ceil(len(items) / MAX_SPOOLED))
    count = min(len(items), max(count, _MIN_LOCAL_SHARES if storage.is_local(folder) else 0))
    starts = [number * len(items) // count for number in range(count)]
    return [items[start:stop] for start, stop in itertools.pairwise([*starts, len(items)])]


def scratch(folder: str, *names: str) -> str:
    """Returns a path for temporary files, which the finished store does not keep."""
    return storage.join(folder, "scratch", *names)


def spool(folder: str) -> contextlib.AbstractContextManager[str]:
    """A local folder for one attempt at a step. It lies in the store, if that is on a disk."""
    parent = scratch(folder) if storage.is_local(folder) else tempfile.gettempdir()
    os.makedirs(parent, exist_ok=True)
    return drafts.folder_in(parent)
