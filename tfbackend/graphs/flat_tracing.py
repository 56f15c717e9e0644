"""Traces TensorFlow code of our own, which takes and returns flat lists of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import bindings, canonical, private, specs
from tfbackend.language import blocks, types

FlatFunction = Callable[[list[tf.Tensor]], Sequence[tf.Tensor]]


def trace_graph(
    fn: FlatFunction, input_specs: Sequence[tf.TensorSpec], with_shapes: bool = False
) -> bindings.Graph:
    """Side effects happen in the order written, and all before any result."""
    # Outside any graph that the caller is building, whose settings would be inherited.
    with tf.init_scope(), private.context.eager_mode():
        graph = private.func_graph.FuncGraph("flat", collections={})
        graph.seed = None
        with (
            graph.as_default(),
            private.auto_control_deps.AutomaticControlDependencies() as effects,
        ):
            inputs = [tf.compat.v1.placeholder(s.dtype, s.shape, "input") for s in input_specs]
            outputs = [effects.mark_as_return(output) for output in fn(list(inputs))]
    graph_def = graph.as_graph_def(add_shapes=with_shapes)
    return bindings.Graph(graph_def, [t.name for t in inputs], [t.name for t in outputs])


def require(condition: tf.Tensor, *message: Any) -> tf.Operation:
    """As `tf.Assert`, without the conditional around it, which is slow to trace and to lower."""
    data = [tf.convert_to_tensor(part) for part in message]
    return tf.raw_ops.Assert(condition=condition, data=data, summarize=8)


def trace_leaves(
    fn: FlatFunction,
    argument_types: Sequence[types.Type],
    result_types: Sequence[types.Type],
    source: bindings.Graph | None = None,
) -> blocks.CompiledComputation:
    """A computation from one flat struct to another. A sequence is a variant tensor.

    `source` is a graph from which `fn` copies ops, whose functions those may call.
    """
    graph = trace_graph(fn, [specs.leaf_spec(leaf) for leaf in argument_types])
    if source is not None:
        graph.graph_def.library.function.extend(source.graph_def.library.function)
    names = canonical.canonicalise(graph.graph_def, graph.inputs + graph.outputs)
    count = len(graph.inputs)
    return bindings.write_graph(
        bindings.Graph(graph.graph_def, names[:count], names[count:]),
        types.FunctionType(types.StructType(argument_types), types.StructType(result_types)),
    )
