"""The executor that runs in this process, on TensorFlow's runtime."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
from typing import Any

from tfbackend import errors
from tfbackend.compiler import plan
from tfbackend.executors import executors, value_protos
from tfbackend.graphs import column_tensors
from tfbackend.language import blocks, leaves, placements, structure, types
from tfbackend.protos import computation_pb2
from tfbackend.runtime import compiled, reference
from tfbackend.runtime.cardinalities import CardinalitiesType

_MAX_KEPT_TREES = 16


class LocalExecutorFactory(executors.ExecutorFactory):
    """Runs computations on `engine`, or on the reference executor if they cannot be compiled.

    Its executors hold nothing, and share the engine with all that it has compiled.
    """

    def __init__(
        self,
        engine: compiled.CompiledEngine | None,
        default_num_clients: int = 0,
        max_concurrent_computation_calls: int = -1,
        data_backend: reference.DataBackend | None = None,
    ) -> None:
        if not isinstance(default_num_clients, int) or default_num_clients < 0:
            raise ValueError(f"default_num_clients is a count, not {default_num_clients!r}.")
        if data_backend is not None and not callable(data_backend):
            raise TypeError(f"data_backend is a function of (uri, type), not {data_backend!r}.")
        self.reference = reference.ReferenceEngine(data_backend)
        self.may_ask_for_retry = data_backend is not None
        # The engine knows a tree by identity, and a remote caller sends it anew for each call.
        self.first_seen = functools.lru_cache(_MAX_KEPT_TREES)(lambda block: block)
        self._engine = engine
        self._default_num_clients = default_num_clients
        self._slots: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if max_concurrent_computation_calls > 0:
            self._slots = threading.BoundedSemaphore(max_concurrent_computation_calls)

    def num_clients(self, cardinalities: CardinalitiesType) -> int:
        return cardinalities.get(placements.CLIENTS, self._default_num_clients)

    def run(
        self, block: blocks.Node, argument: Any, num_clients: int, result_type: types.Type
    ) -> Any:
        """Calls the block on a user's value, with no executor in between."""
        with self._slots:
            if self._engine is not None:
                try:
                    return self._engine.run(block, argument, num_clients, result_type)
                except plan.CannotStage:
                    pass
                except errors.RunError as error:
                    # Only running shows that a result is endless, which arrays cannot hold.
                    if column_tensors.ENDLESS_MESSAGE not in str(error):
                        raise
            return self.reference.run(block, argument, num_clients, result_type)

    def create_executor(self, cardinalities: CardinalitiesType) -> LocalExecutor:
        return LocalExecutor(self, self.num_clients(cardinalities))

    def clean_up_executor(self, cardinalities: CardinalitiesType) -> None:
        """There is nothing to free."""


class LocalValue(executors.ExecutorValue):
    """A checked Python value. A function is a block, or what a call of one returned."""

    def __init__(self, value: Any, type_signature: types.Type, executor: LocalExecutor) -> None:
        self._value, self._type_signature, self._executor = value, type_signature, executor

    @property
    def type_signature(self) -> types.Type:
        return self._type_signature

    @property
    def reference(self) -> Any:
        return self._value

    async def compute(self) -> Any:
        if isinstance(self._type_signature, types.FunctionType):
            return self._value
        return self._executor.convert(self._value, _in_structs(self._type_signature))


class LocalExecutor(executors.Executor):
    """The executor interface over a `LocalExecutorFactory`."""

    def __init__(self, factory: LocalExecutorFactory, num_clients: int) -> None:
        self._factory, self._num_clients = factory, num_clients

    def convert(self, value: Any, value_type: types.Type) -> Any:
        return self._factory.reference.convert(value, value_type, self._num_clients, False)

    async def create_value(self, value: Any, type_spec: Any = None) -> LocalValue:
        value_type = value_protos.declared_type(value, type_spec)
        block = reference.to_block(value) if isinstance(value_type, types.FunctionType) else None
        if block is not None:
            is_message = isinstance(value, computation_pb2.Computation)
            return LocalValue(
                self._factory.first_seen(block) if is_message else block, value_type, self
            )
        converted = await asyncio.to_thread(self.convert, value, value_type)
        return LocalValue(converted, value_type, self)

    async def create_call(self, comp: Any, arg: Any = None) -> LocalValue:
        for value in (comp,) if arg is None else (comp, arg):
            executors.check_owned(value, LocalValue)
        result_type = executors.call_type(comp, arg)
        result = await asyncio.to_thread(self._call, comp, arg)
        return LocalValue(result, result_type, self)

    def _call(self, comp: LocalValue, arg: LocalValue | None) -> Any:
        function, signature = comp.reference, comp.type_signature
        assert isinstance(signature, types.FunctionType)
        argument = None if arg is None else arg.reference
        if arg is not None and signature.parameter is not None:
            argument = self._spread(argument, arg.type_signature, signature.parameter)
        if isinstance(function, blocks.ComputationBuildingBlock):
            return self._factory.run(function, argument, self._num_clients, signature.result)
        return self._factory.reference.call(function, signature, argument, self._num_clients)

    def _spread(self, value: Any, given: types.Type, wanted: types.Type) -> Any:
        """Repeats each all-equal value that is passed where each client has its own."""
        if isinstance(given, types.FederatedType) and isinstance(wanted, types.FederatedType):
            return [value] * self._num_clients if given.all_equal > wanted.all_equal else value
        if not (isinstance(given, types.StructType) and types.has_placement(given)):
            return value
        fields = zip(leaves.elements(value, given), given, wanted.children(), strict=True)
        return tuple(self._spread(*field) for field in fields)

    async def create_struct(self, elements: Any) -> LocalValue:
        fields, struct_type = executors.struct_fields(elements, LocalValue)
        return LocalValue(tuple(value.reference for _, value in fields), struct_type, self)

    async def create_selection(self, source: Any, index: int) -> LocalValue:
        executors.check_owned(source, LocalValue)
        element_type = executors.selection_type(source, index)
        element = leaves.elements(source.reference, source.type_signature)[index]
        return LocalValue(element, element_type, self)

    def close(self) -> None:
        """Values are freed when they are dropped."""


def _in_structs(value_type: types.Type) -> types.Type:
    """The type with `Struct` as the container of each struct outside a sequence."""
    if isinstance(value_type, types.FederatedType):
        member = _in_structs(value_type.member)
        return types.FederatedType(member, value_type.placement, value_type.all_equal)
    if isinstance(value_type, types.StructType):
        fields = [(name, _in_structs(field)) for name, field in value_type.items()]
        return types.StructWithPythonType(fields, structure.Struct)
    return value_type


def as_result(value: Any, value_type: types.Type) -> Any:
    """Converts an executor's result to the containers and form that a local call returns."""
    if isinstance(value_type, types.FederatedType):
        if value_type.all_equal:
            return as_result(value, value_type.member)
        return [as_result(member, value_type.member) for member in value]
    if isinstance(value_type, types.SequenceType):
        return reference.ReferenceEngine().convert(value, value_type, 0, read_datasets=True)
    if isinstance(value_type, types.StructType):
        fields = zip(
            leaves.flatten_value(value, value_type), leaves.leaf_types(value_type), strict=True
        )
        return leaves.pack_value([as_result(*field) for field in fields], value_type)
    return value
