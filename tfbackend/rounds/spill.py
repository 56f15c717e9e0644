"""Values on their way from one step to the next: inside the element if small, else in a file."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Sequence
from typing import Any

from tfbackend import storage
from tfbackend.graphs import sizes
from tfbackend.rounds import npz

# The most that travels inside an element. A runner may keep every element until its job ends.
ELEMENT_BYTES = 256 << 10


@dataclasses.dataclass(frozen=True)
class Spillable:
    """A list of arrays or columns, or the path of a file that holds it."""

    contents: list[Any] | str
    size: int

    @classmethod
    def of(cls, values: Sequence[npz.Value], folder: str, limit: float) -> Spillable:
        """Wraps `values`, in a new file under `folder` if they take over `limit` bytes."""
        size = sizes.of_value(values)
        if size <= max(limit, 0):
            return cls(list(values), size)
        # A step may run twice at once, so no two attempts share a name.
        path = storage.join(folder, f"{uuid.uuid4().hex}.npz")
        storage.write_bytes(path, npz.dumps(values))
        return cls(path, size)

    def open(self) -> list[Any]:
        """The values, read from their file if they were spilled."""
        if isinstance(self.contents, str):
            return npz.loads(storage.read_bytes(self.contents))
        return self.contents


def folder_for(scratch: str, round_number: int) -> str:
    """The folder of one round's spilled values."""
    return storage.join(scratch, f"{round_number:06d}")
