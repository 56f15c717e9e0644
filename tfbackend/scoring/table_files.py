"""Writes Arrow batches as one CSV or Parquet file, which appears only once it is whole."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfbackend import errors, storage
from tfbackend.data import numerals, schemas

CSV, PARQUET = ".csv", ".parquet"

_ROW_GROUP_BYTES = 8 << 20
_FORMULA = r"^([\t\r]|\s*[=+@-])"
# Spreadsheets in some languages separate cells at a semicolon.
_NEEDS_QUOTES = r'[",;\t\r\n]'


def check_path(path: storage.Path, flag: str = "--out") -> str:
    """Returns `CSV` or `PARQUET`, by the path's suffix. Errors name the path as `flag`."""
    suffix = os.path.splitext(os.fspath(path))[1].lower()
    if suffix not in (CSV, PARQUET):
        raise errors.InputError(
            f"{flag} {path} does not say which format to write. End it in {CSV} or {PARQUET}."
        )
    if storage.is_local(path) and os.path.isdir(path):
        raise errors.InputError(f"{flag} {path} is a folder. Name a file.")
    return suffix


def write(path: storage.Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Writes batches of that schema one at a time. An earlier file stays unless all are written.

    In CSV, a null is an empty cell, a list or a record is JSON, and text that a spreadsheet would
    run as a formula gets an apostrophe in front. Parquet keeps every value as it is.
    """
    write_format = _write_csv if check_path(path) == CSV else _write_parquet
    with storage.open_write(path, durable=True) as stream:
        write_format(stream, schema, batches)


def _as_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as text. A float gets the fewest digits that give it back."""
    if cells.type == pa.float16():
        cells = cells.cast(pa.float32())
    if not isinstance(cells, pa.ExtensionArray):
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return cells.cast(schemas.TEXT)
    return pa.array(map(_spelled, cells.to_pylist()), schemas.TEXT)


def _write_parquet(stream: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pq.ParquetWriter(stream, schema) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group, schema))


def _write_csv(stream: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Arrow's own writer would quote every text cell, and so each number that came from a CSV."""
    header = _csv_cells(pa.array(schema.names, schemas.TEXT))
    stream.write(f"{','.join(header.to_pylist())}\n".encode())
    for batch in batches:
        if batch.num_rows:
            lines = _joined(map(_csv_cells, batch.columns), ",")
            lines = pc.if_else(pc.equal(lines, ""), _text('""'), lines)  # Readers skip blank lines.
            as_one = pa.LargeListArray.from_arrays([0, len(lines)], _joined([lines, ""], "\n"))
            stream.write(pc.binary_join(as_one, _text(""))[0].as_buffer())


def _csv_cells(cells: pa.Array) -> pa.Array:
    spelled = _as_text(cells)
    text = spelled.fill_null("")
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return text
    with contextlib.suppress(pa.ArrowInvalid):
        spelled.cast(pa.float64())  # Far quicker than the patterns, and most columns pass it.
        return text
    is_formula = pc.match_substring_regex(text, _FORMULA)
    if is_formula.true_count:
        is_formula = pc.replace_with_mask(
            is_formula, is_formula, pc.invert(_is_number(text.filter(is_formula)))
        )
        text = pc.if_else(is_formula, _joined(["'", text], ""), text)
    needs_quotes = pc.match_substring_regex(text, _NEEDS_QUOTES)
    if needs_quotes.true_count:
        quoted = _joined(['"', pc.replace_substring(text, '"', '""'), '"'], "")
        text = pc.if_else(needs_quotes, quoted, text)
    return text


def _is_number(text: pa.Array) -> pa.Array:
    bare = pc.utf8_trim(text, " ")
    is_finite = pc.or_(numerals.spelled_with(".", bare), numerals.spelled_with(",", bare))
    return pc.or_(is_finite, pc.match_substring_regex(bare, "(?i)^[+-](nan|inf|infinity)$"))


def _joined(parts: Iterable[pa.Array | str], separator: str) -> pa.Array:
    arguments = [_text(part) if isinstance(part, str) else part for part in [*parts, separator]]
    return pc.binary_join_element_wise(*arguments)


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, schemas.TEXT)


def _spelled(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spelled)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
