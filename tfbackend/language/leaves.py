"""Structured values as flat lists. A leaf is whatever is not a struct."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfbackend.language import arrays, containers, structure, text, trampoline, type_checks, types

_CACHED_TYPES = 1024


def leaf_types(type_signature: types.Type) -> list[types.Type]:
    """The types of the leaves, depth first."""
    leaves, pending = [], [type_signature]
    while pending:
        node = pending.pop()
        if isinstance(node, types.StructType):
            pending.extend(node[::-1])
        else:
            leaves.append(node)
    return leaves


def leaf_paths(type_signature: types.Type, root: str = "") -> list[str]:
    """The path of each leaf, such as `weights.trainable[0]`. A lone leaf's path is `root`."""
    nodes = _walk(type_signature, root)
    return [path for path, node in nodes if not isinstance(node, types.StructType)]


def _walk(type_signature: types.Type, root: str = "") -> Iterator[tuple[str, types.Type]]:
    """Each struct and leaf with its path, parents first."""
    pending = [(root, type_signature)]
    while pending:
        path, node = pending.pop()
        yield path, node
        if isinstance(node, types.StructType):
            fields = reversed(list(enumerate(node.items())))
            pending.extend((text.extend_path(path, name, i), t) for i, (name, t) in fields)


def elements(value: Any, struct_type: types.StructType, path: str = "") -> Sequence[Any]:
    """A container's elements in the order of the struct's fields: by name if both have names."""
    fields = containers.fields(value)
    if fields is None:
        problem = f"it is not a container but of class {type(value).__name__}"
    else:
        names = [name for name, _ in fields]
        order = match_fields(names, struct_type)
        # A dict's order is an accident, but that of other containers can stand in for names.
        ordered = isinstance(value, collections.OrderedDict) or not isinstance(value, Mapping)
        if order is not None:
            return [fields[index][1] for index in order]
        if ordered and len(fields) == len(struct_type) and not structure.name_list(struct_type):
            return [element for _, element in fields]
        problem = type_checks.describe_fields(struct_type, names)
    raise arrays.misfit(struct_type, path, problem)


def match_fields(names: Sequence[str | None], struct_type: types.StructType) -> list[int] | None:
    """For each field of the struct, its position among `names`; None if they do not match.

    A name goes to the field of that name, and an element without one to the field at its position.
    """
    if len(names) != len(struct_type):
        return None
    order = [-1] * len(names)
    for position, name in enumerate(names):
        index = position if name is None else structure.index_of(struct_type, name)
        if index is None or order[index] >= 0:
            return None
        order[index] = position
    return order


def _splitter(struct_type: types.StructType, path: str) -> Callable[[Any], Sequence[Any]]:
    """As `elements`, last first, with short cuts for plain tuples and dicts."""
    size = len(struct_type)
    names = structure.name_list(struct_type)[::-1]
    dict_classes = (dict, collections.OrderedDict) if len(names) == size else ()

    def split(value: Any) -> Sequence[Any]:
        cls = type(value)
        if (cls is tuple or cls is list) and len(value) == size:
            return value[::-1]
        if cls in dict_classes and len(value) == size:
            try:
                return [value[name] for name in names]
            except KeyError:
                pass  # `elements` says which is missing.
        return elements(value, struct_type, path)[::-1]

    return split


@functools.lru_cache(maxsize=_CACHED_TYPES)
def flattener(type_signature: types.Type) -> Callable[[Any], list[Any]]:
    """`flatten_value` for one type, with the work that depends on the type done once."""
    splitters = [
        _splitter(node, path) if isinstance(node, types.StructType) else None
        for path, node in _walk(type_signature)
    ]

    def flatten(value: Any) -> list[Any]:
        leaves, pending = [], [value]
        for split in splitters:
            if split is None:
                leaves.append(pending.pop())
            else:
                pending += split(pending.pop())
        return leaves

    return flatten


def flatten_value(value: Any, type_signature: types.Type) -> list[Any]:
    """The leaves of a value in any Python containers, unconverted, in the order of the type's."""
    return flattener(type_signature)(value)


def pack_value(leaves: Iterable[Any], type_signature: types.Type) -> Any:
    """The inverse of `flatten_value`, in the type's Python containers."""
    return fold(
        leaves, type_signature, lambda node, fields: containers.build(node.python_container, fields)
    )


def fold(
    leaves: Iterable[Any],
    type_signature: types.Type,
    build: Callable[[types.StructType, containers.Fields], Any],
) -> Any:
    """Nests `leaves` as the type does, with `build(struct type, fields)` making each struct."""
    remaining = list(leaves)[::-1]
    given = len(remaining)

    def nest(node: types.StructType) -> trampoline.Steps[Any]:
        fields = []
        for name, child in structure.iter_elements(node):
            inner = (yield nest(child)) if isinstance(child, types.StructType) else remaining.pop()
            fields.append((name, inner))
        return build(node, fields)

    if given != (count := _leaf_count(type_signature)):
        raise ValueError(f"{types.brief(type_signature)} has {count} leaves, not {given}.")
    if isinstance(type_signature, types.StructType):
        return trampoline.run(nest(type_signature))
    return remaining[0]


@functools.lru_cache(maxsize=_CACHED_TYPES)
def _leaf_count(type_signature: types.Type) -> int:
    return len(leaf_types(type_signature))


def map_types(fn: Callable[[Any], types.Type], type_signature: types.Type) -> types.Type:
    """The type with `fn` applied to each leaf, keeping names and Python containers."""
    return fold(
        map(fn, leaf_types(type_signature)),
        type_signature,
        lambda node, fields: types.struct_type(fields, node.python_container),
    )
