"""Reads TFF's SQLite datasets: `tf.train.Example` records, each with its client and split."""

from __future__ import annotations

import contextlib
import pathlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import names, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import examples
from tfbackend.data.readers.read_context import OWN_CLIENT_COLUMN, Chunk, ReadContext

MAGIC = b"SQLite format 3\0"

CREATE_TABLES = """
CREATE TABLE examples (
    split_name TEXT NOT NULL, client_id TEXT NOT NULL, serialized_example_proto BLOB NOT NULL
);
CREATE TABLE client_metadata (
    client_id TEXT NOT NULL, split_name TEXT NOT NULL, num_examples INTEGER NOT NULL
);
"""


@contextlib.contextmanager
def connect(path: storage.Path) -> Iterator[sqlite3.Connection]:
    """Opens a local dataset for reading. Raises `InputError` if it is none, or is damaged."""
    address = f"{pathlib.Path(storage.absolute(path)).as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.execute(
                "SELECT split_name, client_id, serialized_example_proto FROM examples LIMIT 0"
            )
            database.execute("SELECT split_name, client_id FROM client_metadata LIMIT 0")
            yield database
    except sqlite3.Error as error:
        raise errors.InputError(
            f"{path} is not an SQLite dataset as TFF writes them ({error}). "
            "Export another database's table as CSV or Parquet."
        ) from None


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields one split's records, numbered by row id, with a column of lists for each feature."""
    source = Source(context.file.name, "record")
    with _as_local_file(stream, context.file.path) as path, connect(path) as database:
        split = _split(database, context)
        found = database.execute(
            "SELECT rowid, serialized_example_proto, CAST(client_id AS TEXT) FROM examples "
            "WHERE split_name IS ? ORDER BY rowid",
            [split],
        )
        for group in examples.in_chunks(found):
            numbers, records, ids = zip(*group, strict=True)
            columns = {OWN_CLIENT_COLUMN: pa.array(ids, schemas.TEXT)}
            for name, cells in examples.features(numbers, records, context):
                columns[f"example.{name}" if name in columns else name] = cells
            rows = pa.record_batch(columns)
            yield Chunk(rows, np.array(numbers), source, client_column=OWN_CLIENT_COLUMN)
        listed = database.execute(
            "SELECT CAST(client_id AS TEXT) FROM client_metadata WHERE split_name IS ? "
            "EXCEPT SELECT CAST(client_id AS TEXT) FROM examples WHERE split_name IS ?",
            [split, split],
        )
        context.add_empty_clients(client for (client,) in listed)


@contextlib.contextmanager
def _as_local_file(stream: BinaryIO, path: str) -> Iterator[str]:
    """Gives a local path for SQLite to open, copying a remote or compressed file first."""
    with storage.open_read(path) as stored:
        is_compressed = stored.read(len(MAGIC)) != MAGIC
    if storage.is_local(path) and not is_compressed:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = storage.join(folder, storage.basename(path))
        with storage.open_write(copy) as target:
            shutil.copyfileobj(stream, target)
        yield copy


def _split(database: sqlite3.Connection, context: ReadContext) -> str | None:
    found = database.execute("SELECT DISTINCT split_name FROM examples ORDER BY split_name")
    splits, wanted = [name for (name,) in found], context.options.sql_split
    if wanted is None and len(splits) <= 1:
        return splits[0] if splits else None
    if wanted not in splits:
        raise context.error(
            f"it has the splits {names.listed(splits)}. Choose one with --sql_split."
        )
    return wanted
