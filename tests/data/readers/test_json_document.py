import functools
import gzip
import json
import math

import numpy as np
import pytest

from tests.data.clients import read_tables, rows_of
from tfbackend import errors
from tfbackend.data.readers import json_cursor, read_context

ROWS = rows_of(n=np.float64, note=np.str_, on=np.bool_)
RECORDS = [
    {"user": "Zoë" if n % 3 else 7, "n": n * -1.25e-3, "note": '],"{😀' * n, "on": n % 2 == 0}
    for n in range(12)
]
CLIENTS = {
    str(user): [(r["n"], r["note"], r["on"]) for r in RECORDS if r["user"] == user]
    for user in ("Zoë", 7)
}
Y = rows_of(y=np.int32)


def leaf(user_data, **more):
    counts = [len(data["y"]) for data in user_data.values()]
    return {"users": list(user_data), "num_samples": counts, "user_data": user_data} | more


TWO = {"f1": {"x": [[0.5, 1], [2, 3]], "y": [1, 0]}, "f0": {"x": [[4, 5.5]], "y": [7]}}


@pytest.fixture
def load_leaf(load):
    def save_and_read(document, client_type, **options):
        options.setdefault("client_column", None)
        return load(json.dumps(document), client_type, name="all_data.json", **options)

    return save_and_read


@pytest.mark.parametrize(
    "contents",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        json.dumps(RECORDS).encode("utf-8-sig"),
        json.dumps(RECORDS).encode("utf-16"),
        gzip.compress(json.dumps(RECORDS).encode()),
    ],
    ids=["one line", "indented", "byte-order mark", "utf-16", "gzip"],
)
def test_an_array_of_records_is_read_under_any_name(load, contents):
    assert load(contents, ROWS, name="records") == CLIENTS


@pytest.mark.parametrize("size", [5, 13, 64, 101])
def test_values_and_lines_survive_any_cut_into_chunks(load, monkeypatch, size):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", size)
    contents = json.dumps(RECORDS, indent=1)
    assert load(contents, ROWS, name="t.json") == CLIENTS
    last_line = contents.count("\n") + 1
    with pytest.raises(errors.InputError, match=f"line {last_line}: it is not valid JSON"):
        load(contents[:-1] + ",]", ROWS, name="t.json")


def test_what_python_writes_beyond_the_standard_is_read(load):
    contents = json.dumps([{"user": 2**70, "n": math.inf}])
    assert load(contents, rows_of(n=np.float32)) == {str(2**70): [(math.inf,)]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("[]", "no rows"),
        ("", "no rows"),
        ('[{"user": "a", "y": 1},\n{"user": "b", "y": "x"}]', "record 2, column 'y'"),
        ('[{"user": "a", "y": 1}, 3]', "record 2: 3 is not a JSON object"),
        ('[["a", 1]]', "record 1: .* is not a JSON object"),
        ('[{"user": "a", "y": 1},\n{"user": "b"', "line 2: .* at the end of the file"),
        ('[{"user": "a", "y": 1}', "Expecting ',' or ']'"),
        ('[{"user": "a", "y": 1}]\n[{"user": "b", "y": 2}]', "line 2: .*more follows"),
        ('[{"user": "a", "y": 1, "y": 2}]', "'y' comes twice"),
        ('{"n": 1, "rows": [{"user": "a", "y": 1}]}', "If the rows are 'rows', save that array"),
        ('{"user": {"0": "a"}, "y": {"0": 1}}', "orient='records'"),
        ('{"columns": ["user", "y"], "data": [["a", 1]]}', "orient='records'"),
        (json.dumps(leaf(TWO))[:-9], "not valid JSON"),
        (json.dumps(leaf(TWO)) * 2, "more follows"),
        (json.dumps(leaf(TWO)).replace('"f0": {', '"f1": {'), "'f1' comes twice"),
    ],
)
def test_a_fault_is_refused_with_its_place(load, contents, message):
    with pytest.raises(errors.InputError, match=message):
        load(contents, Y, name="t.json")


def test_a_value_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 64)
    monkeypatch.setattr(json_cursor, "MAX_VALUE_CHARACTERS", 500)
    with pytest.raises(errors.InputError, match=r"line 2: the value .* is over the limit"):
        load('[\n{"user": "' + "a" * 5000, Y, name="t.json")


