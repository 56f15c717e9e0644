"""Finds the header among a table's first rows, or makes sure that a table has none."""

from __future__ import annotations

import collections
import dataclasses
from typing import NamedTuple

from tfbackend.data import names
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import first_row
from tfbackend.data.readers.first_row import Evidence
from tfbackend.data.readers.read_context import ReadContext

SAMPLE_ROWS = 200
# A wide table shows what its first row is in fewer rows.
_COMPARED_CELLS = 5000


@dataclasses.dataclass(frozen=True)
class Header:
    """A table's header, or what `--column_names` puts in its place.

    Attributes:
      names: The columns' names, up to the last that has one.
      width: The number of its cells, with any empty ones at the end.
      last_line: The line after which the rows begin.
      in_doubt: Whether it could as well be a row of data.
    """

    names: list[str]
    width: int
    last_line: int
    in_doubt: bool = False


class Row(NamedTuple):
    """A row that is not blank. In a sheet, its lines are its number."""

    first_line: int
    last_line: int
    cells: list[str]


class Candidate(NamedTuple):
    """Where a table could begin, if its rows are split in one way. The greatest `merit` wins."""

    merit: tuple[bool, bool, float, int]
    row: Row
    above: list[Row]
    below: list[Row]


def filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def sample_start(options: DataOptions) -> int:
    """The line from which to sample rows for `candidate`."""
    return (options.header_line or 0) + 1 if options.column_names else options.header_line or 1


def candidate(rows: list[Row], options: DataOptions) -> Candidate | None:
    """Chooses the table's first row, which is its header unless `--column_names` is given."""
    if not rows:
        return None
    if options.column_names:
        return _first_of_data(rows, options)
    if options.header_line not in (None, rows[0].first_line):
        return None
    named = [number for number, row in enumerate(rows) if _wanted(options) in _folded(row)]
    if options.header_line is not None:
        chosen = 0
    else:
        # A title or a remark is narrower than the table, even if a spreadsheet has padded it.
        widths = collections.Counter(filled_width(row.cells) for row in rows)
        usual = max(widths, key=lambda width: (widths[width], width))
        wide = [number for number, row in enumerate(rows) if filled_width(row.cells) >= usual]
        chosen = min([number for number in named if number in wide] or named or wide)
    header, table = rows[chosen], rows[chosen:]
    regular = sum(len(row.cells) == len(header.cells) for row in table) / len(table)
    merit = (chosen in named, len(header.cells) > 1, regular, -header.first_line)
    return Candidate(merit, header, rows[:chosen], table[1:])


def confirm(best: Candidate, context: ReadContext) -> Header:
    """Returns the header, or refuses a first row that is not plainly what it is taken for."""
    options, row = context.options, best.row
    if options.column_names:
        given = list(options.column_names)
        last_line = options.header_line
        if last_line is None:
            last_line = _line_before_data(best, context)
        return Header(given, len(given), last_line)
    in_doubt = False
    if options.header_line is None:
        _check_rows_above(best, context)
        in_doubt = _weigh_as_header(best, context)
    cells = row.cells[: filled_width(row.cells)]
    found = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]
    return Header(found, len(row.cells), row.last_line, in_doubt)


def _wanted(options: DataOptions) -> str | None:
    wanted = options.client_column or options.label_column
    return wanted and names.fold(wanted)


def _folded(row: Row) -> list[str]:
    return [names.fold(cell) for cell in row.cells[: filled_width(row.cells)]]


