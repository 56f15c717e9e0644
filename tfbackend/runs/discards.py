"""`discarded/`: an empty file for each attempt at a round whose files were written, and undone.

Someone may have read them, so each such attempt counts toward epsilon.
"""

from __future__ import annotations

import itertools
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from tfbackend import storage
from tfbackend.runs import directory

FOLDERS_BY_ROUND = (directory.MARKERS, directory.CHECKPOINTS, directory.OUTPUTS)

_TWIN = "-twin"
_VALUES = re.compile(r"\w+/\d+-[0-9a-f]{8}\.npz")  # An attempt's checkpoint, or its output.


class Discard(NamedTuple):
    """One such attempt. A twin left its values beside those of another attempt."""

    round: int
    is_twin: bool = False


def noted(folder: directory.RunFolder) -> list[Discard]:
    """The attempts that have been undone."""
    notes = folder.numbered_files(directory.DISCARDED).items()
    return [Discard(number, name.endswith(_TWIN)) for number, names in notes for name in names]


def leftovers(
    folder: directory.RunFolder, commits: Sequence[directory.Commit]
) -> list[tuple[Discard, list[str]]]:
    """Those still to be undone if `commits` stand, each with its files, newest first."""
    listed = [folder.numbered_files(name) for name in FOLDERS_BY_ROUND]
    found = []
    for number in sorted(set().union(*listed) - {0}, reverse=True):
        files = [each.get(number, []) for each in listed]
        values = [[name for name in names if _VALUES.fullmatch(name)] for names in files]
        commit = commits[number] if number < len(commits) else None
        if commit is None:
            others = [names[1:] for names in values]
            first = [
                name for names in files for name in names if not any(name in o for o in others)
            ]
            found.append((Discard(number), first))
        else:
            # Where the marker's own file is gone, another may be all that is left of the round.
            own = {commit.checkpoint, commit.output}
            others = [sorted(set(names) - own) if own & set(names) else [] for names in values]
        for names in itertools.zip_longest(*others):
            found.append((Discard(number, is_twin=True), list(filter(None, names))))
    return found


def undo(folder: directory.RunFolder, attempt: Discard, names: Sequence[str]) -> None:
    """Notes an attempt, and then deletes its files. A crash may count it twice, but never less."""
    paths = [folder.file(name) for name in names]
    tag = zlib.crc32(repr([names, [storage.modified(path) for path in paths]]).encode())
    note = f"{attempt.round:06d}-{tag:08x}{_TWIN * attempt.is_twin}"
    storage.write_bytes(folder.file(directory.DISCARDED, note), b"", durable=True)
    for path in paths:
        storage.delete(path)
