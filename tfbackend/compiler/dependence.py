"""Which of a graph's outputs depend on which of its inputs, and on which random draws."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import bindings, function_names, inspection, private, purify
from tfbackend.language import blocks

_DRAWING = inspection.RANDOM_OPERATIONS | inspection.PYTHON_OPERATIONS


class Sources(NamedTuple):
    """What one output may depend on. A loop or a call counts as one node, so this errs on more.

    Attributes:
        inputs: Positions among the leaves of the parameter.
        draws: Names of the nodes that draw at random.
    """

    inputs: list[int]
    draws: list[str]


def output_sources(computation: blocks.CompiledComputation) -> list[Sources]:
    """The sources of each leaf of the result."""
    graph = purify.local_graph(computation)
    drawing = _DRAWING | _drawing_functions(graph.graph_def)
    draws = [node.name for node in graph.graph_def.node if _callees(node) & drawing]
    inputs = list(map(purify.node_name, graph.inputs))
    masks = _spread(graph, [*inputs, *draws])

    def sources(mask: int) -> Sources:
        return Sources(
            [index for index in range(len(inputs)) if mask >> index & 1],
            [draw for index, draw in enumerate(draws, len(inputs)) if mask >> index & 1],
        )

    return [sources(masks[purify.node_name(output)]) for output in graph.outputs]


def copied_inputs(computation: blocks.CompiledComputation) -> list[int | None]:
    """For each leaf of the result, the leaf of the parameter that it always equals, if any."""
    graph = purify.local_graph(computation)
    for node in graph.graph_def.node:
        if node.op == "Identity":
            del node.input[1:]  # What a copy waits for cannot change it.
    return inspection.passed_inputs(graph)


def _lets_order_matter(node: Any) -> bool:
    """Whether a control edge could carry a value: by a branch, or a variable, table or iterator."""
    definition = private.op_def_registry.get(node.op)
    outputs = () if definition is None else definition.output_arg
    resource = tf.resource.as_datatype_enum
    return (
        "Switch" in node.op
        or any(output.is_ref or output.type == resource for output in outputs)
        or any(resource in (value.type, *value.list.type) for value in node.attr.values())
    )


def _callees(node: Any) -> set[str]:
    return {node.op, *(reference.name for reference in function_names.function_references(node))}


def _drawing_functions(graph_def: Any) -> set[str]:
    callees = {
        function.signature.name: set().union(*map(_callees, function.node_def))
        for function in graph_def.library.function
    }
    found: set[str] = set()
    while more := {name for name in callees.keys() - found if callees[name] & (_DRAWING | found)}:
        found |= more
    return found


def _spread(graph: bindings.Graph, origins: Sequence[str]) -> dict[str, int]:
    """For each node, a bit for each of the origins that reach it."""
    nodes = graph.graph_def.node
    has_state = any(map(_lets_order_matter, nodes))
    readers = collections.defaultdict(list)
    for node in nodes:
        for reference in node.input:
            if has_state or not reference.startswith("^"):
                readers[purify.node_name(reference)].append(node.name)
    masks: dict[str, int] = collections.defaultdict(int)
    for bit, origin in enumerate(origins):
        masks[origin] |= 1 << bit
    pending = collections.deque(origins)
    while pending:
        name = pending.popleft()
        for reader in readers[name]:
            if masks[name] & ~masks[reader]:
                masks[reader] |= masks[name]
                pending.append(reader)
    return masks
