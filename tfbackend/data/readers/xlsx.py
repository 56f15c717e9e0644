"""Reads a sheet of an Excel workbook by the rules for a CSV file, but keeps numbers as numbers."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend.data import names
from tfbackend.data.manifest import Source
from tfbackend.data.readers import header as headers, sheets
from tfbackend.data.readers.grid import Grid
from tfbackend.data.readers.header import Header, Row
from tfbackend.data.readers.read_context import Chunk, ReadContext

_Values = tuple[int, list[Any]]

_WIDE_ADVICE = "Name every column, or clear the cells beside the table."
# Excel keeps 15 digits of a number, and makes the rest zeros.
_ROUNDED = r"^-?([0-9]{15}0+|[0-9.,]+e\+[0-9]+)$"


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
        for cells, numbers in grid.data_rows(_batches(below, grid, with_text)):
            _check_ids(cells, numbers, with_text, context)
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
        text = value.replace("_x000D_", "\r")  # Excel's escape, which openpyxl leaves in.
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


def _check_ids(
    cells: pa.RecordBatch, numbers: np.ndarray, with_text: set[int], context: ReadContext
) -> None:
    """Refuses ids that Excel has rounded, since several clients may now share one."""
    wanted, columns = context.options.client_column, cells.schema.names
    column = wanted and names.find(wanted, columns)
    if not column or columns.index(column) in with_text:
        return
    ids = cells[column]
    long = pc.match_substring_regex(ids, r"[0-9]{16}|e\+").fill_null(False)
    if long.true_count and pc.all(pc.match_substring_regex(ids.filter(long), _ROUNDED)).as_py():
        row = pc.index(long, True).as_py()
        raise context.error(
            f"the id {ids[row]} is a number of over 15 digits, of which Excel keeps only the first "
            "15. Save the ids as text, from a copy that has them whole.",
            numbers[row],
            "row",
        )
