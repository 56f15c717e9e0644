"""`store.json`: what a store holds. It is written last, so a folder without it is no store."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Sequence

from tfbackend import errors, storage

FILE_NAME = "store.json"
FORMAT = "tfbackend client store"
VERSION = 1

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
        fields = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        text = json.dumps(fields, indent=1) + "\n"
        storage.write_bytes(storage.join(store, FILE_NAME), text.encode(), durable=True)

    @classmethod
    def read(cls, store: str) -> Manifest:
        """Reads a store's manifest, or says why the folder is none that this release can use."""
        path = storage.join(store, FILE_NAME)
        if not is_store(store):
            raise errors.InputError(
                f"{store} is not a client store: it has no {FILE_NAME}. "
                "Make one with `tfbackend partition`."
            )
        try:
            fields = json.loads(storage.read_bytes(path))
            if fields.pop("format") != FORMAT:
                raise ValueError("it is of another format")
            version = fields.pop("version")
            if version <= VERSION:
                fields["sources"] = [Source(**source) for source in fields["sources"]]
                if not FOLDER_NAME.fullmatch(fields["folder"]):
                    raise ValueError("it names a folder outside the store")
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise errors.InputError(
                f"{path} is damaged, or not ours ({error!r}). "
                "Partition the tables into a new folder."
            ) from error
        raise errors.InputError(
            f"The store {store} has format version {version}, and this release reads up to "
            f"version {VERSION}. Upgrade tfbackend, or partition the tables into a new folder."
        )


def is_store(path: storage.Path) -> bool:
    """Whether a folder holds a store's manifest."""
    return storage.is_file(storage.join(path, FILE_NAME))
