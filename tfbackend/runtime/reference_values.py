"""Values inside the reference executor, and their conversion from and to Python's.

A tensor is an array and a struct is a tuple. The classes here are the rest.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import dataset_graphs
from tfbackend.language import arrays, containers, leaves, text, types
from tfbackend.runtime import cardinalities, endings, endless


@dataclasses.dataclass(frozen=True)
class Same:
    """A placed value that is the same everywhere: at the server, or at every client."""

    member: Any


@dataclasses.dataclass(frozen=True)
class Each:
    """A value at the clients, with a member for each."""

    members: list[Any]


@dataclasses.dataclass(frozen=True)
class SequenceValue:
    """A sequence, as its elements or as the serialized graph of a dataset."""

    element_type: types.Type
    contents: list[Any] | bytes

    def elements(self) -> Iterable[Any]:
        if isinstance(self.contents, list):
            return self.contents
        if self.is_endless:
            raise errors.InputError(endings.NEVER_ENDS)
        flat_elements = dataset_graphs.to_elements(self.contents, self.element_type)
        return (nest(element, self.element_type) for element in flat_elements)

    @property
    def is_endless(self) -> bool:
        return isinstance(self.contents, bytes) and dataset_graphs.is_endless(self.contents)

    def graph(self, element_type: types.Type) -> bytes:
        """The dataset for a graph that takes `element_type`, which is assignable from ours."""
        if isinstance(self.contents, bytes):
            return dataset_graphs.reorder(self.contents, self.element_type, element_type)
        return dataset_graphs.from_elements(list(map(flatten, self.contents)), element_type)


class Function:
    """A function as a value. Only the executor that made it can call it."""


def flatten(value: Any) -> list[Any]:
    """The leaves of a struct, depth first."""
    found, pending = [], [value]
    while pending:
        node = pending.pop()
        if isinstance(node, tuple):
            pending.extend(reversed(node))
        else:
            found.append(node)
    return found


def nest(flat: Iterable[Any], value_type: types.Type) -> Any:
    """The inverse of `flatten`."""
    return leaves.fold(flat, value_type, lambda _, fields: tuple(value for _, value in fields))


def members(value: Same | Each, num_clients: int) -> list[Any]:
    """What each client holds."""
    return value.members if isinstance(value, Each) else [value.member] * num_clients


def from_python(
    value: Any,
    value_type: types.Type,
    num_clients: int,
    evaluate: Callable[[Any, types.Type], Any],
) -> Any:
    """Checks and converts a user's value.

    `evaluate(value, type)` gives the value of a computation, block or proto, and None for others.
    """

    def convert(value: Any, expected: types.Type, path: str) -> Any:
        evaluated = evaluate(value, expected)
        if evaluated is not None:
            return evaluated
        if isinstance(expected, types.TensorType):
            return arrays.to_array(value, expected, path)
        if isinstance(expected, types.StructType):
            fields = zip(leaves.elements(value, expected, path), expected.items(), strict=True)
            return tuple(
                convert(field, field_type, text.extend_path(path, name, index))
                for index, (field, (name, field_type)) in enumerate(fields)
            )
        if isinstance(expected, types.FederatedType):
            if expected.all_equal:
                return Same(convert(value, expected.member, path))
            cardinalities.check_count(value, expected, path, num_clients)
            return Each(convert_all(value, expected.member, path))
        if isinstance(expected, types.SequenceType):
            if isinstance(value, tf.data.Dataset):
                # One that uses a variable cannot be serialized, and is read like any iterable.
                with contextlib.suppress(tf.errors.OpError):
                    graph = dataset_graphs.from_dataset(
                        endless.guarded(value), expected.element, path
                    )
                    return SequenceValue(expected.element, graph)
            if isinstance(value, Iterable) and not isinstance(value, (str, bytes, Mapping)):
                return SequenceValue(
                    expected.element, convert_all(endings.whole(value), expected.element, path)
                )
        if isinstance(expected, types.FunctionType) and isinstance(value, Function):
            return value
        raise arrays.misfit(expected, path, f"it is a {type(value).__name__}")

    def convert_all(items: Iterable[Any], expected: types.Type, path: str) -> list[Any]:
        return [convert(item, expected, f"{path}[{index}]") for index, item in enumerate(items)]

    return convert(value, value_type, "")


def to_python(
    value: Any, value_type: types.Type, num_clients: int, read_datasets: bool = True
) -> Any:
    """What users get. A sequence is a list, unless it is an endless or unread dataset."""

    def convert(value: Any, value_type: types.Type) -> Any:
        if isinstance(value_type, types.TensorType):
            return arrays.from_array(np.array(value))  # A copy, lest the user change a literal.
        if isinstance(value_type, types.StructType):
            fields = zip(value, value_type.items(), strict=True)
            contents = [(name, convert(field, field_type)) for field, (name, field_type) in fields]
            return containers.build(value_type.python_container, contents)
        if isinstance(value_type, types.FederatedType):
            if value_type.all_equal:
                return convert(value.member, value_type.member)
            return [convert(member, value_type.member) for member in members(value, num_clients)]
        if isinstance(value_type, types.SequenceType):
            if isinstance(value.contents, bytes) and (not read_datasets or value.is_endless):
                element_type = value_type.element
                return dataset_graphs.to_dataset(value.graph(element_type), element_type)
            return [convert(element, value_type.element) for element in value.elements()]
        return value

    return convert(value, value_type)
