"""Adds fences to a graph before Grappler runs, and takes them out of its result.

A fence is an `Identity` that Grappler must keep, so that it neither folds it nor looks behind it.
That holds under any config, such as that of a program that loads a SavedModel. Unlike
`GuaranteeConst`, it has no state, and it has a gradient and kernels for GPUs and for LiteRT.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import bindings, canonical, function_names, private, purify
from tfbackend.graphs.fences import hazards, provenance
from tfbackend.graphs.fences.provenance import Kind, Provenance

_KEEP = "_grappler_do_not_remove"
_MAX_SHORT_SUM = 8  # Up to here, eager `add_n` goes from left to right.


def fenced(graph: bindings.Graph) -> bindings.Graph:
    """A copy of the graph, on which Grappler can change no value by more than rounding."""
    graph_def = tf.compat.v1.GraphDef()
    graph_def.CopyFrom(graph.graph_def)
    fed = dict.fromkeys(map(purify.node_name, graph.inputs), provenance.DATA)
    _add_fences(graph_def.node, fed, graph.outputs, output_suffix="")
    may_be_inlined = _functions_outside_loops(graph_def)
    for function in graph_def.library.function:
        signature = function.signature
        argument = provenance.UNKNOWN if signature.name in may_be_inlined else provenance.DATA
        arguments = {each.name: argument for each in signature.input_arg}
        _add_fences(function.node_def, arguments, _roots(function), output_suffix=":output:0")
    return graph._replace(graph_def=graph_def)


def remove_fences(graph: bindings.Graph) -> None:
    """Takes the fences out in place, with the nodes that only they kept alive."""
    _remove(graph.graph_def.node, [*graph.inputs, *graph.outputs])
    for function in graph.graph_def.library.function:
        _remove(function.node_def, _roots(function))


def _functions_outside_loops(graph_def: Any) -> set[str]:
    """A loop's state is opaque to Grappler. Any other function may be given a constant."""
    found = set()
    for node in canonical.all_nodes(graph_def):
        found.add(node.op)
        if node.op not in ("While", "StatelessWhile"):
            found.update(callee.name for callee in function_names.function_references(node))
    return found


def _roots(function: Any) -> list[str]:
    """The results and side effects of a function."""
    signatures = ((node.name, private.op_def_registry.get(node.op)) for node in function.node_def)
    stateful = (name for name, op in signatures if op is None or op.is_stateful)
    results = (function.ret[result.name] for result in function.signature.output_arg)
    return [*results, *sorted(function.control_ret.values()), *stateful]


def _add_fences(
    nodes: Any, given: Mapping[str, Provenance], roots: Sequence[str], output_suffix: str
) -> None:
    """Nodes that the roots do not need get no fence, which would keep them from being pruned."""
    _pair_up_short_sums(nodes, output_suffix.replace("output", "sum"))
    known = dict(given)
    fences: dict[tuple[str, str], str] = {}
    for node in list(purify.needed_in_order(nodes, roots)):
        references = [name for name in node.input if name[0] != "^"]
        # Only the edge that closes a TensorFlow 1 loop is not known yet.
        inputs = [known.get(purify.node_name(name), provenance.UNKNOWN) for name in references]
        if known.setdefault(node.name, provenance.of_node(node, inputs)).kind is Kind.CONSTANT:
            continue
        for position in _inputs_at_risk(node, inputs):
            op, reference = key = hazards.HAZARDS[node.op].fence, references[position]
            if key not in fences:
                fence = nodes.add(name=f"fence/{len(nodes)}", op=op, input=[reference])
                fence.attr["T"].type = _input_dtype(node, position)
                fence.attr[_KEEP].b = True
                fences[key] = fence.name + output_suffix
            node.input[position] = fences[key]


def _pair_up_short_sums(nodes: Any, output_suffix: str) -> None:
    """Grappler sorts the terms of an `AddN`, which could lose a guard. Two have no order."""
    for node in [node for node in nodes if node.op == "AddN" and provenance.is_inexact(node)]:
        while 2 < node.attr["N"].i <= _MAX_SHORT_SUM:
            pair = nodes.add(name=f"pair/{len(nodes)}", op="AddN", input=node.input[:2])
            pair.attr["T"].type, pair.attr["N"].i = node.attr["T"].type, 2
            node.input[:2] = [pair.name + output_suffix]
            node.attr["N"].i -= 1


def _inputs_at_risk(node: Any, inputs: Sequence[Provenance]) -> Iterator[int]:
    hazard = hazards.HAZARDS.get(node.op)
    if hazard is None or (hazard.floats_only and not provenance.is_inexact(node)):
        return
    for position, tensor in enumerate(inputs):
        if tensor.may_come_from(hazard.producers) or (
            hazard.constants is not None
            and tensor.kind is not Kind.DATA
            and (tensor.value is None or hazard.constants(position, tensor.value))
        ):
            yield position


def _input_dtype(node: Any, position: int) -> int:
    signature = private.op_def_registry.get(node.op)
    argument = signature.input_arg[min(position, len(signature.input_arg) - 1)]
    if not argument.type_attr:
        return int(argument.type)
    if argument.type_attr in node.attr:
        return int(node.attr[argument.type_attr].type)
    return next(a.default_value.type for a in signature.attr if a.name == argument.type_attr)


def _remove(nodes: Any, roots: Sequence[str]) -> None:
    """A fence that is a root, waits or is waited for stays, as a plain copy."""
    awaited = (name for node in nodes for name in node.input if name[0] == "^")
    pinned = set(map(purify.node_name, [*roots, *awaited]))
    fences = [node for node in nodes if _KEEP in node.attr]
    if not fences:
        return
    sources = {}
    for fence in fences:
        del fence.attr[_KEEP]
        is_copy = fence.op in ("Identity", "Snapshot")
        if is_copy and fence.name not in pinned and len(fence.input) == 1:
            sources[fence.name] = fence.input[0]
    for node in nodes:
        for position, reference in enumerate(node.input):
            while purify.node_name(reference) in sources:
                reference = sources[purify.node_name(reference)]
            node.input[position] = reference
    needed = {node.name for node in purify.needed_in_order(nodes, roots)}
    for index in reversed(range(len(nodes))):
        if nodes[index].name not in needed:
            del nodes[index]
