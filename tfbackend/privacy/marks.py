"""Marks on the graphs that clip and that add noise, by which `analysis` knows them in any plan.

A mark is an idle node, so it survives serialization. Whatever copies a graph into another renames
its nodes, and so never marks the larger graph.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from tfbackend.graphs import bindings
from tfbackend.language import blocks, intrinsics, walks
from tfbackend.language.computation import ConcreteComputation
from tfbackend.privacy.claim import Noise

_NODE = "tfbackend/privacy"
_ATTRIBUTE = "_mark"


@dataclasses.dataclass(frozen=True)
class ClipMark:
    """On `<tensors, bound> -> <tensors, norm>`, whose tensors together stay within the bound."""


@dataclasses.dataclass(frozen=True)
class NoiseMark:
    """On `<totals, bound, memory> -> <means, memory>`. Only a tree has a memory.

    Attributes:
        noise: The mechanism.
        totals: How many totals there are.
        is_seeded: Whether the noise follows from a seed that the program holds.
        summed_by: The aggregation that must give the totals. Modular ones are sound only if the
            graph reduces the noised totals by the same modulus.
    """

    noise: Noise
    totals: int
    is_seeded: bool
    summed_by: str = intrinsics.FEDERATED_SUM.uri


Mark = ClipMark | NoiseMark


def marked(computation: Any, mark: Mark) -> ConcreteComputation:
    """A copy of a TensorFlow computation that carries the mark."""
    block = computation.to_building_block()
    graph = bindings.read_graph(block)
    node = graph.graph_def.node.add(name=_NODE, op="NoOp")
    # A default is left out, so that a new field changes no graph that does not use it.
    defaults = {field.name: field.default for field in dataclasses.fields(mark)}
    fields = {name: x for name, x in dataclasses.asdict(mark).items() if x != defaults[name]}
    node.attr[_ATTRIBUTE].s = json.dumps(fields).encode()
    copy = bindings.write_graph(graph, block.type_signature, block.source_line)
    return ConcreteComputation.from_building_block(copy)


def mark_of(computation: blocks.CompiledComputation) -> Mark | None:
    """The graph's mark, if it has one. Other graphs, which may hold a model, are not parsed."""
    if computation.type_signature.parameter is None:
        return None
    if _NODE.encode() not in computation.proto.tensorflow.graph_def.value:
        return None
    for node in bindings.read_graph(computation).graph_def.node:
        if node.name == _NODE:
            fields = json.loads(node.attr[_ATTRIBUTE].s)
            if not fields:
                return ClipMark()
            return NoiseMark(**fields | {"noise": Noise.from_json(fields["noise"])})
    return None


def adds_noise(computation: Any) -> bool:
    """Whether any part of a computation is the library's privacy noise."""
    return any(
        isinstance(node, blocks.CompiledComputation) and isinstance(mark_of(node), NoiseMark)
        for node in walks.nodes(computation.to_building_block())
    )
