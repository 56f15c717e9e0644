"""Rows of text cells under a header, as CSV files and sheets have, less what is not data."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend.data import names, schemas
from tfbackend.data.readers import header as headers
from tfbackend.data.readers.header import Header
from tfbackend.data.readers.read_context import ReadContext

# Two columns of bookkeeping follow the user's while a block is checked.
_LINE, _WIDTH = " line", " width"

_TOTALS = frozenset(
    {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totale", "totaal"}
)


@dataclasses.dataclass(frozen=True)
class Grid:
    """Makes batches of a file's cells, and checks them against its header.

    Attributes:
      wide_advice: What to do about a row with too many cells.
      unit: What messages count the rows in.
    """

    header: Header
    context: ReadContext
    wide_advice: str
    unit: str = "line"

    @property
    def doubtful_header(self) -> list[str]:
        """The value of `Source.doubtful_header`."""
        return self.header.names if self.header.in_doubt else []

    def from_columns(
        self, columns: list[pa.Array], lines: np.ndarray, widths: np.ndarray
    ) -> pa.RecordBatch:
        """A batch for `data_rows`, given each row's line and the number of cells that it had."""
        named = zip(self.header.names, map(_blanks_as_nulls, columns), strict=True)
        bookkeeping = {_LINE: pa.array(lines, pa.int64()), _WIDTH: pa.array(widths, pa.int64())}
        return self.context.batch([*named, *bookkeeping.items()])

    def from_rows(self, rows: Iterable[tuple[int, list[str]]]) -> pa.RecordBatch:
        """A batch for `data_rows`, given each row's line and its cells, however many."""
        width = len(self.header.names)
        cells: list[str] = []
        lines, widths = [], []
        for line, row in rows:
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
        flat = pa.array(cells, schemas.TEXT)
        columns = [flat.take(np.arange(start, len(flat), width)) for start in range(width)]
        return self.from_columns(columns, np.array(lines), np.array(widths))

    def data_rows(
        self, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yields the rows that are not blank, a repeated header or the footer, with their lines."""
        filled = map(
            self._without_blank_lines if self.context.as_given else _without_blanks, batches
        )
        kept = (_without_repeated_headers(rows, self.header, self.context) for rows in filled)
        checked = _without_footer(filter(len, kept), self.unit, self.context)
        # A header in doubt with nothing below it may be the only row, so its source must be known.
        needs_a_chunk = self.context.as_given or self.header.in_doubt
        first = next(checked, self.from_rows([]) if needs_a_chunk else None)
        for rows in () if first is None else itertools.chain([first], checked):
            self._check_widths(rows)
            yield rows.drop_columns([_LINE, _WIDTH]), rows[_LINE].to_numpy()

    def _without_blank_lines(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Keeps a row that has all its cells, though they are empty."""
        width = len(self.header.names)
        is_row = pc.or_(_is_filled(rows), pc.equal(rows[_WIDTH], width))
        if width == 1 and is_row.false_count:
            self.context.note('skipped blank lines. An empty cell on its own is written as "".')
        return rows.filter(is_row) if is_row.false_count else rows

    def _check_widths(self, rows: pa.RecordBatch) -> None:
        width = len(self.header.names)
        wrong = np.flatnonzero(rows[_WIDTH].to_numpy() != width)
        if not len(wrong):
            return
        found = rows[_WIDTH][wrong[0]].as_py()
        advice = "Complete the row, or give --footer_rows N if the last N rows are not data."
        if found > width:
            advice = self.wide_advice
        namer = f"the header on {self.unit} {self.header.last_line}"
        if self.context.options.column_names:
            namer = "--column_names"
            if rows[_LINE][wrong[0]].as_py() == self.header.last_line + 1:
                advice = (
                    "Give one name for each column, and check --delimiter. If the first N lines "
                    "are not data, give --header_line N."
                )
        raise self.context.error(
            f"the row has {found} cell{'s' * (found != 1)}, but {namer} has {width}: "
            f"{names.listed(self.header.names)}. {advice}",
            rows[_LINE][wrong[0]].as_py(),
            self.unit,
        )


def _blanks_as_nulls(cells: pa.Array) -> pa.Array:
    blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
    return schemas.blanked(cells, blank) if blank.true_count else cells


def _without_blanks(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = rows.columns[:-2]
    if not all(column.null_count for column in columns):
        return rows
    return rows.filter(_is_filled(rows))


def _is_filled(rows: pa.RecordBatch) -> pa.Array:
    return functools.reduce(pc.or_, [column.is_valid() for column in rows.columns[:-2]])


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
    batches: Iterator[pa.RecordBatch], unit: str, context: ReadContext
) -> Iterator[pa.RecordBatch]:
    footer_rows = context.options.footer_rows
    held = next(batches, None)
    if held is None:
        return
    for rows in batches:
        if len(_without_blanks(rows)) <= (footer_rows or 1):
            held = pa.concat_batches([held, rows])
        else:
            yield held
            held = rows
    filled = _without_blanks(held)
    if footer_rows is None and len(filled):
        _check_for_totals(filled, unit, context)
    if footer_rows and len(filled):
        held = held.filter(pc.less(held[_LINE], filled[_LINE][-min(footer_rows, len(filled))]))
    if held.num_rows:
        yield held


def _check_for_totals(rows: pa.RecordBatch, unit: str, context: ReadContext) -> None:
    """Refuses a last row of totals, which would otherwise be read as one more client."""
    column = next(column for column in rows.columns if column[-1].is_valid)
    label = column[-1].as_py()
    if names.fold(label).rstrip(":") in _TOTALS and pc.equal(column, label).true_count == 1:
        raise context.error(
            f"the last row starts with {label!r}, and may be a sum of the others. Give "
            "--footer_rows 1 to leave it out, or --footer_rows 0 if it is data.",
            rows[_LINE][-1].as_py(),
            unit,
        )
