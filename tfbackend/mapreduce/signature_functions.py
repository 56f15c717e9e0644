"""One graph of a package as a function that can be a SavedModel's signature."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import bindings, canonical, function_names, inspection, purify
from tfbackend.graphs.fences import for_grappler
from tfbackend.graphs.lowering import building
from tfbackend.language import blocks
from tfbackend.mapreduce.named_tensors import NamedTensors


def build(
    name: str,
    computation: blocks.CompiledComputation,
    inputs: Sequence[NamedTensors],
    outputs: Sequence[NamedTensors],
    variables: Sequence[tf.Variable] = (),
    only: Collection[str] | None = None,
) -> Any:
    """A concrete function from named tensors to named tensors.

    The computation takes the values of `variables`, and then the leaves of `inputs`. The function
    returns all the tensors of `outputs`, or `only` some.
    """
    input_specs = {key: spec for group in inputs for key, spec in group.specs.items()}
    output_specs = {key: spec for group in outputs for key, spec in group.specs.items()}
    flat_specs = [*(tf.TensorSpec(v.shape, v.dtype) for v in variables), *input_specs.values()]
    # Whoever loads the model runs Grappler on it, with settings of their own.
    graph = for_grappler.fenced(_lowered(computation, inputs, outputs, flat_specs, len(variables)))
    function_names.rename_by_content(graph.graph_def)
    _name_variables(graph, name)
    # Unlike a `tf.function`, this leaves the order of side effects as the graph has it.
    call = tf.compat.v1.wrap_function(
        lambda *tensors: purify.import_graph(graph, list(tensors)),
        [tf.TensorSpec(spec.shape, spec.dtype) for spec in flat_specs],
    )

    def signature(**tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        results = call(*map(tf.identity, variables), *(tensors[key] for key in input_specs))
        named = dict(zip(output_specs, results or (), strict=True))
        for key, tensor in named.items():
            tensor.set_shape(output_specs[key].shape)
        return {key: named[key] for key in only or named}

    signature.__name__ = name
    return tf.function(signature, autograph=False).get_concrete_function(**input_specs)


def _lowered(
    computation: blocks.CompiledComputation,
    inputs: Sequence[NamedTensors],
    outputs: Sequence[NamedTensors],
    flat_specs: Sequence[tf.TensorSpec],
    unnamed_inputs: int,
) -> bindings.Graph:
    """As in a run, datasets become loops, variables become values, and draws follow from a key."""
    source = purify.local_graph(computation)

    def run(builder: building.Builder, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        named = iter(tensors[unnamed_inputs:])
        arguments = [leaf for group in inputs for leaf in group.read(builder.scope, named)]
        is_random = inspection.is_random(computation)
        rng = builder.rng(tf.random.uniform([2], 0, 2**62, tf.int64) if is_random else None)
        results = iter(builder.call(source, [*tensors[:unnamed_inputs], *arguments], rng))
        return [tensor for group in outputs for tensor in group.write(builder.scope, results)]

    return building.build(run, flat_specs).graph


def _name_variables(graph: bindings.Graph, prefix: str) -> None:
    """`tf.saved_model.load` adds a suffix to each name, which merges anonymous variables."""
    for number, node in enumerate(canonical.all_nodes(graph.graph_def)):
        if node.op == "VarHandleOp":
            node.attr["shared_name"].s = f"{prefix}_{number}".encode()
