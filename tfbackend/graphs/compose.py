"""Wires graphs into one, working on their protos alone, in time linear in their size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import bindings, purify, specs
from tfbackend.language import blocks, types


class Composer:
    """A graph under construction. Tensors are passed around by name."""

    def __init__(self) -> None:
        self._graph_def = tf.compat.v1.GraphDef()
        self._inputs: list[str] = []
        self._functions: dict[str, Any] = {}
        self._local_graphs: dict[blocks.CompiledComputation, bindings.Graph] = {}
        self._parts = 0

    def parameter(self, leaf_type: types.Type) -> str:
        spec = specs.leaf_spec(leaf_type)
        node = self._graph_def.node.add(name=f"input_{len(self._inputs)}", op="Placeholder")
        node.attr["dtype"].type = spec.dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(spec.shape.as_proto())
        self._inputs.append(f"{node.name}:0")
        return node.name

    def constant(self, value: np.ndarray, tensor_type: types.TensorType) -> str:
        dtype = specs.tf_dtype(tensor_type)
        node = self._graph_def.node.add(name=self._new_part("literal"), op="Const")
        node.attr["dtype"].type = dtype.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, dtype))
        return node.name

    def call(self, computation: blocks.CompiledComputation, arguments: Sequence[str]) -> list[str]:
        """Copies the computation's nodes in, and returns the names of its results."""
        if computation not in self._local_graphs:
            self._local_graphs[computation] = purify.local_graph(computation)
        graph = self._local_graphs[computation]
        prefix = self._new_part("step") + "/"
        bound = dict(zip(map(purify.node_name, graph.inputs), arguments, strict=True))

        def rewired(reference: str) -> str:
            name = purify.node_name(reference)
            if reference[0] == "^":
                return "^" + (purify.node_name(bound[name]) if name in bound else prefix + name)
            return bound.get(name) or prefix + reference.removesuffix(":0")

        for node in graph.graph_def.node:
            if node.name not in bound:
                copy = self._graph_def.node.add()
                copy.CopyFrom(node)
                copy.name = prefix + node.name
                copy.input[:] = map(rewired, node.input)
        for function in graph.graph_def.library.function:
            self._functions[function.signature.name] = function
        versions = self._graph_def.versions
        versions.producer = max(versions.producer, graph.graph_def.versions.producer)
        return [rewired(output) for output in graph.outputs]

    def finish(self, results: Sequence[tuple[str, types.Type]]) -> bindings.Graph:
        outputs = []
        for index, (tensor, leaf_type) in enumerate(results):
            node = self._graph_def.node.add(name=f"output_{index}", op="Identity", input=[tensor])
            node.attr["T"].type = specs.leaf_spec(leaf_type).dtype.as_datatype_enum
            outputs.append(f"{node.name}:0")
        self._graph_def.library.function.extend(f for _, f in sorted(self._functions.items()))
        # Before version 22, a placeholder's empty shape meant an unknown one.
        versions = self._graph_def.versions
        versions.producer = versions.producer or tf.version.GRAPH_DEF_VERSION
        return bindings.Graph(self._graph_def, self._inputs, outputs)

    def _new_part(self, kind: str) -> str:
        self._parts += 1
        return f"{kind}_{self._parts}"
