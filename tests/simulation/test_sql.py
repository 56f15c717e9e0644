import contextlib
import sqlite3

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.data.clients import read_tables, rows_of

datasets = tff.simulation.datasets
slices = tf.data.Dataset.from_tensor_slices


def query(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def test_the_file_holds_plain_examples_and_reads_back(tmp_path):
    path = tmp_path / "new" / "data.sqlite"
    columns = {
        "image": np.arange(8, dtype=np.float32).reshape(2, 2, 2),
        "label": np.array([200, 1], np.uint8),
        "words": np.array([[b"a\0", b""], [b"\xff", b"d"]], object),
        "name": np.array([b"z\0", b""], object),
    }
    sizes = {"full": 2, "empty": 0}
    datasets.save_to_sql_client_data(sizes, lambda key: slices(columns).take(sizes[key]), path)

    assert query(path, "SELECT client_id, split_name, num_examples FROM client_metadata") == [
        ("full", "default_split", 2),
        ("empty", "default_split", 0),
    ]
    record = query(path, "SELECT serialized_example_proto FROM examples")[0][0]
    features = tf.train.Example.FromString(record).features.feature
    assert features["image"].float_list.value == [0, 1, 2, 3]
    assert features["label"].int64_list.value == [200]

    spec = dict(slices(columns).element_spec, image=tf.TensorSpec([None, 2]))
    data = datasets.load_and_parse_sql_client_data(path, spec)
    (batch,) = data.create_tf_dataset_for_client("full").batch(2).as_numpy_iterator()
    np.testing.assert_equal(dict(batch), columns)
    assert not list(data.create_tf_dataset_for_client("empty"))

    narrow = datasets.load_and_parse_sql_client_data(path, {"label": tf.TensorSpec([], tf.int8)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="label does not fit int8"):
        list(narrow.create_tf_dataset_for_client("full"))


def test_ids_and_splits_stay_text(tmp_path):
    path = tmp_path / "what? #1.sqlite"
    splits = {"a": "it's", "x' OR '1'='1": "it's", "": "test", "nul\0": "test", "%": "test"}
    datasets.save_to_sql_client_data(splits, lambda key: slices({"id": [key]}), path, False, splits)
    for split in ("it's", "test"):
        spec = {"id": tf.TensorSpec([], tf.string)}
        data = datasets.load_and_parse_sql_client_data(path, spec, split)
        assert data.client_ids == sorted(key for key in splits if splits[key] == split)
        for key in data.client_ids:
            assert data.dataset_computation(key) == [{"id": key.encode()}]
    with pytest.raises(ValueError, match="Its splits are"):
        datasets.SqlClientData(path, "train")


def test_float64_is_read_back_exactly(tmp_path):
    times = [[0.5, 2.0], [1_700_000_001.0, 1 / 3], [1e300, -1e-300]]
    rows, path = slices({"t": np.array(times)}), tmp_path / "data.sqlite"
    datasets.save_to_sql_client_data(["a"], lambda key: rows, path)

    def loaded(spec):
        data = datasets.load_and_parse_sql_client_data(path, {"t": spec})
        assert data.element_type_structure["t"] == spec
        return [row["t"].numpy().tolist() for row in data.create_tf_dataset_for_client("a")]

    assert loaded(tf.TensorSpec([2], tf.float64)) == times
    assert loaded(tf.TensorSpec([None], tf.float64)) == times
    assert loaded(tf.TensorSpec([2], tf.float32))[:2] == np.float32(times[:2]).tolist()
    as_table = read_tables(path, tmp_path / "s", rows_of(t=(np.float64, [2])), client_column=None)
    assert as_table == {"a": [(row,) for row in times]}


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "data.sqlite"
    path.write_text("precious")
    with pytest.raises(FileExistsError):
        datasets.save_to_sql_client_data(["a"], lambda key: slices({"n": [1]}), path)
    with pytest.raises(TypeError, match="one element_spec"):
        datasets.save_to_sql_client_data("ab", lambda key: slices({key: [1]}), path, True)
    with pytest.raises(TypeError, match="dict from names"):
        datasets.save_to_sql_client_data("a", lambda key: slices([1]), path, True)
    with pytest.raises(ValueError, match="no split for client 'b'"):
        datasets.save_to_sql_client_data("ab", slices, path, True, {"a": "train"})
    assert path.read_text() == "precious"
    with pytest.raises(ValueError, match="not an SQLite dataset"):
        datasets.SqlClientData(path)
    with pytest.raises(FileNotFoundError):
        datasets.SqlClientData(tmp_path / "missing.sqlite")
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_in_a_bucket(s3):
    path = f"{s3.new_folder()}/data.sqlite"
    datasets.save_to_sql_client_data(["a"], lambda key: slices({"n": [4, 5]}), path)
    data = datasets.load_and_parse_sql_client_data(path, {"n": tf.TensorSpec([], tf.int32)})
    assert data.dataset_computation("a") == [{"n": 4}, {"n": 5}]
