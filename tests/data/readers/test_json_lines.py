import collections
import functools
import gzip
import json

import numpy as np
import pytest

from tests.data.clients import read_store, read_tables, rows_of
from tfbackend import errors
from tfbackend.beam_pipelines.partition import partition
from tfbackend.data import description
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import json_records, read_context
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


@pytest.fixture
def counts(monkeypatch):
    """Records in which an object is a map, and is large enough to be taken for one."""
    monkeypatch.setattr(json_records, "_MAP_CELLS", 0)
    return [{"user": "a", "n": n, "counts": {f"w{n}": 1}, "z": [{f"w{n}": 1}]} for n in range(150)]


def test_an_object_used_as_a_map_stays_one_column(load_lines, counts, tmp_path, caplog):
    found = load_lines(saved(counts), rows_of(c=np.str_), columns="c=counts{}")
    assert [json.loads(cell) for (cell,) in found["a"]] == [record["counts"] for record in counts]
    assert list(description.describe(tmp_path / "store")["columns"]) == ["n", "counts{}", "z"]
    assert "too many different keys" in caplog.text


def test_a_maps_keys_are_columns_if_they_are_asked_for(counts, tmp_path):
    (tmp_path / "t.jsonl").write_text(saved(counts))
    client_type, asked = rows_of(c=(np.int32, [150])), {"columns": "c=counts.*"}
    options = DataOptions(client_column="user", fill_empty="0", **asked)
    store = partition(tmp_path / "t.jsonl", tmp_path / "store", options, client_type=client_type)
    assert read_store(store, client_type, **asked) == {"a": [(r,) for r in np.eye(150).tolist()]}


def test_a_key_is_not_taken_as_empty_where_its_map_was_kept_whole(counts, tmp_path):
    (tmp_path / "few.jsonl").write_text(saved(counts[:2]))
    (tmp_path / "many.jsonl").write_text(saved(counts))
    with pytest.raises(errors.InputError, match="'counts' has too many different keys"):
        read_tables(tmp_path, tmp_path / "s", rows_of(c=np.int32), "counts.w0", fill_empty="0")


def test_records_that_are_maps_themselves_are_refused(load_lines, counts, monkeypatch):
    monkeypatch.setattr(json_records, "_MAX_SPARSE_CELLS", 1000)
    with pytest.raises(errors.InputError, match="151 different keys"):
        load_lines(saved({"user": "a"} | record["counts"] for record in counts), ROWS)
