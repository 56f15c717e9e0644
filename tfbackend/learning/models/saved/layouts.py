"""Structures of tensors whose containers need none of the user's classes."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import containers, leaves, structure, types

_KEPT = {
    each.__name__: each
    for each in (list, tuple, dict, collections.OrderedDict, tf.SparseTensor, tf.RaggedTensor)
}
_RECORD = "record"  # A named tuple, a dataclass or the like. It comes back as a named tuple.
# These run beside a user's code, and AutoGraph would spend seconds rewriting them too.
_as_written = tf.autograph.experimental.do_not_convert


@_as_written
def type_of(value: Any) -> types.Type:
    """The type of some tensors or arrays, in any containers."""
    fields = containers.fields(value)
    if fields is None:
        return types.TensorType(value.dtype, value.shape)
    return types.struct_type([(name, type_of(each)) for name, each in fields], type(value))


def container_names(value_type: types.Type) -> list[str]:
    """What holds each struct, which a serialized type does not say."""
    names = []

    def note(struct: types.StructType, _: containers.Fields) -> None:
        cls = struct.python_container
        if cls is None or cls in _KEPT.values():
            names.append(cls.__name__ if cls else "")
        else:
            is_record = structure.name_list(struct) and not issubclass(cls, Mapping)
            names.append(_RECORD if is_record else "")

    leaves.fold(leaves.leaf_types(value_type), value_type, note)
    return names


def with_containers(value_type: types.Type, names: Sequence[str] = ()) -> types.Type:
    """The inverse. By default named fields are in an OrderedDict, and others in a tuple."""
    remaining = iter(names)

    def build(_: types.StructType, fields: containers.Fields) -> types.Type:
        name = next(remaining, "")
        cls = _record(*(key for key, _ in fields)) if name == _RECORD else _KEPT.get(name)
        return types.struct_type(fields, cls or type(containers.build(None, fields)))

    return leaves.fold(leaves.leaf_types(value_type), value_type, build)


@_as_written
def plain(value_type: types.Type) -> types.Type:
    """The type as it will be once it is loaded."""
    return with_containers(value_type, container_names(value_type))


def plain_specs(value_type: types.Type) -> Any:
    return specs.type_to_tf_tensor_specs(plain(value_type))


@_as_written
def repacked(value: Any, value_type: types.Type) -> Any:
    """The same leaves in the containers of that type."""
    return leaves.pack_value(leaves.flatten_value(value, value_type), value_type)


@functools.cache
def _record(*names: str) -> type | None:
    try:
        return collections.namedtuple("Record", names)
    except ValueError:  # A name starts with an underscore, for one.
        return None
