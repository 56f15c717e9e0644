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
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(\.0*)?")
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*(e[+-]?[0-9]{1,3})?|inf)|nan", re.IGNORECASE)


def emptied(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """The cells with a null for each value that is one of `missing`, within lists too."""
    if not missing:
        return cells
    if not schemas.is_list(cells.type):
        marked = _marked(cells, missing)
        return pc.if_else(marked, None, cells) if marked and marked.true_count else cells
    items = cells.flatten()
    kept = emptied(items, missing)
    if kept is items:
        return cells
    offsets = pa.array(splits_of(pc.list_value_length(cells).fill_null(0).to_numpy()))
    return pa.LargeListArray.from_arrays(offsets, kept, mask=cells.is_null())


def is_filled(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Which cells are not empty or blank, and have no value that is one of `missing`."""
    kept = emptied(cells, missing)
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
        "stands for a formula whose result the workbook lacks. Open the workbook in a spreadsheet "
        "program, and save it.",
    )
    failed = pc.and_(pc.match_substring_regex(text, _FORMULA_ERROR), in_sheets)
    numerals.refuse_as_unread(failed, text, "is the error of a formula. Correct it.")


def _marked(cells: pa.Array, missing: Sequence[str]) -> pa.Array | None:
    if cells.type in (schemas.TEXT, schemas.BYTES):
        return pc.match_substring_regex(cells, rf"^\s*({'|'.join(map(_pattern, missing))})\s*$")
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


def _pattern(marker: str) -> str:
    """A marker as a regular expression. A column of floats has -9 as -9.0."""
    if whole := _WHOLE_NUMBER.fullmatch(marker.strip()):
        return rf"{whole[1]}(\.0*)?"
    return "".join(re.escape(c) if c.isascii() else c for c in marker.strip())
