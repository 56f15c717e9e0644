import csv
import gzip
import io
import random
import unicodedata

import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.data.readers import read_context

ROWS = rows_of(age=np.int32, score=np.float32, note=np.str_)
HEADER = ["user", "age", "score", "note"]
QUOTED = [
    ["Zoë", "31", "1.5", "café, noir"],
    ["007", "42", "-2.25", 'say "hi"\nthen; go'],
    ["Zoë", "1500", "1234.5", "plain"],
]
SIMPLE = [["Zoë", "31", "1.5", "café"], ["007", "42", "-2.25", "b"], ["Zoë", "7", "0.125", "c"]]


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def grouped(rows):
    clients = {}
    for user, age, score, note in rows:
        clients.setdefault(user, []).append((int(age), float(score), note))
    return clients


def with_commas(rows):
    return [[user, age, score.replace(".", ","), note] for user, age, score, note in rows]


def spaced(rows):
    return "".join(", ".join(saved([[cell]])[:-1] for cell in row) + "\n" for row in rows)


WAYS_TO_SAVE = {
    "clean": lambda rows: saved([HEADER, *rows]),
    "semicolons": lambda rows: saved([HEADER, *rows], delimiter=";"),
    "tabs": lambda rows: saved([HEADER, *rows], delimiter="\t"),
    "bars": lambda rows: saved([HEADER, *rows], delimiter="|"),
    "decimal commas": lambda rows: saved([HEADER, *with_commas(rows)], delimiter=";"),
    "quoted decimal commas": lambda rows: saved([HEADER, *with_commas(rows)]),
    "all quoted": lambda rows: saved([HEADER, *rows], quoting=csv.QUOTE_ALL),
    "a space after each comma": lambda rows: spaced([HEADER, *rows]),
    "spaces below a tight header": lambda rows: saved([HEADER]) + spaced(rows),
    "byte-order mark": lambda rows: saved([HEADER, *rows]).encode("utf-8-sig"),
    "utf-16": lambda rows: saved([HEADER, *rows], delimiter="\t").encode("utf-16"),
    "utf-16 unmarked": lambda rows: saved([HEADER, *rows]).encode("utf-16-be"),
    "utf-32": lambda rows: saved([HEADER, *rows]).encode("utf-32"),
    "windows-1252": lambda rows: saved([HEADER, *rows]).encode("cp1252"),
    "decomposed accents": lambda rows: unicodedata.normalize("NFD", saved([HEADER, *rows])),
    "crlf": lambda rows: saved([HEADER, *rows]).replace("\n", "\r\n"),
    "cr": lambda rows: saved([HEADER, *rows]).replace("\n", "\r"),
    "no last line end": lambda rows: saved([HEADER, *rows])[:-1],
    "gzip": lambda rows: gzip.compress(saved([HEADER, *rows]).encode()),
    "blank rows": lambda rows: saved([[], HEADER, rows[0], [], ["  "], *rows[1:], [""] * 4, []]),
    "title": lambda rows: saved([["Scores, by user"], [], HEADER, *rows]),
    "padded title": lambda rows: saved([["user", "", "", ""], HEADER, *rows], delimiter=";"),
    "export details": lambda rows: saved([["User", "root"], ["Date", "today"], HEADER, *rows]),
    "excel's sep line": lambda rows: "sep=;\n" + saved([HEADER, *rows], delimiter=";"),
    "header case and spaces": lambda rows: saved([[f" {n.upper()} " for n in HEADER], *rows]),
    "other order": lambda rows: saved([row[::-1] for row in [HEADER, *rows]]),
    "extra column": lambda rows: saved([["more", *HEADER], *(["", *row] for row in rows)]),
    "pandas index": lambda rows: saved([["", *HEADER], *(["0", *row] for row in rows)]),
    "empty last column": lambda rows: saved([[*row, ""] for row in [HEADER, *rows]]),
    "trailing commas in rows": lambda rows: saved([HEADER, *([*row, ""] for row in rows)]),
    "files joined": lambda rows: saved([HEADER, rows[0], HEADER, *rows[1:]]),
    "padded cells": lambda rows: saved([HEADER, *([f" {u} ", f" {a}", *r] for u, a, *r in rows)]),
}