def _evidence(best: Candidate, options: DataOptions) -> Evidence:
    count = max(10, _COMPARED_CELLS // len(best.row.cells))
    return Evidence.of(best.row.cells, [row.cells for row in best.below[:count]], options.missing)


def _check_rows_above(best: Candidate, context: ReadContext) -> None:
    row = best.row
    if not best.above:
        return
    # The wanted name may be a mere value, in a table that began higher up.
    width = filled_width(row.cells)
    full = [above for above in best.above if filled_width(above.cells) == width]
    touches = bool(full) and full[-1].last_line + 1 == row.first_line
    if touches and (len(full) > 1 or all(full[0].cells[:width])):
        raise context.error(
            f"the header could be line {full[0].first_line} ({names.listed(full[0].cells)}) or "
            f"line {row.first_line} ({names.listed(row.cells)}). Say which with --header_line. If "
            "there is no header, name the columns with --column_names."
        )
    context.note(
        f"took line {row.first_line} as the header, and skipped the text above it "
        "(--header_line names another)."
    )


def _weigh_as_header(best: Candidate, context: ReadContext) -> bool:
    """Refuses a header that looks like data. Returns whether one that passes is still in doubt."""
    found, cells = _evidence(best, context.options), _folded(best.row)
    wanted = _wanted(context.options)
    is_named = wanted in cells and wanted not in found.values + found.recurring
    signs = {*found.names, *found.usual_names, *[wanted] * is_named}
    filled = list(filter(None, cells))
    if all(map(first_row.is_value, filled)):
        # pandas names columns by their positions, unless it is told otherwise.
        if wanted not in filled or filled != list(map(str, range(max(2, len(filled))))):
            raise _no_header("holds numbers, not the names of columns", best.row, context)
        return True
    if is_named and found.names:
        return False
    if found.values and len(signs) <= len(found.values) and not (signs and found.values_count_up):
        raise _no_header("looks like the rows below it", best.row, context)
    if not found.names and (wanted in found.recurring or len(found.recurring) > 1 + len(signs)):
        raise _no_header("has cells that come again below it", best.row, context)
    return not signs or bool(found.values or found.recurring)


def _no_header(reason: str, row: Row, context: ReadContext) -> Exception:
    return context.error(
        f"the first row {reason}, so the header seems to be missing: {names.listed(row.cells)}. "
        f"{names.header_advice(row.first_line)}",
        row.first_line,
    )


def _first_of_data(rows: list[Row], options: DataOptions) -> Candidate:
    width = len(options.column_names)

    def is_remark(row: Row) -> bool:
        is_one_cell = len(row.cells) == 1 < width and row.first_line == row.last_line
        return is_one_cell and not first_row.is_value(names.fold(row.cells[0]))

    chosen = 0
    if options.header_line is None:
        chosen = next((number for number, row in enumerate(rows) if not is_remark(row)), 0)
    first = rows[chosen]
    fitting = sum(filled_width(row.cells) <= width <= len(row.cells) for row in rows) / len(rows)
    regular = sum(len(row.cells) == len(first.cells) for row in rows) / len(rows)
    # If no delimiter fits the names, the one that splits the rows evenly gives the best message.
    is_table = len(first.cells) > 1 and regular > 0.5 and (width > 1 or regular == 1)
    merit = (width > 1 and fitting > 0.5, is_table, regular if is_table else fitting, -chosen)
    return Candidate(merit, first, rows[:chosen], rows[chosen + 1 :])


def _line_before_data(best: Candidate, context: ReadContext) -> int:
    """Where the rows begin under `--column_names`. A header is never read as one of them."""
    row, cells = best.row, _folded(best.row)
    given = list(map(names.fold, context.options.column_names))
    if best.above:
        skipped = names.listed([above.cells[0] for above in best.above])
        context.note(f"skipped the text above line {row.first_line}: {skipped}.")
    if cells == given:
        context.note(f"skipped line {row.first_line}, which repeats --column_names.")
        return row.last_line
    found = _evidence(best, context.options)
    echoes = set(cells) & set(given) - {*found.values, *found.recurring}
    signs = len({*echoes, *found.names, *found.usual_names})
    if signs > len(found.values + found.recurring) or (signs and found.values_count_up):
        raise context.error(
            f"the first row looks like a header: {names.listed(row.cells)}. If it is one, leave "
            f"out --column_names, or add --header_line {row.last_line} to replace its names. If "
            f"it is data, add --header_line {row.first_line - 1}.",
            row.first_line,
        )
    return row.first_line - 1