def test_lines_whose_keys_are_like_leafs_are_still_lines(load):
    contents = '{"users": 3, "user_data": {"y": 1}, "user": "a"}\n' * 2
    assert load(contents, Y, name="t.json", columns="user_data.y") == {"a": [(1,), (1,)]}


@pytest.mark.parametrize(
    ("data", "client_type", "expected"),
    [
        (
            {"x": [[1.0, 0.5, 0, 1], [0, 0, 0.25, 1.0]], "y": [61, 0]},
            rows_of(x=(np.float32, [2, 2]), y=np.int32),
            [([[1, 0.5], [0, 1]], 61), ([[0, 0], [0.25, 1]], 0)],
        ),
        (
            {"x": [" to be", "to be "], "y": [" ", "o"]},
            rows_of(x=np.str_, y=np.str_),
            [(" to be", " "), ("to be ", "o")],
        ),
        (
            {"x": [["14", "Mon Apr 06", "NO_QUERY", "u", "so, so"]], "y": [1]},
            rows_of(x=(np.str_, [5]), y=np.int32),
            [(["14", "Mon Apr 06", "NO_QUERY", "u", "so, so"], 1)],
        ),
        ({"x": [[-0.5, 2.0]], "y": [4.0]}, Y, [(4,)]),
        (
            {"x": [[["a", "b"]]], "y": [{"count_tokens": [2]}]},
            rows_of(x=(np.str_, [None, 2]), **{"y.count_tokens": (np.int32, [None])}),
            [([["a", "b"]], [2])],
        ),
    ],
    ids=["femnist", "shakespeare", "sent140", "synthetic", "reddit"],
)
def test_each_of_leafs_layouts_is_read(load_leaf, data, client_type, expected):
    assert load_leaf(leaf({"007": data}), client_type) == {"007": expected}


@pytest.mark.parametrize("order", [list, sorted, reversed])
def test_hierarchies_become_a_column_wherever_they_stand(load_leaf, monkeypatch, order):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 16)
    document = dict(order(leaf(TWO, hierarchies=["lear", "hamlet"]).items()))
    found = load_leaf(document, Y, client_column="hierarchy")
    assert found == {"lear": [(1,), (0,)], "hamlet": [(7,)]}


def test_several_files_give_their_clients_with_the_empty_ones(tmp_path):
    second = leaf({"f0": {"x": [[0, 0]], "y": [8]}, "idle": {"x": [], "y": []}}, hierarchies=[])
    (tmp_path / "all_data_2.json").write_text(json.dumps(leaf(TWO)))
    (tmp_path / "all_data_10.json").write_text(json.dumps(second))
    (tmp_path / "notes.md").write_text("Not a table")
    read = functools.partial(read_tables, tmp_path, tmp_path / "store", Y, client_column=None)
    assert read() == {"f0": [(7,), (8,)], "f1": [(1,), (0,)], "idle": []}
    by_file = {"all_data_2": [(1,), (0,), (7,)], "all_data_10": [(8,)]}
    assert read(client_from_file=True) == by_file


def test_wrong_counts_and_unlisted_users_lose_no_sample(load_leaf, caplog):
    found = load_leaf(leaf(TWO, users=["f1"], num_samples=[1]), Y)
    assert found == {"f0": [(7,)], "f1": [(1,), (0,)]}
    assert "'f1' has 2, not 1" in caplog.text
    assert "also read 'f0'" in caplog.text


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (leaf({"a": {"x": [1], "y": [1, 2]}}), "user 'a' differ in length"),
        (leaf({"a": {"x": 1, "y": [1]}}), "user 'a' is not as LEAF has it"),
        (leaf(TWO, users=["f1", "gone"]), "'users' lists 'gone'"),
        (leaf(TWO, hierarchies=["one"]), "'hierarchies' is not a list with an item for each"),
        (leaf({"a": {"y": [1]}, "b": {"y": [2, None]}}), "sample 3, column 'y': the cell is empty"),
    ],
)
def test_a_leaf_file_that_contradicts_itself_is_refused(load_leaf, document, message):
    with pytest.raises(errors.InputError, match=message):
        load_leaf(document, Y)
