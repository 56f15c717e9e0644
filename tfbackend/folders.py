"""Writes folders of ours, and refuses to write into a folder that holds anything else."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence

from tfbackend import drafts, errors, storage
from tfbackend.formats import Format


def check_ours(
    path: storage.Path, stored: Format, foreign_names: Callable[[], Sequence[str]]
) -> None:
    """Raises `InputError` unless a folder of that format may be written at `path`.

    `foreign_names` lists what the folder holds that we did not write.
    """
    if not os.fspath(path):
        problem = f"The path for the {stored.noun} is empty"
    elif storage.is_file(path):
        problem = f"{path} is a file, and a {stored.name} is a folder"
    elif foreign := foreign_names():
        problem = (
            f"{path} holds {foreign[0]}, which is no part of a {stored.name}, "
            "so it is left as it is"
        )
    else:
        return
    raise errors.InputError(f"{problem}. Name a new or empty folder.")


@dataclasses.dataclass(frozen=True)
class FolderKind:
    """A kind of folder that is written whole, and how to recognise one.

    Attributes:
        format: Its format, whose name the text of `marker` holds in quotes.
        files: Matches the name of every file that such a folder may hold.
        marker: The file that is written first, so that even a half-written folder is known.
        seal: The file that is written last, without which readers refuse the folder.
    """

    format: Format
    files: re.Pattern[str]
    marker: str
    seal: str

    def check_replaceable(self, path: storage.Path) -> None:
        """Raises `InputError` unless `path` is new, empty, or holds nothing but what we wrote."""
        check_ours(path, self.format, lambda: self._foreign_names(path))

    @contextlib.contextmanager
    def writing(self, path: storage.Path) -> Iterator[str]:
        """Yields an empty local folder, whose files replace those at `path` if all goes well."""
        self.check_replaceable(path)
        is_new, is_local = not storage.exists(path), storage.is_local(path)
        # A draft inside the folder is on the same disk, so publishing it needs no space.
        parent = os.fspath(path) if is_local else tempfile.gettempdir()
        try:
            os.makedirs(parent, exist_ok=True)
            with drafts.folder_in(parent) as draft:
                yield draft
                # Two writers take turns, so that the folder is wholly the later one's.
                with drafts.locked(parent) if is_local else contextlib.nullcontext():
                    try:
                        self._publish(draft, path)
                    except BaseException:
                        if is_new:
                            _delete_published(path)
                        raise
        except BaseException as error:
            if is_new and is_local:
                with contextlib.suppress(OSError):
                    os.rmdir(path)  # Unless another writer has put something there.
            if isinstance(error, OSError) and not isinstance(error, ConnectionError):
                raise errors.InputError(f"Cannot write {path}: {error}") from None
            raise

    @contextlib.contextmanager
    def on_disk(self, path: storage.Path) -> Iterator[str]:
        """Yields the folder itself or, if it is in a bucket, a local copy of its files."""
        if storage.is_local(path):
            yield os.fspath(path)
            return
        with tempfile.TemporaryDirectory() as folder:
            for name in filter(self.files.fullmatch, storage.file_sizes(path)):
                storage.copy_file(storage.join(path, name), storage.join(folder, name))
            yield folder

    def _foreign_names(self, path: storage.Path) -> list[str]:
        names = _published(storage.file_sizes(path))
        foreign = [name for name in names if not self.files.fullmatch(name)]
        # The listing does not enter a link to a folder, but a write would.
        foreign += [n for n in storage.list_names(path) if os.path.islink(storage.join(path, n))]
        return foreign if foreign or self._has_marker(path) else names

    def _has_marker(self, path: storage.Path) -> bool:
        marker = storage.join(path, self.marker)
        quoted_name = f'"{self.format.name}"'.encode()
        return storage.is_file(marker) and quoted_name in storage.read_bytes(marker)

    def _publish(self, draft: str, path: storage.Path) -> None:
        names = storage.file_sizes(draft)
        storage.delete(storage.join(path, self.seal))
        for old in _published(storage.file_sizes(path)):
            if old not in names:
                storage.delete(storage.join(path, old))
        for name in sorted(names, key=lambda name: (name != self.marker, name == self.seal)):
            source, target = storage.join(draft, name), storage.join(path, name)
            if storage.is_local(path):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(source, target)
            else:
                storage.copy_file(source, target)


def _published(names: Iterable[str]) -> list[str]:
    return [name for name in names if not name.startswith(drafts.FOLDER_PREFIX)]


def _delete_published(path: storage.Path) -> None:
    with contextlib.suppress(OSError):
        for name in _published(storage.list_names(path)):
            storage.delete(storage.join(path, name))
