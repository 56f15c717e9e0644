"""`privacy.json`: what a run has spent, where its last line of metrics does not say it all.

That is so after a round was undone and before the next, and in a warm start with no round.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfbackend import storage
from tfbackend.formats import Format
from tfbackend.runs import directory, metrics_log

_FORMAT = Format("run privacy", version=1)


def record(
    folder: directory.RunFolder, records: Sequence[metrics_log.Record], privacy: metrics_log.Record
) -> None:
    """Stores `privacy`, unless it counts no more rounds than are known of already."""
    known = read(folder, records) or {"rounds_counted": 0}
    if privacy["rounds_counted"] > known["rounds_counted"]:
        _FORMAT.write_json(folder.path, directory.PRIVACY, {"privacy": privacy})


def read(
    folder: directory.RunFolder, records: Sequence[metrics_log.Record]
) -> metrics_log.Record | None:
    """That file's `privacy` or the last line's, whichever counts more rounds."""
    found = [records[-1].get("privacy")] if records else []
    if storage.is_file(folder.file(directory.PRIVACY)):
        advice = "Delete it, and repeat the run's command."
        found.append(
            _FORMAT.read_json(folder.path, directory.PRIVACY, lambda privacy: privacy, advice)
        )
    return max(filter(None, found), key=lambda each: each["rounds_counted"], default=None)
