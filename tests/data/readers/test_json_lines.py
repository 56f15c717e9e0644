import collections
import functools
import gzip
import json

import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.data.readers import read_context
from tfbackend.language import types

ROWS = rows_of(age=np.int32, day=np.str_, v=(np.float32, [2]))
RECORDS = [
    {"user": "Zoë", "age": 31, "day": "2024-01-02", "v": [1, 2.5]},
    {"user": "007", "age": 42, "day": "2024-01-03", "v": [0.5, 2]},
    {"user": 7, "age": 5, "day": "2024-01-04", "v": [3, 4]},
]
CLIENTS = {
    "Zoë": [(31, "2024-01-02", [1, 2.5])],
    "007": [(42, "2024-01-03", [0.5, 2])],
    "7": [(5, "2024-01-04", [3, 4])],
}


def saved(records, **style):
    return "".join(
        json.dumps(record, **{"ensure_ascii": False, **style}) + "\n" for record in records
    )


WAYS_TO_SAVE = {
    "clean": saved(RECORDS),
    "escapes": saved(RECORDS, ensure_ascii=True),
    "crlf": saved(RECORDS).replace("\n", "\r\n"),
    "cr": saved(RECORDS).replace("\n", "\r"),
    "blank lines": "\n" + saved(RECORDS).replace("\n", "\n  \n"),
    "byte-order mark": saved(RECORDS).encode("utf-8-sig"),
    "utf-16": saved(RECORDS).encode("utf-16"),
    "windows-1252": saved(RECORDS).encode("cp1252"),
    "gzip": gzip.compress(saved(RECORDS).encode()),
    "other order": saved(RECORDS, sort_keys=True),
    "other case": saved({key.upper(): value for key, value in r.items()} for r in RECORDS),
    "extra keys": saved(r | {"x": x} for r, x in zip(RECORDS, [1, {"a": []}, [{}]], strict=True)),
    "numbers as text": saved(
        r | {"age": str(r["age"]), "v": [str(r["v"][0]), r["v"][1]]} for r in RECORDS
    ),
    "12 as 12.0": saved(r | {"age": float(r["age"])} for r in RECORDS),
}


@pytest.fixture
def load_lines(load):
    return functools.partial(load, name="table.jsonl")


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_every_way_to_save_gives_the_clean_result(load_lines, way):
    assert load_lines(WAYS_TO_SAVE[way], ROWS) == CLIENTS


def test_the_format_is_known_without_an_extension(load):
    assert load(saved(RECORDS), ROWS, name="part-0000") == CLIENTS


def test_types_may_change_and_keys_vanish_from_block_to_block(load_lines, monkeypatch):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 32)
    values = [1, 2, 2.5, "3.5", None, 4]
    records = [{"user": "a", "n": value} for value in values] + [{"user": "a"}] * 4
    found = load_lines(saved(records), rows_of(n=np.float64), fill_empty="n=-1")
    assert found == {"a": [(n,) for n in [1, 2, 2.5, 3.5, -1, 4, -1, -1, -1, -1]]}


def test_large_integers_stay_exact_beside_floats(load_lines):
    records = [{"user": "a", "n": 2**63 + 1}, {"user": "a", "n": 2.0}]
    assert load_lines(saved(records), rows_of(n=np.uint64)) == {"a": [(2**63 + 1,), (2,)]}


def test_nested_objects_match_nested_fields(load_lines):
    inner = collections.OrderedDict(a=np.int32, b=np.str_)
    client_type = types.SequenceType(collections.OrderedDict(x=inner, y=np.bool_))
    contents = saved([{"user": "u", "y": True, "x": {"b": "", "a": 1}}])
    assert load_lines(contents, client_type) == {"u": [((1, ""), True)]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"user": "b", "n": 2},', "line 3: .* is not a JSON object .*no commas"),
        ('{"user": "b", "n": 2', "line 3: .* is not a JSON object"),
        ("// a remark", "line 3: .* is not a JSON object"),
        ('[{"user": "b", "n": 2}]', "line 3: .*one JSON array"),
        ('{"user": "b", "n": 2, "n": 3}', "line 3: .*'n' comes twice"),
        ('{"user": "b", "n": null}', "line 3, column 'n': the cell is empty"),
        ('{"user": "b"}', "line 3, column 'n': the cell is empty"),
        ('{"user": "", "n": 2}', "line 3, column 'user': the client id is empty"),
        ('{"user": "b", "n": 2.5}', "line 3, column 'n': 2.5 does not fit int32"),
        ('{"user": "b", "n": true}', "line 3, column 'n': 'true' is not a number"),
        ('{"user": "b", "n": [1, 2]}', "line 3, column 'n'"),
        ('{"user": "\\ud83d", "n": 2}', "line 3: .* is half of a character"),
    ],
)
def test_a_fault_is_refused_with_its_line(load_lines, line, message):
    with pytest.raises(errors.InputError, match=message):
        load_lines('{"user": "a", "n": 1}\n\n' + line + "\n", rows_of(n=np.int32))
