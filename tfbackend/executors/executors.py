"""The executor interface: what a context needs of a place where computations run."""

from __future__ import annotations

import abc
import collections
import threading
from collections.abc import Callable
from typing import Any

from tfbackend.language import containers, type_checks, types
from tfbackend.runtime.cardinalities import CardinalitiesType

_MAX_CACHED_EXECUTORS = 16


class RetryableError(Exception):
    """A failure that may pass, such as a lost connection. Contexts try the call again."""


class ExecutorValue(types.TypedObject):
    """A value that lives in an executor."""

    @property
    @abc.abstractmethod
    def reference(self) -> Any:
        """What the executor knows the value by."""

    @abc.abstractmethod
    async def compute(self) -> Any:
        """The value in Python, with a `Struct` for each struct."""


class Executor(abc.ABC):
    """Holds values and calls computations on them, for a fixed number of clients."""

    @abc.abstractmethod
    async def create_value(self, value: Any, type_spec: Any = None) -> ExecutorValue:
        """Takes in a Python value or a computation. Only the latter may come without a type."""

    @abc.abstractmethod
    async def create_call(self, comp: ExecutorValue, arg: ExecutorValue | None = None) -> Any:
        """The `ExecutorValue` that results from calling one of its values on another."""

    @abc.abstractmethod
    async def create_struct(self, elements: Any) -> ExecutorValue:
        """A struct of its values, given in any container."""

    @abc.abstractmethod
    async def create_selection(self, source: ExecutorValue, index: int) -> ExecutorValue:
        """One element of a struct."""

    @abc.abstractmethod
    def close(self) -> None:
        """Frees what it holds."""


class Ingestable(types.TypedObject):
    """An argument that puts itself into an executor, so that the caller need not hold its data."""

    @abc.abstractmethod
    async def ingest(self, executor: Executor) -> ExecutorValue:
        """This object as a value of `executor`."""


class ExecutorFactory(abc.ABC):
    """Makes an executor for each number of clients."""

    @abc.abstractmethod
    def create_executor(self, cardinalities: CardinalitiesType) -> Executor:
        """An executor for these cardinalities, perhaps one that was made before."""

    @abc.abstractmethod
    def clean_up_executor(self, cardinalities: CardinalitiesType) -> None:
        """Frees the executor for these cardinalities, so that the next is a new one."""


class ResourceManagingExecutorFactory(ExecutorFactory):
    """Makes executors with a function of the cardinalities, and keeps the most recently used."""

    def __init__(self, executor_stack_fn: Callable[[CardinalitiesType], Executor]) -> None:
        if not callable(executor_stack_fn):
            raise TypeError(f"Expected a function that makes executors, not {executor_stack_fn!r}.")
        self._make = executor_stack_fn
        self._executors: collections.OrderedDict[Any, Executor] = collections.OrderedDict()
        self._lock = threading.RLock()

    def create_executor(self, cardinalities: CardinalitiesType) -> Executor:
        key = _key(cardinalities)
        with self._lock:
            if key not in self._executors:
                executor = self._make(dict(cardinalities))
                if not hasattr(executor, "create_call"):
                    raise TypeError(f"The factory's function made {executor!r}, not an executor.")
                self._executors[key] = executor
                if len(self._executors) > _MAX_CACHED_EXECUTORS:
                    self._executors.popitem(last=False)  # Not closed: a call may be using it.
            self._executors.move_to_end(key)
            return self._executors[key]

    def clean_up_executor(self, cardinalities: CardinalitiesType) -> None:
        with self._lock:
            executor = self._executors.pop(_key(cardinalities), None)
        if executor is not None:
            executor.close()


def _key(cardinalities: CardinalitiesType) -> frozenset[Any]:
    if not hasattr(cardinalities, "items"):
        raise TypeError(f"Cardinalities are a dict from placement to count, not {cardinalities!r}.")
    return frozenset(cardinalities.items())


def check_owned(value: Any, value_class: type) -> None:
    """Raises `TypeError` unless the value is of an executor's own class."""
    if not isinstance(value, value_class):
        raise TypeError(
            f"Expected a value that this executor made, found a {type(value).__name__}. Pass it "
            "through `create_value` first."
        )


def call_type(comp: ExecutorValue, arg: ExecutorValue | None) -> types.Type:
    """Checks the operands of `create_call`, and returns the type of its result."""
    signature = comp.type_signature
    if not isinstance(signature, types.FunctionType):
        raise type_checks.UnexpectedTypeError(types.FunctionType, signature)
    if arg is not None and signature.parameter is not None:
        type_checks.check_assignable(signature.parameter, arg.type_signature, "The argument")
    elif arg is not None or signature.parameter is not None:
        given = "none" if arg is None else "one"
        raise TypeError(f"A function of type {types.brief(signature)} was given {given} argument.")
    return signature.result


def struct_fields(elements: Any, value_class: type) -> tuple[containers.Fields, types.StructType]:
    """Checks the operand of `create_struct`, and returns its fields and its type."""
    fields = containers.fields(elements)
    if fields is None:
        raise TypeError(f"A struct's elements come in a container, not as {elements!r}.")
    for _, element in fields:
        check_owned(element, value_class)
    return fields, types.StructType([(name, value.type_signature) for name, value in fields])


def selection_type(source: ExecutorValue, index: int) -> types.Type:
    """Checks the operands of `create_selection`, and returns the type of its result."""
    struct_type = source.type_signature
    if not isinstance(struct_type, types.StructType):
        raise type_checks.UnexpectedTypeError(types.StructType, struct_type)
    if not isinstance(index, int):
        raise TypeError(f"An executor selects by position, not by {index!r}.")
    if not 0 <= index < len(struct_type):
        raise IndexError(f"{types.brief(struct_type)} has no element {index}.")
    return struct_type[index]
