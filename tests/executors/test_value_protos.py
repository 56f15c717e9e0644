import collections

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime.programs import total
from tfbackend.language.intrinsics import at_clients
from tfbackend.protos import executor_pb2

fw = tff.framework


def round_trip(value, value_type, hint=None):
    proto, _ = fw.serialize_value(value, value_type)
    return fw.deserialize_value(executor_pb2.Value.FromString(proto.SerializeToString()), hint)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.float16, np.complex64])
def test_arrays_keep_their_values(dtype, shape):
    array = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    value, value_type = round_trip(array, tff.TensorType(dtype, None))
    np.testing.assert_array_equal(value, array, strict=True)
    assert value_type == tff.TensorType(dtype, shape)


def test_members_may_be_none_or_differ_in_shape():
    vectors = at_clients((np.int32, [None]))
    assert round_trip([], vectors) == ([], vectors)
    members, value_type = round_trip([[1], [2, 3]], vectors)
    assert ([m.tolist() for m in members], value_type) == ([[1], [2, 3]], vectors)


def test_a_hint_names_a_sequences_fields_without_swapping_them():
    named = tff.SequenceType(collections.OrderedDict(z=np.int32, a=np.int32))
    dataset, _ = round_trip([(10, 1)], tff.SequenceType((np.int32, np.int32)), named)
    assert list(dataset.as_numpy_iterator()) == [{"z": 10, "a": 1}]


def test_datasets_carry_their_own_tables():
    def encoded(ids):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], ids), -1)
        words = tf.data.Dataset.from_tensors("a").map(table.lookup)
        return list(round_trip(words, tff.SequenceType(np.int32))[0].as_numpy_iterator())

    assert [encoded([1]), encoded([2])] == [[1], [2]]


def test_a_computation_needs_no_type():
    proto, value_type = round_trip(total, None)
    assert value_type == total.type_signature
    assert fw.deserialize_computation(proto)([1, 2]) == 3


def test_bad_messages_are_value_errors():
    scalar, _ = fw.serialize_value(1, np.int32)
    pair, _ = fw.serialize_value((1, 2), {"a": np.int32, "b": np.int32})
    sequence, _ = fw.serialize_value([1], tff.SequenceType(np.int32))
    sequence.sequence.serialized_graph_def = b"\xff"
    for proto, hint in [
        (executor_pb2.Value(), None),
        (scalar, np.float32),
        (scalar, [np.int32]),
        (pair, [np.int32]),
        (pair, {"b": np.int32, "a": np.int32}),
        (sequence, None),
    ]:
        with pytest.raises(ValueError, match="message"):
            fw.deserialize_value(proto, hint)
