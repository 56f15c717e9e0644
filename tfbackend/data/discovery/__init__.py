"""Finds the tables that a user's paths, globs and folders name."""

from __future__ import annotations

import glob
import os
import re
import urllib.parse
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfbackend import errors, storage
from tfbackend.data import fetching, file_clients, manifest, names
from tfbackend.data.discovery import logged_tables, own_folders
from tfbackend.data.readers.read_context import TableFile

_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?|sqlite3?)\b", re.IGNORECASE)
# A folder may hold one of these beside the CSV file that was saved from it.
_ORIGINAL_NAME = re.compile(r"\.(xls[xm]?|ods|feather|arrows?|ipc)\b", re.IGNORECASE)
# Beside other tables, this is more often their description than one of them.
_JSON_NAME = re.compile(r"\.json\b", re.IGNORECASE)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class _Found(NamedTuple):
    name: str
    stat: storage.FileStat
    constants: dict[str, str | None]


def find(patterns: Sequence[storage.Path], notes: list[str]) -> list[TableFile]:
    """Lists the files that paths, globs and folders name, once each and in the order given."""
    texts = list(map(str, patterns))
    stats = list(fetching.each(storage.stat, texts, fetching.any_remote(texts)))
    files: dict[str, _Found] = {}
    for pattern, stat in zip(texts, stats, strict=True):
        for file in _expand(pattern, stat, notes):
            folder, base = os.path.split(storage.absolute(file.name))
            files.setdefault(storage.join(storage.resolved(folder), base), file)
    # Links to a file that is not listed all count: a cache may keep equal tables as one file.
    kept = [files[at] for at in files if (real := storage.resolved(at)) == at or real not in files]
    return [
        TableFile(n, storage.absolute(name), name, stat.size, constants, modified=stat.modified)
        for n, (name, stat, constants) in enumerate(kept)
    ]


def is_named_as_table(path: storage.Path) -> bool:
    """Whether a file has the extension of a table, perhaps with more after it."""
    name = storage.basename(path)
    return any(pattern.search(name) for pattern in (_TABLE_NAME, _ORIGINAL_NAME, _JSON_NAME))


def _expand(pattern: str, stat: storage.FileStat | None, notes: list[str]) -> list[_Found]:
    # In a bucket, some tools mark a folder with an empty object of the same name.
    if stat and (stat.size or not storage.list_names(pattern)):
        return [_Found(pattern, stat, {})]
    if stat or storage.is_folder(pattern):
        tables = _tables_in(pattern, notes).items()
        return [_Found(storage.join(pattern, n), stat, _constants(n)) for n, stat in tables]
    matched = _tables_matching(pattern, notes)
    return [_Found(path, matched[path], {}) for path in sorted(matched, key=names.natural_order)]


def _tables_matching(pattern: str, notes: list[str]) -> dict[str, storage.FileStat]:
    matched = storage.match_stats(pattern)
    if not matched and "[" in pattern:  # Brackets may be part of a folder's name.
        matched = storage.match_stats(pattern.replace("[", glob.escape("[")))
    if not matched:
        raise errors.InputError(f"There is no file or folder {pattern}. Check the path.")
    root = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    paths = {path[len(root) :].lstrip(os.sep + "/").replace(os.sep, "/"): path for path in matched}
    # What marks a folder as ours need not match the glob itself.
    files = _files_under(root, {name.partition("/")[0] for name in paths if "/" in name})
    kept = _outside(own_folders.among(root, files), paths, pattern, notes)
    logged_tables.refuse(root, files, kept)
    return {paths[name]: matched[paths[name]] for name in kept}


def _files_under(root: str, tops: set[str]) -> list[str]:
    """The files in those folders of `root`. One listing of a bucket is quicker than many."""
    if tops and not storage.is_local(root):
        return [name for name in storage.file_stats(root) if name.partition("/")[0] in tops]
    return [f"{top}/{name}" for top in tops for name in storage.file_stats(storage.join(root, top))]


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


def _tables_in(folder: str, notes: list[str]) -> dict[str, storage.FileStat]:
    """Lists the files with a table's extension, or all if none has one. It skips hidden files."""
    if manifest.is_store(folder):
        raise errors.InputError(f"{folder} is a client store already. Give it alone as --data.")
    stats = storage.file_stats(folder)
    visible = [
        name
        for name in sorted(stats, key=names.natural_order)
        if not any(part.startswith((".", "_", "~$")) for part in name.split("/"))
    ]
    visible = _outside(own_folders.among(folder, visible), visible, folder, notes)
    tables = _named_as_tables(visible) or visible
    if not tables:
        raise errors.InputError(f"The folder {folder} has no files. Check the path.")
    logged_tables.refuse(folder, stats, tables)
    others = sorted(set(visible) - set(tables))
    if unnamed := [name for name in others if not is_named_as_table(name)]:
        why = "are not named as tables" if len(unnamed) > 1 else "is not named as a table"
        notes.append(f"{folder}: skipped {names.listed(unnamed)}, which {why}.")
    if doubtful := list(filter(is_named_as_table, others)):
        notes.append(
            f"{folder}: skipped {names.listed(doubtful)}, which may copy or describe the other "
            "tables. To read them too, give their names or a glob."
        )
    return {name: stats[name] for name in tables}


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
