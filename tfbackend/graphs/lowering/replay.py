"""Walks a graph and emits each op again, unless a rule puts something else in its place."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs.lowering import bodies
from tfbackend.graphs.lowering.scope import Scope, Symbolic, Value, as_tensor

# A rule returns the op's outputs, or None to have the op emitted as it is.
Rule = Callable[["Call"], Sequence[Value] | None]

_MAX_COPIED_BYTES = 1024


class Constant(Symbolic):
    """Made only where it is used: rules see its value even inside a loop, and XLA sees no text."""

    def __init__(self, node: bodies.Node, scope: Scope) -> None:
        self._node = node
        self._scope = scope
        self._tensors: dict[tf.Graph, tf.Tensor] = {}

    def array(self) -> np.ndarray:
        return tf.make_ndarray(self._node.attrs["value"].tensor)

    def tensor(self) -> tf.Tensor:
        attrs = {key: self._node.attrs[key] for key in ("dtype", "value")}
        is_small = attrs["value"].ByteSize() <= _MAX_COPIED_BYTES
        graph = tf.compat.v1.get_default_graph() if is_small else self._scope.root
        if graph not in self._tensors:
            with graph.as_default(), graph.control_dependencies(None):
                self._tensors[graph] = graph.create_op("Const", [], attrs=attrs).outputs[0]
        return self._tensors[graph]


def static_value(value: Value) -> Any:
    """The value as a NumPy array, if it is known while tracing; otherwise None."""
    if isinstance(value, Constant):
        return value.array()
    return None if isinstance(value, Symbolic) else tf.get_static_value(value)


@dataclasses.dataclass(frozen=True)
class Call:
    """One op, with the values of its inputs."""

    replay: Replay
    node: bodies.Node
    inputs: Sequence[Value]

    @property
    def scope(self) -> Scope:
        return self.replay.scope

    def attr(self, name: str) -> Any:
        """A plain attribute as a Python value. A list stays a `ListValue` proto."""
        attr = self.node.attrs[name]
        kind = attr.WhichOneof("value")
        return tf.as_dtype(attr.type) if kind == "type" else getattr(attr, kind)

    def shapes(self, name: str) -> list[tf.TensorShape]:
        return [tf.TensorShape(shape) for shape in self.node.attrs[name].list.shape]

    def tensors(self, start: int = 0, stop: int | None = None) -> list[tf.Tensor]:
        return [as_tensor(value) for value in self.inputs[start:stop]]

    def function(self, attr_name: str) -> Callable[[Sequence[Value]], list[Value]]:
        """Replays the function that an attribute names, each time it is called."""
        return lambda arguments: self.replay.call(self.attr(attr_name).name, arguments)

    def with_inputs(self, inputs: Sequence[Value]) -> Call:
        return dataclasses.replace(self, inputs=inputs)

    def emit(self) -> list[tf.Tensor]:
        """The op itself, in the current graph."""
        graph = tf.compat.v1.get_default_graph()
        attrs = {key: attr for key, attr in self.node.attrs.items() if not key.startswith("_")}
        inputs = self.tensors()
        waited_for = self.scope.pending_checks() if self.node.waits else []
        with graph.control_dependencies(waited_for):
            operation = graph.create_op(self.node.op, inputs, attrs=attrs)
        if self.node.op == "Assert":
            self.scope.note_check(operation)
        if "_output_shapes" in self.node.attrs:
            for output, shape in zip(
                operation.outputs, self.shapes("_output_shapes"), strict=False
            ):
                hint_shape(output, shape)
        return list(operation.outputs)


class Replay:
    """Replays the bodies of one graph into the graph being traced.

    Control edges are not copied. Ops are emitted in an order that respects them, and the tracer
    orders side effects as they were emitted.
    """

    def __init__(
        self,
        library: bodies.Library,
        scope: Scope,
        rules: Mapping[str, Rule],
        otherwise: Callable[[Call], Sequence[Value]],
    ) -> None:
        self.library = library
        self.scope = scope
        self._rules = rules
        self._otherwise = otherwise

    def call(self, function_name: str, arguments: Sequence[Value]) -> list[Value]:
        return self.run(self.library.function(function_name), arguments)

    def run(self, body: bodies.Body, arguments: Sequence[Value]) -> list[Value]:
        values: dict[str, Sequence[Value]] = {
            name: [argument] for name, argument in zip(body.parameters, arguments, strict=True)
        }
        for node in body.nodes:
            inputs = [values[name][position] for name, position in node.inputs]
            values[node.name] = self._outputs(Call(self, node, inputs))
        return [values[name][position] for name, position in body.results]

    def _outputs(self, call: Call) -> Sequence[Value]:
        op = call.node.op
        if op == "Const":
            return [Constant(call.node, self.scope)]
        if op in self.library:
            return self.call(op, call.inputs)
        outputs = self._rules[op](call) if op in self._rules else None
        return self._otherwise(call) if outputs is None else outputs


def hint_shape(value: Value, shape: tf.TensorShape) -> None:
    """Tells the tracer what the original graph knew. Its own findings win a disagreement."""
    if not isinstance(value, Symbolic):
        with contextlib.suppress(ValueError):
            value.set_shape(shape)
