"""Which of a graph's outputs depend on which of its inputs, and on which random draws."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from tfbackend.compiler import plan
from tfbackend.compiler.staged import StagedComputation
from tfbackend.graphs import bindings, function_names, inspection, purify
from tfbackend.language import blocks, leaves, placements
from tfbackend.mapreduce import package_contents
from tfbackend.mapreduce.package_contents import role_of

_T = TypeVar("_T")
# Takes a graph's role and the position of a leaf in its result.
_Marker = Callable[[str, int], bool]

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


class RoundDependence:
    """Follows marks on leaves through the graphs of a round."""

    def __init__(self, staged: StagedComputation) -> None:
        self._staged = staged
        graphs = package_contents.round_graphs(staged)
        self._sources = {role: output_sources(graph) for role, graph in graphs.items()}

    def is_drawn(self, role: str, leaf: int) -> bool:
        """Whether a leaf of a graph's result may differ between two calls on one argument."""
        return bool(self._sources[role][leaf].draws)

    def random_reports(self, stage: int) -> list[bool]:
        """Which leaves of a stage's report may differ between two folds of the same uploads."""
        pieces = self._staged.stages[stage]
        _, message = split_pair(
            [False] * len(self._sources[role_of("prepare", stage)]), pieces.prepare
        )
        upload, _ = split_pair([False] * len(self._sources[role_of("work", stage)]), pieces.work)
        return self._fold(self.is_drawn, stage, message, upload)

    def reach(self, is_marked: _Marker) -> list[bool]:
        """Which leaves of the round's result depend on a marked leaf of some graph's result."""
        placed = plan.placed_leaves(self._staged.type_signature.parameter)
        at_server = [False for _, placement in placed if placement is placements.SERVER]
        data = [False] * (len(placed) - len(at_server))
        carried: list[bool] = []
        for index, stage in enumerate(self._staged.stages):
            prepared = self._through(is_marked, role_of("prepare", index), at_server)
            kept, message = split_pair(prepared, stage.prepare)
            worked = self._through(is_marked, role_of("work", index), data + carried + message)
            upload, carried = split_pair(worked, stage.work)
            at_server = kept + self._fold(is_marked, index, message, upload)
        return self._through(is_marked, "update", at_server)

    def _fold(
        self, is_marked: _Marker, stage: int, message: list[bool], upload: list[bool]
    ) -> list[bool]:
        total, before = self._through(is_marked, role_of("zero", stage), message), None
        while total != before:
            before = total
            added = self._through(is_marked, role_of("accumulate", stage), total + upload)
            merged = self._through(is_marked, role_of("merge", stage), total + total)
            total = list(map(any, zip(total, added, merged, strict=True)))
        return self._through(is_marked, role_of("report", stage), total)

    def _through(self, is_marked: _Marker, role: str, marks: list[bool]) -> list[bool]:
        return [
            is_marked(role, leaf) or any(marks[index] for index in sources.inputs)
            for leaf, sources in enumerate(self._sources[role])
        ]


def split_pair(result: list[_T], graph: blocks.CompiledComputation) -> tuple[list[_T], list[_T]]:
    """The leaves of a graph that returns two flat structs, as those two."""
    size = len(leaves.leaf_types(next(graph.type_signature.result.children())))
    return result[:size], result[size:]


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
