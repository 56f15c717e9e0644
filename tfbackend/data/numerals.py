"""Text to numbers and booleans, as people and spreadsheets spell them, and never by a guess."""

from __future__ import annotations

import dataclasses
import decimal
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend.data import names

_EXPONENT = r"([eE][+-]?[0-9]+)?"
_GROUP_MARKS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity)$"
# Other text with digits, such as 12%, is a number that `--missing` would lose.
_MARKER = re.compile(r"#DIV/0!|[^\d\x00-\x1f]{0,20}")
_TRUE = pa.array(["true", "t", "yes", "y", "1", "1.0"], pa.large_string())
_FALSE = pa.array(["false", "f", "no", "n", "0", "0.0"], pa.large_string())


class CellError(Exception):
    """A cell cannot be used. Whoever knows where its row came from reports it.

    Attributes:
      marker: The cell's text, if that may be the file's way to mark a missing value.
    """

    def __init__(self, row: int, problem: str, marker: str | None = None) -> None:
        super().__init__(row, problem, marker)
        self.row = row
        self.problem = problem
        self.marker = marker


def refuse(
    bad: pa.Array | np.ndarray, cells: pa.Array, problem: str, may_be_marker: bool = False
) -> None:
    """Raises for the first cell that is `bad`. The problem follows its value in the message."""
    mask = bad if isinstance(bad, np.ndarray) else bad.fill_null(False).to_numpy(False)
    if mask.any():
        row = int(mask.argmax())
        try:
            cell = cells[row].as_py()
        except (ValueError, OverflowError, KeyError):  # Such as nanoseconds, or the year 10000.
            raise CellError(row, f"a value of type {cells.type} {problem}") from None
        marker = cell.strip() if may_be_marker and _MARKER.fullmatch(cell.strip()) else None
        raise CellError(row, f"{names.quoted(cell)} {problem}", marker)


@dataclasses.dataclass(frozen=True)
class Marks:
    """What is known of a column's decimal mark.

    Attributes:
      stated: The mark that the user gave, if any.
      comma_rows: Gives, for each row, whether other numbers in its file show a decimal comma.
        It is `None` when no file's do.
    """

    stated: str | None = None
    comma_rows: Callable[[], np.ndarray] | None = None


def spelled_with(mark: str, text: pa.Array) -> pa.Array:
    """Which cells are numbers if `mark` is the decimal mark. The other may group thousands."""
    point, groups = f"[{mark}]", f"[{_GROUP_MARKS}{',' if mark == '.' else '.'}]"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+)"
    pattern = f"^[+-]?({whole}({point}[0-9]*)?|{point}[0-9]+){_EXPONENT}$"
    return pc.match_substring_regex(text, pattern)


def tidied(text: pa.Array) -> pa.Array:
    """Cells without spaces around them, and with a plain minus sign."""
    return pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")


