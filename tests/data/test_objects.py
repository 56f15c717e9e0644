import collections
import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.data.clients import read_store, rows_of
from tfbackend import errors
from tfbackend.beam_pipelines.partition import prepare_store
from tfbackend.data.options import DataOptions
from tfbackend.language import types

X, Y = np.array([[1, 2], [3, 4], [5, 6]], np.float64), np.array([0, 1, 0])
ROWS = rows_of(x=(np.float32, [2]), y=np.int32)
BATCHES = rows_of(x=(np.float32, [None, 2]), y=(np.int32, [None]))
AS_ROWS = [([1, 2], 0), ([3, 4], 1), ([5, 6], 0)]
AS_BATCHES = [([[1, 2], [3, 4]], [0, 1]), ([[5, 6]], [0])]

Pair = collections.namedtuple("Pair", ["y", "x"])
Record = dataclasses.make_dataclass("Record", ["x", "y"])


@pytest.fixture
def read(tmp_path):
    def through_a_store(data, client_type, **options):
        out = tmp_path / "store"
        store = prepare_store(data, out, client_type, DataOptions(**options), replace=True)
        return read_store(store, client_type, **options)

    return through_a_store


FORMS_OF_ROWS = {
    "dict of arrays": lambda: {"y": Y, "x": X, "unused": Y},
    "dict of lists": lambda: {"x": X.tolist(), "y": Y.tolist()},
    "dict of tensors": lambda: {"x": tf.constant(X), "y": tf.constant(Y)},
    "dict with numbers as keys": lambda: {0: X, 1: Y},
    "tuple of arrays": lambda: (X, Y),
    "list of dicts": lambda: [{"y": y, "x": tuple(x)} for x, y in zip(X, Y, strict=True)],
    "list of tuples": lambda: list(zip(X, Y, strict=True)),
    "list of lists": lambda: [list(row) for row in AS_ROWS],
    "named tuples": lambda: tuple(Pair(y, x) for x, y in AS_ROWS),
    "dataclasses": lambda: (Record(x, y) for x, y in AS_ROWS),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices({"x": X, "y": Y}),
}


@pytest.mark.parametrize("form", FORMS_OF_ROWS)
def test_rows_in_any_form_are_read_and_can_be_batched(read, form):
    make = FORMS_OF_ROWS[form]
    assert read({2: make(), "e": [], 10: make()}, ROWS) == {"10": AS_ROWS, "2": AS_ROWS, "e": []}
    assert read({"a": make()}, BATCHES, batch_size=2) == {"a": AS_BATCHES}


@pytest.mark.parametrize(
    "make",
    [
        lambda: [{"x": X[:2], "y": Y[:2]}, {"x": X[2:], "y": Y[2:]}],
        lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(2),
    ],
)
def test_batches_stay_as_they_are(read, make):
    whole = [{"x": X, "y": Y}]
    found = read({"a": make(), "b": whole, "c": make()}, BATCHES)
    assert found == {"a": AS_BATCHES, "b": [(X.tolist(), Y.tolist())], "c": AS_BATCHES}


def test_client_data_is_known_by_its_methods(read):
    class Counts:
        client_ids = ("3", "0")

        def create_tf_dataset_for_client(self, client):
            return tf.data.Dataset.range(int(client))

    assert read(lambda: Counts(), types.SequenceType(np.int32)) == {"0": [], "3": [0, 1, 2]}
    assert read(Counts(), types.TensorType(np.str_)) == {"0": "0", "3": "3"}


@pytest.mark.parametrize(
    ("data", "client_type"),
    [
        ({"a": [1, 2], "b": [], "c": [2**53 + 1], "d": [4.0]}, types.SequenceType(np.int64)),
        ({"a": [], "b": []}, types.SequenceType(np.int32)),
        ({"a": ["é", "nul\0", ""]}, types.SequenceType(np.str_)),
        (
            {"a": [[1], [], [2, 3]], "b": [[]]},
            types.SequenceType(types.TensorType(np.int32, [None])),
        ),
        ({"a": 1.5, "b": 2}, types.TensorType(np.float32)),
        ({"a": [1, 2], "b": [3]}, types.TensorType(np.int32, [None])),
        ({"a": (1, "x")}, types.to_type((np.int32, np.str_))),
    ],
)
def test_plain_values_come_back_unchanged(read, data, client_type):
    assert read(lambda: data, client_type) == data


def test_a_ragged_tensor_is_one_column(read):
    import tfbackend.graphs.specs  # noqa: F401  It makes ragged tensors containers of the language.

    found = read({"a": {"v": tf.ragged.constant([[1], [2, 3]])}}, rows_of(v=(np.int32, [None])))
    assert found == {"a": [([1],), ([2, 3],)]}


def test_ids_alone_serve_a_program_that_takes_a_string(read):
    assert read(["b", "a"], types.TensorType(np.str_)) == {"a": "a", "b": "b"}


@pytest.mark.parametrize(
    ("data", "client_type", "message"),
    [
        ({"a": [1], "b": [2, 2**40]}, types.SequenceType(np.int32), "Client 'b', element 1.*int32"),
        ({"a": [1], "b": [2, "x"]}, types.SequenceType(np.int32), "client 'b'.*one type"),
        ({"a": {"x": X, "y": Y[:2]}}, ROWS, "client 'a'.*differ in length"),
        ({"a": {"x": X, "why": Y}}, ROWS, "client 'a' has no column 'y'"),
        ({"a": {"x": X, "y": Y}}, BATCHES, "give --batch_size"),
        ({"a": 3}, ROWS, "takes a sequence"),
        ({7: [], "7": []}, ROWS, "same text as another"),
        ({}, ROWS, "no clients"),
        ([[1, 2]], ROWS, "is of type list"),
    ],
)
def test_data_that_does_not_fit_is_refused(read, tmp_path, data, client_type, message):
    with pytest.raises(errors.InputError, match=message):
        read(data, client_type)
    assert not (tmp_path / "store").exists()


def test_an_endless_dataset_is_refused(read):
    with pytest.raises(errors.InputError, match="repeats for ever"):
        read({"a": tf.data.Dataset.range(2).repeat()}, types.SequenceType(np.int64))