@pytest.mark.parametrize("rows", [SIMPLE, QUOTED], ids=["simple", "quoted"])
@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_way_to_save_gives_the_clean_result(load, way, rows):
    assert load(WAYS_TO_SAVE[way](rows), ROWS) == grouped(rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_rows_and_lines_survive_any_cut_into_blocks(load, monkeypatch, encoding):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 97)
    rng = random.Random(0)
    notes = ["a", "b", "c", "café", 'q"q', "x\n" * 70 + "y", "one, two"]
    rows = [
        [rng.choice("abc"), str(n), "0.5", "a" if n < 20 else rng.choice(notes)] for n in range(150)
    ]
    text = saved([HEADER, *rows]).replace("\n", "\r\n")
    assert load(text.encode(encoding), ROWS) == grouped(rows)
    with pytest.raises(errors.InputError, match=f"line {text.count(chr(10)) + 1}, column 'age'"):
        load((text + "a,old,1,z\r\n").encode(encoding), ROWS)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "no rows"),
        ("user,age\n", "no rows"),
        ("user,age\na,1\n,2\n", "line 3, column 'user': the client id is empty.*--drop_empty"),
        ("user,age\na,1\n\nb,\n", "line 4, column 'age': the cell is empty.*--fill_empty"),
        ("user,age\na,1\nb,2,3\nc,4\n", "line 3: the row has 3 cells.*Put quotes"),
        ("user,age,\na,1,\n,,3\nc,4,\n", "line 3: the row has 3 cells"),
        ("```\nuser,age\na,1\n```\n", "line 4: the row has 1 cell,.*--footer_rows"),
        ("user,age\na,1\nb,2\nTotal,3\n", "line 4: the last row starts with 'Total'"),
        ("user,age\n,years\na,1\n", "line 2, column 'user'"),
        ('user,age\na,1\n"b,2\nc,3\n', "line 3: a quoted cell never ends"),
        ('user,age\n"a" b,1\n', "line 2: text follows the quote.*--literal_quotes"),
        ("user,age,age\na,1,2\n", "2 columns are named 'age'"),
        ("user,Age,AGE\na,1,2\n", "'age' could be any of"),
        ("role,age\nadmin,1\nuser,2\nguest,3\n", "header could be line 1 .* or line 3"),
        ("1,2\n3,4\n", "line 1: the first row holds numbers"),
        ("user,age\nЮлия,1\n".encode("cp1251"), "line 2: the byte 0xde.*--encoding"),
        ("user,age\nZoë,1\n".encode() + b"Ren\xe9,2\n", "line 3: the byte 0xe9"),
        (gzip.compress(b"user,age\n" + b"a,1\n" * 999, mtime=0)[:-12], "cannot be read"),
        (b"PK\x03\x04rest", "Excel workbook"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_place(load, contents, message):
    with pytest.raises(errors.InputError, match=message):
        load(contents, rows_of(age=np.int32))


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("user,n\na,1\nTotal,1\n", {"footer_rows": 1}, {"a": [("1",)]}),
        ("user,n\na,1\nTotal,1\n", {"footer_rows": 0}, {"a": [("1",)], "Total": [("1",)]}),
        ("user,n\na,1\n\nSource: us\nThe end\n", {"footer_rows": 2}, {"a": [("1",)]}),
        ('user\tn\na\t"x" y\n', {"literal_quotes": True}, {"a": [('"x" y',)]}),
        ("user,n\nЮлия,1\n".encode("cp1251"), {"encoding": "cp1251"}, {"Юлия": [("1",)]}),
        ("user:n\na:1,2\n", {"delimiter": ":"}, {"a": [("1,2",)]}),
        ("user,x\nuser,n\na,1\n", {"header_line": 2}, {"a": [("1",)]}),
        ('user,n\r\n a,"e\u0301\r\n"\r\n', {"verbatim": True}, {" a": [("e\u0301\r\n",)]}),
        ("user,n\n,\na,\n", {"fill_empty": "n="}, {"a": [("",)]}),
        ("user,n\n,1\n", {"fill_empty": "user=nobody"}, {"nobody": [("1",)]}),
        ("user,n\n,1\na,\nb,2\n", {"drop_empty": ["user", "n"]}, {"b": [("2",)]}),
        ("user,n\na, kept \n", {}, {"a": [(" kept ",)]}),
    ],
)
def test_a_flag_settles_what_is_ambiguous(load, contents, options, expected):
    assert load(contents, rows_of(n=np.str_), **options) == expected


