"""Converts values to and from the executor protocol's `Value` message."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.compiler import wire
from tfbackend.graphs import dataset_graphs
from tfbackend.language import (
    arrays,
    blocks,
    computation,
    dtypes,
    leaves,
    placements,
    structure,
    text,
    type_checks,
    type_protos,
    types,
)
from tfbackend.protos import array_pb2, computation_pb2, executor_pb2
from tfbackend.runtime import cardinalities, reference_values


def declared_type(value: Any, type_spec: Any) -> types.Type:
    """The type of a value for an executor: `type_spec`, or the value's own if it has one."""
    own = value.type_signature if isinstance(value, types.TypedObject) else None
    if isinstance(value, computation_pb2.Computation):
        own = type_protos.deserialize_type(value.type)
    if type_spec is None:
        if own is None:
            raise TypeError(f"A {type(value).__name__} needs a `type_spec` to say what it is.")
        return own
    declared = types.to_type(type_spec)
    if own is not None:
        type_checks.check_assignable(declared, own, "The value")
    return declared


def serialize_value(value: Any, type_spec: Any = None) -> tuple[executor_pb2.Value, types.Type]:
    """A value or a computation as a `Value` message, with its type. A value needs `type_spec`."""
    value_type = declared_type(value, type_spec)
    proto = executor_pb2.Value()
    _write(value, value_type, proto, "")
    return proto, value_type


def _write(value: Any, value_type: types.Type, proto: executor_pb2.Value, path: str) -> None:
    if isinstance(value, computation_pb2.Computation):
        proto.computation.CopyFrom(value)
    elif isinstance(value, computation.ConcreteComputation):
        proto.computation.CopyFrom(wire.serialize_computation(value))
    elif isinstance(value, blocks.ComputationBuildingBlock):
        proto.computation.CopyFrom(value.proto)
    elif isinstance(value_type, types.TensorType):
        proto.array.CopyFrom(_array_proto(arrays.to_array(value, value_type, path), value_type))
    elif isinstance(value_type, types.StructType):
        proto.struct.SetInParent()
        fields = zip(leaves.elements(value, value_type, path), value_type.items(), strict=True)
        for index, (field, (name, field_type)) in enumerate(fields):
            element = proto.struct.element.add(name=name)
            _write(field, field_type, element.value, text.extend_path(path, name, index))
    elif isinstance(value_type, types.FederatedType):
        proto.federated.type.CopyFrom(type_protos.serialize_type(value_type).federated)
        if not value_type.all_equal:
            cardinalities.count(value, value_type, path)
        for index, member in enumerate([value] if value_type.all_equal else value):
            member_path = path if value_type.all_equal else f"{path}[{index}]"
            _write(member, value_type.member, proto.federated.value.add(), member_path)
    elif isinstance(value_type, types.SequenceType):
        sequence = reference_values.from_python(value, value_type, 0, lambda value, _: None)
        graph = dataset_graphs.portable(sequence.graph(value_type.element))
        proto.sequence.serialized_graph_def = graph
        type_protos.write_type(value_type.element, proto.sequence.element_type)
    else:
        raise TypeError(
            f"A {type(value).__name__} cannot be serialized as {types.brief(value_type)}."
        )


def _array_proto(array: np.ndarray, tensor_type: types.TensorType) -> array_pb2.Array:
    # TFF decides from the declared type alone whether to look for a list or for raw bytes.
    if tensor_type.shape == () or tensor_type.dtype == dtypes.STRING:
        return type_protos.array_to_proto(array)
    return array_pb2.Array(
        dtype=dtypes.TO_PROTO[tensor_type.dtype],
        shape=array_pb2.ArrayShape(dim=array.shape),
        content=array.tobytes(),
    )


def deserialize_value(
    value_proto: executor_pb2.Value, type_hint: Any = None
) -> tuple[Any, types.Type]:
    """The value in a `Value` message, with its type: `type_hint`, if that is given and fits.

    A struct is a `Struct`, a sequence a `tf.data.Dataset`, and a computation its message.
    """
    if not isinstance(value_proto, executor_pb2.Value):
        raise TypeError(f"Expected a Value message, found a {type(value_proto).__name__}.")
    hint = None if type_hint is None else types.to_type(type_hint)
    value, value_type = _read(value_proto, hint)
    return value, value_type


