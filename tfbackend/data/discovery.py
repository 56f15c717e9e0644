"""Finds the tables that a user's paths, globs and folders name."""

from __future__ import annotations

import glob
import os
import re
import urllib.parse
from collections.abc import Collection, Iterator, Sequence

from tfbackend import errors, storage
from tfbackend.data import file_clients, manifest, names, own_folders
from tfbackend.data.readers.read_context import TableFile

_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?|sqlite3?)\b", re.IGNORECASE)
# A folder may hold one of these beside the CSV file that was saved from it.
_ORIGINAL_NAME = re.compile(r"\.(xls[xm]?|ods|feather|arrows?|ipc)\b", re.IGNORECASE)
# Beside other tables, this is more often their description than one of them.
_JSON_NAME = re.compile(r"\.json\b", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(patterns: Sequence[storage.Path], notes: list[str]) -> list[TableFile]:
    """Lists the files that paths, globs and folders name, once each and in the order given."""
    files: dict[str, tuple[str, int, dict[str, str | None]]] = {}
    for pattern in map(str, patterns):
        for name, size, constants in _expand(pattern, notes):
            folder, base = os.path.split(storage.absolute(name))
            files.setdefault(storage.join(storage.resolved(folder), base), (name, size, constants))
    # Links to a file that is not listed all count: a cache may keep equal tables as one file.
    kept = [files[at] for at in files if (real := storage.resolved(at)) == at or real not in files]
    return [TableFile(i, storage.absolute(file[0]), *file) for i, file in enumerate(kept)]


def is_named_as_table(path: storage.Path) -> bool:
    """Whether a file has the extension of a table, perhaps with more after it."""
    name = storage.basename(path)
    return any(pattern.search(name) for pattern in (_TABLE_NAME, _ORIGINAL_NAME, _JSON_NAME))


def _expand(pattern: str, notes: list[str]) -> Iterator[tuple[str, int, dict[str, str | None]]]:
    if storage.is_file(pattern):
        yield pattern, storage.size(pattern), {}
    elif storage.is_folder(pattern):
        for name, size in _tables_in(pattern, notes).items():
            yield storage.join(pattern, name), size, _constants(name)
    else:
        for path in sorted(_tables_matching(pattern, notes), key=names.natural_order):
            yield path, storage.size(path), {}


def _tables_matching(pattern: str, notes: list[str]) -> list[str]:
    matched = storage.match(pattern)
    if not matched and storage.is_local(pattern):  # Brackets may be part of a folder's name.
        matched = storage.match(pattern.replace("[", glob.escape("[")))
    if not matched:
        raise errors.InputError(f"There is no file or folder {pattern}. Check the path.")
    root = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    paths = {path[len(root) :].lstrip(os.sep + "/").replace(os.sep, "/"): path for path in matched}
    # What marks a folder as ours need not match the glob itself.
    tops = {name.partition("/")[0] for name in paths if "/" in name}
    files = [
        f"{top}/{name}" for top in tops for name in storage.file_sizes(storage.join(root, top))
    ]
    ours = own_folders.among(root, files)
    return [paths[name] for name in _outside(ours, paths, pattern, notes)]


def _outside(ours: list[str], files: Collection[str], where: str, notes: list[str]) -> list[str]:
    """The files that lie in none of our own folders."""
    prefixes = tuple(f"{folder}/" for folder in ours)
    kept = [name for name in files if not name.startswith(prefixes)]
    if len(kept) < len(files):
        notes.append(f"{where}: skipped {names.listed(ours)}, which tfbackend wrote.")
        if not kept:
            raise errors.InputError(
                f"{notes[-1]} That leaves no table. To read such a file as one, give its full name."
            )
    return kept


def _tables_in(folder: str, notes: list[str]) -> dict[str, int]:
    """Lists the files with a table's extension, or all if none has one. It skips hidden files."""
    if manifest.is_store(folder):
        raise errors.InputError(f"{folder} is a client store already. Give it alone as --data.")
    sizes = storage.file_sizes(folder)
    visible = [
        name
        for name in sorted(sizes, key=names.natural_order)
        if not any(part.startswith((".", "_", "~$")) for part in name.split("/"))
    ]
    visible = _outside(own_folders.among(folder, visible), visible, folder, notes)
    tables = _named_as_tables(visible) or visible
    if not tables:
        raise errors.InputError(f"The folder {folder} has no files. Check the path.")
    others = sorted(set(visible) - set(tables))
    if unnamed := [name for name in others if not is_named_as_table(name)]:
        notes.append(f"{folder}: skipped {names.listed(unnamed)}, which are not named as tables.")
    if doubtful := list(filter(is_named_as_table, others)):
        notes.append(
            f"{folder}: skipped {names.listed(doubtful)}, which may copy or describe the other "
            "tables. To read them too, give their names or a glob."
        )
    return {name: sizes[name] for name in tables}


def _named_as_tables(files: list[str]) -> list[str]:
    def named(pattern: re.Pattern[str]) -> set[str]:
        return {name for name in files if pattern.search(storage.basename(name))}

    plain = named(_TABLE_NAME)
    stems = set(map(file_clients.stem, plain))
    originals = {name for name in named(_ORIGINAL_NAME) if file_clients.stem(name) not in stems}
    chosen = plain | originals or named(_JSON_NAME)
    return [name for name in files if name in chosen]


def _constants(name: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        key.strip(): None if value in ("", _HIVE_NULL) else urllib.parse.unquote(value)
        for key, equals, value in pairs
        if equals
    }
