"""Reads how the layers of a Sequential or functional model are connected."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras

from tfbackend.learning import keras_names
from tfbackend.learning.weight_tree import Node


def wired(model: Any, parts: dict[int, Node]) -> dict[int, Node]:
    """The nodes of the model's parts, by `id`, each told where it lies."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    if not hasattr(graph, "_nodes_by_depth"):  # Only its code knows how it uses its parts.
        return parts
    calls = [call for _, level in sorted(graph._nodes_by_depth.items()) for call in level]
    inputs, outputs = _end_names(graph._inputs_struct), _end_names(graph._outputs_struct)
    follows: dict[int, set[int]] = collections.defaultdict(set)
    for call in calls:  # From the outputs back.
        for parent in call.parent_nodes:
            outputs[id(parent)] |= outputs[id(call)]
    for call in reversed(calls):
        for parent in call.parent_nodes:
            inputs[id(call)] |= inputs[id(parent)]
            part = parts.get(id(parent.operation))
            follows[id(call)] |= part.positions if part else follows[id(parent)]

    uses = collections.defaultdict(list)
    for call in calls:
        uses[id(call.operation)].append(id(call))
    return {
        key: dataclasses.replace(
            part,
            inputs=_union(inputs, uses[key]),
            outputs=_union(outputs, uses[key]),
            follows=_union(follows, uses[key]),
        )
        for key, part in parts.items()
    }


def _end_names(tensors: Any) -> dict[int, set[str]]:
    """By the `id` of the call that gives an input or output: its dict keys and its layer's name."""
    found: dict[int, set[str]] = collections.defaultdict(set)
    for path, tensor in keras.tree.flatten_with_path(tensors):
        source, index, _ = tensor._keras_history
        names = {"/".join(step for step in path if isinstance(step, str))}
        if not keras_names.split_number(source.name, type(source).__name__.replace("_", "")):
            names.add(source.name)
        found[id(source._inbound_nodes[index])] |= names - {""} or {""}
    return found


def _union(sets: Mapping[int, Iterable[Any]], keys: Sequence[int]) -> tuple[Any, ...]:
    return tuple(sorted({member for key in keys for member in sets[key]}))
