import datetime
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.clients import read_tables, rows_of

ID = uuid.UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")
# Its bytes happen to be valid UTF-8.
LOW_ID = uuid.UUID(int=5)


def decimals(*texts):
    return pa.array(map(decimal.Decimal, texts), pa.decimal128(38, 10))


def uuids(*ids):
    return pa.array([each.bytes for each in ids], pa.uuid())


def rows_by_client(tmp_path, *columns):
    """Saves each column of ids as a file, and counts each client's rows in all of them."""
    for number, ids in enumerate(columns):
        pq.write_table(pa.table({"user": ids, "n": [0] * len(ids)}), tmp_path / f"{number}.parquet")
    found = read_tables(tmp_path / "*.parquet", tmp_path / "store", rows_of(n=np.int32))
    return {client: len(rows) for client, rows in found.items()}


def test_a_number_is_one_client_whatever_its_type_and_its_neighbours(tmp_path):
    found = rows_by_client(
        tmp_path,
        [10**10, 0, 100],
        [1e10, -0.0, 0.1, 1e-7],
        pa.array([0.1, 100], pa.float32()),
        pa.array(np.array([100, 2.5], np.float16)),
        decimals("10000000000", "0", "100", "0.1", "1e-7", "2.5"),
    )
    assert found == {"10000000000": 3, "0": 3, "100": 4, "0.1": 3, "0.0000001": 2, "2.5": 2}


def test_a_json_number_is_one_client_beside_text_too(tmp_path):
    (tmp_path / "1.jsonl").write_text('{"user": 4.0, "n": 1}\n')
    (tmp_path / "2.jsonl").write_text('{"user": 4.0, "n": 2}\n{"user": "4.0", "n": 3}\n')
    found = read_tables(tmp_path / "*.jsonl", tmp_path / "store", rows_of(n=np.int32))
    assert found == {"4": [(1,), (2,)], "4.0": [(3,)]}


def test_a_uuid_is_the_client_that_its_text_is(tmp_path):
    columns = uuids(ID, LOW_ID), [str(ID), str(LOW_ID)], pa.array([ID.bytes], pa.binary(16))
    assert rows_by_client(tmp_path, *columns) == {str(ID): 3, str(LOW_ID): 2}


def test_bytes_that_are_no_text_are_spelled_in_hexadecimal(tmp_path, caplog):
    found = rows_by_client(tmp_path, [b"\xff\0", "é".encode()], ["é"])
    assert found == {"ff00": 1, "é": 2}
    assert "0.parquet: the column 'user' has bytes that are not UTF-8" in caplog.text


def test_floats_that_may_have_been_rounded_are_reported(tmp_path, caplog):
    assert rows_by_client(tmp_path, [float(2**60 + 1)], [2.0]) == {str(2**60): 1, "2": 1}
    assert "0.parquet: the column 'user' has floats above 9,007,199,254,740,992" in caplog.text
    assert "1.parquet" not in caplog.text


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_one_time_in_two_units_is_reported(tmp_path, caplog, zone):
    time = datetime.datetime(2024, 1, 2, 3, 4, 50)
    rows_by_client(tmp_path, *(pa.array([time], pa.timestamp(u, zone)) for u in ("ms", "us")))
    assert "They are different clients" in caplog.text
