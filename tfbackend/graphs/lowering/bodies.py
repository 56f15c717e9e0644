"""A graph and its functions in one shape: nodes in order, with their inputs resolved."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import bindings, canonical, function_names, inspection, private, purify
from tfbackend.graphs.lowering.scope import CannotLower

_UNSTRUCTURED_CONTROL_FLOW = frozenset({"Enter", "Exit", "Merge", "NextIteration", "Switch"})
_TABLE_READS = frozenset({"LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2"})
_OUTSIDE_EFFECTS = frozenset({"EagerPyFunc", "PyFunc", "Print", "PrintV2", "Timestamp"})


class Output(NamedTuple):
    node: str
    position: int


@dataclasses.dataclass
class Node:
    """An op, or a call if `op` names a function. `attrs` includes the defaults."""

    name: str
    op: str
    attrs: dict[str, Any]
    inputs: list[Output]
    waits: bool


@dataclasses.dataclass
class Body:
    """The nodes that the results and side effects need, each after those it depends on."""

    parameters: list[str]
    nodes: list[Node]
    results: list[Output]

    @functools.cached_property
    def passed_through(self) -> set[int]:
        """The positions at which the result is the parameter: a loop's invariants."""
        copies = {node.name: node for node in self.nodes if node.op in ("Identity", "IdentityN")}

        def origin(output: Output) -> str:
            while output.node in copies:
                output = copies[output.node].inputs[output.position]
            return output.node

        pairs = enumerate(zip(self.parameters, self.results, strict=True))
        return {index for index, (name, result) in pairs if origin(result) == name}

    @property
    def does_nothing(self) -> bool:
        """Whether it gives back its arguments, in order, and has no effect."""
        only_copies = all(node.op == "Identity" for node in self.nodes)
        size = len(self.parameters)
        return only_copies and size == len(self.results) and size == len(self.passed_through)


class Library:
    """Reads the bodies of one graph. With `bare_asserts`, an `Assert` does not need its message."""

    def __init__(self, graph: bindings.Graph, bare_asserts: bool) -> None:
        self._graph = graph
        self._bare_asserts = bare_asserts
        self._functions = {f.signature.name: f for f in graph.graph_def.library.function}
        self._bodies: dict[str, Body] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def main(self) -> Body:
        parameters = [purify.node_name(name) for name in self._graph.inputs]
        return self._read(self._graph.graph_def.node, parameters, self._graph.outputs, ())

    def function(self, name: str) -> Body:
        if name not in self._bodies:
            function = self._functions[name]
            signature = function.signature
            stateful = (n.name for n in function.node_def if self._signature(n.op).is_stateful)
            self._bodies[name] = self._read(
                function.node_def,
                [argument.name for argument in signature.input_arg],
                [function.ret[result.name] for result in signature.output_arg],
                [*stateful, *sorted(function.control_ret.values())],
            )
        return self._bodies[name]

    def parameter_shapes(self, name: str) -> list[tf.TensorShape]:
        """The shapes that the function was traced for, where it records them."""
        function = self._functions[name]
        shapes = []
        for index in range(len(function.signature.input_arg)):
            attrs = function.arg_attr[index].attr if index in function.arg_attr else {}
            recorded = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else ()
            shapes.append(tf.TensorShape(recorded[0] if recorded else None))
        return shapes

    def parameter_specs(self, name: str) -> list[tf.TensorSpec]:
        dtypes = (tf.as_dtype(each.type) for each in self._functions[name].signature.input_arg)
        return list(map(tf.TensorSpec, self.parameter_shapes(name), dtypes))

    @functools.cached_property
    def all_nodes(self) -> list[Any]:
        return list(canonical.all_nodes(self._graph.graph_def))

    @functools.cached_property
    def all_operations(self) -> set[str]:
        return {node.op for node in self.all_nodes}

    def draws(self, name: str) -> bool:
        """Whether the function, or one that it calls, may draw numbers that no seed fixes."""
        reached = (self._functions[each] for each in self.operations(name) if each in self)
        return any(
            node.op in inspection.RANDOM_OPERATIONS and not inspection.has_own_seed(node)
            for function in reached
            for node in function.node_def
        )

    def has_effects(self, name: str) -> bool:
        """Whether the function reads or changes what can change between its calls."""
        operations = {op for op in self.operations(name) if op not in self and "Dataset" not in op}
        if not any("Mutable" in op for op in self.all_operations):
            operations -= _TABLE_READS
        resource = tf.resource.as_datatype_enum
        return not operations.isdisjoint(_OUTSIDE_EFFECTS | inspection.FILE_OPERATIONS) or any(
            argument.type == resource
            for op in operations
            for argument in self._signature(op).input_arg
        )

    def operations(self, name: str) -> set[str]:
        """The kinds of op in a function and in those it calls."""
        found, pending = {name}, [name]
        while pending:
            for node in self._functions[pending.pop()].node_def:
                callees = (callee.name for callee in function_names.function_references(node))
                new = {node.op, *callees} - found
                found |= new
                pending.extend(new & self._functions.keys())
        return found

    def _signature(self, op: str) -> Any:
        if op in self._functions:
            return self._functions[op].signature
        signature = private.op_def_registry.get(op)
        if signature is None or op in _UNSTRUCTURED_CONTROL_FLOW:
            raise CannotLower(op)
        return signature

    def _read(
        self,
        definitions: Iterable[Any],
        parameters: list[str],
        results: Sequence[str],
        effects: Sequence[str],
    ) -> Body:
        by_name = {node.name: node for node in definitions}

        def output(reference: str) -> Output:
            name, *rest = reference.split(":")
            if len(rest) < 2:
                return Output(name, int(rest[0]) if rest else 0)
            return Output(name, self._first_output(by_name[name], rest[0]) + int(rest[1]))

        def needed(definition: Any) -> list[str]:
            inputs = list(definition.input)
            if definition.op == "Assert" and self._bare_asserts:
                return inputs[:1] + [name for name in inputs if name[0] == "^"]
            return inputs

        ordered, done = [], set(parameters)
        pending = [*map(purify.node_name, reversed(results)), *reversed(effects)]
        while pending:
            name = pending[-1]
            if name in done:
                pending.pop()
                continue
            definition = by_name[name]
            attrs = self._attrs(definition)
            inputs = needed(definition)
            missing = [n for n in map(purify.node_name, inputs) if n not in done]
            if missing:
                pending.extend(reversed(missing))
                continue
            data = [output(reference) for reference in inputs if reference[0] != "^"]
            ordered.append(Node(name, definition.op, attrs, data, len(data) < len(inputs)))
            done.add(name)
        return Body(parameters, ordered, [output(reference) for reference in results])

    def _attrs(self, definition: Any) -> dict[str, Any]:
        declared = self._signature(definition.op).attr
        defaults = {a.name: a.default_value for a in declared if a.HasField("default_value")}
        return defaults | dict(definition.attr)

    def _first_output(self, definition: Any, argument_name: str) -> int:
        """Inside a function, an output is named by an argument of its op, which may be a list."""
        position = 0
        for argument in self._signature(definition.op).output_arg:
            if argument.name == argument_name:
                return position
            if argument.number_attr:
                position += self._attrs(definition)[argument.number_attr].i
            elif argument.type_list_attr:
                position += len(self._attrs(definition)[argument.type_list_attr].list.type)
            else:
                position += 1
        raise ValueError(f"{definition.op} has no output named {argument_name!r}.")
