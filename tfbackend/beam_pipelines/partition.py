"""Writes a user's tables or Python data as a client store."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

from tfbackend import errors, storage, waits
from tfbackend.beam_pipelines import runners
from tfbackend.data import discovery, fields, manifest, names, objects, writers
from tfbackend.data.assignment import ColumnTypes, ReadStats
from tfbackend.data.options import DataOptions
from tfbackend.data.readers.read_context import TableFile
from tfbackend.data.shards import ShardReader
from tfbackend.data.store_builder import StoreBuilder
from tfbackend.language import types

_LOGGER = logging.getLogger(__name__)

_SORTING = "Partitioning the data by client"
# Stores of format version 1 were made without these, and must still be known by their signature.
_HASHED_IF_GIVEN = ("column_names", "missing", "client_from_file", "sheet")


class OtherData(errors.InputError):
    """`prepare_store` has found a store of other data, and may not replace it."""


def partition(
    tables: storage.Path | Sequence[storage.Path],
    out: storage.Path,
    options: DataOptions | None = None,
    *,
    client_type: types.Type | None = None,
    pipeline_options: runners.Options = None,
) -> str | None:
    """Groups the rows of tables by client, and writes them as a store.

    A store in `out` is replaced once the new one is whole. Any other folder in use is refused.
    If two calls write one store at once, the first to finish may stop the other.

    Args:
      tables: Files, globs or folders. A client's rows keep the order in which these list them.
      out: The store's folder.
      options: How to read the tables, such as `DataOptions(client_column="user")`.
      client_type: A program's type for one client. Its columns are then checked and typed now.
      pipeline_options: Beam's options or flags. Without any, a small input needs no Beam job.

    Returns:
      The store's absolute path, or `None` if Beam's `--dry_run` asked only for the job's check.

    Raises:
      InputError: A table cannot be read, or does not fit `client_type`.
      RunError: The store cannot be written, or another writer finished first.
    """
    options = options or DataOptions()
    paths = [tables] if isinstance(tables, str | os.PathLike) else list(tables)
    column_types = None
    if client_type is not None:
        declared = fields.declared(client_type, options.batch_size)
        column_types = ColumnTypes(declared, keep_unused=True)
    elif options.columns or options.batch_size is not None:
        raise errors.InputError(
            "--columns and --batch_size fit columns to a program. Give them together with "
            "--package, or later to `tfbackend run`."
        )
    builder = StoreBuilder(storage.absolute(out), options, column_types)
    if pipeline_options and not runners.is_inline(pipeline_options):
        from tfbackend.beam_pipelines import partition_job

        if partition_job.dry_run(paths, builder, pipeline_options):
            return None
    found = Tables.find(paths)
    with builder.begun():
        _commit(builder, _sort_tables(builder, found, pipeline_options))
    return builder.path


def prepare_store(
    data: Any,
    out: storage.Path,
    client_type: types.Type,
    options: DataOptions | None = None,
    pipeline_options: runners.Options = None,
    replace: bool = False,
) -> str:
    """Returns the path of a store that holds `data` for a program with that client type.

    Args:
      data: A store, which is used as it is. Or what is written to `out`: tables; a `ClientData`;
        a mapping from id to data; ids alone, for a program that takes a string; or a function
        that returns any of these. Tables that have been listed may be given as `Tables`.
      out: A folder of ours. A store of the same data that is there already is used again.
      client_type: The program's type for one client. Only the columns that it needs are kept.
      options: How to read the data.
      pipeline_options: As for `partition`.
      replace: Whether a store of other data in `out` is replaced. If not, it is an error.
    """
    options = options or DataOptions()
    if callable(data) and not hasattr(data, "client_ids"):
        data = data()
    found = data if isinstance(data, Tables) else None
    paths = None if found else _as_paths(data, client_type)
    is_store = paths is not None and len(paths) == 1 and manifest.is_store(paths[0])
    has_clients = is_store or (paths is None and found is None)
    if (options.split is not None or options.client_from_file) and has_clients:
        # No error, since a run's evaluation data is read with the same options.
        flag = "--client_from_file" if options.client_from_file else "--split"
        _LOGGER.warning("%s is for tables. Data that has its clients already keeps them.", flag)
    if paths is not None and is_store:
        reader = ShardReader(paths[0], client_type, options)
        _check_suits_store(options, reader.store.manifest)
        return reader.store.path
    column_types = ColumnTypes(fields.declared(client_type, options.batch_size), keep_unused=False)
    out_path = storage.absolute(out)
    found = found if paths is None else Tables.find(paths)
    earlier = manifest.Manifest.read(out_path) if manifest.is_store(out_path) else None
    if not (found and earlier and earlier.inputs == found.signature(options, column_types)):
        with StoreBuilder(out_path, options, column_types).begun() as builder:
            if found is None:
                finished = _sort_object(builder, data, client_type)
            else:
                finished = _sort_tables(builder, found, pipeline_options)
            if earlier is None or replace:
                _commit(builder, finished)
            else:
                _keep_if_same(earlier, finished, out_path)
    return ShardReader(out_path, client_type, options).store.path


@dataclasses.dataclass(frozen=True)
class Tables:
    """The files to read, and notes on the files that were skipped."""

    files: list[TableFile]
    notes: list[str]

    @classmethod
    def find(cls, paths: Sequence[storage.Path]) -> Tables:
        notes: list[str] = []
        return cls(discovery.find(paths, notes), notes)

    def signature(self, options: DataOptions, column_types: ColumnTypes | None) -> str:
        """Hashes the files' paths, sizes and times and the options, without reading any file."""
        stamps = [(file.path, file.size, file.modified) for file in self.files]
        wanted = column_types and [column_types.keep_unused, *map(str, column_types.fields)]
        given = {k: v for k, v in options.to_json().items() if v or k not in _HASHED_IF_GIVEN}
        return hashlib.sha256(json.dumps([stamps, given, wanted]).encode()).hexdigest()


