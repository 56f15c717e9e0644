"""Finds the header and the delimiter of a CSV or TSV file."""

from __future__ import annotations

import collections
import csv
import dataclasses
import io
import itertools
import re
from typing import Any, NamedTuple

from tfbackend.data import names
from tfbackend.data.readers.read_context import MAX_ROW_BYTES, ReadContext

_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 20
_NUMBER = re.compile(r"\s*[+-]?[0-9.,]+([eE][+-]?[0-9]+)?\s*")


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How cells are written. `spaced` means that a space follows each delimiter."""

    delimiter: str
    quoted: bool
    spaced: bool

    def reader(self, text: str, strict: bool) -> Any:
        """A `csv` reader of the text."""
        # The limit is the process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
        return csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )


@dataclasses.dataclass(frozen=True)
class Header:
    """A file's header.

    Attributes:
      names: The columns' names, up to the last that has one.
      width: The number of its cells, with any empty ones at the end.
      last_line: The line after which the rows begin.
    """

    dialect: Dialect
    names: list[str]
    width: int
    last_line: int


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


class _Candidate(NamedTuple):
    """A row that could be the header under one delimiter. The greatest `merit` wins."""

    merit: tuple[bool, bool, float, int]
    delimiter: str
    row: _Row
    above: list[_Row]


def filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def find(text: str, context: ReadContext) -> Header | None:
    """Finds the header in a file's first block. Returns `None` if the block is blank."""
    options = context.options
    sample = text[: max(_SAMPLE_CHARACTERS, text.find("\n", _SAMPLE_CHARACTERS) + 1)]
    delimiters = [options.delimiter] if options.delimiter else _DELIMITERS
    candidates = [_candidate(sample, delimiter, context) for delimiter in delimiters]
    found = sorted(filter(None, candidates), key=lambda candidate: candidate.merit, reverse=True)
    if not found:
        if options.header_line is not None and text.strip():
            raise context.error("no header starts here. Check --header_line.", options.header_line)
        return None
    best = found[0]
    if len(found) > 1 and found[1].merit == best.merit and len(best.row.cells) > 1:
        raise context.error(
            f"its cells could be separated by {best.delimiter!r} or by {found[1].delimiter!r}. "
            "Say which with --delimiter."
        )
    cells = best.row.cells[: filled_width(best.row.cells)]
    if options.header_line is None:
        _check_is_plainly_the_header(best, context)
    plain = Dialect(best.delimiter, not options.literal_quotes, spaced=False)
    written = next(plain.reader(from_line(sample, best.row.first_line), strict=False))
    spaced = len(cells) > 1 and all(cell.startswith(" ") for cell in written[1 : len(cells)])
    return Header(
        dataclasses.replace(plain, spaced=spaced),
        [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)],
        len(best.row.cells),
        best.row.last_line,
    )


def _check_is_plainly_the_header(best: _Candidate, context: ReadContext) -> None:
    row, (is_named, *_) = best.row, best.merit
    if not is_named and all(_NUMBER.fullmatch(cell) for cell in row.cells if cell):
        raise context.error(
            "the first row holds numbers, not the names of columns. Add a header, or give "
            f"--header_line {row.first_line} if these are the names.",
            row.first_line,
        )
    if not best.above:
        return
    # The wanted name may be a mere value, in a table that began higher up.
    width = filled_width(row.cells)
    full = [above for above in best.above if filled_width(above.cells) == width]
    touches = bool(full) and full[-1].last_line + 1 == row.first_line
    if touches and (len(full) > 1 or all(full[0].cells[:width])):
        raise context.error(
            f"the header could be line {full[0].first_line} ({names.listed(full[0].cells)}) or "
            f"line {row.first_line} ({names.listed(row.cells)}). Say which with --header_line."
        )
    context.note(
        f"took line {row.first_line} as the header, and skipped the text above it "
        "(--header_line names another)."
    )


def from_line(text: str, line: int) -> str:
    """The text from the start of a line on, counting from 1."""
    skipped = itertools.islice(re.finditer(r"\r\n?|\n", text), min(line - 1, len(text)))
    ends = [match.end() for match in skipped]
    return text[ends[-1] :] if ends else text


def _candidate(sample: str, delimiter: str, context: ReadContext) -> _Candidate | None:
    options = context.options
    dialect = Dialect(delimiter, not options.literal_quotes, spaced=delimiter != " ")
    rows = _sample_rows(sample, dialect, options.header_line or 1)
    if not rows or options.header_line not in (None, rows[0].first_line):
        return None
    wanted = options.client_column or options.label_column
    named = [
        number
        for number, row in enumerate(rows)
        if wanted is not None and names.fold(wanted) in map(names.fold, row.cells)
    ]
    if options.header_line is not None:
        chosen = 0
    else:
        # A title or a remark is narrower than the table, even if a spreadsheet has padded it.
        widths = collections.Counter(filled_width(row.cells) for row in rows)
        usual = max(widths, key=lambda width: (widths[width], width))
        wide = [number for number, row in enumerate(rows) if filled_width(row.cells) >= usual]
        chosen = min([number for number in named if number in wide] or named or wide)
    header, below = rows[chosen], rows[chosen:]
    regular = sum(len(row.cells) == len(header.cells) for row in below) / len(below)
    merit = (chosen in named, len(header.cells) > 1, regular, -header.first_line)
    return _Candidate(merit, delimiter, header, rows[:chosen])


def _sample_rows(sample: str, dialect: Dialect, start: int) -> list[_Row]:
    """The first rows that are not blank, from line `start` on."""
    reader = dialect.reader(from_line(sample, start), strict=False)
    rows: list[_Row] = []
    line = start
    for cells in reader:
        if filled_width(cells):
            rows.append(_Row(line, start + reader.line_num - 1, cells))
        if len(rows) == _SAMPLE_ROWS:
            break
        line = start + reader.line_num
    return rows
