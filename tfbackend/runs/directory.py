"""The files of a run, and the commit of a round.

    run.json                      the format's version, and what the run was given
    launches/                     each launch's target, and how it ended
    package/                      the program
    description.json              facts about the program and how it ran; may be absent
    data/, data-2/                the store, unless the run was given one; that of new data
    evaluation/                   the store for --eval
    checkpoints/000007-CRC.npz    the state after round 7; round 0 is the initial state
                                  and alone holds the large leaves that are still the same
    clients/000007-*              the state at the clients that round 7 wrote, if there is any
    outputs/000007-CRC.npz        its output, with an .npy file for each large tensor
    rounds/000007.json            its marker: its line of metrics.jsonl, and its files' names
    discarded/                    an empty file for each attempt at a round that was undone
    privacy.json                  what it has spent, if that is more than its last line says
    leases/, scratch/             who is running it, and their temporary files
    metrics.jsonl                 the markers' lines

A round is committed when its marker is whole. The marker comes last and every file has a checksum,
so nothing depends on an append, a lock or an atomic write.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfbackend import errors, storage
from tfbackend.data import fetching
from tfbackend.rounds import npz
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.runs import metrics_log
from tfbackend.runs.baseline import Baseline

SETTINGS = "run.json"
PACKAGE = "package"
DESCRIPTION = "description.json"
DATA = "data"
EVALUATION = "evaluation"
CHECKPOINTS = "checkpoints"
CLIENTS = "clients"
OUTPUTS = "outputs"
MARKERS = "rounds"
DISCARDED = "discarded"
LEASES = "leases"
SCRATCH = "scratch"
METRICS = "metrics.jsonl"
PRIVACY = "privacy.json"
# Present from a run's first write until it has all that a resume needs.
UNFINISHED = "tfbackend-is-creating-this-run"

_NUMBERED = re.compile(r"(\d{6,})[-.]")


@dataclasses.dataclass(frozen=True)
class Commit:
    """A marker's contents. The names are None where only the line of metrics is left.

    Attributes:
        record: The round's line of metrics.
        checkpoint: The file with its state.
        output: The file with its output.
        baseline: The checkpoint of round 0, if that holds leaves which `checkpoint` lacks.
        clients: The indexes of the state at the clients.
        evaluated_on: A hash of the data and the program of its evaluation, if that is known.
    """

    record: metrics_log.Record
    checkpoint: str | None = None
    output: str | None = None
    baseline: str | None = None
    clients: Sequence[str] = ()
    evaluated_on: str | None = None

    @property
    def number(self) -> int:
        return self.record["round"]


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """Reads and writes a run's files. It holds no state, so workers and the driver share it."""

    path: str

    def file(self, *names: str) -> str:
        return storage.join(self.path, *names)

    def is_run(self) -> bool:
        return storage.is_file(self.file(SETTINGS)) and not storage.exists(self.file(UNFINISHED))

    def numbered_files(self, folder: str) -> dict[int, list[str]]:
        """The files of one of the folders above, by round, relative to the run."""
        files: dict[int, list[str]] = {}
        for name in storage.list_names(self.file(folder)):
            if match := _NUMBERED.match(name):
                files.setdefault(int(match[1]), []).append(f"{folder}/{name}")
        return files

    def write_file(self, folder: str, number: int, suffix: str, *pieces: bytes) -> str:
        """Stores a file under a name that holds its checksum, so no attempt spoils another's."""
        checksum = functools.reduce(lambda so_far, piece: zlib.crc32(piece, so_far), pieces, 0)
        name = f"{folder}/{number:06d}-{checksum:08x}{suffix}"
        self._write(name, *pieces)
        return name

    def read_state(self, commit: Commit) -> list[np.ndarray]:
        """The state after a round that has a checkpoint. Raises `DamageError`."""
        assert commit.checkpoint is not None
        state = self.read_tensors(commit.checkpoint)
        if commit.baseline is None:
            return state
        pairs = zip(state, self.read_tensors(commit.baseline), strict=True)
        return [first if leaf is None else leaf for leaf, first in pairs]

    def snapshot(self, commit: Commit) -> Snapshot:
        """The state at the clients after a round. Its files may have been pruned."""
        return Snapshot(self.file(CLIENTS), tuple(commit.clients))

    def read_tensors(self, name: str) -> list[np.ndarray]:
        """The values in one `.npz` file. Raises `DamageError`."""
        try:
            data = storage.read_bytes(self.file(name))
        except FileNotFoundError:
            raise errors.DamageError(f"{self.file(name)} is missing.") from None
        if not name.endswith(f"-{zlib.crc32(data):08x}.npz"):
            raise errors.DamageError(f"{self.file(name)} is damaged: its checksum does not match.")
        return npz.loads(data)

    def commit(
        self,
        record: metrics_log.Record,
        state: list[np.ndarray],
        output: list[np.ndarray] | None,
        clients: Snapshot | None = None,
        evaluated_on: str | None = None,
        write_marker: Callable[[str, bytes], None] | None = None,
    ) -> None:
        """Commits a round. Round 0 has no output. `write_marker` gets a path and its contents."""
        number = record["round"]
        names = self._write_state(number, state)
        if output is not None:
            names["output"] = self.write_file(OUTPUTS, number, ".npz", *npz.pieces(output))
        if clients is not None:
            names["clients"] = clients.indexes
        if evaluated_on is not None:
            names["evaluated_on"] = evaluated_on
        contents = {"record": record, **names}
        marker = {**contents, "checksum": _checksum(contents)}
        if write_marker is None:
            self._write(_marker_name(number), metrics_log.to_line(marker))
        else:
            write_marker(self.file(_marker_name(number)), metrics_log.to_line(marker))

    def read_commit(self, number: int) -> Commit | None:
        """A round's marker, or None if it is missing or not whole."""
        try:
            marker = json.loads(storage.read_bytes(self.file(_marker_name(number))))
            checksum = marker.pop("checksum")
            commit = Commit(**marker)
            return commit if checksum == _checksum(marker) and commit.number == number else None
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def read_commits(self) -> list[Commit]:
        """Rounds 0 to the newest that is committed."""
        numbers = sorted(self.numbered_files(MARKERS))
        commits = fetching.each(self.read_commit, numbers, self.path)
        found = {commit.number: commit for commit in commits if commit}
        newest = max(found, default=0)
        # A bad marker among older ones costs no later round, since the log has the same line.
        logged = self._logged_records() if len(found) <= newest else {}
        for number in range(newest + 1):
            if number not in found:
                if number not in logged:
                    raise errors.DamageError(
                        f"{self.file(_marker_name(number))} is missing or damaged, and {METRICS} "
                        "lacks that round too. Restore either file from a copy."
                    )
                found[number] = Commit(logged[number])
        return [found[number] for number in range(newest + 1)]

    def _write_state(self, number: int, state: list[np.ndarray]) -> dict[str, Any]:
        """Writes a checkpoint, and returns the fields of `Commit` that name its files."""
        first = self.read_commit(0) if number else None
        baseline = _baseline(self, first.checkpoint) if first else None
        changes = baseline.changes(state) if baseline else state
        names = {"checkpoint": self.write_file(CHECKPOINTS, number, ".npz", *npz.pieces(changes))}
        if first and any(leaf is None for leaf in changes):
            return names | {"baseline": first.checkpoint}
        return names

    def _logged_records(self) -> dict[int, metrics_log.Record]:
        logged = {0: {"round": 0}}
        path = self.file(METRICS)
        for line in storage.read_bytes(path).splitlines() if storage.is_file(path) else []:
            try:
                record = json.loads(line)
                logged[record["round"]] = record
            except (ValueError, KeyError, TypeError):
                continue
        return logged

    def _write(self, name: str, *pieces: bytes) -> None:
        try:
            storage.write_pieces(self.file(name), pieces, durable=True)
        except OSError as error:
            if error.errno is not None:
                error.filename = self.file(name)  # A failed write names no file, or a draft.
            raise


@functools.lru_cache(maxsize=8)
def _baseline(folder: RunFolder, checkpoint: str) -> Baseline | None:
    """None if that checkpoint is lost. Its name holds its checksum, so the cache is never stale."""
    try:
        return Baseline(folder.read_tensors(checkpoint))
    except errors.DamageError:
        return None


def _marker_name(number: int) -> str:
    return f"{MARKERS}/{number:06d}.json"


def _checksum(contents: dict[str, Any]) -> str:
    return f"{zlib.crc32(json.dumps(contents).encode()):08x}"
