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


WESTERN = [
    "Zoë",
    "café",
    "São",
    "Nuñez",
    "Größe",
    "5€",
    "£10",
    "“hi”",
    "—",
    "Conceição",
    "Ångström",
    "Þór",
    "20°C",
    "¿qué?",
    "œuvre",
]


def test_western_text_is_read_and_reported_however_little_there_is(load, caplog):
    for notes in [WESTERN, *([word] for word in WESTERN), WESTERN[:2]]:
        assert load(table(*notes).encode("cp1252"), NOTES) == clients(*notes)
    assert "read as Windows-1252" in caplog.text


def test_western_text_is_read_between_control_characters(load):
    contents = table("café").replace(",", "\x01").encode("cp1252")
    assert load(contents, NOTES, delimiter="\x01") == clients("café")


@pytest.mark.parametrize("plain_rows", [0, 5000])
@pytest.mark.parametrize(
    ("encoding", "note"),
    [
        ("cp1251", "Юлия"),
        ("cp1253", "Αθήνα"),
        ("shift_jis", "さくら"),
        ("gbk", "北京"),
        ("euc-kr", "서울"),
    ],
)
def test_another_script_is_refused_until_its_encoding_is_named(load, encoding, note, plain_rows):
    notes = [*["plain"] * plain_rows, note]
    contents = table(*notes).encode(encoding)
    with pytest.raises(errors.InputError, match="--encoding"):
        load(contents, NOTES)
    assert load(contents, NOTES, encoding=encoding) == clients(*notes)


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


def test_a_code_page_is_detected_after_the_first_chunk(load, monkeypatch):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 64)
    notes = [*["plain"] * 20, "café"]
    assert load(table(*notes).encode("cp1252"), NOTES) == clients(*notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_damaged_byte_far_into_utf8_is_refused_with_its_line(load, encoding):
    with pytest.raises(errors.InputError, match=r"line 1002: the byte 0xe9.*--encoding"):
        load(table(*["Zoë"] * 1000).encode(encoding) + b"a,Ren\xe9\n", NOTES)


@pytest.mark.parametrize("before", [0, 1, 50])
def test_a_damaged_byte_anywhere_in_utf8_is_refused_with_its_line(load, before):
    contents = table(*["café"] * before).encode() + b"a,it\x92s\n" + "a,café\n".encode() * 50
    with pytest.raises(errors.InputError, match=f"line {before + 2}: the byte 0x92"):
        load(contents, NOTES)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("first", ["x\0y", "ÿþ"])
@pytest.mark.parametrize("rows", [0, 1, 20_000])
def test_bytes_that_suggest_utf16_do_not_change_the_encoding(load, encoding, first, rows):
    notes = [first, *["plain text"] * rows, "café"]
    assert load(table(*notes).encode(encoding), NOTES) == clients(*notes)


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
