import io

import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import read_context, text

NOTES = rows_of(note=np.str_)


def table(*notes):
    return "user,note\n" + "".join(f"a,{note}\n" for note in notes)


def clients(*notes):
    return {"a": [(note,) for note in notes]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
@pytest.mark.parametrize("note", ["x", "é", "São", "5 €", "東", "😀", '<meta charset="cp1251">é'])
def test_a_short_unicode_table_is_read_with_no_note(load, caplog, encoding, note):
    assert load(table(note).encode(encoding), NOTES) == clients(note)
    assert "read as" not in caplog.text


@pytest.mark.parametrize(
    ("encoding", "notes"),
    [
        ("Windows-1252", ["São Paulo", "5 €"]),
        ("Windows-1252", ["François", "“hi”", "Nuñez"]),
        ("Windows-1251", ["Юлия", "Москва"]),
        ("CP932", ["山田太郎", "さくら"]),
    ],
)
def test_a_code_page_is_detected_and_reported(load, caplog, encoding, notes):
    assert load(table(*notes).encode(encoding), NOTES) == clients(*notes)
    assert f"read as {encoding}" in caplog.text


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("shift", range(4))
def test_unicode_is_read_wherever_chardet_stops_looking(load, mark, encoding, shift):
    notes = ["é" + "x" * shift, *["😀😀"] * 1000]
    assert load((mark + table(*notes)).encode(encoding), NOTES) == clients(*notes)


def test_a_named_encoding_overrides_detection(load, caplog):
    assert load(table("Łódź").encode("cp1250"), NOTES, encoding="cp1250") == clients("Łódź")
    assert "read as" not in caplog.text


@pytest.mark.parametrize("first", ["ann 12 0.5", "a\x1b[2J", '<meta charset="windows-1251">'])
@pytest.mark.parametrize("inside", [0, 1, 2, 3, 4])
def test_utf8_is_read_when_it_starts_at_the_end_of_the_head(load, monkeypatch, first, inside):
    notes = [*[first] * 50, "😀", "é"]
    contents = table(*notes).encode()
    monkeypatch.setattr(read_context, "CHUNK_BYTES", contents.index("😀".encode()) + inside)
    assert load(contents, NOTES) == clients(*notes)


def test_a_code_page_is_detected_far_into_the_head(load):
    notes = [*["plain"] * 50_000, "café"]
    assert load(table(*notes).encode("cp1252"), NOTES) == clients(*notes)


def test_a_code_page_that_shows_only_after_the_head_is_refused(load, monkeypatch):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 64)
    with pytest.raises(errors.InputError, match=r"line 22: the byte 0xe9.*--encoding"):
        load(table(*["plain"] * 20, "café").encode("cp1252"), NOTES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_damaged_byte_far_into_utf8_is_refused_with_its_line(load, encoding):
    with pytest.raises(errors.InputError, match=r"line 1002: the byte 0xe9.*--encoding"):
        load(table(*["Zoë"] * 1000).encode(encoding) + b"a,Ren\xe9\n", NOTES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_an_empty_file_has_no_rows(load, encoding):
    with pytest.raises(errors.InputError, match="no rows"):
        load("".encode(encoding), NOTES)


@pytest.mark.parametrize(
    ("encoding", "given", "first_lines"),
    [
        ("utf-8", None, [1, 11, 22]),
        ("utf-8", "utf-8", [1, 11, 20, 30]),
        ("utf-8-sig", None, [1, 9, 19, 29]),
        ("utf-16", None, [1, 5, 10, 15, 20, 25, 30]),
    ],
)
def test_blocks_end_where_stored_fingerprints_need_them_to(
    monkeypatch, encoding, given, first_lines
):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 20)
    contents = ("a\n" * 12 + "é\n" + "a\n" * 17).encode(encoding)
    file = read_context.TableFile(0, "t.csv", "t.csv", len(contents))
    context = read_context.ReadContext(file, DataOptions(encoding=given))
    assert [line for line, _ in text.blocks(io.BytesIO(contents), context)] == first_lines
