"""Refuses Delta, Hudi and Iceberg tables, which pass for folders of Parquet files.

Such a table keeps the files that its log has replaced, so reading them all would repeat rows and
bring deleted ones back.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator

from tfbackend import errors, storage

# For each kind, the folder of its log and the files there.
_LOGS = {
    "a Delta": ("_delta_log", r".+"),
    "a Hudi": (".hoodie", r".+"),
    "an Iceberg": ("metadata", r"[^/]+\.metadata\.json(\.gz)?"),
}


def refuse(root: str, listed: Collection[str], chosen: Collection[str]) -> None:
    """Raises `InputError` if a chosen file is part of such a table.

    `chosen` and `listed`, the files that are known to lie under `root`, are relative to it.
    """
    parquet = [name for name in chosen if name.lower().endswith(".parquet")]
    if not parquet:
        return
    for kind, (log, files) in _LOGS.items():
        pattern = re.compile(rf"(.+/){re.escape(log)}/{files}")
        inner = {match[1] for match in map(pattern.fullmatch, listed) if match}
        tables = [
            storage.join(root, p[:-1]) for p in inner if any(n.startswith(p) for n in parquet)
        ]
        for folder in _possible_tables(root):
            if any(re.fullmatch(files, n) for n in storage.list_names(storage.join(folder, log))):
                tables.append(folder)
        if tables:
            raise errors.InputError(
                f"{min(tables)} is {kind} table, whose Parquet files also hold deleted and "
                "replaced rows. Write its current rows as plain Parquet files, and give those."
            )


def _possible_tables(root: str) -> Iterator[str]:
    """The folder itself, and those of which it may be a partition or Iceberg's `data`."""
    folder = storage.absolute(root)
    yield folder
    while re.fullmatch(r".+=.*|data", storage.basename(folder)):
        folder = os.path.dirname(folder)
        if folder.endswith(":"):  # That was a bucket's name.
            return
        yield folder
