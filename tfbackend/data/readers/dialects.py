"""How a text file separates its cells, and finding that out from its first lines."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator

from tfbackend.data.options import DataOptions
from tfbackend.data.readers import header as headers
from tfbackend.data.readers.header import Candidate, Header, Row
from tfbackend.data.readers.read_context import MAX_ROW_BYTES, ReadContext

_DELIMITERS = (",", ";", "\t", "|", "::")
_SAMPLE_CHARACTERS = 1 << 20


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How cells are written. `spaced` means that a space follows each delimiter."""

    delimiter: str
    quoted: bool
    spaced: bool

    def rows(self, text: str, strict: bool) -> Iterator[tuple[list[str], int]]:
        """Yields each row's cells and its last line, counting from 1."""
        lines = io.StringIO(text, newline="")
        if len(self.delimiter) > 1:
            return zip((self._split(line.rstrip("\r\n")) for line in lines), itertools.count(1))
        # The limit is the process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_ROW_BYTES))
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )
        return ((cells, reader.line_num) for cells in reader)

    def _split(self, line: str) -> list[str]:
        """Splits at a delimiter of several characters, which `csv` cannot do.

        Such files seldom quote, so a quote is ordinary text unless a pair encloses a whole cell.
        """
        if not self.quoted or '"' not in line:
            cells = line.split(self.delimiter)
            return [cell.lstrip(" ") for cell in cells] if self.spaced else cells
        end, spaces = re.escape(self.delimiter), " *+" * self.spaced
        found = re.findall(f'{spaces}(?:"((?:[^"]|"")*+)"{end}|(.*?){end})', line + self.delimiter)
        return [plain or enclosed.replace('""', '"') for enclosed, plain in found]


def find(text: str, context: ReadContext) -> tuple[Dialect, Header] | None:
    """Finds the dialect and the header in a file's first block, or `None` if that has no rows."""
    options = context.options
    sample = text[: max(_SAMPLE_CHARACTERS, text.find("\n", _SAMPLE_CHARACTERS) + 1)]
    found = []
    for delimiter in [options.delimiter] if options.delimiter else _DELIMITERS:
        dialect = Dialect(delimiter, not options.literal_quotes, spaced=delimiter != " ")
        if delimiter == " " and _is_aligned(sample, dialect, options):
            dialect = dataclasses.replace(dialect, spaced=True)
        rows = _sample_rows(sample, dialect, headers.sample_start(options))
        if candidate := headers.candidate(rows, options):
            found.append((candidate, dialect))
    if not found:
        if options.header_line and not options.column_names and text.strip():
            raise context.error("no header starts here. Check --header_line.", options.header_line)
        return None
    (best, dialect), *others = sorted(found, key=lambda pair: pair[0].merit, reverse=True)
    if others and others[0][0].merit == best.merit and len(best.row.cells) > 1:
        raise context.error(
            f"its cells could be separated by {dialect.delimiter!r} or by "
            f"{others[0][1].delimiter!r}. Say which with --delimiter."
        )
    header = headers.confirm(best, context)
    if dialect.delimiter != " ":
        tight = dataclasses.replace(dialect, spaced=False)
        dialect = dialect if _is_spaced(sample, tight, best, context) else tight
    return dialect, header


def from_line(text: str, line: int) -> str:
    """The text from the start of a line on, counting from 1."""
    skipped = itertools.islice(re.finditer(r"\r\n?|\n", text), min(line - 1, len(text)))
    ends = [match.end() for match in skipped]
    return text[ends[-1] :] if ends else text


def _sample_rows(sample: str, dialect: Dialect, start: int) -> list[Row]:
    """The first rows that are not blank, from line `start` on."""
    rows: list[Row] = []
    line = start
    for cells, lines in dialect.rows(from_line(sample, start), strict=False):
        if headers.filled_width(cells):
            rows.append(Row(line, start + lines - 1, cells))
        if len(rows) == headers.SAMPLE_ROWS:
            break
        line = start + lines
    return rows


def _is_aligned(sample: str, single: Dialect, options: DataOptions) -> bool:
    """Whether runs of spaces line the columns up, and are not a series of empty cells."""
    runs = dataclasses.replace(single, spaced=True)
    rows = _sample_rows(sample, runs, headers.sample_start(options))
    return len({headers.filled_width(row.cells) for row in rows}) == 1


def _is_spaced(sample: str, tight: Dialect, best: Candidate, context: ReadContext) -> bool:
    """Whether a space follows each delimiter: in the header, or else in the rows below it."""
    options = context.options
    written = [row.cells for row in _sample_rows(sample, tight, best.row.first_line)]
    if not options.column_names:
        header = written.pop(0)[1 : headers.filled_width(best.row.cells)]
        if header and all(cell.startswith(" ") for cell in header):
            return True
    rows = [cells for row in written if (cells := list(filter(None, row[1:])))]
    spaced = [cells for cells in rows if all(cell.startswith(" ") for cell in cells)]
    # One column's text may well start with a space now and then. Several at once do not.
    is_habit = len(spaced) == len(rows) or 2 * sum(len(cells) > 1 for cells in spaced) >= len(rows)
    if options.verbatim or not is_habit or sum(map(len, spaced)) < 2:
        return False
    if not options.column_names:
        context.note(f"left out the space after each {tight.delimiter!r} (--verbatim keeps it).")
    return True
