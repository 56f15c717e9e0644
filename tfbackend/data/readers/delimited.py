"""Reads CSV and TSV. Every cell stays text, and every row keeps its line number."""

from __future__ import annotations

import csv
import itertools
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfbackend.data import names, numerals, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import dialects, read_context as limits, text
from tfbackend.data.readers.dialects import Dialect
from tfbackend.data.readers.grid import Grid
from tfbackend.data.readers.read_context import Chunk, ReadContext

_DECIMAL_SAMPLE_ROWS = 10_000
_UNIT_SEPARATOR = "\x1f"
_QUOTE_ADVICE = 'Close the quote, or give --literal_quotes if " is ordinary text in this file.'


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows below the header."""
    blocks = text.blocks(stream, context)
    _, first = next(blocks, (1, ""))
    found = dialects.find(first, context)
    if found is None:
        if any(block.strip() for _, block in blocks):
            raise context.error("there is no header near its start. Remove the blank lines.")
        return
    dialect, header = found
    start = header.last_line + 1
    blocks = itertools.chain([(start, dialects.from_line(first, start))], blocks)
    advice = f"Put quotes around a cell that holds {dialect.delimiter!r}, or name every column."
    grid, source = Grid(header, context, advice), None
    for cells, lines in grid.data_rows(_parsed(blocks, dialect, grid)):
        source = source or Source(
            context.file.name, "line", _comma_columns(cells, dialect), grid.doubtful_header
        )
        yield Chunk(cells, lines, source, typed_by_hand=True)


def _parsed(
    blocks: Iterator[tuple[int, str]], dialect: Dialect, grid: Grid
) -> Iterator[pa.RecordBatch]:
    open_line, open_row = 0, ""  # A row whose quoted cell goes on in the next block.
    for line, block in blocks:
        if len(open_row) > limits.MAX_ROW_BYTES:
            advice = f"Or is a quote left open? {_QUOTE_ADVICE}"
            raise grid.context.too_large(open_line, advice=advice)
        if open_row and '"' not in block:
            open_row += block
            continue
        if open_row:
            line, block = open_line, open_row + block
        rows = _parse_plain(block, line, dialect, grid)
        if rows is None:
            rows, open_line = _parse_any(block, line, dialect, grid)
            open_row = dialects.from_line(block, open_line - line + 1) if open_line else ""
        yield rows
    if open_row:
        raise grid.context.error(f"a quoted cell never ends. {_QUOTE_ADVICE}", open_line)


def _parse_plain(block: str, line: int, dialect: Dialect, grid: Grid) -> pa.RecordBatch | None:
    """Parses a block quickly with Arrow, or returns `None` unless each line is a regular row."""
    delimiter, named = dialect.delimiter, len(grid.header.names)
    if dialect.spaced or "\r" in block or (dialect.quoted and '"' in block):
        return None
    if grid.context.as_given and "\n\n" in f"\n{block}":  # To Arrow, that line has empty cells.
        return None
    if len(delimiter.encode()) > 1:  # Arrow splits at one byte.
        if _UNIT_SEPARATOR in block:
            return None
        block, delimiter = block.replace(delimiter, _UNIT_SEPARATOR), _UNIT_SEPARATOR
    data, positions = block.encode(), [str(position) for position in range(grid.header.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=positions
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char=False, ignore_empty_lines=False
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
    return grid.from_columns(columns[:named], lines, np.full(len(lines), named))


def _parse_any(
    block: str, first_line: int, dialect: Dialect, grid: Grid
) -> tuple[pa.RecordBatch, int]:
    """Parses any block. Returns its whole rows, and the line of an unfinished row, or 0."""
    open_line = 0

    def numbered() -> Iterator[tuple[int, list[str]]]:
        nonlocal open_line
        line = first_line
        try:
            for cells, lines in dialect.rows(block, strict=True):
                yield line, cells
                line = first_line + lines
        except csv.Error as error:
            if "end of data" not in str(error):
                raise grid.context.error(
                    'text follows the quote that closes a cell. Write a quote within a cell as "", '
                    'or give --literal_quotes if " is ordinary text in this file.',
                    line,
                ) from None
            open_line = line

    return grid.from_rows(numbered()), open_line


def _comma_columns(rows: pa.RecordBatch, dialect: Dialect) -> list[str]:
    """Finds the columns with a decimal comma, from numbers that can be read only one way."""
    sample = rows.slice(0, _DECIMAL_SAMPLE_ROWS)
    columns = dict(zip(map(names.fold, sample.schema.names), sample.columns, strict=True))
    own = [name for name, cells in columns.items() if _shows_mark(",", cells)]
    # Where commas also separate cells, one column of "1,2" says little about the others.
    candidates = list(columns) if own and dialect.delimiter != "," else own
    return [name for name in candidates if not _shows_mark(".", columns[name])]


def _shows_mark(mark: str, cells: pa.Array) -> bool:
    """Whether cells with that mark are mostly numbers, in some of which it must be decimal."""
    marked = numerals.tidied(cells.filter(pc.match_substring(cells, mark)))
    if not len(marked):
        return False
    fitting = numerals.spelled_with(mark, marked)
    either = numerals.spelled_with("." if mark == "," else ",", marked)
    return 2 * fitting.true_count > len(marked) and pc.and_not(fitting, either).true_count > 0
