"""Contexts, which decide what calling a computation does, and the stack that holds them."""

from __future__ import annotations

import abc
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar


class ContextError(RuntimeError):
    """Something was done in a context that does not allow it."""


class SyncContext(abc.ABC):
    """A context in which a call returns its result."""

    @abc.abstractmethod
    def invoke(self, comp: Any, arg: Any) -> Any:
        """Calls the computation. `arg` is its one packed argument, or None."""


class AsyncContext(abc.ABC):
    """A context in which a call returns a coroutine."""

    @abc.abstractmethod
    async def invoke(self, comp: Any, arg: Any) -> Any:
        """Calls the computation. `arg` is its one packed argument, or None."""


Context = SyncContext | AsyncContext
_AnyContext = TypeVar("_AnyContext", bound=Context)


def _check(ctx: object) -> None:
    if not isinstance(ctx, (SyncContext, AsyncContext)):
        raise TypeError(f"Expected a SyncContext or an AsyncContext, found a {type(ctx).__name__}.")


class RuntimeErrorContext(SyncContext):
    """A context in which calling a computation is an error."""

    def invoke(self, comp: Any, arg: Any) -> Any:
        raise ContextError(
            "No context can run computations here. Set one, for instance with "
            "`tff.backends.native.set_sync_local_cpp_execution_context()`."
        )


class _Installed(threading.local):
    def __init__(self) -> None:
        self.contexts: list[Context] = []


class ContextStack:
    """The contexts that each thread has installed, over one default for the whole process."""

    def __init__(self) -> None:
        self._installed = _Installed()
        self._lock = threading.RLock()
        self._default: Context | None = None
        self._make_default: Callable[[], Context] = RuntimeErrorContext

    @property
    def current(self) -> Context:
        """The context on top."""
        installed = self.installed
        if installed is not None:
            return installed
        with self._lock:
            if self._default is None:
                self._default = self._make_default()
            return self._default

    @property
    def installed(self) -> Context | None:
        """The context on top, unless that is the default, which is costly to make."""
        contexts = self._installed.contexts
        return contexts[-1] if contexts else None

    @contextlib.contextmanager
    def install(self, ctx: _AnyContext) -> Iterator[_AnyContext]:
        """Puts `ctx` on top, for this thread, until the `with` block ends."""
        _check(ctx)
        self._installed.contexts.append(ctx)
        try:
            yield ctx
        finally:
            self._installed.contexts.pop()

    def set_default_context(self, ctx: Context) -> None:
        """Replaces the context at the bottom."""
        _check(ctx)
        with self._lock:
            self._default = ctx

    def set_default_factory(self, make_default: Callable[[], Context]) -> None:
        """Says how to make the default context if it is needed before one is set."""
        self._make_default = make_default


context_stack = ContextStack()


def get_context_stack() -> ContextStack:
    """The stack that every call of a computation consults."""
    return context_stack


def set_default_context(ctx: Context) -> None:
    """Sets the context that runs computations wherever no other is installed."""
    context_stack.set_default_context(ctx)
