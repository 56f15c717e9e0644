import functools

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from tests.data.clients import read_tables, rows_of
from tfbackend.data import nested

WORDS = ["x", None, "a word of over twelve bytes", "x"]
CODED, VIEWS = pa.array(WORDS).dictionary_encode(), pa.array(WORDS, pa.string_view())
SECOND_IS_EMPTY = pa.array([False, True, False, False])


def lists(items):
    return pa.ListArray.from_arrays([0, 1, 1, 2, 4], items, mask=SECOND_IS_EMPTY)


def records(field):
    return pa.StructArray.from_arrays([field], ["f"], mask=pa.array([True, False, False, False]))


def maps(values):
    keys = pa.array(list("klmn"), pa.string_view())
    return pa.MapArray.from_arrays([0, 1, 1, 2, 4], keys, values, mask=SECOND_IS_EMPTY)


IN_PARQUET = {
    "coded records": lists(records(CODED)),
    "map of views": maps(VIEWS),
    "maps of coded records": lists(maps(records(CODED))),
    "extension": lists(pa.array(["1", "[]", None, "{}"], pa.json_())),
}
COLUMNS = IN_PARQUET | {
    "fixed size": pa.FixedSizeListArray.from_arrays(records(VIEWS), 1, mask=SECOND_IS_EMPTY),
    "list view": pa.ListViewArray.from_arrays([2, 0, 0, 1], [2, 0, 3, 1], records(CODED)),
    "categories as Polars has them": pa.DictionaryArray.from_arrays([2, None, 0, 2], VIEWS),
    "coded lists": pa.DictionaryArray.from_arrays([3, 1, 0, 3], lists(VIEWS)),
    "runs": pa.RunEndEncodedArray.from_arrays([2, 4], ["x", "y"]),
}
_CODES, _MEMBERS = pa.array([0, 1, 1, 0], pa.int8()), [pa.array([1, 2, 3, 4]), VIEWS]
UNIONS = {
    "sparse": pa.UnionArray.from_sparse(_CODES, _MEMBERS),
    "dense": pa.UnionArray.from_dense(_CODES, pa.array([0, 0, 2, 3], pa.int32()), _MEMBERS),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_plain_array_has_the_same_values(name):
    for start in range(5):
        plain = nested.plain(COLUMNS[name][start:])
        plain.validate(full=True)
        assert nested.is_plain(plain.type)
        assert plain.to_pylist() == COLUMNS[name].to_pylist()[start:]


@pytest.mark.parametrize("name", UNIONS)
def test_a_union_becomes_a_record_of_its_members(name):
    expected = [{"0": None, "1": WORDS[2]}, {"0": 4, "1": None}]
    assert nested.plain(UNIONS[name][2:]).to_pylist() == expected


@pytest.mark.parametrize(
    ("write", "columns"),
    [
        (functools.partial(pq.write_table, row_group_size=3), IN_PARQUET),
        (pyarrow.feather.write_feather, COLUMNS | UNIONS),
    ],
    ids=["parquet", "feather"],
)
def test_an_unused_column_of_any_type_is_no_hindrance(tmp_path, write, columns):
    write(pa.table({"user": list("baba"), "n": [1, 2, 3, 4], **columns}), tmp_path / "table")
    found = read_tables(tmp_path / "table", tmp_path / "store", rows_of(n=np.int32))
    assert found == {"a": [(2,), (4,)], "b": [(1,), (3,)]}