@pytest.mark.parametrize("delimiter", ["::", "||", " - ", "§", "\t\t"])
@pytest.mark.parametrize("note", ["plain", "a\x1fb", 'the "best"'])
def test_a_delimiter_may_be_any_text(load, delimiter, note):
    rows = [*SIMPLE, ["bo", "1", "2", note]]
    contents = "".join(delimiter.join(row) + "\n" for row in [HEADER, *rows])
    assert load(contents, ROWS, delimiter=delimiter) == grouped(rows)


def test_titles_between_double_colons_keep_their_quotes_and_colons(load):
    titles = ["Léon: Part 2 (1994)", '"Big" Night, The (1996)', '12" Single', '"Open', "A|B"]
    contents = "".join(f"{n}::{title}::Drama|War\n" for n, title in enumerate(titles))
    contents += '5::"a::""b"""::Drama\n'
    found = load(contents.encode("latin-1"), rows_of(title=np.str_), column_names="user,title,kind")
    assert found == {str(n): [(title,)] for n, title in enumerate([*titles, 'a::"b"'])}


def test_spaces_below_a_tight_header_are_reported_and_can_be_kept(load, caplog):
    contents, note = "user,age,note\na, 1, x\n", rows_of(note=np.str_)
    assert load(contents, note) == {"a": [("x",)]}
    assert "left out the space after each ','" in caplog.text
    assert load(contents, note, verbatim=True) == {"a": [(" x",)]}


@pytest.mark.parametrize("other", ["40.0", "40.00", "040"])
def test_one_number_spelled_as_two_ids_is_reported(load, caplog, other):
    assert len(load(f"user,n\n40,1\n4,2\n400,2\n{other},3\n", rows_of(n=np.int32))) == 4
    assert repr(other) in caplog.text


def test_a_filler_for_all_columns_invents_no_client(load):
    with pytest.raises(errors.InputError, match="the client id is empty"):
        load("user,n\n,1\n", rows_of(n=np.int32), fill_empty="0")


def test_what_was_skipped_or_inferred_is_reported(load, caplog):
    load("Title\nuser,n\nZoë,1\nb,\n".encode("cp1252"), rows_of(n=np.int32), drop_empty="n")
    for note in ("Windows-1252", "line 2 as the header", "left out 1 row with an empty 'n'"):
        assert note in caplog.text


@pytest.mark.parametrize("other", ["ANN", "ann.", "\uff41\uff4e\uff4e"])
def test_ids_that_look_alike_stay_apart_but_not_in_silence(load, caplog, other):
    assert set(load(f"user,n\nann,1\nbo,2\n{other},3\n", rows_of(n=np.int32))) == {
        "ann",
        "bo",
        other,
    }
    assert repr(other) in caplog.text


def test_the_header_is_found_with_no_client_column_to_go_by(load):
    contents = "Report, final\n\nx;y\n1,5;2,5\n3,5;4,5\n"
    found = load(contents, rows_of(x=np.float32, y=np.float32), split="iid", num_clients=1)
    assert found == {"0": [(1.5, 2.5), (3.5, 4.5)]}


def test_a_cell_of_megabytes_is_read(load):
    long = "word, " * 500_000
    assert load(saved([["user", "n"], ["a", long]]), rows_of(n=np.str_)) == {"a": [(long,)]}


@pytest.mark.parametrize("row", ["b," + "x" * 5000, 'b,"' + "x\n" * 5000, "b," + "x" * 1010 + "\n"])
def test_a_row_past_the_limit_is_refused(load, monkeypatch, row):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 256)
    monkeypatch.setattr(read_context, "MAX_ROW_BYTES", 1000)
    with pytest.raises(errors.InputError, match="line 3: the row is over the limit"):
        load("user,n\na,1\n" + row, rows_of(n=np.str_))
