"""What the `computation` decorators share: how types and Python's parameters line up."""

from __future__ import annotations

import collections
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfbackend.language import arrays, computation, leaves, structure, type_checks, types, user_code

Trace = Callable[[Callable[..., Any], types.Type | None, str], computation.ConcreteComputation]
"""Traces (function, parameter type, name). The function takes one packed argument, or none."""


def make_decorator(
    trace: Trace,
    to_type: Callable[[Any], types.Type] = types.to_type,
    infer_type: Callable[[Any], types.Type] = arrays.infer_type,
) -> Callable[..., Any]:
    """A decorator that is used as `@it`, `@it(*types)`, `it(fn)` or `it(fn, *types)`.

    `to_type` reads the declared types; `infer_type` types the arguments if none are declared.
    """

    @user_code.entry_point
    def wrap(specs: Sequence[Any], fn: Any) -> Any:
        if not _is_function(fn):
            raise TypeError(f"Expected a function to trace, found {fn!r:.80}.")
        function = _Function(fn)
        if not specs and function.names:
            polymorphic = computation.PolymorphicComputation(
                functools.partial(function.trace, trace), function.pack, infer_type
            )
            return function.name_after(polymorphic)
        if len(specs) > 1:
            return function.trace(trace, types.StructType([to_type(spec) for spec in specs]))
        return function.trace(trace, to_type(specs[0]) if specs and specs[0] is not None else None)

    @user_code.entry_point
    def decorator(*args: Any) -> Any:
        if args and _is_function(args[0]):
            return wrap(args[1:], args[0])
        return functools.partial(wrap, [None if spec is None else to_type(spec) for spec in args])

    return decorator


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)  # np.float32 is callable too.


class _Function:
    """A user's function, seen as a function of one packed argument."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._signature = inspect.signature(fn)
        if isinstance(fn, functools.partial):  # What is already bound is no parameter.
            free = [p for p in self._signature.parameters.values() if p.name not in fn.keywords]
            self._signature = self._signature.replace(parameters=free)
        self.names = list(self._signature.parameters)
        for parameter in self._signature.parameters.values():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if is_variadic or parameter.default is not parameter.empty:
                raise TypeError(
                    f"{self._name} cannot be traced with the parameter `{parameter}`: a "
                    "computation has a fixed number of parameters, without defaults."
                )

    def name_after(self, traced: Any) -> Any:
        traced.__name__, traced.__doc__ = self._name, self._fn.__doc__
        return traced

    def pack(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise type_checks.MismatchError(f"{self._name} was called wrongly: {error}.") from None
        if len(self.names) == 1:
            return arguments[self.names[0]]
        return collections.OrderedDict(arguments)

    def trace(self, trace: Trace, parameter: types.Type | None) -> computation.ConcreteComputation:
        if parameter is None:
            if self.names:
                raise TypeError(f"{self._name} has parameters, but no types are given for them.")
            return self.name_after(trace(lambda: self._call({}), None, self._name))
        if len(self.names) == 1:
            traced = trace(
                lambda packed: self._call({self.names[0]: packed}), parameter, self._name
            )
            return self.name_after(traced)
        fields = self._named_fields(parameter)

        def call_unpacked(packed: Any) -> Any:
            # A traced value takes itself apart; anything else is in Python containers.
            is_traced = isinstance(packed, types.TypedObject)
            values = packed if is_traced else leaves.elements(packed, fields)
            return self._call(dict(zip(structure.name_list(fields), values, strict=True)))

        return self.name_after(trace(call_unpacked, fields, self._name))

    def _named_fields(self, parameter: types.Type) -> types.StructType:
        """The type as a struct with a field for each of the function's parameters."""
        if isinstance(parameter, types.StructType) and len(parameter) == len(self.names):
            pairs = zip(self.names, parameter.items(), strict=True)
            fields = [(name or own, field) for own, (name, field) in pairs]
            if sorted(name for name, _ in fields) == sorted(self.names):
                return types.StructWithPythonType(fields, collections.OrderedDict)
        raise type_checks.MismatchError(
            f"{self._name} takes ({', '.join(self.names)}), which the type "
            f"{types.brief(parameter)} does not fit. Give one type for each parameter."
        )

    def _call(self, arguments: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(self._signature, arguments)
        result = self._fn(*bound.args, **bound.kwargs)
        if result is None:
            raise ValueError(f"{self._name} returned None. Return `()` if there is no result.")
        return result
