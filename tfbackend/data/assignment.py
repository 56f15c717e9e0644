"""Gives each row of a file its client, and its cells the types that a program declares."""

from __future__ import annotations

import collections
import dataclasses
import decimal
import shlex
import unicodedata
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import errors
from tfbackend.data import cells, fields, file_clients, gaps, names, numerals, schemas
from tfbackend.data.fields import Field
from tfbackend.data.manifest import Source
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import tables
from tfbackend.data.readers.read_context import Chunk, ReadContext, TableFile
from tfbackend.data.rows import TracedRows
from tfbackend.data.splits import Splitter


@dataclasses.dataclass
class ReadStats:
    """What reading finds besides the rows: the client column, sources, empty clients and notes."""

    client_column: str | None = None
    sources: dict[int, Source] = dataclasses.field(default_factory=dict)
    empty_clients: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class ColumnTypes:
    """A program's fields, which give the columns their types, and whether to keep other columns."""

    fields: Sequence[Field]
    keep_unused: bool

    def apply(self, rows: TracedRows, client_column: str | None, table: str) -> pa.RecordBatch:
        """Converts the rows to the fields' types. A cell that does not fit is an error."""
        schema, sources = rows.batch.schema, rows.sources.values()
        matched = fields.match(self.fields, schema, client_column, rows.options, table, sources)
        return rows.typed(matched, self.keep_unused)


def assigned_rows(
    files: Sequence[TableFile],
    task: int,
    options: DataOptions,
    column_types: ColumnTypes | None,
    stats: ReadStats,
) -> Iterator[pa.RecordBatch]:
    """Yields the files' rows in order, with a `CLIENT` and an `ORIGIN` column."""
    splitter = Splitter(options, task)
    for file in files:
        context = ReadContext(file, options, stats.notes, stats.empty_clients)
        dropped: collections.Counter[str] = collections.Counter()
        for chunk in tables.read(context):
            stats.sources[file.number] = chunk.source
            batch = _without_empties(with_origins(chunk, file.number, options), context, dropped)
            if not batch.num_rows:
                continue
            rows = TracedRows(batch, {file.number: chunk.source}, options)
            column, ids = _client_ids(rows, chunk, context, splitter)
            stats.client_column = stats.client_column or column
            batch = batch.drop_columns([column] if column else []).append_column(
                schemas.CLIENT, ids
            )
            rows = dataclasses.replace(rows, batch=batch)
            yield batch if column_types is None else column_types.apply(rows, column, file.name)
        source = stats.sources.get(file.number)
        if column_types is None and source and source.doubtful_header:
            context.note(names.doubt_about_header(source.doubtful_header))
        for name, count in (+dropped).items():
            context.note(f"left out {count} row{'s' * (count > 1)} with an empty {name!r}.")


def with_origins(chunk: Chunk, file_number: int, options: DataOptions) -> pa.RecordBatch:
    """A chunk's rows with their text normalised, and an `ORIGIN` column."""
    columns = chunk.rows.columns
    if chunk.typed_by_hand and not options.verbatim:
        columns = [_composed(column) for column in columns]
    origins = schemas.origins(file_number, chunk.numbers)
    return pa.record_batch([*columns, origins], [*chunk.rows.schema.names, schemas.ORIGIN])


def _composed(column: pa.Array) -> pa.Array:
    """Normalises text to NFC, since macOS may save an accent apart from its letter."""
    if column.type != schemas.TEXT:
        return column
    accented = pc.invert(pc.string_is_ascii(column)).fill_null(False)
    if not accented.true_count:
        return column
    composed = [unicodedata.normalize("NFC", cell) for cell in column.filter(accented).to_pylist()]
    return pc.replace_with_mask(column, accented, pa.array(composed, schemas.TEXT))


def _without_empties(
    rows: pa.RecordBatch, context: ReadContext, dropped: collections.Counter[str]
) -> pa.RecordBatch:
    columns = schemas.user_columns(rows.schema)
    for wanted in context.options.drop_empty:
        name = names.require(wanted, columns, context.file.name, "--drop_empty names it.")
        filled = gaps.is_filled(rows[name], context.options.missing, context.options.decimal_mark)
        dropped[name] += filled.false_count
        rows = rows.filter(filled)
    return rows


