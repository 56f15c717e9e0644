"""The types that every reader takes and returns, and the limits on their sizes."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfbackend import errors
from tfbackend.data import names
from tfbackend.data.manifest import Source
from tfbackend.data.options import DataOptions

MAX_ROW_BYTES = 64 << 20

# About how much of a file a reader holds at a time.
CHUNK_BYTES = 8 << 20
_SMALL_CHUNK_BYTES = 1 << 20

# The column for the ids, in a format that names its own clients.
OWN_CLIENT_COLUMN = "client_id"


@dataclasses.dataclass(frozen=True)
class TableFile:
    """A file to read, or a part of one.

    Attributes:
      number: Its position among all the files.
      path: Where a worker finds it.
      name: What messages call it.
      size: The bytes to read.
      constants: Columns given by its folders, as in `user=ann/part-0.parquet`.
      row_groups: The part of a large Parquet file to read.
      modified: When it was last written, as it was listed.
    """

    number: int
    path: str
    name: str
    size: int
    constants: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    row_groups: list[int] | None = None
    modified: float = 0.0


@dataclasses.dataclass
class ReadContext:
    """The file and options that a reader is given, and the notes that it collects.

    Attributes:
      notes: What was skipped or inferred, for the user to see.
      empty_clients: Clients that the file lists but has no rows for.
      as_given: Whether the rows are to be written out again. Then a typed file's columns stay as
        they are, a CSV row of empty cells is kept, and a table with no rows gives an empty chunk.
    """

    file: TableFile
    options: DataOptions
    notes: list[str] = dataclasses.field(default_factory=list)
    empty_clients: list[str] = dataclasses.field(default_factory=list)
    as_given: bool = False

    @property
    def chunk_bytes(self) -> int:
        """Only a store gains from large chunks."""
        return min(CHUNK_BYTES, _SMALL_CHUNK_BYTES) if self.as_given else CHUNK_BYTES

    def note(self, text: str) -> None:
        note = f"{self.file.name}: {text}"
        if note not in self.notes[-10:]:  # Each chunk may find the same.
            self.notes.append(note)

    def add_empty_clients(self, ids: Iterable[str]) -> None:
        """Keeps clients that have no rows, if the file's own clients are the ones in use."""
        options = self.options
        grouped_by = names.fold(options.client_column or OWN_CLIENT_COLUMN)
        if (
            options.split is None
            and not options.client_from_file
            and grouped_by == OWN_CLIENT_COLUMN
        ):
            self.empty_clients += ids

    def error(self, problem: str, number: int | None = None, unit: str = "line") -> Exception:
        place = "" if number is None else f", {unit} {number}"
        return errors.InputError(f"{self.file.name}{place}: {problem}")

    def too_large(self, number: int, unit: str = "line", advice: str = "") -> Exception:
        limit = f"{MAX_ROW_BYTES >> 20} MiB"
        problem = f"the row is over the limit of {limit}. Divide it into several rows. {advice}"
        return self.error(problem.rstrip(), number, unit)

    def batch(self, columns: Iterable[tuple[str, pa.Array]]) -> pa.RecordBatch:
        """Makes a batch of named columns. Two with the same name are an error."""
        pairs = list(columns)
        name, count = next(iter(collections.Counter(n for n, _ in pairs).most_common(1)), ("", 0))
        if count > 1:
            raise self.error(f"{count} columns are named {names.quoted(name)}. Rename all but one.")
        return pa.record_batch(dict(pairs))


class Chunk(NamedTuple):
    """Consecutive rows of a file.

    Attributes:
      rows: Their columns, in which an empty cell is null.
      numbers: Each row's number in the file, from 1, in the source's unit.
      source: The file.
      typed_by_hand: Whether it is text that people edit, so that stray spaces mean nothing.
      client_column: The column with the ids, in a format that has one.
    """

    rows: pa.RecordBatch
    numbers: np.ndarray
    source: Source
    typed_by_hand: bool = False
    client_column: str | None = None
