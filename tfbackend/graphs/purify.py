"""Makes any computation's graph a pure function: one run, and nothing shared between runs.

Graphs that we trace already are. TFF's come with a separate initialization op, with named
variables and tables that outlive a run, and with function names that clash between processes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfbackend.graphs import bindings, canonical, function_names, private, tables
from tfbackend.language import blocks

# Ops that take nothing from a variable or a table, so they need not wait for its initializer.
_SOURCES = frozenset({"Const", "Placeholder", "VarHandleOp"})


def local_graph(computation: blocks.CompiledComputation) -> bindings.Graph:
    """The computation's graph, with no `initialize_op` and safe to merge with any other."""
    graph = bindings.read_graph(computation)
    graph_def = graph.graph_def
    graph_def.ClearField("debug_info")
    _embed_vocabulary_files(graph_def)
    for node in canonical.all_nodes(graph_def):
        node.ClearField("device")
        if "_class" in node.attr:
            del node.attr["_class"]
        if node.op == "VarHandleOp":
            node.attr["shared_name"].s = private.context.anonymous_name().encode()
    tables.make_anonymous(graph_def)
    if graph.initialize_op:
        _run_first(graph_def, node_name(graph.initialize_op))
    function_names.rename_by_content(graph_def)
    return graph._replace(initialize_op="")


def inline(computation: blocks.CompiledComputation, leaves: list[tf.Tensor]) -> list[tf.Tensor]:
    """Adds the computation's ops to the graph being traced. Sequences are variant tensors."""
    return import_graph(local_graph(computation), leaves)


def import_graph(graph: bindings.Graph, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """As `inline`, for a graph that is already local."""
    # Passing through an op brings in tensors that belong to an enclosing function.
    captured = [tf.identity(tensor) for tensor in inputs]
    graph_def = _without_placeholders(graph)
    _bypass_copies_of_handles(graph_def)
    outputs = tf.graph_util.import_graph_def(
        graph_def,
        input_map=dict(zip(graph.inputs, captured, strict=True)),
        return_elements=graph.outputs,
        name="inlined",
    )
    return list(outputs or ())


def node_name(reference: str) -> str:
    """The node behind an input, which may be `node`, `node:1` or `^node`."""
    return reference.lstrip("^").partition(":")[0]


def needed_in_order(nodes: Any, roots: Iterable[str]) -> Iterator[Any]:
    """The nodes that the roots need, each after its inputs as far as cycles allow."""
    waiting = {node.name: node for node in nodes}
    pending: list[tuple[Any, Iterator[str]]] = [(None, iter(roots))]
    while pending:
        node, inputs = pending[-1]
        if name := next((name for name in map(node_name, inputs) if name in waiting), None):
            needed = waiting.pop(name)
            pending.append((needed, iter(needed.input)))
        else:
            pending.pop()
            if node is not None:
                yield node


def _without_placeholders(graph: bindings.Graph) -> Any:
    """Turns inputs into constants: once replaced by an importer, they must demand no value."""
    graph_def = tf.compat.v1.GraphDef()
    graph_def.CopyFrom(graph.graph_def)
    inputs = set(map(node_name, graph.inputs))
    for node in graph_def.node:
        if node.name in inputs and node.op == "Placeholder":
            dtype = node.attr["dtype"].type
            node.op = "Const"
            node.attr.clear()
            node.attr["dtype"].type = node.attr["value"].tensor.dtype = dtype
            node.attr["value"].tensor.tensor_shape.dim.add(size=0)
    return graph_def


def _bypass_copies_of_handles(graph_def: Any) -> None:
    """Makes each reader of an `Identity` of a variable's handle read the handle itself.

    Grappler makes such copies as it inlines a call, and the tracer loops for ever on a dataset
    that holds one. Their readers still wait for them.
    """
    originals = {
        node.name: node.input[0]
        for node in graph_def.node
        if node.op == "Identity" and node.attr["T"].type == tf.resource.as_datatype_enum
    }
    for node in graph_def.node:
        for position, reference in enumerate(list(node.input)):
            if not reference.startswith("^") and node_name(reference) in originals:
                node.input.append(f"^{node_name(reference)}")
                while node_name(reference) in originals:
                    reference = originals[node_name(reference)]
                node.input[position] = reference


def _run_first(graph_def: Any, first: str) -> None:
    """Makes every node that `first` does not need wait for it."""
    nodes = {node.name: node for node in graph_def.node}
    if first not in nodes:
        raise ValueError(f"A TensorFlow computation's initialize_op {first!r} is not in its graph.")
    needed, pending = {first}, [first]
    while pending:
        for name in map(node_name, nodes[pending.pop()].input):
            if name not in needed:
                needed.add(name)
                pending.append(name)
    early = needed | {node.name for node in graph_def.node if node.op in _SOURCES}
    for node in graph_def.node:
        # A node with an input that waits already waits; this also spares the insides of loops.
        if node.name not in early and all(node_name(name) in early for name in node.input):
            node.input.append(f"^{first}")


def _embed_vocabulary_files(graph_def: Any) -> None:
    """Replaces the filling of a table from a file by the file's contents, read now."""
    nodes = {node.name: node for node in graph_def.node}
    for node in list(graph_def.node):
        if node.op != "InitializeTableFromTextFileV2":
            continue
        table, filename = (nodes[node_name(name)] for name in node.input[:2])
        if filename.op != "Const" or "key_dtype" not in table.attr:
            continue
        node.input[1:2] = [
            _add_constant(graph_def, f"{node.name}/{part}", tensor)
            for part, tensor in zip(("keys", "values"), _read(node, table, filename), strict=True)
        ]
        node.op = "LookupTableImportV2"
        node.attr.clear()
        node.attr["Tin"].type = table.attr["key_dtype"].type
        node.attr["Tout"].type = table.attr["value_dtype"].type


def _read(initializer: Any, table: Any, filename: Any) -> tuple[Any, Any]:
    key_dtype, value_dtype = (tf.as_dtype(table.attr[k].type) for k in ("key_dtype", "value_dtype"))
    options = {
        key: getattr(attr, attr.WhichOneof("value"))
        for key, attr in initializer.attr.items()
        if not key.startswith("_")
    }
    with tf.init_scope():
        handle = tf.raw_ops.AnonymousHashTable(key_dtype=key_dtype, value_dtype=value_dtype)
        path = tf.make_ndarray(filename.attr["value"].tensor)
        tf.raw_ops.InitializeTableFromTextFileV2(table_handle=handle, filename=path, **options)
        keys, values = tables.contents(handle, key_dtype, value_dtype)
    return tf.make_tensor_proto(keys, key_dtype), tf.make_tensor_proto(values, value_dtype)


def _add_constant(graph_def: Any, name: str, tensor: Any) -> str:
    node = graph_def.node.add(name=name, op="Const")
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)
    return name
