import datetime
import io
import re
import zipfile

import numpy as np
import openpyxl
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.data.readers import read_context, sheets

N = rows_of(n=np.float64)
TABLE = [["user", "n"], [7.0, 1.234], ["Zoë", 2], [7, 1e-7]]
CLIENTS = {"7": [(1.234,), (1e-7,)], "Zoë": [(2,)]}


def saved(rows=None, hidden=(), **by_title):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for title, table in (by_title or {"data": rows}).items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in table:
            sheet.append(row)
    workbook.save(file)  # Its first sheet stays empty.
    return file.getvalue()


def edited(contents, pattern, replacement):
    """A workbook as openpyxl would not write it."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(pattern, replacement, old.read(name)))
    return file.getvalue()


def archive(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as new:
        new.writestr(member, "")
    return file.getvalue()


WAYS_TO_SAVE = {
    "clean": lambda: saved(TABLE),
    "title": lambda: saved([["Scores"], [], *TABLE]),
    "blank rows": lambda: saved([[], *TABLE[:2], [None, " "], *TABLE[2:], [None] * 5]),
    "away from the corner": lambda: saved([[], *([None, *row] for row in TABLE)]),
    "numbers as text": lambda: saved([*TABLE[:2], [" Zoë ", "2"], ["7", 1e-7]]),
    "repeated header": lambda: saved([*TABLE[:2], TABLE[0], *TABLE[2:]]),
    "a last column with gaps": lambda: saved([[*TABLE[0], "remark"], *TABLE[1:]]),
    "unused errors": lambda: saved([[*TABLE[0], "z"], [*TABLE[1], "#REF!"], *TABLE[2:]]),
    "a hidden sheet": lambda: saved(lists=[["a"]], data=TABLE, hidden=["lists"]),
    "a wrong size": lambda: edited(saved(TABLE), b'ref="A1:B4"', b'ref="A1:A2"'),
    "a formula": lambda: edited(saved(TABLE), b"<v>2</v>", b"<f>1+1</f><v>2</v>"),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_way_to_save_gives_the_clean_result(load, way):
    assert load(WAYS_TO_SAVE[way](), N, name="t.xlsx") == CLIENTS


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        (lambda: saved(old=TABLE[:2], New=TABLE), {"sheet": "new"}),
        (lambda: saved(TABLE[1:]), {"column_names": "user,n"}),
        (lambda: saved([["a", "b"], *TABLE[1:]]), {"column_names": "user,n", "header_line": 1}),
        (lambda: saved([["user", "b"], *TABLE]), {"header_line": 2}),
        (lambda: saved([*TABLE, ["Total", "=SUM(B2:B4)"]]), {"footer_rows": 1}),
        (lambda: saved([*TABLE, ["x", "#N/A"]]), {"missing": "#N/A", "drop_empty": "n"}),
        (lambda: saved([*TABLE[:2], ["Zoë", "2,0"], TABLE[3]]), {"decimal_mark": ","}),
    ],
)
def test_a_flag_settles_what_is_ambiguous(load, contents, options):
    assert load(contents(), N, name="t.xlsx", **options) == CLIENTS


def test_dates_booleans_and_text_are_read_as_the_sheet_shows_them(load):
    cells = {
        datetime.date(2024, 1, 2): "2024-01-02",
        datetime.datetime(2024, 1, 2): "2024-01-02 00:00:00",
        datetime.datetime(2024, 1, 2, 3, 4, 5): "2024-01-02 03:04:05",
        datetime.time(3, 4): "03:04:00",
        True: "TRUE",
        "007": "007",
        12.0: "12",
        "a_x000D_\nb": "a\nb",
    }
    contents = saved([["user", "n"], *(["a", cell] for cell in cells)])
    assert load(contents, rows_of(n=np.str_)) == {"a": [(text,) for text in cells.values()]}


def test_a_formula_that_gave_no_text_is_an_empty_cell(load):
    contents = edited(saved([["user", "n"], ["a", "=C1"]]), b'r="B2"', b'r="B2" t="str"')
    assert load(contents, N, fill_empty="n=5") == {"a": [(5,)]}


def test_a_column_may_change_its_type_from_chunk_to_chunk(load, monkeypatch):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 40)
    values = [1] * 8 + [1.234] * 8 + ["2.5"] * 8
    contents = saved([["user", "n"], *([12345678901234, value] for value in values)])
    assert load(contents, N) == {"12345678901234": [(float(value),) for value in values]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (lambda: saved(a=TABLE, b=TABLE), "the sheets 'a', 'b'. Choose one with --sheet"),
        (lambda: saved([]), "no rows"),
        (lambda: saved(TABLE[1:]), "header seems to be missing"),
        (lambda: saved([*TABLE, [], ["b", None]]), "row 6, column 'n': the cell is empty"),
        (lambda: saved([*TABLE, ["b", "#DIV/0!"]]), "row 5, column 'n': .*--missing '#DIV/0!'"),
        (lambda: saved([*TABLE, ["#N/A", 1]]), "row 5, column 'user': '#N/A' is the error of a"),
        (lambda: saved([*TABLE, ["b", "=1+1"]]), "row 5, column 'n': .*result the workbook lacks"),
        (lambda: saved([*TABLE, ["b", datetime.date(2024, 1, 2)]]), "'2024-01-02' is not a number"),
        (lambda: saved([*TABLE, ["Total", 3]]), "row 5: the last row starts with 'Total'"),
        (lambda: saved([*TABLE, ["b", 1, None, "why?"]]), "row 5: the row has 4 cells"),
        (lambda: saved([TABLE[0], [1.23456789012345e18, 1]]), "row 2: the id .* over 15 digits"),
        (lambda: saved(TABLE)[:-40], "cannot be read as an Excel workbook"),
        (lambda: edited(saved(TABLE), b"</sheetData>", b""), "cannot be read as an Excel workbook"),
        (lambda: archive("t.csv"), "a zip archive. Unpack it"),
        (lambda: archive("content.xml"), "OpenDocument file. Save it as .xlsx"),
        (lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an .xls workbook"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_place(load, contents, message):
    with pytest.raises(errors.InputError, match=message):
        load(contents(), N, name="t.xlsx")


def test_an_error_is_not_read_as_text(load):
    with pytest.raises(errors.InputError, match="'#REF!' is the error of a formula"):
        load(saved([["user", "n"], ["a", "#REF!"]]), rows_of(n=np.str_))


def test_a_sheet_that_is_not_there_is_refused(load):
    with pytest.raises(errors.InputError, match=r"no sheet 'date'.*'data'"):
        load(saved(TABLE), N, sheet="date")


def test_a_workbook_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(errors.InputError, match="over the limit"):
        load(saved(TABLE), N)