def parse_booleans(text: pa.Array) -> pa.Array:
    """Reads true/false, yes/no and 1/0, in any letter case. Empty cells stay empty."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    true, present = pc.is_in(words, _TRUE), words.is_valid()
    known = pc.or_(true, pc.is_in(words, _FALSE))
    refuse(pc.and_not(present, known), text, "is not true or false.", may_be_marker=True)
    return pc.if_else(present, true, None)


def parse_floats(text: pa.Array, marks: Marks) -> pa.Array:
    """Reads float64 numbers. Empty cells stay empty."""
    numbers = None
    if marks.stated != "," and marks.comma_rows is None:
        numbers = _cast(text, pa.float64())
    if numbers is None:
        numbers = _respelled(text, marks, whole=False).cast(pa.float64())
    infinite = pc.is_inf(numbers)
    if pc.any(infinite).as_py():
        written_out = pc.match_substring(text, "inf", ignore_case=True)
        refuse(pc.and_not(infinite, written_out), text, "is too large a number.")
    return numbers


def parse_integers(text: pa.Array, marks: Marks, signed: bool) -> pa.Array:
    """Reads 64-bit integers exactly, also as `12.0` or `1.2e1`. Empty cells stay empty."""
    target = pa.int64() if signed else pa.uint64()
    # Arrow reads hexadecimal too, and wraps it around.
    hexadecimal = pc.or_(pc.starts_with(text, "0x"), pc.starts_with(text, "0X"))
    numbers = None if pc.any(hexadecimal).as_py() else _cast(text, target)
    if numbers is not None:
        return numbers
    plain = _respelled(text, marks, whole=True)
    numbers = _cast(pc.replace_substring_regex(plain, r"^\+?(-?[0-9]+)(\.0*)?$", r"\1"), target)
    if numbers is not None:
        return numbers
    # Exponents and faults remain. Floats would round them, so each distinct one is read exactly.
    encoded = plain.dictionary_encode()
    exact = [_exact_integer(cell, signed) for cell in encoded.dictionary.to_pylist()]
    numbers = pa.array(exact, target).take(encoded.indices)
    kind = "a whole number" if signed else "a whole number from 0 up"
    refuse(pc.and_(numbers.is_null(), text.is_valid()), text, f"is not {kind} within 64 bits.")
    return numbers


def _exact_integer(text: str, signed: bool) -> int | None:
    try:
        number = decimal.Decimal(text)
    except decimal.InvalidOperation:
        return None
    limits = np.iinfo(np.int64 if signed else np.uint64)
    if not number.is_finite() or not limits.min <= number <= limits.max:
        return None
    return int(number) if number == int(number) else None


def _cast(text: pa.Array, target: pa.DataType) -> pa.Array | None:
    try:
        return text.cast(target)
    except pa.ArrowInvalid:
        return None


def _respelled(text: pa.Array, marks: Marks, whole: bool) -> pa.Array:
    """Numbers with a decimal point and no grouping. Refuses what is no number, or could be two."""
    cells = tidied(text)
    with_point, with_comma = spelled_with(".", cells), spelled_with(",", cells)
    not_finite = pc.match_substring_regex(cells, _NOT_FINITE)
    is_number = pc.or_(pc.or_(with_point, with_comma), not_finite)
    refuse(pc.invert(is_number), text, "is not a number. Correct it.", may_be_marker=True)
    if marks.stated is None:
        either = pc.and_(with_point, with_comma)
        comma_is_decimal = _settle(text, cells, either, marks, whole)
        reads_as_comma = pc.if_else(either, comma_is_decimal, with_comma)
    else:
        fitting = with_comma if marks.stated == "," else with_point
        problem = f"is not a number with --decimal_mark '{marks.stated}'."
        refuse(pc.invert(pc.or_(fitting, not_finite)), text, problem)
        reads_as_comma = pa.scalar(marks.stated == ",")
    by_point = pc.replace_substring_regex(cells, f"[{_GROUP_MARKS},]", "")
    by_comma = pc.replace_substring_regex(cells, f"[{_GROUP_MARKS}.]", "")
    return pc.if_else(reads_as_comma, pc.replace_substring(by_comma, ",", "."), by_point)


def _settle(
    text: pa.Array, cells: pa.Array, either: pa.Array, marks: Marks, whole: bool
) -> pa.Array:
    """Which rows have a decimal comma, for numbers like 1,234 that read either way.

    Their mark is taken as decimal only if it is the file's, and a fraction is expected. It is never
    taken to group thousands unless the user says so: a wrong guess is off by a factor of 1000.
    """
    commas = np.zeros(len(cells), bool) if marks.comma_rows is None else marks.comma_rows()
    comma_rows = pa.array(commas)
    has_point, has_comma = pc.match_substring(cells, "."), pc.match_substring(cells, ",")
    foreign = pc.if_else(comma_rows, has_point, has_comma)
    doubtful = pc.or_(has_point, has_comma) if whole else foreign
    refuse(
        pc.and_(either, doubtful),
        text,
        "could hold a decimal mark or a thousands mark. "
        "Say which is the decimal one: --decimal_mark . or --decimal_mark ,",
    )
    return comma_rows
