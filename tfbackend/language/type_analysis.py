"""Questions about whole types, and values shaped after them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tfbackend.language import containers, dtypes, leaves, types

_Predicate = Callable[[types.Type], bool]


def walk(type_signature: types.Type) -> Iterator[types.Type]:
    """The type and all those inside it, parents first."""
    pending = [type_signature]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(list(node.children())))


def count(type_signature: types.Type, predicate: _Predicate) -> int:
    """How many of the type and those inside it satisfy `predicate`."""
    return sum(1 for node in walk(type_signature) if predicate(node))


def contains(type_signature: types.Type, predicate: _Predicate) -> bool:
    """Whether the type or any inside it satisfies `predicate`."""
    return any(map(predicate, walk(type_signature)))


def contains_only(type_signature: types.Type, predicate: _Predicate) -> bool:
    """Whether the type and all those inside it satisfy `predicate`."""
    return all(map(predicate, walk(type_signature)))


def is_tensorflow_compatible_type(type_spec: types.Type | None) -> bool:
    """Whether a TensorFlow computation can take or return it: tensors, sequences and structs."""
    local = (types.TensorType, types.SequenceType, types.StructType)
    return type_spec is None or contains_only(type_spec, lambda node: isinstance(node, local))


def is_structure_of_tensors(type_spec: types.Type) -> bool:
    """Whether it is a tensor, or structs of nothing but tensors."""
    return all(isinstance(leaf, types.TensorType) for leaf in leaves.leaf_types(type_spec))


def is_structure_of_floats(type_spec: types.Type) -> bool:
    """Whether it holds nothing but floating-point tensors, placed or not."""
    return _holds_only(type_spec, "f")


def is_structure_of_integers(type_spec: types.Type) -> bool:
    """Whether it holds nothing but integer tensors, placed or not."""
    return _holds_only(type_spec, "iu")


def _holds_only(type_signature: types.Type, kinds: str) -> bool:
    return all(
        isinstance(node, (types.StructType, types.FederatedType))
        or (isinstance(node, types.TensorType) and dtypes.kind(node.dtype) in kinds)
        for node in walk(type_signature)
    )


def structure_from_tensor_type_tree(
    fn: Callable[[types.TensorType], Any], type_spec: types.Type
) -> Any:
    """The type's Python containers, holding `fn` of each tensor type."""
    results = []
    for leaf in leaves.leaf_types(types.to_type(type_spec)):
        if not isinstance(leaf, types.TensorType):
            raise ValueError(f"Expected only structs and tensors, found {types.brief(leaf)}.")
        results.append(fn(leaf))
    return leaves.pack_value(results, types.to_type(type_spec))


def type_to_py_container(value: Any, type_spec: types.Type) -> Any:
    """The value with each struct, at any depth, in the Python container that its type records."""
    if isinstance(type_spec, types.FederatedType):
        if type_spec.all_equal:
            return type_to_py_container(value, type_spec.member)
        return [type_to_py_container(member, type_spec.member) for member in value]
    if isinstance(type_spec, types.SequenceType) and isinstance(value, list):
        return [type_to_py_container(element, type_spec.element) for element in value]
    if not isinstance(type_spec, types.StructType) or containers.fields(value) is None:
        return value
    converted = map(
        type_to_py_container, leaves.flatten_value(value, type_spec), leaves.leaf_types(type_spec)
    )
    return leaves.pack_value(converted, type_spec)
