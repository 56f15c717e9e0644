from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tfbackend.beam_pipelines.partition import partition
from tfbackend.data.options import DataOptions

datasets = tff.simulation.datasets
ROWS = {"007": [1, 2, 3], "7": [4], "o'é \"--": [5, 6]}
SPEC = OrderedDict(n=tf.TensorSpec([], tf.int32))


def numbers(dataset):
    return [int(row["n"]) for row in dataset]


def in_memory(folder=None):
    return datasets.TestClientData({key: OrderedDict(n=rows) for key, rows in ROWS.items()})


def per_file(folder):
    files = {key: folder / f"{index}.txt" for index, key in enumerate(ROWS)}
    for key, path in files.items():
        path.write_text("".join(f"{n}\n" for n in ROWS[key]))

    def read(path):
        lines = tf.data.TextLineDataset(path)
        return lines.map(lambda line: OrderedDict(n=tf.strings.to_number(line, tf.int32)))

    return datasets.FilePerUserClientData(files, read)


def from_sql(folder):
    path = folder / "data.sqlite"
    datasets.save_to_sql_client_data(ROWS, in_memory().create_tf_dataset_for_client, path)
    return datasets.load_and_parse_sql_client_data(path, SPEC)


def from_store(folder):
    table = folder / "rows.csv"
    table.write_text('user,N\n007,1\n"o\'é ""--",5\n007,2\n7,4\n"o\'é ""--",6\n007,3\n', "utf-8")
    store = partition(table, folder / "store", DataOptions("user"))
    return datasets.StoreClientData(store, SPEC)


def transformed(folder):
    return datasets.TransformingClientData(in_memory(), lambda client_id: lambda row: row)


@pytest.mark.parametrize("build", [in_memory, per_file, from_sql, from_store, transformed])
def test_every_kind_gives_the_same_clients_in_python_and_in_graphs(tmp_path, build):
    data = build(tmp_path)
    assert data.client_ids == list(ROWS)
    assert data.element_type_structure == SPEC
    for client_id, rows in ROWS.items():
        assert numbers(data.create_tf_dataset_for_client(client_id)) == rows
        assert numbers(data.dataset_computation(client_id)) == rows
    in_order = [n for dataset in data.datasets(seed=5) for n in numbers(dataset)]
    assert numbers(data.create_tf_dataset_from_all_clients(seed=5)) == in_order
    assert sorted(in_order) == [1, 2, 3, 4, 5, 6]
    with pytest.raises(ValueError, match="No client has the id 'nobody'"):
        data.create_tf_dataset_for_client("nobody")

    batches = data.preprocess(lambda dataset: dataset.batch(2)).dataset_computation

    @tff.tensorflow.computation(batches.type_signature.result)
    def add_up(dataset):
        return dataset.reduce(0, lambda total, batch: total + tf.reduce_sum(batch["n"]))

    @tff.federated_computation(tff.FederatedType(np.str_, tff.CLIENTS))
    def totals(ids):
        return tff.federated_map(add_up, tff.federated_map(batches, ids))

    assert totals(list(ROWS)) == [6, 4, 11]


@pytest.mark.parametrize("build", [in_memory, per_file, from_store])
def test_an_unknown_id_fails_in_a_graph_too(tmp_path, build):
    with pytest.raises(Exception, match="No client has the id"):
        build(tmp_path).dataset_computation("nobody")


def test_empty_clients_take_the_others_types_and_are_never_held_out():
    data = datasets.TestClientData({"a": ([], []), "b": (["x"], [[1, 2]]), "c": ([], [])})
    assert data.element_type_structure == (
        tf.TensorSpec([], tf.string),
        tf.TensorSpec([2], "int32"),
    )
    assert data.dataset_computation("c") == []
    train, test = datasets.ClientData.train_test_client_split(data, 1, seed=0)
    assert (sorted(train.client_ids), test.client_ids) == (["a", "c"], ["b"])
    with pytest.raises(ValueError, match="data for only 1 client,"):
        datasets.ClientData.train_test_client_split(data, 2)


def test_arrays_are_copied():
    rows = np.array([1, 2])
    data = datasets.TestClientData({"a": {"n": rows}})
    rows[:] = 0
    assert numbers(data.create_tf_dataset_for_client("a")) == [1, 2]


def test_a_subclass_needs_only_three_properties():
    class Counting(datasets.ClientData):
        client_ids = ("2", "3")
        element_type_structure = tf.TensorSpec([], tf.int64)

        def serializable_dataset_fn(self, client_id):
            return tf.data.Dataset.range(tf.strings.to_number(client_id, tf.int64))

    assert Counting().dataset_computation("3") == [0, 1, 2]
    assert len(list(Counting().datasets(limit_count=1))) == 1
    with pytest.raises(KeyError):
        Counting().create_tf_dataset_for_client("4")


def test_one_client_becomes_several():
    def make_transform(client_id):
        factor = tf.strings.to_number(tf.strings.substr(client_id, 0, 1), tf.int32)
        return lambda row: {"n": row["n"] * factor}

    data = datasets.TransformingClientData(
        in_memory(),
        make_transform,
        lambda client_id: [f"{factor}x{client_id}" for factor in (1, 3)],
        lambda client_id: tf.strings.substr(client_id, 2, -1),
    )
    assert len(data.client_ids) == 6
    assert numbers(data.dataset_computation("3x007")) == [3, 6, 9]


def test_a_folder_of_files(tmp_path):
    with pytest.raises(ValueError, match="one per client"):
        datasets.FilePerUserClientData.create_from_dir(tmp_path)
    (tmp_path / "ann").write_text("hi\n")
    data = datasets.FilePerUserClientData.create_from_dir(tmp_path, tf.data.TextLineDataset)
    assert data.dataset_computation("ann") == [b"hi"]


def test_a_store_with_lists_of_varying_length(tmp_path):
    table = tmp_path / "rows.jsonl"
    table.write_text(
        '{"user": "a", "tags": ["x", "y"], "grid": [[1, 2]]}\n'
        '{"user": "a", "tags": [], "grid": [[3], [4], [5]]}\n'
    )
    store = partition(table, tmp_path / "store", DataOptions("user"))
    spec = {"tags": tf.TensorSpec([None], tf.string), "grid": tf.TensorSpec([None, None], tf.int64)}
    data = datasets.StoreClientData(store, spec)
    for dataset in (data.create_tf_dataset_for_client("a"), data.dataset_computation("a")):
        rows = [[np.asarray(row[name]).tolist() for name in spec] for row in dataset]
        assert rows == [[[b"x", b"y"], [[1, 2]]], [[], [[3], [4], [5]]]]
    assert {"tags", "grid"} <= set(datasets.StoreClientData(store).element_type_structure)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: datasets.TestClientData({}), ValueError, "at least one client"),
        (lambda: datasets.TestClientData({"a": ([1], [1, 2])}), ValueError, r"\[1, 2\]"),
        (lambda: datasets.TestClientData({"a": [1], "b": ([1],)}), TypeError, "'a' and 'b'"),
        (lambda: datasets.TestClientData({"a": tf.range(2)}), TypeError, "NumPy arrays"),
        (lambda: in_memory().preprocess(list), TypeError, "must return a tf.data.Dataset"),
        (lambda: in_memory().preprocess(in_memory().dataset_computation), TypeError, "compose_"),
        (lambda: in_memory().datasets(seed=-1), TypeError, "seed must be"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()
