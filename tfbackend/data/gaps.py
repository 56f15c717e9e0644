"""Cells that hold no value: those that `--missing` names, and a sheet's failed formulas."""

from __future__ import annotations

import contextlib
import decimal
import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend.data import numerals, schemas
from tfbackend.graphs.columns import splits_of

# What a sheet's cell reads as if the workbook holds its formula, but not the result.
UNCOMPUTED = "#UNCOMPUTED!"

_FORMULA_ERROR = r"^#(N/A|NAME\?|GETTING_DATA|[A-Z/0]+!)$"
# With no leading zeros, since 007 and 7 may be two ids.
_SPELLED_NUMBER = r"^[+-]?((0|[1-9][0-9]*)([.,][0-9]*)?|[.,][0-9]+)([eE][+-][0-9]{1,3})?$"
# Beyond this, a float64 no longer tells whole numbers apart.
_EXACT = 2**53
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*(e[+-]?[0-9]{1,3})?|inf)|nan", re.IGNORECASE)


def emptied(cells: pa.Array, missing: Sequence[str], decimal_mark: str | None = None) -> pa.Array:
    """The cells with a null for each value that is one of `missing`, within lists too."""
    if not missing:
        return cells
    if not schemas.is_list(cells.type):
        marked = _marked(cells, missing, decimal_mark)
        return schemas.blanked(cells, marked) if marked and marked.true_count else cells
    items = cells.flatten()
    kept = emptied(items, missing)
    if kept is items:
        return cells
    offsets = pa.array(splits_of(pc.list_value_length(cells).fill_null(0).to_numpy()))
    return pa.LargeListArray.from_arrays(offsets, kept, mask=cells.is_null())


def is_filled(cells: pa.Array, missing: Sequence[str], decimal_mark: str | None = None) -> pa.Array:
    """Which cells are not empty or blank, and have no value that is one of `missing`."""
    kept = emptied(cells, missing, decimal_mark)
    if kept.type == schemas.TEXT:
        return pc.not_equal(pc.utf8_trim_whitespace(kept), "").fill_null(False)
    filled = kept.is_valid().to_numpy(False).copy()
    if kept is not cells:
        owners = np.arange(len(kept))
        while schemas.is_list(kept.type):
            owners = np.repeat(owners, pc.list_value_length(kept).fill_null(0).to_numpy())
            kept = kept.flatten()
        filled[owners[kept.is_null().to_numpy(False)]] = False
    return pa.array(filled)


def numbers_among(missing: Sequence[str]) -> list[decimal.Decimal]:
    """The markers that a column of numbers can hold, such as -999."""
    return [decimal.Decimal(text) for text in missing if _NUMBER.fullmatch(text.strip())]


def refuse_failed_formulas(text: pa.Array, in_sheets: np.ndarray) -> None:
    """Raises `CellError` for the first cell, among rows from sheets, whose formula has no value."""
    numerals.refuse(
        pc.and_(pc.equal(text, UNCOMPUTED), in_sheets),
        text,
        "stands for a formula whose result the workbook lacks. Recalculate the workbook in a "
        "spreadsheet program, and save it.",
    )
    failed = pc.and_(pc.match_substring_regex(text, _FORMULA_ERROR), in_sheets)
    numerals.refuse(failed, text, "is the error of a formula. Correct it.", may_be_marker=True)


def _marked(cells: pa.Array, missing: Sequence[str], decimal_mark: str | None) -> pa.Array | None:
    if cells.type == schemas.BYTES:
        return pc.match_substring_regex(cells, rf"^\s*({'|'.join(map(_pattern, missing))})\s*$")
    if cells.type == schemas.TEXT:
        return _marked_text(pc.utf8_trim_whitespace(cells), missing, decimal_mark)
    kind = cells.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        return None
    if kind == pa.float16():  # Arrow cannot compare these.
        cells = cells.cast(pa.float32())
    matches = []
    for number in numbers_among(missing):
        spelled = str(int(number)) if number.is_finite() and number == int(number) else str(number)
        with contextlib.suppress(pa.ArrowInvalid):  # No cell of this type can be that number.
            value = pa.scalar(spelled).cast(cells.type)
            matches.append(pc.is_nan(cells) if number.is_nan() else pc.equal(cells, value))
    return functools.reduce(pc.or_, matches) if matches else None


def _marked_text(text: pa.Array, missing: Sequence[str], decimal_mark: str | None) -> pa.Array:
    """Which cells are a marker, or spell the same number as one, as -9.0 and -9e+00 spell -9."""
    marked = pc.is_in(text, pa.array([marker.strip() for marker in missing], schemas.TEXT))
    numbers = [float(n) for n in numbers_among(missing) if n.is_finite() and abs(n) < _EXACT]
    if not numbers:
        return marked
    thousands = f"[{'.' if decimal_mark == ',' else ','}][0-9]{{3}}$"
    is_number = pc.and_not(
        pc.match_substring_regex(text, _SPELLED_NUMBER), pc.match_substring_regex(text, thousands)
    )
    spelled = schemas.blanked(text, pc.invert(is_number))
    values = pc.replace_substring(spelled, ",", ".").cast(pa.float64())
    return pc.or_(marked, pc.is_in(values, pa.array(numbers)))


def _pattern(marker: str) -> str:
    return "".join(re.escape(c) if c.isascii() else c for c in marker.strip())
