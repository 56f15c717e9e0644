import random
from pathlib import Path

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import blocks, computation, dtypes, serialization, type_protos
from tfbackend.protos import array_pb2, computation_pb2

INT = tff.TensorType(np.int32)
WIRE = Path(__file__).parents[1] / "conformance" / "wire"


def load(data):
    return computation.deserialize_computation(serialization.parse(data))


@pytest.mark.parametrize("dtype", dtypes.TO_PROTO, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 2)])
def test_literals_of_every_dtype_round_trip(dtype, shape):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1
    value = np.asarray(numbers * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype)
    literal = blocks.Literal(value, tff.TensorType(dtype, shape))
    assert (
        serialization.from_proto(serialization.parse(literal.proto.SerializeToString())) == literal
    )


def test_an_array_may_come_as_raw_content():
    proto = array_pb2.Array(dtype="DT_INT16", shape={"dim": [2]}, content=b"\1\0\2\0")
    assert type_protos.array_from_proto(proto).tolist() == [1, 2]


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "DT_INT8", "shape": {"dim": [10**15]}, "int8_list": {"value": [1]}},
        {"dtype": "DT_INT8", "shape": {"dim": [-1, -1]}, "int8_list": {"value": [1]}},
        {"dtype": "DT_INT8", "int8_list": {"value": [300]}},
        {"dtype": "DT_INVALID"},
    ],
)
def test_an_invalid_array_is_refused(fields):
    with pytest.raises(ValueError, match=r"array|dtype"):
        type_protos.array_from_proto(array_pb2.Array(**fields))


@pytest.mark.parametrize("name", ["closure", "standardise"])
def test_every_truncation_is_a_value_error(name):
    data = (WIRE / f"{name}.pb").read_bytes()
    for length in range(len(data)):
        with pytest.raises(ValueError, match="serialized computation"):
            load(data[:length])


def test_corruption_gives_a_value_error_or_a_well_typed_tree():
    data, rng, refused = (WIRE / "aggregate.pb").read_bytes(), random.Random(0), 0
    for _ in range(400):
        corrupt = bytearray(data)
        corrupt[rng.randrange(len(data))] = rng.randrange(256)
        try:
            assert isinstance(load(bytes(corrupt)).type_signature, tff.FunctionType)
        except ValueError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    "descend",
    [
        lambda proto: proto.selection.source,
        lambda proto: proto.struct.element.add().value,
        lambda proto: getattr(proto, "lambda").result,
    ],
)
def test_absurdly_nested_nodes_are_refused(descend):
    root = inner = computation_pb2.Computation()
    for _ in range(2000):
        inner = descend(inner)
        inner.SetInParent()
    with pytest.raises(ValueError, match="nested more than"):
        blocks.ComputationBuildingBlock.from_proto(root)
    with pytest.raises(ValueError, match="not a whole serialized computation"):
        serialization.parse(root.SerializeToString())


def test_an_absurdly_nested_type_is_refused():
    proto = blocks.Reference("x", INT).proto
    inner = proto.type
    for _ in range(2000):
        inner = inner.struct.element.add().value
    with pytest.raises(ValueError, match="nested more than"):
        blocks.ComputationBuildingBlock.from_proto(proto)


def test_names_must_be_bound_and_keep_their_types():
    unbound = blocks.Lambda("x", INT, blocks.Reference("y", INT))
    with pytest.raises(ValueError, match="refers to 'y'"):
        computation.deserialize_computation(unbound.proto)
    with pytest.raises(ValueError, match="value of 'x' has the wrong type"):
        serialization.from_proto(blocks.Lambda("x", INT, blocks.Reference("x", np.bool_)).proto)


def test_a_graph_must_be_whole_and_match_its_type():
    def damaged(change):
        proto = serialization.parse((WIRE / "standardise.pb").read_bytes())
        change(proto.tensorflow)
        return proto

    def cut(graph):
        graph.graph_def.value = graph.graph_def.value[:50]

    with pytest.raises(ValueError, match="cut short or corrupt"):
        serialization.from_proto(damaged(cut))
    with pytest.raises(ValueError, match="has no tensors for"):
        serialization.from_proto(damaged(lambda graph: graph.parameter.struct.element.pop()))


def test_data_named_by_a_uri_is_read():
    proto = computation_pb2.Computation(type=tff.types.serialize_type(INT), data={"uri": "shard/0"})
    assert serialization.from_proto(proto).content.value.endswith(b"shard/0")
