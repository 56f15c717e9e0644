"""Opens an Excel workbook, chooses its sheet, and gives that sheet's cells as Python values."""

from __future__ import annotations

import contextlib
import datetime
import warnings
import zipfile
from collections.abc import Generator, Iterator
from typing import Any, BinaryIO

from tfbackend import errors
from tfbackend.data import gaps, names
from tfbackend.data.readers.read_context import ReadContext

MAGIC = b"PK\x03\x04"
MAX_UNPACKED_BYTES = 1 << 30

_SAVE_AGAIN = "Save it as .xlsx or CSV."
_OTHER_ARCHIVES = {
    "content.xml": f"an OpenDocument file. {_SAVE_AGAIN}",
    "xl/workbook.bin": f"a binary Excel workbook. {_SAVE_AGAIN}",
}


def rows(stream: BinaryIO, context: ReadContext) -> Generator[tuple[int, list[Any]]]:
    """Yields each row's number and its values. A formula gives the result that was saved."""
    try:
        _check_archive(stream, context)
        with _workbook(stream, results=False) as workbook, contextlib.ExitStack() as stack:
            title = _chosen_sheet(workbook, context)
            if title is None:
                return
            # openpyxl gives formulas or their results. Only both show that a result is absent.
            results = None
            for number, cells in enumerate(_cells(workbook[title]), 1):
                if results is None and any(map(_is_formula, cells)):
                    computed = stack.enter_context(_workbook(stream, results=True))
                    results = _cells(computed[title], number)
                saved = cells if results is None else next(results)
                yield number, [_value(*pair) for pair in zip(cells, saved, strict=True)]
    except (errors.InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes it meet.
        raise context.error(
            f"it cannot be read as an Excel workbook ({error}). Check that it is whole, or save "
            "it again from a spreadsheet program."
        ) from None


def _check_archive(stream: BinaryIO, context: ReadContext) -> None:
    with zipfile.ZipFile(stream) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    for member, description in _OTHER_ARCHIVES.items():
        if member in sizes:
            raise context.error(f"it is {description}")
    if "[Content_Types].xml" not in sizes:
        raise context.error("it is a zip archive. Unpack it.")
    if sum(sizes.values()) > MAX_UNPACKED_BYTES:
        raise context.error(
            f"unpacked, the workbook is over the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB. Save "
            "the sheet as CSV."
        )


def _workbook(stream: BinaryIO, results: bool) -> contextlib.closing[Any]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
        opened = openpyxl.load_workbook(stream, read_only=True, data_only=results, keep_links=False)
    return contextlib.closing(opened)


def _cells(sheet: Any, first_row: int = 1) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # Some programs state a size that would cut the table short.
    found = sheet.iter_rows(min_row=first_row)
    while True:
        with warnings.catch_warnings(action="ignore"):
            cells = next(found, None)
        if cells is None:
            return
        yield cells


def _chosen_sheet(workbook: Any, context: ReadContext) -> str | None:
    wanted, sheets = context.options.sheet, workbook.worksheets
    if wanted is not None:
        titles = [sheet.title for sheet in sheets]
        if title := names.find(wanted, titles):
            return title
        raise context.error(
            f"it has no sheet {wanted!r}. Choose one of {names.listed(titles)} with --sheet."
        )
    filled = [
        sheet
        for sheet in sheets
        if any(cell.value is not None for cells in _cells(sheet) for cell in cells)
    ]
    visible = [sheet.title for sheet in filled if sheet.sheet_state == "visible"]
    hidden = [sheet.title for sheet in filled if sheet.title not in visible]
    if len(visible or hidden) > 1:
        raise context.error(
            f"it has the sheets {names.listed(visible + hidden)}. Choose one with --sheet."
        )
    if visible and hidden:
        context.note(f"skipped {names.listed(hidden)}, which the workbook hides (see --sheet).")
    return next(iter(visible or hidden), None)


def _is_formula(cell: Any) -> bool:
    return bool(cell.data_type == "f")


def _value(cell: Any, saved: Any) -> Any:
    value = saved.value
    if value is None and _is_formula(cell) and saved.data_type != "str":  # "str" is the text "".
        return gaps.UNCOMPUTED
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        from openpyxl.styles.numbers import is_datetime

        # A date is kept as its midnight, so only the format tells the two apart.
        return value if is_datetime(saved.number_format.lower()) == "datetime" else value.date()
    return value
