"""`run.json`: the version of a run's format, and what every launch of the run must agree on."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from tfbackend import errors, storage
from tfbackend.beam_pipelines import run_folder
from tfbackend.data.options import DataOptions

FORMAT = "tfbackend run"
VERSION = 1

# The data options that change what a program sees of a given store.
_READING_OPTIONS = ("columns", "batch_size", "fill_empty", "decimal_mark")


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a run was started with.

    Attributes:
        seed: The seed, if any.
        clients_per_round: The cohort's size, or None for every client.
        initial_state: The run whose last state this one began with, if any.
        reading: The data options by which rows become clients' values.
        data: The store's path at the start.
        data_fingerprint: The hash of its contents.
        population: How many clients it has.
    """

    seed: int | None
    clients_per_round: int | None
    initial_state: str | None
    reading: dict[str, Any]
    data: str
    data_fingerprint: str
    population: int

    def write(self, folder: run_folder.RunFolder) -> None:
        contents = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}
        text = json.dumps(contents, indent=2) + "\n"
        storage.write_bytes(folder.file(run_folder.SETTINGS), text.encode(), durable=True)

    @classmethod
    def read(cls, folder: run_folder.RunFolder) -> Settings:
        """Raises `InputError` unless the folder holds a run that this release can read."""
        if not folder.is_run():
            raise errors.InputError(
                f"{folder.path} holds no run. Name the folder that `tfbackend run` had as --out."
            )
        path = folder.file(run_folder.SETTINGS)
        try:
            contents = json.loads(storage.read_bytes(path))
            is_ours, is_newer = contents["format"] == FORMAT, contents["version"] > VERSION
            if is_ours and not is_newer:
                return cls(*(contents[field.name] for field in dataclasses.fields(cls)))
        except (ValueError, KeyError, TypeError):
            is_ours = False
        if is_ours:
            raise errors.InputError(
                f"The run {folder.path} has format version {contents['version']}, and this "
                f"release reads up to {VERSION}. Upgrade tfbackend."
            )
        raise run_folder.DamageError(f"{path} is damaged, or is not tfbackend's.")


def reading_options(options: DataOptions) -> dict[str, Any]:
    """The value of `Settings.reading` for those options."""
    fields = options.to_json()
    return {name: fields[name] for name in _READING_OPTIONS}
