"""Writing a folder of ours, without harm to a folder that is someone else's."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Iterator

from tfbackend import errors, storage

_DRAFT_PREFIX = ".tfbackend-draft-"


@dataclasses.dataclass(frozen=True)
class FolderKind:
    """A kind of folder that we write, and how to know one again.

    Attributes:
        name: What messages call it. The text of `marker` holds it in quotes.
        files: Matches the name of every file that such a folder may hold.
        marker: The file that is written first, so that even a half-written folder is known.
        seal: The file that is written last, without which readers refuse the folder.
    """

    name: str
    files: re.Pattern[str]
    marker: str
    seal: str

    def check_replaceable(self, path: storage.Path) -> None:
        """Raises `InputError` unless `path` is new, empty, or holds nothing but what we wrote."""
        if not os.fspath(path):
            raise errors.InputError(f"The path for the {self.name} is empty. Name a new folder.")
        if storage.is_file(path):
            raise errors.InputError(
                f"{path} is a file, and a {self.name} is a folder. Name a new or empty folder."
            )
        names = [name for name in storage.file_sizes(path) if not name.startswith(_DRAFT_PREFIX)]
        foreign = [name for name in names if not self.files.fullmatch(name)]
        # The listing does not enter a link to a folder, but a write would.
        foreign += [n for n in storage.list_names(path) if os.path.islink(storage.join(path, n))]
        if names and not (foreign or self._has_marker(path)):
            foreign = names
        if foreign:
            raise errors.InputError(
                f"{path} holds {foreign[0]}, which is no part of a {self.name}, so it is left "
                "as it is. Name a new or empty folder."
            )

    @contextlib.contextmanager
    def writing(self, path: storage.Path) -> Iterator[str]:
        """Yields an empty local folder, whose files replace those at `path` if all goes well."""
        self.check_replaceable(path)
        is_new, is_local = not storage.exists(path), storage.is_local(path)
        try:
            if is_local:
                os.makedirs(path, exist_ok=True)
            # A draft inside the folder is on the same disk, so publishing it needs no space.
            parent = os.fspath(path) if is_local else None
            with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=parent) as draft:
                yield draft
                self._publish(draft, path)
        except BaseException as error:
            if is_new:
                with contextlib.suppress(OSError):
                    storage.delete(path)
            if isinstance(error, OSError):
                raise errors.InputError(f"Cannot write {path}: {error}") from None
            raise

    def _has_marker(self, path: storage.Path) -> bool:
        marker = storage.join(path, self.marker)
        return storage.is_file(marker) and f'"{self.name}"'.encode() in storage.read_bytes(marker)

    def _publish(self, draft: str, path: storage.Path) -> None:
        names = storage.file_sizes(draft)
        storage.delete(storage.join(path, self.seal))
        for old in storage.file_sizes(path):
            if old not in names and not old.startswith(os.path.basename(draft)):
                storage.delete(storage.join(path, old))
        for name in sorted(names, key=lambda name: (name != self.marker, name == self.seal)):
            source, target = storage.join(draft, name), storage.join(path, name)
            if storage.is_local(path):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(source, target)
            else:
                storage.copy_file(source, target)
