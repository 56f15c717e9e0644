"""`store.json`: what a store holds. It is written last, so a folder without it is no store."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import google_crc32c

from tfbackend import errors, storage
from tfbackend.formats import Format

FILE_NAME = "store.json"
FORMAT = Format("client store", version=2)

# Each partitioning writes a new folder, so the store that it replaces stays whole until the end.
FOLDER_NAME = re.compile(r"rows-[0-9a-f]{12}")
CLIENT_INDEX = "clients.arrow"
BLOCK_INDEX = "blocks.arrow"
SCHEMA = "schema.arrow"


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
      doubtful_header: The names in its header, if that could as well be a row of data.
      is_sheet: Whether it is a spreadsheet, in which text such as `#REF!` is a failed formula.
    """

    path: str
    unit: str
    comma_columns: Sequence[str] = ()
    doubtful_header: Sequence[str] = ()
    is_sheet: bool = False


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
      checksums: The CRC-32C of each index and of the schema, by file. Version 1 has none.
      missing: As `fill_empty`.
      options: All the options with which its tables were read, if it was made from tables.
    """

    folder: str
    fingerprint: str
    inputs: str | None
    client_column: str | None
    fill_empty: Sequence[str]
    decimal_mark: str | None
    notes: Sequence[str]
    sources: Sequence[Source]
    checksums: Mapping[str, int] | None = None
    missing: Sequence[str] = ()
    options: Mapping[str, Any] | None = None

    @property
    def version(self) -> int:
        return 1 if self.checksums is None else FORMAT.version

    def write(self, store: str) -> None:
        """Commits the store."""
        fields = dataclasses.asdict(self)
        if self.checksums is None:
            del fields["checksums"], fields["missing"], fields["options"]
            for source in fields["sources"]:
                del source["doubtful_header"], source["is_sheet"]
        else:
            fields["checksum"] = _checksum(fields)
        dataclasses.replace(FORMAT, version=self.version).write_json(store, FILE_NAME, fields)

    @classmethod
    def read(cls, store: str) -> Manifest:
        """Reads a store's manifest, or says why the folder is none that this release can use."""
        if not is_store(store):
            raise errors.InputError(
                f"{store} is not a client store: it has no {FILE_NAME}. "
                "Make one with `tfbackend partition`."
            )
        advice = "Partition the tables into a new folder."
        try:
            return FORMAT.read_json(store, FILE_NAME, cls._parse, advice)
        except errors.DamageError:
            raise
        except errors.InputError as too_new:  # No checksum can vouch for the version.
            raise errors.InputError(
                f"{too_new} If no newer release wrote it, {storage.join(store, FILE_NAME)} is "
                "damaged."
            ) from None

    @classmethod
    def _parse(cls, checksum: int | None = None, **fields: Any) -> Manifest:
        if not FOLDER_NAME.fullmatch(fields["folder"]):
            raise ValueError("it names a folder outside the store")
        if checksum != (_checksum(fields) if "checksums" in fields else None):
            raise ValueError("its checksum does not match")
        sources = [Source(**source) for source in fields.pop("sources")]
        return cls(sources=sources, **fields)


def _checksum(fields: Mapping[str, Any]) -> int:
    return google_crc32c.value(json.dumps(fields, sort_keys=True).encode())


def is_store(path: storage.Path) -> bool:
    """Whether a folder holds a store's manifest."""
    return storage.is_file(storage.join(path, FILE_NAME))
