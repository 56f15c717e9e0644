"""Ready-made contexts and executor factories that run in this process."""

from __future__ import annotations

from typing import Any

from tfbackend.executors import execution_contexts, local_executor
from tfbackend.language import context_stack
from tfbackend.runtime import compiled, reference


def local_cpp_executor_factory(
    *,
    default_num_clients: int = 0,
    max_concurrent_computation_calls: int = -1,
    stream_structs: bool = False,
    seed: int | None = None,
    xla: bool | None = None,
    grappler_config: Any = None,
    data_backend: reference.DataBackend | None = None,
) -> local_executor.LocalExecutorFactory:
    """Makes executors that compile each computation and run it in this process. The name is TFF's.

    Args:
        default_num_clients: The number of clients when no argument of a call fixes it.
        max_concurrent_computation_calls: How many calls may run at once, if positive.
        stream_structs: Has no effect, as values are not sent anywhere.
        seed: Makes the clients' random draws repeatable. The server's never are.
        xla: Whether client work is compiled with XLA. By default that depends on its ops.
        grappler_config: A `tf.compat.v1.ConfigProto` to merge over the defaults.
        data_backend: A function from a `Data` node's URI and type to its value.
    """
    engine = compiled.CompiledEngine(grappler_config, xla, seed)
    return local_executor.LocalExecutorFactory(
        engine, default_num_clients, max_concurrent_computation_calls, data_backend
    )


def create_sync_local_cpp_execution_context(
    default_num_clients: int = 0,
    max_concurrent_computation_calls: int = -1,
    stream_structs: bool = False,
    **options: Any,
) -> execution_contexts.SyncExecutionContext:
    """Creates a context that compiles each computation and runs it here, as the default one does.

    It takes the arguments of `local_cpp_executor_factory`, among them the keywords `seed`, `xla`,
    `grappler_config` and `data_backend`.
    """
    factory = local_cpp_executor_factory(
        default_num_clients=default_num_clients,
        max_concurrent_computation_calls=max_concurrent_computation_calls,
        stream_structs=stream_structs,
        **options,
    )
    return execution_contexts.SyncExecutionContext(factory)


def create_async_local_cpp_execution_context(
    default_num_clients: int = 0,
    max_concurrent_computation_calls: int = -1,
    stream_structs: bool = False,
    **options: Any,
) -> execution_contexts.AsyncExecutionContext:
    """As `create_sync_local_cpp_execution_context`, but calls return coroutines."""
    context = create_sync_local_cpp_execution_context(
        default_num_clients, max_concurrent_computation_calls, stream_structs, **options
    )
    return execution_contexts.AsyncExecutionContext(context.executor_factory)


def set_sync_local_cpp_execution_context(*args: Any, **options: Any) -> None:
    """Makes `create_sync_local_cpp_execution_context(...)` the default context."""
    context_stack.set_default_context(create_sync_local_cpp_execution_context(*args, **options))


def set_async_local_cpp_execution_context(*args: Any, **options: Any) -> None:
    """Makes `create_async_local_cpp_execution_context(...)` the default context."""
    context_stack.set_default_context(create_async_local_cpp_execution_context(*args, **options))


def create_reference_execution_context(
    *, default_num_clients: int = 0, data_backend: reference.DataBackend | None = None
) -> execution_contexts.SyncExecutionContext:
    """Creates a context that runs graphs untouched. It is slow, and serves to check the others."""
    factory = local_executor.LocalExecutorFactory(
        None, default_num_clients, data_backend=data_backend
    )
    return execution_contexts.SyncExecutionContext(factory)


def default_context() -> execution_contexts.SyncExecutionContext:
    """The context in which computations run unless another is set."""
    return create_sync_local_cpp_execution_context()
