"""A graph that TFF traced over unsorted fields is read as it was written, or refused."""

import collections

import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime.engines import engine, on_both_engines  # noqa: F401
from tfbackend import errors
from tfbackend.graphs import bindings
from tfbackend.language import blocks, computation

Row = collections.namedtuple("Row", ["y", "x"])
INTEGER, FLOAT, VECTOR = (
    tf.TensorSpec(shape, dtype)
    for shape, dtype in (([], tf.int32), ([], tf.float32), ([2], tf.int32))
)


def as_tff_traces(fn, element_spec):
    """TFF gives the function a dataset in the user's own containers, and writes down none."""
    with tf.Graph().as_default() as graph:
        token = tf.compat.v1.placeholder(tf.string, [], "session_token_tensor")
        variant = tf.compat.v1.placeholder(tf.variant, [])
        result = fn(tf.data.experimental.from_variant(variant, element_spec))
        if isinstance(result, tf.data.Dataset):
            result_type = tff.SequenceType(result.element_spec)
            result = tf.data.experimental.to_variant(result)
        else:
            result_type = tff.TensorType(result.dtype, result.shape)
        output = tf.identity(result)
    signature = tff.FunctionType(tff.SequenceType(element_spec), result_type)
    flat = bindings.Graph(graph.as_graph_def(), [variant.name], [output.name])
    proto = bindings.write_graph(flat, signature).proto
    proto.tensorflow.session_token_tensor_name = token.name
    return computation.ConcreteComputation.from_building_block(
        blocks.ComputationBuildingBlock.from_proto(proto)
    )


def field(row, name):
    return tf.cast(
        tf.reduce_sum(row[name] if isinstance(row, dict) else getattr(row, name)), tf.int32
    )


def difference(rows):
    return rows.reduce(0, lambda total, row: total + field(row, "y") - field(row, "x"))


@on_both_engines
@pytest.mark.parametrize("container", [Row, collections.OrderedDict])
def test_dtypes_or_shapes_tell_the_layout(container):
    by_dtype = as_tff_traces(difference, container(y=INTEGER, x=FLOAT))
    assert by_dtype([{"y": 10, "x": 1.0}, {"y": 20, "x": 2.0}]) == 27
    by_shape = as_tff_traces(lambda d: difference(d.batch(2)), container(y=INTEGER, x=VECTOR))
    assert by_shape([{"y": 10, "x": [1, 2]}]) == 7


@on_both_engines
def test_a_result_in_a_named_tuple_keeps_its_names():
    rows = as_tff_traces(lambda d: d.map(lambda n: Row(y=n, x=0.5)), INTEGER)
    assert rows([3]) == [{"y": 3, "x": 0.5}]


@on_both_engines
def test_fields_that_nothing_tells_apart_are_refused():
    with pytest.raises(errors.InputError, match="could be swapped"):
        as_tff_traces(difference, Row(y=INTEGER, x=INTEGER))([{"y": 10, "x": 1}])
    with pytest.raises(errors.InputError, match="could be swapped"):
        as_tff_traces(lambda d: d.map(lambda n: Row(y=n, x=-n)), INTEGER)([1])


def test_a_graph_that_only_passes_elements_on_needs_no_layout():
    head = as_tff_traces(lambda d: d.take(1), Row(y=INTEGER, x=INTEGER))
    assert head([{"y": 10, "x": 1}] * 2) == [{"y": 10, "x": 1}]
