import numpy as np
import tensorflow as tf

from tfbackend.graphs.columns import Column, Sequences
from tfbackend.language import types
from tfbackend.rounds import npz, spill


def test_arrays_come_back_with_their_types_shapes_and_bytes():
    arrays = [
        np.array(np.nan, np.float32),
        np.zeros((0, 3), np.int64),
        np.array([[b"a\0", b""], [b"\xff", "é".encode()]], object),
        np.array(b"alone", object),
        np.zeros((0, 2), object),
        np.array([1.5, -2], tf.bfloat16.as_numpy_dtype),
        np.array([1 + 2j], np.complex64),
        np.arange(6, dtype=np.uint8).reshape(2, 3).T,
    ]
    for restored, array in zip(npz.loads(npz.dumps(arrays)), arrays, strict=True):
        assert (restored.dtype, restored.shape) == (array.dtype, array.shape)
        assert repr(restored.tolist()) == repr(array.tolist())


def test_columns_of_any_layout_come_back():
    tensors = [np.ones((1, 2), np.float32), np.zeros((3, 1), np.float32)]
    column = Column.of(types.TensorType(np.float32, [None, None]), tensors)
    [restored] = npz.loads(npz.dumps([Sequences(np.array([0, 0, 2]), (column,))]))
    assert restored[0] == []
    assert [leaves[0].tolist() for leaves in restored[1]] == [t.tolist() for t in tensors]


def test_a_large_parcel_holds_a_path_and_a_small_one_writes_nothing(tmp_path):
    small = spill.Spillable.of([np.arange(4)], str(tmp_path), limit=100)
    assert not list(tmp_path.iterdir())
    large = spill.Spillable.of([np.array([b"x" * 200], object)], str(tmp_path), limit=100)
    assert [str(path) for path in tmp_path.iterdir()] == [large.contents]
    assert small.open()[0].tolist() == [0, 1, 2, 3]
    assert large.open()[0].tolist() == [b"x" * 200]
