"""Assertions and contexts for users' tests."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfbackend.language import (
    blocks,
    computation,
    context_stack,
    intrinsics,
    type_analysis,
    type_checks,
    types,
    walks,
)

_Test = Callable[..., Any]
_MakeContext = Callable[[], context_stack.Context]
_MakeEnvironment = Callable[[], Iterable[contextlib.AbstractContextManager[Any]]]


def _assert_passes(check: Callable[[types.Type], None], other: types.Type) -> None:
    try:
        check(other)
    except type_checks.MismatchError as error:
        raise AssertionError(str(error)) from None


def assert_type_assignable_from(target_type: types.Type, source_type: types.Type) -> None:
    """Fails unless a value of `source_type` can be used as a `target_type`."""
    _assert_passes(target_type.check_assignable_from, source_type)


def assert_types_equivalent(first_type: types.Type, second_type: types.Type) -> None:
    """Fails if the types differ in more than their Python containers."""
    _assert_passes(first_type.check_equivalent_to, second_type)


def assert_types_identical(first_type: types.Type, second_type: types.Type) -> None:
    """Fails if the types differ at all."""
    _assert_passes(first_type.check_identical_to, second_type)


def _aggregations(comp: computation.Computation, kind: intrinsics.Channel) -> list[str]:
    """The aggregations of that kind that carry any tensor to the server."""
    tree = computation.check_concrete(comp, "comp").to_building_block()
    return [
        f"{node.uri} {types.brief(node.type_signature)}"
        for node in walks.nodes(tree)
        if isinstance(node, blocks.Intrinsic)
        and node.intrinsic_def().aggregation_kind is kind
        and type_analysis.contains(
            node.type_signature.result, lambda inner: isinstance(inner, types.TensorType)
        )
    ]


def assert_contains_secure_aggregation(comp: computation.Computation) -> None:
    """Fails unless the computation has a secure sum."""
    if not _aggregations(comp, intrinsics.Channel.SECURE):
        raise AssertionError("The computation has no secure aggregation.")


def assert_contains_unsecure_aggregation(comp: computation.Computation) -> None:
    """Fails unless the computation has an aggregation that is not a secure sum."""
    if not _aggregations(comp, intrinsics.Channel.DEFAULT):
        raise AssertionError("The computation has no unsecure aggregation.")


def assert_not_contains_secure_aggregation(comp: computation.Computation) -> None:
    """Fails if the computation has a secure sum."""
    if found := _aggregations(comp, intrinsics.Channel.SECURE):
        raise AssertionError("\n  ".join(["The computation aggregates securely:", *found]))


def assert_not_contains_unsecure_aggregation(comp: computation.Computation) -> None:
    """Fails if the computation has an aggregation that is not a secure sum."""
    if found := _aggregations(comp, intrinsics.Channel.DEFAULT):
        raise AssertionError("\n  ".join(["The computation aggregates unsecurely:", *found]))


def create_runtime_error_context() -> context_stack.SyncContext:
    """A context in which calling any computation raises RuntimeError."""
    return context_stack.RuntimeErrorContext()


def set_no_default_context() -> None:
    """Makes calling a computation an error wherever no context is installed."""
    context_stack.set_default_context(create_runtime_error_context())


@contextlib.contextmanager
def _installed(context_fn: _MakeContext, environment_fn: _MakeEnvironment | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(context_stack.context_stack.install(context_fn()))
        for manager in environment_fn() if environment_fn else ():
            stack.enter_context(manager)
        yield


def with_context(
    context_fn: _MakeContext, environment_fn: _MakeEnvironment | None = None
) -> Callable[[_Test], _Test]:
    """Decorates a test, `async` or not, to run with a new `context_fn()` installed.

    `environment_fn` returns further context managers to enter around it.
    """

    def decorate(test: _Test) -> _Test:
        def run(*args: Any, **kwargs: Any) -> Any:
            with _installed(context_fn, environment_fn):
                return test(*args, **kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            with _installed(context_fn, environment_fn):
                return await test(*args, **kwargs)

        return functools.wraps(test)(run_async if inspect.iscoroutinefunction(test) else run)

    return decorate


def with_contexts(*named_contexts: tuple[Any, ...]) -> Callable[[_Test], Any]:
    """Repeats a method of an `absl.testing.parameterized.TestCase` for each context.

    Each is `(name, context_fn)` or `(name, context_fn, environment_fn)`, as for `with_context`.
    """
    from absl.testing import parameterized  # It is slow to import, and defines flags.

    if not named_contexts:
        raise ValueError("with_contexts needs at least one (name, context_fn) pair.")

    def decorate(test: _Test) -> Any:
        def run(self: Any, *arguments: Any) -> Any:
            return with_context(*arguments)(test)(self)

        async def run_async(self: Any, *arguments: Any) -> Any:
            return await run(self, *arguments)

        method = functools.wraps(test)(run_async if inspect.iscoroutinefunction(test) else run)
        return parameterized.named_parameters(*named_contexts)(method)

    return decorate
