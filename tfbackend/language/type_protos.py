"""Types and arrays to and from their messages."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tfbackend.language import dtypes, placements, trampoline, types
from tfbackend.protos import array_pb2, computation_pb2

MAX_DEPTH = 400
"""How deeply a message that we read may nest its types or nodes. Programs stay far below."""


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"The message is nested more than {MAX_DEPTH} levels deep.")


def serialize_type(type_spec: Any) -> computation_pb2.Type:
    """The type as a `Type` message. Python containers are not recorded."""
    proto = computation_pb2.Type()
    write_type(types.to_type(type_spec), proto)
    return proto


def write_type(type_signature: types.Type, proto: computation_pb2.Type) -> None:
    proto.CopyFrom(_shared_proto(type_signature))


@functools.lru_cache(maxsize=1024)
def _shared_proto(type_signature: types.Type) -> computation_pb2.Type:
    root = computation_pb2.Type()
    pending = [(type_signature, root)]
    while pending:
        node, proto = pending.pop()
        match node:
            case types.TensorType():
                proto.tensor.dtype = dtypes.TO_PROTO[node.dtype]
                proto.tensor.unknown_rank = node.shape is None
                proto.tensor.dims.extend(-1 if size is None else size for size in node.shape or ())
            case types.StructType():
                proto.struct.SetInParent()
                for name, child in node.items():
                    pending.append((child, proto.struct.element.add(name=name).value))
            case types.SequenceType():
                proto.sequence.SetInParent()
                pending.append((node.element, proto.sequence.element))
            case types.FunctionType():
                proto.function.SetInParent()
                pending.append((node.result, proto.function.result))
                if node.parameter is not None:
                    pending.append((node.parameter, proto.function.parameter))
            case types.FederatedType():
                proto.federated.placement.value.uri = node.placement.uri
                proto.federated.all_equal = node.all_equal
                pending.append((node.member, proto.federated.member))
            case types.AbstractType():
                proto.abstract.label = node.label
            case _:
                proto.placement.SetInParent()
    return root


def deserialize_type(type_proto: computation_pb2.Type) -> types.Type:
    """The type in a `Type` message. Raises ValueError if the message is invalid."""
    if not isinstance(type_proto, computation_pb2.Type):
        raise TypeError(f"Expected a Type message, found a {type(type_proto).__name__}.")
    return trampoline.run(_read_type(type_proto, 0))


def read_type(proto: computation_pb2.Type, likely: types.Type | None) -> types.Type:
    """As `deserialize_type`, but returns `likely` at little cost if the message is of that."""
    if likely is not None and proto == _shared_proto(likely):
        return likely
    return deserialize_type(proto)


def _read_type(proto: computation_pb2.Type, depth: int) -> trampoline.Steps[types.Type]:
    check_depth(depth)
    match proto.WhichOneof("type"):
        case "tensor":
            tensor = proto.tensor
            return _tensor_type(tensor.dtype, None if tensor.unknown_rank else tuple(tensor.dims))
        case "struct":
            fields = []
            for element in proto.struct.element:
                fields.append((element.name or None, (yield _read_type(element.value, depth + 1))))
            return types.StructType(fields)
        case "sequence":
            return types.SequenceType((yield _read_type(proto.sequence.element, depth + 1)))
        case "function":
            parameter = None
            if proto.function.parameter.WhichOneof("type"):
                parameter = yield _read_type(proto.function.parameter, depth + 1)
            result = yield _read_type(proto.function.result, depth + 1)
            return types.FunctionType(parameter, result)
        case "federated":
            placement = placements.from_uri(proto.federated.placement.value.uri)
            member = yield _read_type(proto.federated.member, depth + 1)
            return types.FederatedType(member, placement, proto.federated.all_equal)
        case "abstract":
            return types.AbstractType(proto.abstract.label)
        case "placement":
            return types.PlacementType()
    raise ValueError("A type is missing from the message.")


@functools.lru_cache(maxsize=1024)
def _tensor_type(dtype: int, dims: tuple[int, ...] | None) -> types.TensorType:
    shape = None if dims is None else [None if size == -1 else size for size in dims]
    return types.TensorType(dtypes.from_proto(dtype), shape)


# Dtypes whose lists hold the numbers of another dtype with the same bits.
_STORED_AS = {
    "float16": np.uint16,
    "bfloat16": np.uint16,
    "complex64": np.float32,
    "complex128": np.float64,
}


def _list_field(dtype: np.dtype) -> str:
    return "string_list" if dtype == dtypes.STRING else f"{dtype.name}_list"


def array_to_proto(array: np.ndarray) -> array_pb2.Array:
    """The message for an array as `arrays.to_array` makes them."""
    dtype = dtypes.to_dtype(array.dtype)
    proto = array_pb2.Array(
        dtype=dtypes.TO_PROTO[dtype], shape=array_pb2.ArrayShape(dim=array.shape)
    )
    flat = array.ravel()
    if dtype.name in _STORED_AS:
        flat = flat.view(_STORED_AS[dtype.name])
    values = getattr(proto, _list_field(dtype))
    values.SetInParent()
    values.value.extend(flat.tolist())
    return proto


def array_from_proto(proto: array_pb2.Array) -> np.ndarray:
    """The array in a message, with strings as `bytes`. Raises ValueError if it is invalid."""
    dtype, shape = dtypes.from_proto(proto.dtype), tuple(proto.shape.dim)
    values = list(getattr(proto, _list_field(dtype)).value)
    try:
        if dtype == dtypes.STRING:
            flat = np.array(values, object)
        elif proto.HasField("content") and not values:
            flat = np.frombuffer(proto.content, dtype).copy()
        else:
            flat = np.array(values, _STORED_AS.get(dtype.name, dtype)).view(dtype)
    except OverflowError as error:
        raise ValueError(f"An array of {dtype.name} is invalid: {error}.") from None
    if proto.shape.unknown_rank or min(shape, default=0) < 0 or flat.size != math.prod(shape):
        raise ValueError(f"An array of shape {list(shape)} cannot hold {flat.size} values.")
    return flat.reshape(shape)
