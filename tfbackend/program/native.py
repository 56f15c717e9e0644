"""A federated context in which each call is a task of the running event loop."""

import asyncio
from typing import Any

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import computation, containers, context_stack, leaves, structure, types
from tfbackend.program.context import FederatedContext, contains_only_server_placed_data
from tfbackend.program.references import (
    MaterializableTypeSignature,
    MaterializableValueReference,
    materialize_value,
)
from tfbackend.tracing import tensorflow as tensorflow_tracing


class NativeValueReference(MaterializableValueReference):
    """Stands for the result of `task`, which is a value of that type."""

    def __init__(
        self, task: asyncio.Future[Any], type_signature: MaterializableTypeSignature
    ) -> None:
        if not asyncio.isfuture(task):
            raise TypeError(
                f"task is a {type(task).__name__}. Make one with `asyncio.create_task(coroutine)`."
            )
        self._task, self._type_signature = task, type_signature

    @property
    def type_signature(self) -> MaterializableTypeSignature:
        return self._type_signature

    async def get_value(self) -> Any:
        # Others may wait for the same task, so a cancelled caller must not cancel it.
        return await asyncio.shield(self._task)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self._task is other._task and self._type_signature == other._type_signature

    def __hash__(self) -> int:
        return hash(self._task)

    def __repr__(self) -> str:
        return f"<NativeValueReference {types.brief(self._type_signature)}>"


class _ResultLeaf(NativeValueReference):
    """The call fills in `value`. Were that the task's result, a metric would hold on to a model."""

    value: Any

    async def get_value(self) -> Any:
        await super().get_value()
        return self.value

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__


class NativeFederatedContext(FederatedContext):
    """Runs calls on an asynchronous context, each as soon as its arguments are ready.

    A call's error is raised by its references, and by those of the calls that depend on it.

    Args:
        context: Such as `backends.native.create_async_local_cpp_execution_context()`.
    """

    def __init__(self, context: context_stack.AsyncContext) -> None:
        if not isinstance(context, context_stack.AsyncContext):
            raise TypeError(
                f"context must be asynchronous, not a {type(context).__name__}. Use "
                "`tff.backends.native.create_async_local_cpp_execution_context()`."
            )
        self._context = context
        self._running: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.

    @tf.autograph.experimental.do_not_convert
    def invoke(self, comp: Any, arg: Any) -> Any:
        if not tf.executing_eagerly() and tf.inside_function():
            return tensorflow_tracing.GraphContext().invoke(comp, arg)
        result_type = computation.function_type(comp, "comp").result
        if not contains_only_server_placed_data(result_type):
            raise ValueError(
                "A federated program can get only values that are at the server or unplaced, but "
                f"the computation returns {types.brief(result_type)}. Aggregate what is at the "
                "clients."
            )
        references: list[_ResultLeaf] = []
        task = _running_loop().create_task(self._call(comp, arg, references))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return _references_to(result_type, task, references)

    async def _call(self, comp: Any, arg: Any, references: list[_ResultLeaf]) -> None:
        signature = comp.type_signature
        result = await self._context.invoke(comp, await _materialized(arg, signature.parameter))
        for reference, value in zip(references, _parts(result, signature.result), strict=True):
            reference.value = value


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise context_stack.ContextError(
            "In a NativeFederatedContext, computations are called inside an event loop. Move the "
            "call into an `async def` function, and run that with `asyncio.run`."
        ) from None


def _is_whole(value_type: types.Type) -> bool:
    """Whether one reference stands for it. A sparse or ragged tensor cannot be made of them."""
    if not isinstance(value_type, types.StructType):
        return True
    return value_type.python_container in specs.COMPOSITE_CONTAINERS


def _references_to(value_type: Any, task: asyncio.Task[None], made: list[_ResultLeaf]) -> Any:
    value_type = types.member_of(value_type)
    if _is_whole(value_type):
        made.append(_ResultLeaf(task, value_type))
        return made[-1]
    fields = [(name, _references_to(field, task, made)) for name, field in value_type.items()]
    return containers.build(value_type.python_container, fields)


def _parts(value: Any, value_type: Any) -> list[Any]:
    value_type = types.member_of(value_type)
    if _is_whole(value_type):
        return [value]
    fields = zip(leaves.elements(value, value_type), value_type, strict=True)
    return [part for field in fields for part in _parts(*field)]


async def _materialized(value: Any, value_type: types.Type | None) -> Any:
    """The clients' data is not searched for references: it is large, and no call returns it."""
    if isinstance(value_type, types.FederatedType) and not value_type.all_equal:
        return value
    is_placed_struct = isinstance(value_type, types.StructType) and types.has_placement(value_type)
    if not is_placed_struct or containers.fields(value) is None:
        return await materialize_value(value)
    assert isinstance(value_type, types.StructType)
    fields = zip(leaves.elements(value, value_type), value_type.items(), strict=True)
    return structure.Struct(
        [(name, await _materialized(field, field_type)) for field, (name, field_type) in fields]
    )
