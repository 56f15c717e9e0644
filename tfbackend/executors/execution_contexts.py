"""Contexts that run each call on an executor."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import tensorflow as tf

from tfbackend.executors import event_loops, executors, local_executor
from tfbackend.language import computation, context_stack, leaves, structure, type_checks, types
from tfbackend.runtime import cardinalities
from tfbackend.tracing import tensorflow as tensorflow_tracing

# Ten attempts over about 16 seconds, which is long enough for a worker to start again.
RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5.0, 5.0)
_MAX_COMPILED = 128

_LOGGER = logging.getLogger(__name__)


def cached_compiler(compiler_fn: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
    """Wraps `compiler_fn` in a cache of its latest results. None gives the identity."""
    if compiler_fn is None:
        return lambda comp: comp
    if not callable(compiler_fn):
        raise TypeError(f"compiler_fn is a function of a computation, not {compiler_fn!r}.")
    return functools.lru_cache(maxsize=_MAX_COMPILED)(compiler_fn)


class _ExecutionContext:
    def __init__(
        self,
        executor_fn: executors.ExecutorFactory,
        compiler_fn: Callable[[Any], Any] | None = None,
        *,
        transform_args: Callable[[Any], Any] | None = None,
        transform_result: Callable[[Any], Any] | None = None,
        cardinality_inference_fn: Callable[
            [Any, types.Type], cardinalities.CardinalitiesType
        ] = cardinalities.infer_cardinalities,
    ) -> None:
        if not isinstance(executor_fn, executors.ExecutorFactory):
            raise TypeError(f"Expected an ExecutorFactory, found a {type(executor_fn).__name__}.")
        self._factory = executor_fn
        self._compile = cached_compiler(compiler_fn)
        self._transform_args = transform_args or (lambda arg: arg)
        self._transform_result = transform_result or (lambda result: result)
        self._infer_cardinalities = cardinality_inference_fn

    @property
    def executor_factory(self) -> executors.ExecutorFactory:
        """The factory of the executors that calls run on."""
        return self._factory

    def _prepare(self, comp: Any, arg: Any) -> _Call:
        if not isinstance(comp, computation.Computation):
            raise TypeError(f"Expected a computation, found a {type(comp).__name__}.")
        signature = comp.type_signature
        if (arg is None) != (signature.parameter is None):
            computation.pack_arguments(signature.parameter, [] if arg is None else [arg], {})
        counts: cardinalities.CardinalitiesType = {}
        if signature.parameter is not None:
            arg = self._transform_args(arg)
            counts = self._infer_cardinalities(arg, signature.parameter)
        return _Call(self._factory, self._compile(comp), signature, arg, counts)


class SyncExecutionContext(_ExecutionContext, context_stack.SyncContext):
    """Runs each call on an executor from `executor_fn`, and waits for the result.

    `compiler_fn` rewrites a computation before its first call. `transform_args` and
    `transform_result` are applied to each call's argument and result. A call that raises
    `RetryableError` is tried again, a bounded number of times.
    """

    @tf.autograph.experimental.do_not_convert
    def invoke(self, comp: Any, arg: Any) -> Any:
        if not tf.executing_eagerly() and tf.inside_function():
            return tensorflow_tracing.GraphContext().invoke(comp, arg)
        call = self._prepare(comp, arg)
        if call.is_local:
            return self._transform_result(call.run_here())
        return self._transform_result(event_loops.run_to_completion(call.run_with_retries()))


class AsyncExecutionContext(_ExecutionContext, context_stack.AsyncContext):
    """As `SyncExecutionContext`, but a call returns a coroutine, and may be given those."""

    async def invoke(self, comp: Any, arg: Any) -> Any:
        if arg is not None and isinstance(comp, computation.Computation):
            arg = await _awaited(arg, comp.type_signature.parameter)
        call = self._prepare(comp, arg)
        pending = asyncio.to_thread(call.run_here) if call.is_local else call.run_with_retries()
        return self._transform_result(await pending)


@dataclasses.dataclass(frozen=True)
class _Call:
    """One call of a compiled computation."""

    factory: Any
    compiled: Any
    signature: types.FunctionType
    argument: Any
    counts: cardinalities.CardinalitiesType

    @property
    def is_local(self) -> bool:
        """Whether the argument can go straight to the engine, which is far quicker."""
        return (
            type(self.factory) is local_executor.LocalExecutorFactory
            and not self.factory.may_ask_for_retry
            and isinstance(self.compiled, computation.ConcreteComputation)
            and not _any_field(_is_ingestable, self.argument, self.signature.parameter)
        )

    def run_here(self) -> Any:
        block = self.compiled.to_building_block()
        num_clients = self.factory.num_clients(self.counts)
        return self.factory.run(block, self.argument, num_clients, self.signature.result)

    async def run_with_retries(self) -> Any:
        for delay in RETRY_DELAYS:
            try:
                return await self._run_on_executor()
            except executors.RetryableError as error:
                _LOGGER.info("Trying a call again in %s seconds, after: %s", delay, error)
            await asyncio.sleep(delay)
        return await self._run_on_executor()

    async def _run_on_executor(self) -> Any:
        try:
            executor = self.factory.create_executor(dict(self.counts))
            function = await executor.create_value(self.compiled, self.signature)
            argument = None
            if self.signature.parameter is not None:
                argument = await _ingest(executor, self.argument, self.signature.parameter)
            result = await (await executor.create_call(function, argument)).compute()
        except executors.RetryableError:
            self.factory.clean_up_executor(dict(self.counts))
            raise
        return local_executor.as_result(result, self.signature.result)


def _is_ingestable(value: Any) -> bool:
    return isinstance(value, executors.Ingestable)


def _any_field(predicate: Callable[[Any], bool], value: Any, value_type: types.Type | None) -> bool:
    """Whether `predicate` is true of the value or of a field of its structs, at any depth."""
    if predicate(value):
        return True
    if not isinstance(value_type, types.StructType):
        return False
    try:
        fields = leaves.elements(value, value_type)
    except TypeError:
        return False  # Whoever converts the value will say so, with the path.
    return any(_any_field(predicate, *field) for field in zip(fields, value_type, strict=True))


async def _awaited(value: Any, value_type: Any) -> Any:
    if inspect.isawaitable(value):
        return await value
    if not _any_field(inspect.isawaitable, value, value_type):
        return value
    return await _map_fields(_awaited, value, value_type)


async def _ingest(executor: executors.Executor, value: Any, value_type: Any) -> Any:
    if _is_ingestable(value):
        type_checks.check_assignable(value_type, value.type_signature, "The argument")
        return await value.ingest(executor)
    if not _any_field(_is_ingestable, value, value_type):
        return await executor.create_value(value, value_type)
    fields = await _map_fields(functools.partial(_ingest, executor), value, value_type)
    return await executor.create_struct(fields)


async def _map_fields(
    fn: Callable[[Any, types.Type], Awaitable[Any]], value: Any, struct_type: types.StructType
) -> structure.Struct[Any]:
    results = await asyncio.gather(*map(fn, leaves.elements(value, struct_type), struct_type))
    return structure.Struct(zip(structure.name_list_with_nones(struct_type), results, strict=True))
