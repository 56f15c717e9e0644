"""Builds a client store. Readers see none of it until its manifest is written."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import hashlib
import itertools
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import errors, folders, storage
from tfbackend.data import (
    assignment,
    blocks,
    fetching,
    fields,
    file_clients,
    manifest,
    names,
    schemas,
    sorting,
    store,
    writers,
)
from tfbackend.data.assignment import ColumnTypes, ReadStats
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import parquet
from tfbackend.data.readers.read_context import TableFile
from tfbackend.data.sorting import parts, runs

_NOTES_KEPT = 20
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


@dataclasses.dataclass(frozen=True)
class Task:
    """Consecutive files, of about the size of a part."""

    number: int
    files: Sequence[TableFile]


@dataclasses.dataclass(frozen=True)
class TaskShare:
    """Consecutive tasks that one worker sorts. It is the share `number` of `count`."""

    number: int
    count: int
    tasks: Sequence[Task]


@dataclasses.dataclass(frozen=True)
class SortedShare:
    """The sorted runs of a share, and what each of its tasks found while reading."""

    number: int
    written: runs.Written
    stats: list[ReadStats]


@dataclasses.dataclass(frozen=True)
class StoreBuilder:
    """The steps that build a store, in order. It holds no user data, so workers can be sent it.

    Attributes:
      path: The store's folder.
      options: How to read the rows.
      column_types: The types that a program declares for the columns, if one is known.
      name: The new subfolder, to which every step but `commit` keeps.
      part_bytes: The size of a task, a run and a part.
    """

    path: str
    options: DataOptions
    column_types: ColumnTypes | None
    name: str = dataclasses.field(default_factory=lambda: f"rows-{uuid.uuid4().hex[:12]}")
    part_bytes: int = dataclasses.field(default_factory=lambda: sorting.PART_BYTES)

    @property
    def folder(self) -> str:
        return storage.join(self.path, self.name)

    @contextlib.contextmanager
    def begun(self) -> Iterator[StoreBuilder]:
        """Guards a build: unless it is committed inside, all that it wrote is removed."""
        folders.check_ours(self.path, manifest.FORMAT, lambda: _foreign_names(self.path))
        missing = _missing_folders(self.path)
        try:
            with writers.writing(self.path, self.name):
                yield self
        except OSError as error:
            if error.errno not in _CANNOT_WRITE:  # It may be from the user's own code.
                raise
            if not storage.is_local(str(error.filename)):  # A bucket's refusal says what to do.
                raise
            spool = "" if storage.is_local(self.path) else ", and some in each worker's TMPDIR"
            raise errors.RunError(
                f"The store {self.path} cannot be written: {error}. Partitioning needs room for "
                f"the data twice over, uncompressed{spool}. Check the room and "
                "the permissions, or choose another --out."
            ) from error
        finally:
            with contextlib.suppress(OSError):  # It holds the store, or another writer's files.
                for folder in missing:
                    os.rmdir(folder)

    def tasks(self, files: Sequence[TableFile]) -> list[Task]:
        """Groups files into tasks of about equal size, in the same way for every runner."""
        if self.options.client_from_file:
            file_clients.check_distinct(files, self.options)
        groups: list[list[TableFile]] = []
        size = self.part_bytes
        for piece in divided(files, self.part_bytes):
            if size + piece.size > self.part_bytes or not groups:
                groups.append([])
                size = 0
            groups[-1].append(piece)
            size += piece.size
        return [Task(number, group) for number, group in enumerate(groups)]

    def shares(self, tasks: Sequence[Task]) -> list[TaskShare]:
        """Shares the tasks out."""
        shares = sorting.shares(tasks, self.folder)
        return [TaskShare(number, len(shares), share) for number, share in enumerate(shares)]

    def sort_share(self, share: TaskShare) -> SortedShare:
        """Reads the files of some tasks into sorted runs."""
        found = [ReadStats() for _ in share.tasks]
        rows = (
            assignment.assigned_rows(
                task.files, task.number, self.options, self.column_types, stats
            )
            for task, stats in zip(share.tasks, found, strict=True)
        )
        written = runs.write(self.folder, share.number, share.count, rows, self.part_bytes)
        return SortedShare(share.number, written, found)

    def sort_rows(self, rows: Iterable[pa.RecordBatch], stats: ReadStats) -> SortedShare:
        """Writes any rows as the only share. `stats` is complete once they have been read."""
        return SortedShare(0, runs.write(self.folder, 0, 1, [rows], self.part_bytes), [stats])

    def plan(self, sorted_shares: Iterable[SortedShare]) -> Iterator[parts.Share]:
        """Plans the parts, and saves their schema and what the tasks found for `finish`."""
        shares = sorted(sorted_shares, key=lambda share: share.number)
        found = [stats for share in shares for stats in share.stats]
        run_schemas = [schema for share in shares for schema in share.written.schemas]
        client_column = next((f.client_column for f in found if f.client_column), None)
        empty_clients = sorted({client for f in found for client in f.empty_clients})
        notes = list(dict.fromkeys(note for f in found for note in f.notes))
        if not run_schemas and not empty_clients:
            raise errors.InputError(" ".join(["The data has no rows, so no clients.", *notes[:3]]))
        schema = schemas.unify(run_schemas) if run_schemas else self._schema_without_rows()
        if self.column_types is not None:  # Each file fitted alone, but perhaps by other columns.
            fields.match(self.column_types.fields, schema, client_column, self.options, "The data")
        written = [share.written for share in shares]
        count, plans = parts.plan(self.folder, written, schema, self.part_bytes)
        no_rows = pa.RecordBatch.from_pylist([], schema).drop_columns([schemas.CLIENT])
        summary = {
            "parts": count,
            "checksum": blocks.write_whole(storage.join(self.folder, manifest.SCHEMA), no_rows),
            "columns": {
                name: str(schema.field(name).type) for name in schemas.user_columns(schema)
            },
            "client_column": client_column,
            "empty_clients": empty_clients,
            "notes": notes,
            "sources": {n: dataclasses.asdict(s) for f in found for n, s in f.sources.items()},
        }
        storage.write_bytes(self._summary_path, json.dumps(summary).encode())
        return plans

    def write_parts(self, share: parts.Share) -> None:
        """Writes some parts."""
        parts.write(self.folder, share)

    def finish(
        self, files: Sequence[TableFile], notes: Sequence[str], inputs: str | None
    ) -> manifest.Manifest:
        """Writes the indexes, once every part is written, and gives the manifest for `commit`."""
        summary = json.loads(storage.read_bytes(self._summary_path))
        read = functools.partial(parts.read_written, self.folder)
        written = list(fetching.each(read, range(summary["parts"]), self.folder))
        index = _client_index([part.sizes for part in written], summary["empty_clients"])
        contents = {manifest.CLIENT_INDEX: index, manifest.BLOCK_INDEX: _block_index(written)}
        checksums = {
            name: blocks.write_whole(storage.join(self.folder, name), entries)
            for name, entries in contents.items()
        } | {manifest.SCHEMA: summary["checksum"]}
        storage.delete(sorting.scratch(self.folder))

        fingerprint = hashlib.sha256(index.select(["client", "end"]).serialize())
        cells = [summary["columns"], [part.digest for part in written]]
        fingerprint.update(json.dumps(cells, sort_keys=True).encode())
        rowless = {"unit": "line"}
        sources = [summary["sources"].get(str(f.number), rowless | {"path": f.name}) for f in files]
        return manifest.Manifest(
            folder=self.name,
            fingerprint=fingerprint.hexdigest(),
            inputs=inputs,
            client_column=summary["client_column"],
            fill_empty=list(self.options.fill_empty),
            decimal_mark=self.options.decimal_mark,
            notes=self._notes([*notes, *summary["notes"]], index["client"]),
            sources=[manifest.Source(**source) for source in sources],
            checksums=checksums,
            missing=list(self.options.missing),
            options=self.options.to_json() if files else None,
        )

    def commit(self, finished: manifest.Manifest) -> None:
        """Writes the manifest, then deletes the rows of earlier and abandoned builds."""
        writers.commit(self.path, finished)

    @property
    def _summary_path(self) -> str:
        return sorting.scratch(self.folder, "summary.json")

    def _schema_without_rows(self) -> pa.Schema:
        wanted = [
            field.name or fields.LONE_COLUMN
            for field in (self.column_types.fields if self.column_types else ())
        ]
        ours = {schemas.ORIGIN: pa.int64(), schemas.CLIENT: schemas.TEXT}
        return pa.schema(dict.fromkeys(wanted, pa.null()) | ours)

    def _notes(self, notes: list[str], ids: pa.Array) -> list[str]:
        if len(notes) > _NOTES_KEPT:
            notes = [*notes[:_NOTES_KEPT], f"There are {len(notes) - _NOTES_KEPT} more such notes."]
        asked, num_clients = self.options.num_clients, len(ids)
        if asked is not None and num_clients < asked:
            notes.append(
                f"{asked - num_clients} of the {asked} clients got no rows, and are left out."
            )
        has_written_ids = self.options.client_column is not None or self.options.client_from_file
        if has_written_ids and (alike := _lookalikes(ids)):
            notes.append(
                "Some ids differ only in letter case, width, spaces, a final period or a number's "
                f"zeros, such as {names.listed(alike[:2])}. They are different clients."
            )
        return notes


def divided(files: Sequence[TableFile], task_bytes: int) -> list[TableFile]:
    """The files, with each large Parquet file as several ranges of row groups."""
    large = [file for file in files if file.size > task_bytes]
    remote = fetching.any_remote(file.path for file in large)
    pieces = fetching.each(lambda file: parquet.divide(file, task_bytes), large, remote)
    whole_or_pieces = (next(pieces) if file.size > task_bytes else [file] for file in files)
    return list(itertools.chain.from_iterable(whole_or_pieces))


def _foreign_names(path: str) -> list[str]:
    held = storage.list_names(path)  # First, since another writer may commit at any time.
    if manifest.is_store(path):
        manifest.Manifest.read(path)  # Refuses a damaged or newer store.
        return []
    return [name for name in held if not writers.OWN_NAME.fullmatch(name)]


def _missing_folders(path: str) -> list[str]:
    """Returns the local folders that writing to `path` will create, the innermost first."""
    missing = []
    while storage.is_local(path) and not os.path.lexists(path):
        missing.append(path)
        path = os.path.dirname(path)
    if missing and not os.path.isdir(path):
        raise errors.InputError(f"{path} is a file, so no store can lie under it.")
    return missing


def _lookalikes(ids: pa.Array) -> list[str]:
    """Returns some ids that may be one client spelled in several ways, if there are any."""
    forms = pc.utf8_trim(pc.utf8_lower(pc.utf8_normalize(ids, "NFKD")), " .")
    # pandas writes 4 as 4.0 in a column that has had a gap, and a spreadsheet writes 007 as 7.
    forms = pc.replace_substring_regex(forms, r"^(-?)0*([0-9]+)([.,]0+)?$", r"\1\2")
    # A timestamp is spelled with as many digits as its file's unit has.
    forms = pc.replace_substring_regex(
        forms, r"(:[0-9]{2})\.?([0-9]*?)0*(z|[+-][0-9]{4})?$", r"\1\2\3"
    )
    forms = forms.dictionary_encode()
    if len(forms.dictionary) == len(ids):
        return []
    codes = forms.indices.to_numpy()
    return ids.filter(codes == np.bincount(codes).argmax()).to_pylist()


def _block_index(written: list[parts.WrittenPart]) -> pa.RecordBatch:
    entries = [np.insert(part.layout, 0, number, axis=1) for number, part in enumerate(written)]
    *places, rows = np.concatenate(entries).T
    return pa.record_batch([*places, np.cumsum(rows)], store.BLOCK_INDEX)


def _client_index(sizes: list[pa.RecordBatch], empty_clients: list[str]) -> pa.RecordBatch:
    clients = pa.concat_batches(sizes)
    if empty_clients:
        ids = pa.array(empty_clients, schemas.TEXT)
        ids = ids.filter(pc.invert(pc.is_in(ids, clients["client"])))
        zeros = pa.array(np.zeros(len(ids), np.int64))
        empty = pa.record_batch([ids, zeros, zeros], parts.SIZES_SCHEMA)
        clients = pa.concat_batches([clients, empty]).sort_by("client")
    ends = pa.array(np.cumsum(clients["rows"].to_numpy()))
    return pa.record_batch([clients["client"], ends, clients["bytes"]], store.CLIENT_INDEX)