def _client_ids(
    rows: TracedRows, chunk: Chunk, context: ReadContext, splitter: Splitter
) -> tuple[str | None, pa.Array]:
    """Returns the client column's name, if there is one, and each row's client."""
    options, columns = context.options, schemas.user_columns(rows.batch.schema)
    trim = chunk.typed_by_hand and not options.verbatim
    if options.split == "iid":
        return None, splitter.iid(rows.batch.num_rows)
    if options.client_from_file:
        if chunk.client_column is not None:
            context.note("it names its own clients, which --client_from_file makes into one.")
        client = pa.scalar(file_clients.client_of(context.file, options), schemas.TEXT)
        return None, pa.repeat(client, rows.batch.num_rows)
    no_header = ""
    if chunk.source.doubtful_header:
        no_header = " If the file has no header, name its columns with --column_names a,b,c."
    if options.label_column is not None:
        advice = f"--label_column names it.{no_header}"
        column = names.require(options.label_column, columns, context.file.name, advice)
        return None, splitter.dirichlet(key_column(rows, column, trim, "label", context.note))
    wanted = options.client_column or chunk.client_column
    if wanted is None:
        raise errors.InputError(
            f"Say which column of {context.file.name} holds the client ids, with --client_column. "
            f"Its columns are: {names.listed(columns)}. If each file is one client, give "
            "--client_from_file. If it has no clients, make some with --split iid "
            f"--num_clients N.{no_header}"
        )
    column = names.require(
        wanted, columns, context.file.name, f"--client_column names it.{no_header}"
    )
    return column, key_column(rows, column, trim, "client id", context.note)


def key_column(
    rows: TracedRows, column: str, trim: bool, role: str, note: Callable[[str], None] | None = None
) -> pa.Array:
    """Returns a column of ids or labels as text. An empty one is filled or refused."""
    keys, filler = rows.batch[column], rows.options.filler(column, named_only=True)
    with rows.locating(column):
        if schemas.is_list(keys.type):  # As every feature of a `tf.train.Example` is.
            single = pc.equal(pc.list_value_length(keys), 1)
            numerals.refuse(pc.invert(single), keys, f"is not one {role}.")
            keys = pc.list_element(keys, 0)
        rows.check_formulas(keys)
        keys = gaps.emptied(keys, rows.options.missing)
        if note is not None and (doubt := _doubt_about(keys)):
            note(f"the column {column!r} has {doubt}")
        keys = _as_text(keys, role)
        keys = pc.utf8_trim_whitespace(keys) if trim else keys
        empty = pc.equal(keys, "").fill_null(True)
        if empty.true_count and not filler:
            merged = ""
            if any(source.is_sheet for source in rows.sources.values()):
                merged = " If its cell is merged with those above, unmerge and fill them."
            raise numerals.CellError(
                pc.index(empty, True).as_py(),
                f"the {role} is empty.{merged} Give it one with --fill_empty "
                f"{shlex.quote(column + '=VALUE')}, or leave such rows out with "
                f"--drop_empty {shlex.quote(column)}.",
            )
    return pc.if_else(empty, pa.scalar(filler, schemas.TEXT), keys) if empty.true_count else keys


def _doubt_about(keys: pa.Array) -> str | None:
    """Why these keys may not match the same ones in another file."""
    if pa.types.is_floating(keys.type):
        exact = 2 ** (np.finfo(f"f{keys.type.byte_width}").nmant + 1)
        if pc.greater(pc.abs(keys.cast(pa.float64())), float(exact)).true_count:
            return (
                f"floats above {exact:,}, which may have been rounded as they were saved, so that "
                "several are now one. Save them as integers or text."
            )
    if keys.type == schemas.BYTES and _cast(keys, schemas.TEXT) is None:
        return "bytes that are not UTF-8. Those are spelled in hexadecimal, and 16 as a UUID."
    return None


def _as_text(keys: pa.Array, role: str) -> pa.Array:
    """Spells each key by its own value, whatever the keys beside it and its type's precision."""
    if pa.types.is_floating(keys.type):  # pandas saves a column of integers with a gap so.
        keys = keys.cast(pa.float32()) if keys.type == pa.float16() else keys
        keys = pc.if_else(pc.is_nan(keys), None, keys)
        if (whole := _cast(keys, pa.int64())) is not None:
            return whole.cast(schemas.TEXT)
        return _each_spelled(keys, lambda key: _float_text(key, keys.type))
    if pa.types.is_decimal(keys.type):
        return _each_spelled(keys.cast(schemas.TEXT), _number_text)
    if pa.types.is_temporal(keys.type):
        return cells.spelled_times(keys)
    if (text := _cast(keys, schemas.TEXT)) is not None:
        return text
    if keys.type == schemas.BYTES:
        return _each_spelled(keys, _bytes_text)
    numerals.refuse(keys.is_valid(), keys, f"is no {role}. Use text or whole numbers.")
    return pa.nulls(len(keys), schemas.TEXT)


def _cast(keys: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        return keys.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _each_spelled(keys: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    encoded = keys.dictionary_encode()
    spelled = [spell(key) for key in encoded.dictionary.to_pylist()]
    return pa.array(spelled, schemas.TEXT).take(encoded.indices)


def _float_text(key: float, kind: pa.DataType) -> str:
    if key.is_integer():
        return str(int(key))
    # The fewest digits that give it back in its own type.
    return np.format_float_positional(np.dtype(f"f{kind.byte_width}").type(key))


def _number_text(key: str) -> str:
    text = format(decimal.Decimal(key), "f")
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _bytes_text(key: bytes) -> str:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return str(uuid.UUID(bytes=key)) if len(key) == 16 else key.hex()
