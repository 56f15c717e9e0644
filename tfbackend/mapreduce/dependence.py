"""Which of a graph's outputs depend on which of its inputs, and on which random draws."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfbackend.graphs import bindings, function_names, inspection, purify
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
    # A control edge carries a value only by way of a variable or a table.
    has_state = any(node.op == "VarHandleOp" or "Table" in node.op for node in nodes)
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
