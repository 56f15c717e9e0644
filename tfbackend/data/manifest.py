"""`store.json`: what a store holds. It is written last, so a folder without it is no store."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from tfbackend import errors, storage
from tfbackend.formats import Format

FILE_NAME = "store.json"
FORMAT = Format("client store", version=1)

# Each partitioning writes a new folder, so the store that it replaces stays whole until the end.
FOLDER_NAME = re.compile(r"rows-[0-9a-f]{12}")
CLIENT_INDEX = "clients.arrow"
BLOCK_INDEX = "blocks.arrow"


def part_name(number: int) -> str:
    """The file of a store's part."""
    return f"part-{number:05}.arrow"


@dataclasses.dataclass(frozen=True)
class Source:
    """A file that rows came from.

    Attributes:
      path: As the user gave it.
      unit: What its rows are counted in: lines, rows or records.
      comma_columns: The folded names of the columns that it shows to have a decimal comma.
    """

    path: str
    unit: str
    comma_columns: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A store's description.

    Attributes:
      folder: The subfolder with the indexes and the parts.
      fingerprint: A hash of the client ids and the cells.
      inputs: A hash of the tables' names, sizes and times, and of how they were read.
      client_column: The name that the ids had in the tables.
      fill_empty: The option of that name when the store was made; a default for its readers.
      decimal_mark: Likewise.
      notes: What was skipped or inferred while reading.
    """

    folder: str
    fingerprint: str
    inputs: str | None
    client_column: str | None
    fill_empty: Sequence[str]
    decimal_mark: str | None
    notes: Sequence[str]
    sources: Sequence[Source]

    def write(self, store: str) -> None:
        """Commits the store."""
        FORMAT.write_json(store, FILE_NAME, dataclasses.asdict(self))

    @classmethod
    def read(cls, store: str) -> Manifest:
        """Reads a store's manifest, or says why the folder is none that this release can use."""
        if not is_store(store):
            raise errors.InputError(
                f"{store} is not a client store: it has no {FILE_NAME}. "
                "Make one with `tfbackend partition`."
            )
        advice = "Partition the tables into a new folder."
        return FORMAT.read_json(store, FILE_NAME, cls._parse, advice)

    @classmethod
    def _parse(cls, folder: str, sources: list[dict[str, Any]], **fields: Any) -> Manifest:
        if not FOLDER_NAME.fullmatch(folder):
            raise ValueError("it names a folder outside the store")
        return cls(folder, sources=[Source(**source) for source in sources], **fields)


def is_store(path: storage.Path) -> bool:
    """Whether a folder holds a store's manifest."""
    return storage.is_file(storage.join(path, FILE_NAME))
