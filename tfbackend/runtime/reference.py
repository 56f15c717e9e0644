"""The reference executor: interprets a computation's tree, plainly and slowly. It runs anything.

It shares nothing with the compiler, so that the two can be checked against each other.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from google.protobuf import wrappers_pb2

from tfbackend import errors
from tfbackend.graphs import plain
from tfbackend.language import (
    blocks,
    computation,
    intrinsics,
    leaves,
    placements,
    serialization,
    trampoline,
    type_checks,
    types,
)
from tfbackend.protos import computation_pb2
from tfbackend.runtime import (
    endings,
    endless,
    reference_intrinsics,
    reference_values as values,
)

DataBackend = Callable[[Any, types.Type], Any]
"""Loads the value of a `Data` node, given its URI (or else its `content`) and its type."""

_load_graph = functools.lru_cache(maxsize=64)(plain.PlainGraph)


@dataclasses.dataclass
class _Scope:
    """Names with their values. A scope only gains names that no scope around it has."""

    outer: _Scope | None = None
    names: dict[str, Any] = dataclasses.field(default_factory=dict)

    def find(self, name: str) -> Any:
        scope: _Scope | None = self
        while scope is not None and name not in scope.names:
            scope = scope.outer
        return None if scope is None else scope.names[name]

    def bind(self, name: str, value: Any) -> _Scope:
        """The scope to go on in: a new one if a function made earlier may mean another `name`."""
        scope = self if self.find(name) is None else _Scope(self)
        scope.names[name] = value
        return scope


@dataclasses.dataclass(frozen=True)
class _Closure(values.Function):
    node: blocks.Lambda | blocks.CompiledComputation | blocks.Intrinsic
    scope: _Scope


class ReferenceEngine:
    """Runs computations on the reference executor."""

    def __init__(self, data_backend: DataBackend | None = None) -> None:
        self._data_backend = data_backend

    def run(
        self,
        block: blocks.Node,
        argument: Any,
        num_clients: int,
        result_type: types.Type | None = None,
    ) -> Any:
        """Calls the block on a Python value. `result_type` gives the result its containers."""
        return self.call(block, block.type_signature, argument, num_clients, result_type)

    def call(
        self,
        function: blocks.Node | values.Function,
        signature: Any,
        argument: Any,
        num_clients: int,
        result_type: types.Type | None = None,
    ) -> Any:
        """As `run`, also for a function that an earlier call returned."""
        run = _Run(num_clients, self._data_backend)
        fn = run.from_python(function, signature)
        parameter = signature.parameter
        given = None if parameter is None else run.from_python(argument, parameter)
        declared = signature.result if result_type is None else result_type
        with endless.limits_as_input_errors():
            return values.to_python(run.call(fn, given), declared, num_clients)

    def convert(
        self, value: Any, value_type: types.Type, num_clients: int, read_datasets: bool
    ) -> Any:
        """The value as it would come out of a computation: checked, evaluated and in NumPy."""
        converted = _Run(num_clients, self._data_backend).from_python(value, value_type)
        return values.to_python(converted, value_type, num_clients, read_datasets)


def to_block(value: Any) -> blocks.Node | None:
    """The tree of a computation, a building block or a `Computation` message; else None."""
    if isinstance(value, computation.ConcreteComputation):
        return value.to_building_block()
    if isinstance(value, computation_pb2.Computation):
        return serialization.from_proto(value, closed=True)
    return value if isinstance(value, blocks.ComputationBuildingBlock) else None


@dataclasses.dataclass(frozen=True)
class _Run:
    num_clients: int
    data_backend: DataBackend | None

    def from_python(self, value: Any, value_type: types.Type) -> Any:
        return values.from_python(value, value_type, self.num_clients, self._evaluate_if_block)

    def _evaluate_if_block(self, value: Any, expected: types.Type) -> Any:
        block = to_block(value)
        if block is None:
            return None
        type_checks.check_assignable(
            expected, block.type_signature, "A computation given as a value"
        )
        return trampoline.run(self._evaluate(block, _Scope()))

    def call(self, fn: _Closure, argument: Any) -> Any:
        return trampoline.run(self._call(fn, argument))

    def _evaluate(self, node: blocks.Node, scope: _Scope) -> trampoline.Steps[Any]:
        match node:
            case blocks.Reference():
                value = scope.find(node.name)
                if value is None:
                    raise ValueError(f"The computation uses {node.name!r}, but never binds it.")
                return value
            case blocks.Selection():
                return (yield self._evaluate(node.source, scope))[node.as_index()]
            case blocks.Struct():
                elements = []
                for child in node.children():
                    elements.append((yield self._evaluate(child, scope)))
                return tuple(elements)
            case blocks.Block():
                scope = _Scope(scope)
                for name, child in node.locals:
                    scope = scope.bind(name, (yield self._evaluate(child, scope)))
                return (yield self._evaluate(node.result, scope))
            case blocks.Call():
                fn = yield self._evaluate(node.function, scope)
                argument = None
                if node.argument is not None:
                    argument = yield self._evaluate(node.argument, scope)
                return (yield self._call(fn, argument))
            case blocks.Intrinsic(uri=intrinsics.GENERIC_ZERO.uri):
                return reference_intrinsics.generic_zero(node.type_signature)
            case blocks.Lambda() | blocks.CompiledComputation() | blocks.Intrinsic():
                return _Closure(node, scope)
            case blocks.Literal():
                return node.array
            case blocks.Data():
                return self._load(node)
            case blocks.Placement():
                return placements.from_uri(node.uri)
        raise NotImplementedError(f"A {type(node).__name__} cannot be evaluated.")

    def _call(self, fn: _Closure, argument: Any) -> trampoline.Steps[Any]:
        node = fn.node
        if isinstance(node, blocks.Lambda):
            names = {} if node.parameter_name is None else {node.parameter_name: argument}
            return (yield self._evaluate(node.result, _Scope(fn.scope, names)))
        if isinstance(node, blocks.CompiledComputation):
            return _run_graph(node, argument)
        signature = node.type_signature
        setting = reference_intrinsics.Setting(
            signature.parameter, signature.result, self.num_clients, self.call
        )
        return reference_intrinsics.MEANINGS[node.uri](setting, argument)

    def _load(self, data: blocks.Data) -> Any:
        uri = wrappers_pb2.StringValue()
        key = uri.value if data.content.Unpack(uri) else data.content
        if self.data_backend is None:
            raise ValueError(
                f"Nothing here can load the data {key!r:.120}. Give the context or the executor "
                "factory a `data_backend`."
            )
        return self.from_python(self.data_backend(key, data.type_signature), data.type_signature)


def _run_graph(node: blocks.CompiledComputation, argument: Any) -> Any:
    signature = node.type_signature
    inputs = []
    if signature.parameter is not None:
        wanted: list[Any] = leaves.leaf_types(signature.parameter)
        for index, (value, leaf) in enumerate(zip(values.flatten(argument), wanted, strict=True)):
            is_sequence = isinstance(leaf, types.SequenceType)
            if is_sequence and value.is_endless and endless.read_whole(node)[index]:
                raise errors.InputError(endings.NEVER_ENDS)
            inputs.append(value.graph(leaf.element) if is_sequence else value)
    outputs = zip(_load_graph(node).run(inputs), leaves.leaf_types(signature.result), strict=True)
    return values.nest(
        [
            values.SequenceValue(leaf.element, bytes(output))
            if isinstance(leaf, types.SequenceType)
            else output
            for output, leaf in outputs
        ],
        signature.result,
    )