_HINT_CLASSES = {
    "array": types.TensorType,
    "struct": types.StructType,
    "sequence": types.SequenceType,
    "federated": types.FederatedType,
    "computation": types.Type,
}


def _read(proto: executor_pb2.Value, hint: Any) -> tuple[Any, types.Type]:
    kind = proto.WhichOneof("value")
    if kind not in _HINT_CLASSES:
        raise ValueError("The Value message is empty, or of an unknown kind.")
    if hint is not None and not isinstance(hint, _HINT_CLASSES[kind]):
        raise ValueError(f"The message holds a {kind} value, not one of type {types.brief(hint)}.")
    if kind == "struct":
        return _read_struct(proto.struct, hint)
    if kind == "sequence":
        return _read_sequence(proto.sequence, hint)
    if kind == "federated":
        return _read_federated(proto.federated, hint)
    if kind == "computation" and not proto.computation.HasField("literal"):
        return proto.computation, declared_type(proto.computation, hint)
    array = type_protos.array_from_proto(
        proto.array if kind == "array" else proto.computation.literal.value
    )
    own_type = types.TensorType(array.dtype, array.shape)
    if hint is not None and not hint.is_assignable_from(own_type):
        raise ValueError(f"The message holds a value of type {own_type}, not {types.brief(hint)}.")
    return arrays.from_array(array), own_type if hint is None else hint


def _read_struct(proto: Any, hint: types.StructType | None) -> tuple[Any, types.Type]:
    hints = [(None, None)] * len(proto.element) if hint is None else hint.items()
    if len(hints) != len(proto.element):
        raise ValueError(f"The message has {len(proto.element)} elements, not {types.brief(hint)}.")
    names = [name or e.name or None for e, (name, _) in zip(proto.element, hints, strict=True)]
    if any(e.name and e.name != name for e, name in zip(proto.element, names, strict=True)):
        raise ValueError(f"The message's fields do not have the names of {types.brief(hint)}.")
    read = [_read(e.value, field) for e, (_, field) in zip(proto.element, hints, strict=True)]
    return (
        structure.Struct(zip(names, (value for value, _ in read), strict=True)),
        types.StructType(list(zip(names, (own for _, own in read), strict=True))),
    )


def _read_sequence(proto: Any, hint: types.SequenceType | None) -> tuple[Any, types.Type]:
    if proto.WhichOneof("value") != "serialized_graph_def":
        raise ValueError("A sequence can be read only from a serialized dataset graph.")
    if proto.HasField("element_type"):
        own_type = types.SequenceType(type_protos.deserialize_type(proto.element_type))
    elif hint is not None:
        own_type = hint
    else:
        raise ValueError("The message does not give the type of its sequence. Pass a `type_hint`.")
    wanted = hint if hint is not None and hint.is_assignable_from(own_type) else own_type
    try:
        graph = dataset_graphs.reorder(proto.serialized_graph_def, own_type.element, wanted.element)
        return dataset_graphs.to_dataset(graph, wanted.element), wanted
    except tf.errors.OpError as error:
        raise ValueError(f"The message's dataset cannot be loaded: {error.message}") from None


def _read_federated(proto: Any, hint: types.FederatedType | None) -> tuple[Any, types.Type]:
    placement = placements.from_uri(proto.type.placement.value.uri)
    all_equal = proto.type.all_equal if hint is None else hint.all_equal
    member_type = None if hint is None else hint.member
    if member_type is None and proto.type.HasField("member"):
        member_type = type_protos.deserialize_type(proto.type.member)
    if not proto.value and (all_equal or member_type is None):
        raise ValueError("The message holds a placed value with no members.")
    read = [_read(member, member_type) for member in proto.value[: 1 if all_equal else None]]
    if member_type is None:
        member_type = read[0][1]
        for _, own_type in read:
            type_checks.check_assignable(member_type, own_type, "A member of a placed value")
    members = [value for value, _ in read]
    value_type = types.FederatedType(member_type, placement, all_equal)
    return members[0] if all_equal else members, value_type
