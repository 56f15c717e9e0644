"""Values on their way from one step to the next: inside the element if small, else in a file."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Sequence
from typing import Any

from tfbackend import storage
from tfbackend.beam_pipelines import array_files

# The most that travels inside an element. A runner may keep every element until its job ends.
ELEMENT_BYTES = 256 << 10


@dataclasses.dataclass(frozen=True)
class Parcel:
    """A list of arrays or columns, or the path of a file that holds it."""

    contents: list[Any] | str
    size: int

    @classmethod
    def of(cls, values: Sequence[array_files.Value], folder: str, limit: float) -> Parcel:
        """Wraps `values`, in a new file under `folder` if they take over `limit` bytes."""
        size = sum(map(array_files.size_of, values))
        if size <= max(limit, 0):
            return cls(list(values), size)
        # A step may run twice at once, so no two attempts share a name.
        path = storage.join(folder, f"{uuid.uuid4().hex}.npz")
        storage.write_bytes(path, array_files.dumps(values))
        return cls(path, size)

    def open(self) -> list[Any]:
        """The values."""
        if isinstance(self.contents, str):
            return array_files.loads(storage.read_bytes(self.contents))
        return self.contents
