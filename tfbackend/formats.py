"""The name and version that each stored format carries, and the check of both on reading."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tfbackend import errors, storage

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Format:
    """One kind of thing that we store.

    Attributes:
        noun: What messages call it, such as "run".
        version: The version that this release writes, and the newest that it reads.
    """

    noun: str
    version: int

    @property
    def name(self) -> str:
        """The value of the key `format` in its files."""
        return f"tfbackend {self.noun}"

    def check_version(self, path: storage.Path, found: int) -> None:
        """Raises `InputError` if what is at `path` is too new to read."""
        if found > self.version:
            raise errors.InputError(
                f"The {self.noun} {path} has format version {found}, and this release reads up to "
                f"version {self.version}. Upgrade tfbackend."
            )

    def write_json(self, folder: str, file_name: str, fields: Mapping[str, Any]) -> None:
        """Writes `fields` as a JSON object, after the format's name and version."""
        text = json.dumps({"format": self.name, "version": self.version, **fields}, indent=2)
        storage.write_bytes(storage.join(folder, file_name), f"{text}\n".encode(), durable=True)

    def read_json(self, folder: str, file_name: str, parse: Callable[..., _T], advice: str) -> _T:
        """Calls `parse` with the fields that `write_json` wrote. `advice` is for a damaged file."""
        path = storage.join(folder, file_name)
        try:
            fields = json.loads(storage.read_bytes(path))
            if fields.pop("format") != self.name:
                raise ValueError("it is of another format")
            self.check_version(folder, fields.pop("version"))
            return parse(**fields)
        except errors.InputError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise errors.DamageError(
                f"{path} is damaged, or is not tfbackend's ({error!r}). {advice}"
            ) from error