def _as_paths(data: Any, client_type: types.Type) -> list[storage.Path] | None:
    if isinstance(data, str | os.PathLike):
        return [data]
    if not isinstance(data, list | tuple) or not data:
        return None
    if not all(isinstance(item, str | os.PathLike) for item in data):
        return None
    may_be_ids = fields.takes(client_type) is fields.Takes.ID and isinstance(data[0], str)
    is_named_as_table = discovery.is_named_as_table(data[0]) and storage.match(data[0])
    return None if may_be_ids and not is_named_as_table else list(data)


def _check_suits_store(options: DataOptions, stored: manifest.Manifest) -> None:
    asked, used = options.client_column, stored.client_column
    if asked is not None and used is not None and names.fold(asked) != names.fold(used):
        raise errors.InputError(
            f"The store has its clients already, from the column {used!r}. Leave out "
            "--client_column, or give the tables instead."
        )


@waits.on(_SORTING)
def _sort_tables(
    builder: StoreBuilder, tables: Tables, pipeline_options: runners.Options
) -> manifest.Manifest:
    signature = tables.signature(builder.options, builder.column_types)  # Before a file can change.
    tasks = builder.tasks(tables.files)
    # One task gains nothing from the embedded runner, and importing Beam takes seconds.
    if runners.is_inline(pipeline_options) or (not pipeline_options and len(tasks) == 1):
        for share in builder.plan(map(builder.sort_share, builder.shares(tasks))):
            builder.write_parts(share)
    else:
        from tfbackend.beam_pipelines import partition_job

        partition_job.run(builder, tasks, pipeline_options)
    return builder.finish(tables.files, tables.notes, signature)


@waits.on(_SORTING)
def _sort_object(builder: StoreBuilder, data: Any, client_type: types.Type) -> manifest.Manifest:
    """Sorts a Python object's rows in this process, since the object is never pickled."""
    stats = ReadStats()
    rows = objects.assigned_rows(data, client_type, builder.options, stats)
    for share in builder.plan([builder.sort_rows(rows, stats)]):
        builder.write_parts(share)
    return builder.finish(files=[], notes=[], inputs=None)


def _commit(builder: StoreBuilder, finished: manifest.Manifest) -> None:
    builder.commit(finished)
    for note in finished.notes:
        _LOGGER.warning("%s", note)


def _keep_if_same(earlier: manifest.Manifest, finished: manifest.Manifest, out: str) -> None:
    if earlier.fingerprint != finished.fingerprint:
        raise OtherData(f"The data differs from the copy in {out}.")
    if earlier.inputs != finished.inputs:  # The files were moved or touched.
        writers.amend(out, dataclasses.replace(earlier, inputs=finished.inputs))
