"""`run.json`: the version of a run's format, and what every launch of the run must agree on."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfbackend import errors
from tfbackend.data.options import DataOptions
from tfbackend.formats import Format
from tfbackend.runs import directory

FORMAT = Format("run", version=1)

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

    def write(self, folder: directory.RunFolder) -> None:
        FORMAT.write_json(folder.path, directory.SETTINGS, dataclasses.asdict(self))

    @classmethod
    def read(cls, folder: directory.RunFolder) -> Settings:
        """Raises `InputError` unless the folder holds a run that this release can read."""
        if not folder.is_run():
            raise errors.InputError(
                f"{folder.path} holds no run. Name the folder that `tfbackend run` had as --out."
            )
        advice = "Restore it from a copy, or choose another --out."
        return FORMAT.read_json(folder.path, directory.SETTINGS, cls, advice)


def reading_options(options: DataOptions) -> dict[str, Any]:
    """The value of `Settings.reading` for those options."""
    fields = options.to_json()
    return {name: fields[name] for name in _READING_OPTIONS}
