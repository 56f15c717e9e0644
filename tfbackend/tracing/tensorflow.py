"""`tensorflow.computation`: tracing a Python function of tensors and datasets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.graphs import private, purify, specs, tracing
from tfbackend.language import (
    blocks,
    computation,
    containers,
    context_stack,
    type_checks,
    types,
    user_code,
)
from tfbackend.tracing import decorator


class GraphContext(context_stack.SyncContext):
    """Calls a TensorFlow computation by copying it into the graph that is being traced."""

    @tf.autograph.experimental.do_not_convert  # Or it would spend seconds rewriting our own code.
    def invoke(self, comp: Any, arg: Any) -> Any:
        block, signature = comp.to_building_block(), comp.type_signature
        if not isinstance(block, blocks.CompiledComputation):
            raise type_checks.MismatchError(
                "TensorFlow code can call only TensorFlow computations, and this one, of type "
                f"{types.brief(signature)}, is federated. Call it from a `federated_computation`."
            )
        inputs = [] if signature.parameter is None else tracing.unpack(arg, signature.parameter)
        inline = functools.partial(purify.inline, block)
        if private.record.could_possibly_record():
            # A gradient tape does not see imported ops, but it can differentiate a function call.
            inline = tf.function(inline, autograph=False).get_concrete_function(inputs)
        return tracing.pack(inline(inputs), signature.result)


def _trace(
    fn: Callable[..., Any], parameter_type: types.Type | None, name: str
) -> computation.ConcreteComputation:
    with context_stack.context_stack.install(GraphContext()):
        block = tracing.trace(fn, parameter_type, name, user_code.current_line())
    return computation.ConcreteComputation.from_building_block(block)


_decorator = decorator.make_decorator(_trace, specs.tensorflow_to_type)


@user_code.entry_point
def tensorflow_computation(*args: Any) -> Any:
    """Traces a Python function of tensors and datasets into a computation.

    Write `@computation(type, ...)` with a type for each parameter, or `computation(fn, type, ...)`.
    If the function has parameters but no types are given, it is traced for each type that it is
    called with. It is not run through AutoGraph: put Python `if` and `for` over tensors in a
    `tf.function`.

    Variables and tables start afresh on each call. Those that were made outside are copied in
    with the values that they have now.
    """
    return _decorator(*args)


tf_computation = tensorflow_computation  # TFF's older name for it.


def transform_args(args: Any) -> Any:
    """The argument with each eager tensor and variable, in any container, as a NumPy value."""
    if isinstance(args, specs.COMPOSITE_CONTAINERS):
        return args
    fields = containers.fields(args)
    if fields is not None:
        return containers.build(type(args), [(name, transform_args(v)) for name, v in fields])
    is_eager = tf.is_tensor(args) and not tf.is_symbolic_tensor(args)
    return args.numpy() if is_eager else args


def transform_result(result: Any) -> Any:
    """The result with each eager tensor and variable, in any container, as a NumPy value."""
    return transform_args(result)
