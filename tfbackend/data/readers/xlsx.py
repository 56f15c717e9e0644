"""Reads a sheet of an Excel workbook by the rules for a CSV file, but keeps numbers as numbers."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from tfbackend.data import names
from tfbackend.data.manifest import Source
from tfbackend.data.readers import header as headers, sheets
from tfbackend.data.readers.grid import Grid
from tfbackend.data.readers.header import Header, Row
from tfbackend.data.readers.read_context import Chunk, ReadContext

_Values = tuple[int, list[Any]]

_WIDE_ADVICE = "Name every column, or clear the cells beside the table."
# Excel's escape for a control character, which openpyxl leaves in.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the rows below the header, numbered as the sheet shows them."""
    with contextlib.closing(sheets.rows(stream, context)) as everything:
        start = headers.sample_start(context.options)
        rows = (row for row in everything if row[0] >= start and _is_filled(row[1]))
        sample = list(itertools.islice(rows, headers.SAMPLE_ROWS))
        header = _header(sample, context)
        if header is None:
            return
        grid = Grid(header, context, _WIDE_ADVICE, "row")
        source = Source(context.file.name, grid.unit, (), grid.doubtful_header, is_sheet=True)
        below = (row for row in itertools.chain(sample, rows) if row[0] > header.last_line)
        with_text: set[int] = set()
        for cells, numbers in grid.data_rows(
            _batches(_with_whole_ids(below, grid), grid, with_text)
        ):
            columns = [
                column if position in with_text else _as_numbers(column, context)
                for position, column in enumerate(cells.columns)
            ]
            yield Chunk(pa.record_batch(columns, header.names), numbers, source, typed_by_hand=True)


def _is_filled(values: list[Any]) -> bool:
    return any(value is not None and str(value).strip() for value in values)


def _header(sample: list[_Values], context: ReadContext) -> Header | None:
    options = context.options
    width = max([len(options.column_names), *(len(values) for _, values in sample)])
    rows = [Row(n, n, _spelled(values, width, context)) for n, values in sample]
    if best := headers.candidate(rows, options):
        return headers.confirm(best, context)
    if sample:
        raise context.error("no header starts here. Check --header_line.", options.header_line)
    return None


def _batches(rows: Iterator[_Values], grid: Grid, with_text: set[int]) -> Iterator[pa.RecordBatch]:
    """Yields the rows as text, and adds each column with more than numbers to `with_text`."""
    group, size = [], 0
    for number, values in rows:
        with_text.update(
            position
            for position, value in enumerate(values)
            if value is not None and type(value) not in (int, float)
        )
        cells = _spelled(values, len(grid.header.names), grid.context)
        group.append((number, cells))
        size += sum(map(len, cells)) + 8 * len(cells)
        if size >= grid.context.chunk_bytes:
            yield grid.from_rows(group)
            group, size = [], 0
    yield grid.from_rows(group)


def _spelled(values: list[Any], width: int, context: ReadContext) -> list[str]:
    return [_as_text(value, context) for value in values] + [""] * (width - len(values))


def _as_text(value: Any, context: ReadContext) -> str:
    if isinstance(value, str):
        text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
        return text if context.options.verbatim else text.replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):  # The column's text may be numbers with the user's mark.
        return repr(value).removesuffix(".0").replace(".", context.options.decimal_mark or ".")
    return "" if value is None else str(value)


def _as_numbers(column: pa.Array, context: ReadContext) -> pa.Array:
    # Chunks that differ in type are joined as text, in which numbers would get a decimal point.
    if context.options.decimal_mark == "," or column.null_count == len(column):
        return column
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        return column.cast(pa.float64())


def _with_whole_ids(rows: Iterator[_Values], grid: Grid) -> Iterator[_Values]:
    """Refuses ids that were rounded as they were saved, since several clients may now share one.

    Excel makes each digit after the 15th a zero. Other writers keep what a float64 does.
    """
    wanted, columns = grid.context.options.client_column, grid.header.names
    column = wanted and names.find(wanted, columns)
    if not column:
        yield from rows
        return
    position, suspect, keeps_16_digits = columns.index(column), None, False
    for number, values in rows:
        key = values[position] if position < len(values) else None
        if isinstance(key, int | float) and abs(key) >= 10**15:
            if abs(key) >= 2**53:
                raise _rounded_id(number, key, grid)
            keeps_16_digits |= key % 10 != 0
            suspect = suspect or (number, key)
        yield number, values
    if suspect and not keeps_16_digits:
        raise _rounded_id(*suspect, grid)


def _rounded_id(number: int, key: float, grid: Grid) -> Exception:
    return grid.context.error(
        f"the id {key} is a number of over 15 digits, of which Excel keeps only the first 15. Save "
        "the ids as text, from a copy that has them whole.",
        number,
        grid.unit,
    )
