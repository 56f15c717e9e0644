import csv
import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfbackend import errors
from tfbackend.scoring import table_files


def as_csv(tmp_path, columns):
    batch = pa.record_batch(columns)
    table_files.write(tmp_path / "t.csv", batch.schema, [batch[:1], batch[:0], batch[1:]])
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(
    "cell", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", " =1", "-1+1", '=a,"b"', "\t5"]
)
def test_a_formula_stays_text_in_a_cell_and_in_the_header(tmp_path, cell):
    kinds = {cell: [cell], "bytes": [cell.encode()], "coded": pa.array([cell]).dictionary_encode()}
    assert as_csv(tmp_path, kinds) == [[f"'{cell}", "bytes", "coded"], [f"'{cell}"] * 3]


def test_numbers_and_other_text_are_written_as_they_are(tmp_path):
    cells = ["-1", "-1.5e-3", "-1,5", "+7", " -2", "-inf", "007", "?", 'a "b", c\nd', "é;", "a=1"]
    assert as_csv(tmp_path, {"c": [*cells, None]}) == [["c"], *([c] for c in cells), [""]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_come_back_exactly(tmp_path, dtype):
    bits = np.random.default_rng(0).bytes(4000)
    values = np.append(np.frombuffer(bits, dtype), dtype([np.inf, -np.inf, np.nan]))
    found = [float(cell) for (cell,) in as_csv(tmp_path, {"x": values})[1:]]
    np.testing.assert_array_equal(np.array(found).astype(dtype), values)


def test_other_types_are_spelled_out(tmp_path):
    columns = {
        "list": [[1, -2]],
        "record": [{"a": b"x"}],
        "day": [datetime.date(2020, 1, 2)],
        "price": [decimal.Decimal("-1.50")],
        "flag": [True],
        "bytes": [b"\xff"],
        "nothing": [None],
    }
    expected = ["[1, -2]", '{"a": "x"}', "2020-01-02", "-1.50", "true", "\\xff", ""]
    assert as_csv(tmp_path, columns)[1] == expected


def test_parquet_keeps_values_and_joins_small_batches(tmp_path):
    table = pa.table({"text": ["=1+1", None, "007"], "n": pa.array([1, 2, None], pa.int8())})
    table_files.write(tmp_path / "t.PARQUET", table.schema, table.to_batches(1))
    file = pq.ParquetFile(tmp_path / "t.PARQUET")
    assert file.read() == table
    assert file.num_row_groups == 1


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_failed_write_leaves_the_earlier_file(tmp_path, name):
    batch = pa.record_batch({"a": [1]})

    def failing():
        yield batch
        raise errors.RunError("no more")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(errors.RunError):
        table_files.write(tmp_path / name, batch.schema, failing())
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "earlier"}


def test_a_path_must_name_a_file_and_its_format(tmp_path):
    with pytest.raises(errors.InputError, match=r"--per_client .* End it in \.csv or \.parquet"):
        table_files.check_path(tmp_path / "t.txt", "--per_client")
    (tmp_path / "t.csv").mkdir()
    with pytest.raises(errors.InputError, match="is a folder"):
        table_files.check_path(tmp_path / "t.csv")
