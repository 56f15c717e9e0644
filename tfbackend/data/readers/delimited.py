"""Reads CSV and TSV. Every cell stays text, and every row keeps its line number."""

from __future__ import annotations

import csv
import functools
import itertools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfbackend.data import names, numerals, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import header as headers, read_context as limits, text
from tfbackend.data.readers.header import Header
from tfbackend.data.readers.read_context import Chunk, ReadContext

# Two columns of bookkeeping follow the user's while a block is checked.
_LINE, _WIDTH = " line", " width"

_TOTALS = frozenset(
    {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totale", "totaal"}
)
_DECIMAL_SAMPLE_ROWS = 10_000
_QUOTE_ADVICE = 'Close the quote, or give --literal_quotes if " is ordinary text in this file.'


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows below the header."""
    blocks = text.blocks(stream, context)
    _, first = next(blocks, (1, ""))
    header = headers.find(first, context)
    if header is None:
        if any(block.strip() for _, block in blocks):
            raise context.error("there is no header near its start. Remove the blank lines.")
        return
    start = header.last_line + 1
    blocks = itertools.chain([(start, headers.from_line(first, start))], blocks)
    source = None
    for rows in _without_footer(_data_rows(blocks, header, context), context):
        _check_widths(rows, header, context)
        cells = rows.drop_columns([_LINE, _WIDTH])
        source = source or Source(context.file.name, "line", _comma_columns(cells, header))
        yield Chunk(cells, rows[_LINE].to_numpy(), source, typed_by_hand=True)


def _data_rows(
    blocks: Iterator[tuple[int, str]], header: Header, context: ReadContext
) -> Iterator[pa.RecordBatch]:
    open_line, open_row = 0, ""  # A row whose quoted cell goes on in the next block.
    for line, block in blocks:
        if len(open_row) > limits.MAX_ROW_BYTES:
            raise context.too_large(open_line, advice=f"Or is a quote left open? {_QUOTE_ADVICE}")
        if open_row and '"' not in block:
            open_row += block
            continue
        if open_row:
            line, block = open_line, open_row + block
        rows = _parse_plain(block, line, header, context)
        if rows is None:
            rows, open_line = _parse_any(block, line, header, context)
            open_row = headers.from_line(block, open_line - line + 1) if open_line else ""
        rows = _without_repeated_headers(_without_blanks(rows), header, context)
        if rows.num_rows:
            yield rows
    if open_row:
        raise context.error(f"a quoted cell never ends. {_QUOTE_ADVICE}", open_line)


def _parse_plain(
    block: str, line: int, header: Header, context: ReadContext
) -> pa.RecordBatch | None:
    """Parses a block quickly with Arrow, or returns `None` unless each line is a regular row."""
    dialect, named = header.dialect, len(header.names)
    if dialect.spaced or "\r" in block or (dialect.quoted and '"' in block):
        return None
    if not dialect.delimiter.isascii():
        return None
    data, positions = block.encode(), [str(position) for position in range(header.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=positions
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=False, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, schemas.TEXT)),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    unnamed_cells = any(pc.any(pc.not_equal(column, "")).as_py() for column in columns[named:])
    if unnamed_cells or table.num_rows != block.count("\n"):
        return None
    lines = np.arange(line, line + table.num_rows)
    return _batch(columns[:named], lines, np.full(len(lines), named), header, context)


def _parse_any(
    block: str, first_line: int, header: Header, context: ReadContext
) -> tuple[pa.RecordBatch, int]:
    """Parses any block. Returns its whole rows, and the line of an unfinished row, or 0."""
    reader, width = header.dialect.reader(block, strict=True), len(header.names)
    cells: list[str] = []
    lines, widths, line, open_line = [], [], first_line, 0
    try:
        for row in reader:
            found = len(row)
            if found != width:
                filled = headers.filled_width(row)
                found = width if found > width >= filled else found
                row = [*row, *[""] * width][:width]
                if filled > width:  # Keep it from passing for a blank row.
                    row[0] = row[0].strip() or "?"
            cells += row
            lines.append(line)
            widths.append(found)
            line = first_line + reader.line_num
    except csv.Error as error:
        if "end of data" not in str(error):
            raise context.error(
                'text follows the quote that closes a cell. Write a quote within a cell as "", '
                'or give --literal_quotes if " is ordinary text in this file.',
                line,
            ) from None
        open_line = line
    flat = pa.array(cells, schemas.TEXT)
    columns = [flat.take(np.arange(start, len(flat), width)) for start in range(width)]
    return _batch(columns, np.array(lines), np.array(widths), header, context), open_line


def _batch(
    columns: list[pa.Array],
    lines: np.ndarray,
    widths: np.ndarray,
    header: Header,
    context: ReadContext,
) -> pa.RecordBatch:
    named = zip(header.names, map(_blanks_as_nulls, columns), strict=True)
    bookkeeping = {_LINE: pa.array(lines, pa.int64()), _WIDTH: pa.array(widths, pa.int64())}
    return context.batch([*named, *bookkeeping.items()])


def _blanks_as_nulls(cells: pa.Array) -> pa.Array:
    blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
    return pc.if_else(blank, None, cells) if blank.true_count else cells


def _without_blanks(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = rows.columns[:-2]
    if not all(column.null_count for column in columns):
        return rows
    return rows.filter(functools.reduce(pc.or_, [column.is_valid() for column in columns]))


def _without_repeated_headers(
    rows: pa.RecordBatch, header: Header, context: ReadContext
) -> pa.RecordBatch:
    """Drops rows that repeat the header, as concatenated files have."""
    if len(header.names) < 2:
        return rows
    repeated = pa.scalar(True)
    for name in header.names:
        same = pc.equal(pc.utf8_trim(rows[name], " \ufeff"), name).fill_null(False)
        repeated = pc.and_(repeated, same)
        if not repeated.true_count:
            return rows
    context.note(f"skipped the header where line {rows[_LINE].filter(repeated)[0]} repeats it.")
    return rows.filter(pc.invert(repeated))


def _without_footer(
    batches: Iterator[pa.RecordBatch], context: ReadContext
) -> Iterator[pa.RecordBatch]:
    footer_rows = context.options.footer_rows
    held = next(batches, None)
    if held is None:
        return
    for rows in batches:
        if rows.num_rows <= (footer_rows or 1):
            held = pa.concat_batches([held, rows])
        else:
            yield held
            held = rows
    if footer_rows is None:
        _check_for_totals(held, context)
    if held.num_rows > (footer_rows or 0):
        yield held.slice(0, held.num_rows - (footer_rows or 0))


def _check_for_totals(rows: pa.RecordBatch, context: ReadContext) -> None:
    """Refuses a last row of totals, which would otherwise be read as one more client."""
    column = next(column for column in rows.columns if column[-1].is_valid)
    label = column[-1].as_py()
    if names.fold(label).rstrip(":") in _TOTALS and pc.equal(column, label).true_count == 1:
        raise context.error(
            f"the last row starts with {label!r}, and may be a sum of the others. Give "
            "--footer_rows 1 to leave it out, or --footer_rows 0 if it is data.",
            rows[_LINE][-1].as_py(),
        )


def _check_widths(rows: pa.RecordBatch, header: Header, context: ReadContext) -> None:
    width = len(header.names)
    wrong = np.flatnonzero(rows[_WIDTH].to_numpy() != width)
    if not len(wrong):
        return
    found, delimiter = rows[_WIDTH][wrong[0]].as_py(), header.dialect.delimiter
    if found > width:
        advice = f"Put quotes around a cell that holds {delimiter!r}, or name every column."
    else:
        advice = "Complete the row, or give --footer_rows N if the last N rows are not data."
    raise context.error(
        f"the row has {found} cell{'s' * (found != 1)}, but the header on line "
        f"{header.last_line} has {width}: {names.listed(header.names)}. {advice}",
        rows[_LINE][wrong[0]].as_py(),
    )


def _comma_columns(rows: pa.RecordBatch, header: Header) -> list[str]:
    """Finds the columns with a decimal comma, from numbers that can be read only one way."""
    sample = rows.slice(0, _DECIMAL_SAMPLE_ROWS)
    columns = dict(zip(map(names.fold, sample.schema.names), sample.columns, strict=True))
    own = [name for name, cells in columns.items() if _shows_mark(",", cells)]
    # Where commas also separate cells, one column of "1,2" says little about the others.
    candidates = list(columns) if own and header.dialect.delimiter != "," else own
    return [name for name in candidates if not _shows_mark(".", columns[name])]


def _shows_mark(mark: str, cells: pa.Array) -> bool:
    """Whether cells with that mark are mostly numbers, in some of which it must be decimal."""
    marked = numerals.tidied(cells.filter(pc.match_substring(cells, mark)))
    if not len(marked):
        return False
    fitting = numerals.spelled_with(mark, marked)
    either = numerals.spelled_with("." if mark == "," else ",", marked)
    return 2 * fitting.true_count > len(marked) and pc.and_not(fitting, either).true_count > 0
