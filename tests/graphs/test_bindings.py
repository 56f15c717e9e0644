import collections

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tfbackend.graphs import bindings, function_names

OD = collections.OrderedDict


def test_component_order_is_that_of_tf_data():
    def nested(leaf):
        return OD(z=leaf(0), m=(leaf(1), OD(b=leaf(2), a=leaf(3))), a=leaf(4))

    dataset = tf.data.Dataset.from_tensors(nested(int))
    flat_spec = (tf.TensorSpec([], tf.int32),) * 5
    flat = tf.data.experimental.from_variant(tf.data.experimental.to_variant(dataset), flat_spec)
    order = bindings.component_order(tff.to_type(nested(lambda _: np.int32)))
    assert order == list(next(flat.as_numpy_iterator())) == [4, 1, 3, 2, 0]


def test_a_graph_is_written_back_as_it_was_read():
    parameter = OD(data=tff.SequenceType(np.int32), nothing=(), n=np.int32)
    block = tff.tensorflow.computation(lambda x: x, parameter).to_building_block()
    graph = bindings.read_graph(block)
    assert len(graph.inputs) == len(graph.outputs) == 2
    assert bindings.write_graph(graph, block.type_signature) == block


def test_a_corrupt_graph_or_binding_is_a_value_error():
    def damaged(change):
        proto = tff.framework.serialize_computation(tff.tensorflow.computation(lambda: 1))
        change(proto.tensorflow)
        return tff.framework.CompiledComputation(proto)

    with pytest.raises(ValueError, match="corrupt"):
        bindings.read_graph(damaged(lambda body: setattr(body.graph_def, "value", b"\xff")))
    with pytest.raises(ValueError, match="binds no tensors"):
        bindings.read_graph(damaged(lambda body: body.ClearField("result")))


def test_function_names_follow_content_through_nested_calls():
    def names(constant):
        inner = tf.function(lambda x: x + constant)
        outer = tf.function(lambda x: tf.cond(x > 0, lambda: inner(x), lambda: x))
        graph_def = bindings.read_graph(
            tff.tensorflow.computation(outer, np.int32).to_building_block()
        ).graph_def
        before = graph_def.SerializeToString(deterministic=True)
        function_names.rename_by_content(graph_def)
        assert graph_def.SerializeToString(deterministic=True) == before
        return {function.signature.name for function in graph_def.library.function}

    assert names(1) == names(1)
    assert (len(names(1)), len(names(1) & names(2))) == (4, 1)  # Only the else branch is shared.


def test_specs_of_sparse_and_ragged_tensors_round_trip():
    specs = OD(
        sparse=tf.SparseTensorSpec([None, None], tf.string),
        ragged=tf.RaggedTensorSpec([None, None, 3], tf.float32, 1),
    )
    converted = tff.types.tensorflow_to_type(specs)
    assert str(converted) == (
        "<sparse=<indices=int64[?,2],values=str[?],dense_shape=int64[2]>,"
        "ragged=<flat_values=float32[?,3],nested_row_splits=<int64[?]>>>"
    )
    assert tff.types.type_to_tf_tensor_specs(converted) == specs
