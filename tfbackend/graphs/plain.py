"""Runs a computation's graph as it was written, with no optimiser. The yardstick for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import bindings, canonical, dataset_graphs, grappler, private
from tfbackend.language import arrays, blocks, leaves, types

Leaf = np.ndarray | bytes
"""A tensor, or a sequence as a serialized dataset graph."""


class PlainGraph:
    """One computation's graph, imported once. Calls share no state, whatever thread makes them."""

    def __init__(self, computation: blocks.CompiledComputation) -> None:
        source = bindings.read_graph(computation)
        signature = computation.type_signature
        self._config = grappler.run_time_config(grappler.bypass_config(), source.graph_def)
        dataset_graphs.name_resources(source.graph_def)
        has_state = False
        for node in canonical.all_nodes(source.graph_def):
            op_def = private.op_def_registry.get(node.op)
            has_state |= op_def is not None and op_def.is_stateful

        self._graph = tf.Graph()
        with self._graph.as_default():
            self._import(source, signature)
        self._shared_session = None if has_state else self._new_session()

    def _import(self, source: bindings.Graph, signature: types.FunctionType) -> None:
        input_types = [] if signature.parameter is None else leaves.leaf_types(signature.parameter)
        # A session cannot be fed a variant, nor return one.
        dataset_feeds = {
            name: tf.compat.v1.placeholder(tf.string, [])
            for name, leaf in zip(source.inputs, input_types, strict=True)
            if isinstance(leaf, types.SequenceType)
        }
        variants = {n: tf.raw_ops.DatasetFromGraph(graph_def=t) for n, t in dataset_feeds.items()}
        tf.graph_util.import_graph_def(source.graph_def, input_map=variants, name="graph")

        def find(name: str) -> Any:
            if name in variants:
                return variants[name]
            try:
                return self._graph.as_graph_element(f"graph/{name}")
            except KeyError:
                raise ValueError(f"A TensorFlow computation's graph has no {name!r}.") from None

        self._feeds = [dataset_feeds.get(name, find(name)) for name in source.inputs]
        self._initializer = find(source.initialize_op) if source.initialize_op else None
        self._returns_sequence = [
            isinstance(leaf, types.SequenceType) for leaf in leaves.leaf_types(signature.result)
        ]
        self._fetches = [
            dataset_graphs.serialize(find(name)) if is_sequence else find(name)
            for name, is_sequence in zip(source.outputs, self._returns_sequence, strict=True)
        ]

    def _new_session(self) -> Any:
        return tf.compat.v1.Session(graph=self._graph, config=self._config)

    def run(self, inputs: Sequence[Leaf]) -> list[Leaf]:
        """The result's leaves, given the parameter's."""
        if not self._fetches and self._initializer is None:
            return []  # A session refuses a graph with no nodes.
        feeds = dict(zip(self._feeds, inputs, strict=True))
        session = self._shared_session or self._new_session()
        try:
            if self._initializer is not None:
                session.run(self._initializer, feeds)
            outputs = session.run(self._fetches, feeds)
        except tf.errors.OpError as error:
            # The op's own traceback shows only where the graph was imported.
            raise type(error)(error.node_def, None, _cause(error)) from None
        finally:
            if session is not self._shared_session:
                session.close()
        return [
            output if is_sequence else arrays.to_host(output)
            for output, is_sequence in zip(outputs, self._returns_sequence, strict=True)
        ]


def _cause(error: tf.errors.OpError) -> str:
    """TensorFlow's own message, without the Python stacks that a session wraps it in."""
    original = error.__context__
    return original.message if isinstance(original, tf.errors.OpError) else error.message
