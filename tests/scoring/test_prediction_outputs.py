import collections

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.graphs.columns import Column
from tfbackend.language import dtypes
from tfbackend.scoring.predictions import outputs


def tensor(*shape):
    return tff.TensorType(np.float32, shape)


def names_for(prediction_type, taken=()):
    return outputs.column_names(outputs.suffixes(tff.to_type(prediction_type)), taken)


@pytest.mark.parametrize(
    ("prediction_type", "suffixes"),
    [
        (tensor(), [""]),
        (tensor(1, 1), [""]),
        (tensor(2, 1), ["_0", "_1"]),
        (tensor(2, 2), ["_0_0", "_0_1", "_1_0", "_1_1"]),
        (tensor(1001), [""]),
        (tensor(None), [""]),
        ((tensor(), tensor(2)), ["_0", "_1_0", "_1_1"]),
        (collections.OrderedDict(a=tensor(2), a_0=tensor()), ["_a_0", "_a_1", "_a_0_"]),
    ],
)
def test_names(prediction_type, suffixes):
    assert names_for(prediction_type) == [f"prediction{suffix}" for suffix in suffixes]


def test_one_clash_renames_every_column():
    taken = ["Prediction_1", "prediction2_0", "prediction3"]
    assert names_for(tensor(2), taken) == ["prediction3_0", "prediction3_1"]


@pytest.mark.parametrize(
    ("declared", "shapes"),
    [
        ((2, 501), [(2, 501)] * 2),
        ((None,), [(2,), (0,), (1,)]),
        ((None, 2), [(1, 2), (0, 2), (3, 2)]),
        ((None, None, 2), [(2, 1, 2), (0, 3, 2), (2, 0, 2), (1, 3, 2)]),
    ],
)
def test_large_and_ragged_outputs_are_nested_lists(declared, shapes):
    rows = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    (lists,) = outputs.arrays(Column.of(tensor(*declared), rows), tensor(*declared))
    assert lists.to_pylist() == [row.tolist() for row in rows]


def test_small_outputs_have_a_column_for_each_value():
    def columns(values, dtype):
        row_type = tff.TensorType(dtype, values.shape[1:])
        return [array.to_pylist() for array in outputs.arrays(Column(values), row_type)]

    assert columns(np.arange(8).reshape(2, 2, 2), np.int64) == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert columns(np.array(["é".encode(), b""], object), np.str_) == [["é", ""]]
    assert columns(np.array([0.5], dtypes.BFLOAT16), dtypes.BFLOAT16) == [[0.5]]
