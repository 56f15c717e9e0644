"""Recognises runs, stores, packages and exports, so that their files are not read as tables."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

from tfbackend import storage

# Anyone's file may have one of these names, so it must also name a format of ours.
_DESCRIPTION = re.compile(r"(.+)/(?:(?:run|store|manifest)\.json|assets\.extra/structure\.json)")
_FORMAT = re.compile(rb'"format": *"tfbackend ')
_HEAD_BYTES = 1 << 20

# What a run or a store holds before it has its description: a mark, a lease or a writer's permit.
_EARLY_SIGN = re.compile(
    r"(.+)/(?:tfbackend-is-creating-this-run"
    r"|leases/[^/]+\+\d+\+\d+\+[0-9a-f]{32}"
    r"|rows-[0-9a-f]{12}\.writing)"
)


def among(root: str, files: Iterable[str]) -> list[str]:
    """The outermost folders of ours below `root`, given the files there. Names are relative."""
    matches = (_EARLY_SIGN.fullmatch(name) or _as_description(root, name) for name in files)
    found = {match[1] for match in matches if match}
    prefixes = tuple(f"{folder}/" for folder in found)
    return sorted(folder for folder in found if not folder.startswith(prefixes))


def _as_description(root: str, name: str) -> re.Match[str] | None:
    if match := _DESCRIPTION.fullmatch(name):
        # If an unreadable file is wanted as a table, its reader will report it.
        with (
            contextlib.suppress(FileNotFoundError, PermissionError),
            storage.open_read(storage.join(root, name)) as stream,
        ):
            if _FORMAT.search(stream.read(_HEAD_BYTES)):
                return match
    return None
