"""Where a table of results may be written, and the scratch folder beside it."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import pathlib
import uuid
from collections.abc import Iterator, Sequence

from tfbackend import drafts, errors, storage
from tfbackend.data import discovery, manifest, sorting, store_builder
from tfbackend.data.readers.read_context import TableFile


def find_tables(
    patterns: Sequence[storage.Path], out: str, training_sources: Sequence[str], notes: list[str]
) -> list[TableFile]:
    """The files to read, with large Parquet in parts. Refuses an `out` that is among the data."""
    for store in filter(manifest.is_store, patterns):
        raise errors.InputError(
            f"{store} is a client store, whose rows are no longer in a table's order. Give the "
            "tables themselves as --data."
        )
    files = discovery.find(patterns, notes)
    check_apart(out, patterns, [*(file.path for file in files), *training_sources])
    return store_builder.divided(files, sorting.PART_BYTES)


def check_apart(
    out: storage.Path, patterns: Sequence[storage.Path], files: Sequence[str], flag: str = "--out"
) -> None:
    """Refuses an `out` that is one of the files, or that one of the patterns would find."""
    for path in files:
        if storage.resolved(path) == storage.resolved(out):
            raise errors.InputError(
                f"{flag} would replace {path}, which is data. Choose another {flag}."
            )
    for pattern in patterns:
        if _would_find(pattern, os.fspath(out)):
            raise errors.InputError(
                f"{flag} lies among the tables of {pattern}, and would be read as one of them the "
                f"next time. Put {flag} elsewhere."
            )


@contextlib.contextmanager
def scratch_beside(out: str) -> Iterator[str]:
    """A folder that workers can reach if they can write `out`. It is removed afterwards."""
    if storage.is_local(out):
        os.makedirs(os.path.dirname(out), exist_ok=True)
        with drafts.folder_in(os.path.dirname(out)) as folder:
            yield folder
        return
    folder = f"{out.rpartition('/')[0]}/{drafts.FOLDER_PREFIX}{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        storage.delete(folder)


def _would_find(pattern: storage.Path, path: str) -> bool:
    """Whether a folder or a glob takes in a file that is not there yet."""
    wanted, target = (pathlib.PurePath(storage.resolved(each)) for each in (pattern, path))
    if target.is_relative_to(wanted):
        return not any(name.startswith((".", "_")) for name in target.relative_to(wanted).parts)
    parts = list(wanted.parts)
    if "**" in parts:  # It stands for any number of folders.
        at = parts.index("**")
        parts[at : at + 1] = ["*"] * (len(target.parts) - len(parts) + 1)
    return len(parts) == len(target.parts) and all(map(fnmatch.fnmatch, target.parts, parts))
