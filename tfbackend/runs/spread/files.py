"""The spreads that a run keeps for its report. No round needs them, so a bad file counts as none.

outputs/000007-CRC-spread.json    that of the run's own evaluation after round 7
evaluated.json                    the result of the last `tfbackend evaluate`
"""

from __future__ import annotations

import json
import zlib
from typing import Any

from tfbackend import storage
from tfbackend.runs import directory, metrics_log
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.spread.summary import Spread

EVALUATED = "evaluated.json"
_SUFFIX = "-spread.json"


def write_for_round(folder: RunFolder, number: int, spread: Spread) -> None:
    """Call it before the round is committed. The file goes when the round is undone."""
    folder.write_file(directory.OUTPUTS, number, _SUFFIX, metrics_log.to_line(spread))


def read_for_round(folder: RunFolder, number: int) -> Spread | None:
    for name in folder.numbered_files(directory.OUTPUTS).get(number, ()):
        if name.endswith(_SUFFIX):
            data = storage.read_bytes(folder.file(name))
            if name.endswith(f"-{zlib.crc32(data):08x}{_SUFFIX}"):
                return json.loads(data)
    return None


def write_evaluated(folder: RunFolder, result: dict[str, Any]) -> None:
    """Keeps the result of an evaluation, tied to the checkpoint that it is of."""
    contents = {"result": result, "checksum": _checksum(folder, result)}
    storage.write_bytes(folder.file(EVALUATED), metrics_log.to_line(contents))


def read_evaluated(folder: RunFolder) -> dict[str, Any] | None:
    """None if there is no such result, or if its round has been undone since."""
    try:
        contents = json.loads(storage.read_bytes(folder.file(EVALUATED)))
        result = contents["result"]
        return result if contents["checksum"] == _checksum(folder, result) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _checksum(folder: RunFolder, result: dict[str, Any]) -> str:
    commit = folder.read_commit(result["round"])
    return f"{zlib.crc32(json.dumps([result, commit and commit.checkpoint]).encode()):08x}"
