"""Program state managers: numbered snapshots from which a program can go on."""

import abc
import operator
import os
import re
from typing import Any, Generic, TypeVar

from tfbackend import storage
from tfbackend.program import state_file, waiting
from tfbackend.program.references import materialize_value

_State = TypeVar("_State")


class ProgramStateExistsError(Exception):
    """A version of the state has been saved before."""

    def __init__(self, *, version: int, path: str) -> None:
        super().__init__(
            f"Version {version} of the program state is already at {path}. Save under a later "
            "version, or into another folder."
        )


class ProgramStateNotFoundError(Exception):
    """A version of the state was never saved, or has been removed."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"There is no version {version} of the program state. get_versions() lists them."
        )


class ProgramStateManager(abc.ABC, Generic[_State]):
    """Saves and loads versions of a program's state."""

    @abc.abstractmethod
    async def get_versions(self) -> list[int] | None:
        """Returns the saved versions in rising order, or None if there are none."""

    @abc.abstractmethod
    async def load(self, version: int, structure: _State) -> _State:
        """Returns a version in the containers of `structure`, or raises that it is not found."""

    @abc.abstractmethod
    async def save(self, program_state: _State, version: int) -> None:
        """Saves a new version, or raises `ProgramStateExistsError`."""

    async def load_latest(self, structure: _State) -> tuple[_State | None, int]:
        """Returns the latest state and its version, or `(None, 0)` if there is none."""
        vanished: set[int] = set()  # Another process may remove one as it saves the next.
        while versions := set(await self.get_versions() or ()) - vanished:
            try:
                return await self.load(max(versions), structure), max(versions)
            except ProgramStateNotFoundError:
                vanished.add(max(versions))
        return None, 0


class FileProgramStateManager(ProgramStateManager[Any]):
    """Keeps each version in a file of its own, which appears whole or not at all.

    A state is any structure of arrays, tensors, numbers, text, bytes, None and references to
    values. An object with `to_bytes()` and a class method `from_bytes(data)` saves itself. Nothing
    is pickled. Of a `DatasetDataSourceIterator` only the position is saved, and the datasets come
    from the iterator in the `structure` that `load` is given.

    Args:
      root_dir: The folder, on the local disk or in a bucket.
      prefix: A file's name is this and then its version.
      keep_total: The most versions to keep; 0 or less for no limit. The latest always stays.
      keep_first: Whether the first version stays too.
      keep_every_k: Of the others, only multiples of this stay.
    """

    def __init__(
        self,
        root_dir: storage.Path,
        prefix: str = "program_state_",
        keep_total: int = 5,
        keep_first: bool = True,
        keep_every_k: int = 1,
    ) -> None:
        self._root = os.fsdecode(root_dir)
        if not self._root:
            raise ValueError("root_dir must not be empty. For the working directory, pass '.'.")
        if "/" in prefix or os.sep in prefix:
            raise ValueError(f"prefix is part of a file's name, not a path; got {prefix!r}.")
        if operator.index(keep_every_k) < 1:
            raise ValueError(f"keep_every_k must be at least 1; got {keep_every_k}.")
        if storage.is_local(self._root):
            os.makedirs(self._root, exist_ok=True)
        self._prefix = prefix
        self._keep_total = operator.index(keep_total)
        self._keep_first = keep_first
        self._keep_every_k = keep_every_k
        self._turns = waiting.Turns()

    async def get_versions(self) -> list[int] | None:
        return self._versions() or None

    async def load(self, version: int, structure: Any) -> Any:
        path = self._path(version)
        structure = await materialize_value(structure)
        async with self._turns.next():
            if not storage.exists(path):
                raise ProgramStateNotFoundError(version)
            return state_file.read(path, structure)

    async def save(self, program_state: Any, version: int) -> None:
        version = operator.index(version)
        leaves = state_file.snapshot(program_state)
        async with self._turns.next():
            await waiting.in_thread(self._write, await materialize_value(leaves), version)

    async def remove_all(self) -> None:
        """Deletes every version, the latest last, and nothing else in the folder."""
        async with self._turns.next():
            for version in self._versions():
                storage.delete(self._path(version))

    def _write(self, leaves: state_file.Snapshot, version: int) -> None:
        path = self._path(version)
        if storage.exists(path):
            raise ProgramStateExistsError(version=version, path=path)
        state_file.write(path, leaves)
        versions = self._versions()
        for unwanted in set(versions) - self._worth_keeping(versions):
            storage.delete(self._path(unwanted))

    def _path(self, version: int) -> str:
        return storage.join(self._root, f"{self._prefix}{operator.index(version)}")

    def _versions(self) -> list[int]:
        pattern = re.compile(re.escape(self._prefix) + "(0|-?[1-9][0-9]*)")
        matches = map(pattern.fullmatch, storage.list_names(self._root))
        return sorted(int(match[1]) for match in matches if match)

    def _worth_keeping(self, versions: list[int]) -> set[int]:
        kept = {versions[0], versions[-1]} if self._keep_first else {versions[-1]}
        for version in reversed(versions):
            has_room = self._keep_total <= 0 or len(kept) < self._keep_total
            if has_room and version % self._keep_every_k == 0:
                kept.add(version)
        return kept
