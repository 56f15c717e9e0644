"""Recognises an `accumulate` that only adds to its accumulator, and so can be shared out."""

from __future__ import annotations

import collections

from tfbackend.graphs import bindings, purify
from tfbackend.language import blocks, dtypes, leaves, types

_ADDITIONS = frozenset({"Add", "AddN", "AddV2"})


def only_adds(accumulate: blocks.CompiledComputation) -> bool:
    """Whether each leaf of the accumulator gains a term that does not depend on any leaf."""
    if not all(map(_is_numeric, leaves.leaf_types(accumulate.type_signature.result))):
        return False
    graph = bindings.read_graph(accumulate)
    readers = collections.defaultdict(list)
    for node in graph.graph_def.node:
        for reference in node.input:
            readers[purify.node_name(reference)].append(node)
    results = list(map(purify.node_name, graph.outputs))

    def reaches_alone(start: str, result: str) -> bool:
        """One path of copies and additions leads from the leaf, to its own result and no other."""
        name = purify.node_name(start)
        while name != result:
            if name in results or len(readers[name]) != 1:
                return False
            (reader,) = readers[name]
            if reader.op not in {"Identity", *_ADDITIONS} or f"^{name}" in reader.input:
                return False
            name = reader.name
        return not readers[name] and results.count(name) == 1

    return all(map(reaches_alone, graph.inputs, results))


def _is_numeric(leaf: types.Type) -> bool:
    return (
        isinstance(leaf, types.TensorType)
        and dtypes.is_shape_fully_defined(leaf.shape)
        and dtypes.kind(leaf.dtype) in "iufc"
    )
