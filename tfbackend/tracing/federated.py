"""`federated_computation`: tracing a Python function over placed values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfbackend.language import blocks, computation, context_stack, types, user_code
from tfbackend.tracing import decorator, value


def _trace(
    fn: Callable[..., Any], parameter_type: types.Type | None, name: str
) -> computation.ConcreteComputation:
    trace = value.Trace(outer=value.installed_trace())
    parameter_name = None if parameter_type is None else trace.name("arg")
    try:
        with context_stack.context_stack.install(trace):
            if parameter_name is None:
                returned = fn()
            else:
                returned = fn(value.Value(blocks.Reference(parameter_name, parameter_type)))
            result = value.to_block(returned)
    finally:
        trace.is_open = False
    body = blocks.Block(trace.locals, result) if trace.locals else result
    function = blocks.Lambda(parameter_name, parameter_type, body)
    if trace.closes_over:
        return value.Closure(function, trace.closes_over)
    return computation.ConcreteComputation.from_building_block(function)


_decorator = decorator.make_decorator(_trace)


@user_code.entry_point
def federated_computation(*args: Any) -> Any:
    """Traces a Python function of federated operators into a computation.

    Write `@federated_computation(type, ...)` with a type for each parameter, or
    `federated_computation(fn, type, ...)`. The function runs once, now, on `Value`s. If it has
    parameters but no types are given, it is traced for each type that it is called with.
    """
    return _decorator(*args)
