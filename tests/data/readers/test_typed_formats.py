import contextlib
import datetime
import decimal
import lzma
import sqlite3

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from tests.data.clients import read_store, read_tables, rows_of
from tfbackend import errors
from tfbackend.beam_pipelines.partition import partition
from tfbackend.data import description, sorting
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import sqlite

FEATURES = rows_of(x=(np.float32, [2, 2]), y=np.int32, word=np.str_, ids=(np.int64, [None]))


def example(n, user=None):
    lists = {
        "x": {"float_list": {"value": [n, 0.5, 1, 2]}},
        "y": {"int64_list": {"value": [-n]}},
        "word": {"bytes_list": {"value": [f"é{n}".encode()]}},
        "ids": {"int64_list": {"value": list(range(n))}},
    }
    if user is not None:
        lists["user"] = {"bytes_list": {"value": [user.encode()]}}
    features = {name: tf.train.Feature(**kind) for name, kind in lists.items()}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def row(n):
    return ([[n, 0.5], [1, 2]], -n, f"é{n}", list(range(n)))


def write_records(path, records, compression=None):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "data set?.sqlite"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executescript(sqlite.CREATE_TABLES)
        rows = [("train", "o'b", 2), ("test", "a", 5), ("train", "a", 0), ("train", "o'b", 1)]
        examples = [(split, client, example(n)) for split, client, n in rows]
        connection.executemany("INSERT INTO examples VALUES (?, ?, ?)", examples)
        clients = [("o'b", "train", 2), ("a", "train", 1), ("a", "test", 1), ("idle", "train", 0)]
        connection.executemany("INSERT INTO client_metadata VALUES (?, ?, ?)", clients)
    return path


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
def test_tfrecord_features_take_the_declared_shapes(tmp_path, compression):
    records = [example(2, "b"), example(0, "a"), example(1, "b")]
    path = write_records(tmp_path / "data-00000-of-00001", records, compression)
    assert read_tables(path, tmp_path / "store", FEATURES) == {"a": [row(0)], "b": [row(2), row(1)]}


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-3], lambda data: data[:-9] + bytes([data[-9] ^ 0xFF]) + data[-8:]],
)
def test_a_damaged_record_is_named(tmp_path, damage):
    path = write_records(tmp_path / "data.tfrecord", [example(1, "a"), example(2, "a")])
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(errors.InputError, match=r"record 2: .*checksum"):
        read_tables(path, tmp_path / "store", FEATURES)


def test_zlib_shards_may_be_empty_or_joined_but_not_cut(tmp_path):
    records = [example(n, "a") for n in range(300)]
    options = tf.io.TFRecordOptions("ZLIB", window_bits=10, compression_level=1)
    path = write_records(tmp_path / "data-1", records, options)
    empty = write_records(tmp_path / "data-0", [], "ZLIB")
    path.write_bytes(path.read_bytes() + empty.read_bytes() + path.read_bytes())
    found = read_tables([empty, path], tmp_path / "store", FEATURES)
    assert found == {"a": [row(n) for n in range(300)] * 2}
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(errors.InputError, match=r"data-1: it cannot be read .*ends early"):
        read_tables(path, tmp_path / "store", FEATURES)


def test_text_that_starts_as_zlib_does_is_text(load):
    assert load("x^2,user\n4,a\n", rows_of(square=np.int32)) == {"a": [(4,)]}


def test_records_that_are_no_examples_are_refused(tmp_path):
    path = write_records(tmp_path / "data.tfrecord", [b"just some text"])
    with pytest.raises(errors.InputError, match=r"record 1: it is not a tf\.train\.Example"):
        read_tables(path, tmp_path / "store", FEATURES)


@pytest.mark.parametrize("compressed", [False, True])
def test_sqlite_gives_one_split_with_its_empty_clients(tmp_path, database, compressed):
    if compressed:
        database.write_bytes(lzma.compress(database.read_bytes()))
    store = partition(database, tmp_path / "store", DataOptions(sql_split="train"))
    assert read_store(store, FEATURES) == {"a": [row(0)], "idle": [], "o'b": [row(2), row(1)]}


