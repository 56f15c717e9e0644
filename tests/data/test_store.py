import json
import pathlib
import shutil

import numpy as np
import pyarrow as pa
import pytest

from tests.data.clients import read_store, rows_of
from tfbackend import errors
from tfbackend.data import description
from tfbackend.data.store import ClientStore

# Written in format 1, from a.csv (semicolons, decimal commas) and b.jsonl. Never remake it.
RELEASED = pathlib.Path(__file__).parent / "released" / "store_v1"
ROWS = rows_of(score=np.float32, word=np.str_)


@pytest.fixture
def store(tmp_path):
    return pathlib.Path(shutil.copytree(RELEASED, tmp_path / "store"))


def edit_manifest(store, **changes):
    path = store / "store.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_store_of_the_first_format_opens():
    assert read_store(RELEASED, ROWS) == {
        "007": [(1.125, "one"), (4.0, "four")],
        "7": [(2.5, "é")],
        "NA": [(0.0, "three")],
    }
    with pytest.raises(errors.InputError, match=r"a\.csv, line 2, column 'word'"):
        read_store(RELEASED, rows_of(word=np.int32))


def test_the_description_is_plain_json():
    described = description.describe(RELEASED)
    assert json.loads(json.dumps(described)) == described
    assert (described["clients"], described["rows"], described["largest_client"]) == (3, 4, "007")
    assert described["columns"] == {"score": "text", "word": "text", "v": "int64[?]"}
    assert [described["rows_per_client"][key] for key in ("min", "median", "max")] == [1, 1, 2]
    row = description.element_type(ClientStore.open(RELEASED))
    assert str(row) == "<score=str,word=str,v=int64[?]>"


def test_any_arrow_reader_opens_the_parts():
    (part,) = RELEASED.glob("*/part-*.arrow")
    assert pa.ipc.open_file(part).read_all()["word"].to_pylist() == ["one", "four", "é", "three"]


def test_an_index_out_of_range_does_not_wrap():
    with pytest.raises(IndexError):
        ClientStore.open(RELEASED).row_counts([-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda store: edit_manifest(store, version=2, novel=1), "format version 2.*Upgrade"),
        (lambda store: edit_manifest(store, folder="../elsewhere"), "outside the store"),
        (lambda store: (store / "store.json").write_text("{"), r"store\.json is damaged"),
        (lambda store: (store / "store.json").unlink(), "not a client store"),
        (lambda store: next(store.glob("*/clients*")).unlink(), "clients.arrow is missing"),
        (lambda store: next(store.glob("*/part*")).write_bytes(b"ARROW1"), "missing or damaged"),
    ],
)
def test_a_damaged_or_newer_store_is_refused(store, damage, message):
    damage(store)
    with pytest.raises(errors.InputError, match=message):
        read_store(store, ROWS)
