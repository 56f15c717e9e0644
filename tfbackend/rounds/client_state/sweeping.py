"""Deletes the files of the clients' state that no kept snapshot refers to."""

from __future__ import annotations

import re
from collections.abc import Collection

from tfbackend import errors, storage
from tfbackend.data import fetching
from tfbackend.rounds.client_state import index, value_files

_NAME = re.compile(r"\d{6,}-[0-9a-f]{32}-(\d+\.bin|[0-9a-f]{8}\.arrow)")


class Sweeper:
    """Sweeps one folder. It remembers what the kept indexes refer to, so each is read once.

    `spared` are indexes that every `delete_before` keeps.
    """

    def __init__(self, folder: str, spared: Collection[str] = ()) -> None:
        self._folder, self._spared = folder, spared
        self._referred: dict[str, list[str]] = {}

    def delete_after(self, number: int) -> None:
        """Deletes all that later rounds wrote."""
        self._delete([name for name in self._names() if value_files.round_of(name) > number])

    def delete_before(self, number: int, kept_indexes: Collection[str]) -> None:
        """Deletes what earlier rounds wrote, but for those indexes and their records.

        The files of round `number` stay, since another attempt may yet commit it with them.
        """
        names = set(self._names())
        kept = names & {*kept_indexes, *self._spared}
        try:
            self._referred = {name: self._files(name) for name in kept}
        except errors.DamageError:
            return  # If that index is restored from a copy, it will need its records.
        unused = names.difference(self._referred, *self._referred.values())
        self._delete([name for name in unused if value_files.round_of(name) < number])

    def _files(self, name: str) -> list[str]:
        return self._referred.get(name) or index.load(storage.join(self._folder, name)).files

    def _names(self) -> list[str]:
        return list(filter(_NAME.fullmatch, storage.list_names(self._folder)))

    def _delete(self, names: list[str]) -> None:
        # Indexes go first, so that none is left to name a file that has gone.
        for suffix in (".arrow", ".bin"):
            paths = [storage.join(self._folder, name) for name in names if name.endswith(suffix)]
            list(fetching.each(storage.delete, paths, self._folder))