def test_sqlite_splits_are_never_mixed(tmp_path, database):
    with pytest.raises(errors.InputError, match=r"splits 'test', 'train'.*--sql_split"):
        partition(database, tmp_path / "store")


def test_another_database_is_refused(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE things (name)")
    with pytest.raises(errors.InputError, match="no such table: examples"):
        partition(tmp_path / "other.db", tmp_path / "store")


def test_parquet_keeps_its_types(tmp_path):
    table = {
        "user": [7.0, 12345678901234.0],
        "n": pa.array([1, 2], pa.int16()),
        "kind": pa.array(["x", ""]).dictionary_encode(),
        "v": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "price": [decimal.Decimal("1.250"), decimal.Decimal("2.500")],
        "day": [datetime.date(2024, 1, 2)] * 2,
        "at": [{"lat": 0.5}, {"lat": 1.5}],
        "unused": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(table), tmp_path / "t.parquet")
    client_type = rows_of(
        n=np.int64, kind=np.str_, v=(np.float64, [2]), price=np.float32, day=np.str_
    )
    assert read_tables(tmp_path / "t.parquet", tmp_path / "store", client_type) == {
        "7": [(1, "x", [1, 2], 1.25, "2024-01-02")],
        "12345678901234": [(2, "", [3, 4], 2.5, "2024-01-02")],
    }
    columns = description.describe(tmp_path / "store")["columns"]
    held = [columns[name] for name in ("n", "kind", "v", "at.lat")]
    assert held == ["int16", "text", "float32[2]", "float64"]


@pytest.mark.parametrize(
    ("cells", "dtype", "message"),
    [
        (pa.array([1], pa.time64("ns")), np.int64, "is not int64. Declare the field as a string"),
        (pa.array([10**15], pa.timestamp("ms")), np.int64, "is not int64"),
        (pa.array([2**63 - 1], pa.timestamp("us")), np.str_, "lies outside the calendar"),
        (pa.array([2**31 - 1], pa.date32()), np.str_, "lies outside the calendar"),
        (pa.array([1], pa.timestamp("ms", "Mars/Tharsis")), np.str_, "cannot be spelled .*Mars"),
    ],
)
def test_a_time_that_python_cannot_hold_is_refused_by_its_place(tmp_path, cells, dtype, message):
    pq.write_table(pa.table({"user": ["a"], "at": cells}), tmp_path / "t.parquet")
    with pytest.raises(errors.InputError, match=f"row 1, column 'at': .* {message}"):
        read_tables(tmp_path / "t.parquet", tmp_path / "store", rows_of(at=dtype))


def test_a_large_parquet_file_is_shared_out_and_keeps_its_row_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "PART_BYTES", 2000)
    values = [None if n == 777 else n for n in range(1000)]
    table = pa.table({"user": [n % 3 for n in range(1000)], "n": values})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=100)
    options = DataOptions(client_column="user")
    store = partition(
        tmp_path / "t.parquet", tmp_path / "s", options, pipeline_options=["--runner=inline"]
    )
    with pytest.raises(errors.InputError, match=r"t\.parquet, row 778, column 'n'"):
        read_store(store, rows_of(n=np.int32))
    found = read_store(store, rows_of(n=np.int32), fill_empty="777")
    assert found == {str(k): [(n,) for n in range(k, 1000, 3)] for k in range(3)}


def test_folders_named_for_values_give_columns(tmp_path):
    table = pa.table({"user": ["007", "a/b", "007"], "n": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path / "set", partition_cols=["user"])
    found = read_tables(tmp_path / "set", tmp_path / "store", rows_of(n=np.int32))
    assert found == {"007": [(1,), (3,)], "a/b": [(2,)]}


def test_a_cut_parquet_file_is_refused(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"user": ["a"], "n": [1]}), path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(errors.InputError, match=r"t\.parquet: it cannot be read"):
        read_tables(path, tmp_path / "store", rows_of(n=np.int32))
