import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.clients import read_store, rows_of
from tfbackend import errors
from tfbackend.beam_pipelines.partition import partition
from tfbackend.data import gaps, schemas
from tfbackend.data.options import DataOptions

N = rows_of(n=np.float32)
FRAME = pd.DataFrame({"user": ["a", "a", "NA", "b"], "n": ["1.5", "?", "2", " NA"]})
WRITERS = {
    "csv": lambda file: FRAME.to_csv(file, index=False),
    "jsonl": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "json": lambda file: FRAME.to_json(file, orient="records"),
    "parquet": FRAME.to_parquet,
    "feather": FRAME.to_feather,
    "xlsx": FRAME.to_excel,
}


@pytest.mark.parametrize("extension", WRITERS)
def test_a_marker_counts_as_empty_in_every_format(load, extension):
    file = io.BytesIO()
    WRITERS[extension](file)

    def read(**options):
        return load(file.getvalue(), N, name=f"t.{extension}", missing=["?", "NA"], **options)

    assert read(drop_empty=["n", "user"]) == {"a": [(1.5,)]}
    filled = {"a": [(1.5,), (0,)], "nobody": [(2,)], "b": [(0,)]}
    assert read(fill_empty=["0", "user=nobody"]) == filled
    with pytest.raises(errors.InputError, match="the client id is empty"):
        read(fill_empty="0")
    with pytest.raises(errors.InputError, match="column 'n': the cell is empty"):
        read(drop_empty="user")


@pytest.mark.parametrize(
    ("cells", "missing", "expected"),
    [
        (
            ["?", "??", "na", " NA ", "N.A", "é"],
            ["?", "NA", "é"],
            [None, "??", "na", None, "N.A", None],
        ),
        (["-9", "-9.0", "-90", "9"], ["-9"], [None, None, "-90", "9"]),
        (["", "a b", "a"], ["", "a b"], [None, None, "a"]),
        ([b"?", b"\xff"], ["?"], [None, b"\xff"]),
        ([-9, 9], ["?", "-9.0", "0.5", "nan", "1e30"], [None, 9]),
        ([-9.0, 0.5, np.nan], ["-9", "NaN"], [None, 0.5, None]),
        ([["a", "?"], None, []], ["?"], [["a", None], None, []]),
        ([True, False], ["1"], [True, False]),
    ],
)
def test_only_a_whole_cell_is_a_marker(cells, missing, expected):
    ((_, column),) = schemas.stored_columns("n", pa.array(cells))
    assert gaps.emptied(column, missing).to_pylist() == expected


def test_a_marker_within_a_list_is_filled_or_drops_its_row(load):
    v, contents = rows_of(v=(np.int32, [2])), '{"user": 1, "v": [1, "?"]}\n{"user": 1, "v": [2, 3]}'
    assert load(contents, v, missing="?", fill_empty="0") == {"1": [([1, 0],), ([2, 3],)]}
    assert load(contents, v, missing="?", drop_empty="v") == {"1": [([2, 3],)]}
    assert load('user,v\n1,"[1, ?]"\n', v, missing="?", fill_empty="0") == {"1": [([1, 0],)]}


def test_a_number_is_a_marker_in_the_typed_columns_of_a_vector(load):
    contents, v = '{"user": 1, "a": -9, "b": 2}', rows_of(v=(np.int64, [2]))
    assert load(contents, v, columns="a+b", missing=-9, fill_empty="0") == {"1": [([0, 2],)]}


@pytest.mark.parametrize(
    ("cell", "dtype", "flag"),
    [("?", np.float32, r"--missing '\?'"), ("NA", np.int32, "--missing NA"), ("--", bool, "=--")],
)
def test_the_error_for_a_marker_names_the_flag(load, cell, dtype, flag):
    with pytest.raises(errors.InputError, match=f"line 3, column 'n': .*{flag}"):
        load(f"user,n\na,1\na,{cell}\n", rows_of(n=dtype))


def test_a_store_remembers_its_markers_and_takes_more(tmp_path):
    (tmp_path / "t.csv").write_text("user,n\na,?\na,NA\na,2\n")
    options = DataOptions(client_column="user", missing="?")
    store = partition(tmp_path / "t.csv", tmp_path / "store", options)
    assert read_store(store, N, missing="NA", fill_empty="0") == {"a": [(0,), (0,), (2,)]}
