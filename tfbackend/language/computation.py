"""Computations: trees that are called like Python functions."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfbackend.language import (
    blocks,
    context_stack,
    serialization,
    structure,
    type_checks,
    types,
    user_code,
)
from tfbackend.protos import computation_pb2


class Computation(types.TypedObject):
    """A typed function. The current context decides whether a call runs it or traces it."""

    autograph_info__ = None  # Keeps AutoGraph from rewriting a call inside a `tf.function`.

    @property
    @abc.abstractmethod
    def type_signature(self) -> types.FunctionType:
        """The function's type."""

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls it. Several arguments, or keywords, fill in a parameter that is a struct."""


class ConcreteComputation(Computation):
    """A computation with one type.

    Give either `building_block` or `computation_proto`. `annotated_type` is the same type with
    Python containers, and `context_stack` defaults to the process's own.
    """

    def __init__(
        self,
        *,
        computation_proto: computation_pb2.Computation | None = None,
        context_stack: context_stack.ContextStack | None = None,
        annotated_type: types.FunctionType | None = None,
        building_block: blocks.Node | None = None,
    ) -> None:
        if computation_proto is not None:
            building_block = serialization.from_proto(computation_proto, closed=True)
        self._block = blocks.check(building_block)
        type_signature = self._block.type_signature if annotated_type is None else annotated_type
        if not isinstance(type_signature, types.FunctionType):
            raise TypeError(f"A computation is a function, not {types.brief(type_signature)}.")
        type_checks.check_assignable(type_signature, self._block.type_signature, "The computation")
        self._type = type_signature
        self._stack = context_stack

    @classmethod
    def from_building_block(cls, building_block: blocks.Node) -> ConcreteComputation:
        """The computation of a tree whose type is a function's."""
        return cls(building_block=building_block)

    @classmethod
    def with_type(
        cls, value: ConcreteComputation, type_spec: types.FunctionType
    ) -> ConcreteComputation:
        """The same computation with other Python containers."""
        return cls(building_block=value.to_building_block(), annotated_type=type_spec)

    @classmethod
    def get_proto(cls, value: ConcreteComputation) -> computation_pb2.Computation:
        """The computation as a `Computation` message."""
        return serialization.to_proto(value.to_building_block())

    def to_building_block(self) -> blocks.Node:
        """The computation's tree."""
        return self._block

    def to_compiled_building_block(self) -> blocks.Node:
        """The same. Only a TensorFlow computation's tree is a `CompiledComputation` here."""
        return self._block

    @property
    def type_signature(self) -> types.FunctionType:
        return self._type

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            argument = pack_arguments(self._type.parameter, args, kwargs)
            return (self._stack or context_stack.context_stack).current.invoke(self, argument)
        except type_checks.MismatchError as error:
            user_code.blame(error)
            raise

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConcreteComputation):
            return NotImplemented
        return self._type is other._type and self._block == other._block

    def __hash__(self) -> int:
        return hash(self._block)

    def __repr__(self) -> str:
        return f"<ConcreteComputation {types.brief(self._type)}>"


class PolymorphicComputation:
    """A Python function that is traced anew for each type of argument that it is called with.

    `trace` takes the parameter's type. `pack` turns a call's arguments into one value, and
    `infer_type` gives the type of that.
    """

    autograph_info__ = Computation.autograph_info__

    def __init__(
        self,
        trace: Callable[[types.Type], ConcreteComputation],
        pack: Callable[[Sequence[Any], Mapping[str, Any]], Any],
        infer_type: Callable[[Any], types.Type],
    ) -> None:
        self._trace, self._pack, self._infer_type = trace, pack, infer_type
        self._traced: dict[types.Type, ConcreteComputation] = {}

    def fn_for_argument_type(self, arg_type: Any) -> ConcreteComputation:
        """The computation for that type of parameter."""
        arg_type = types.to_type(arg_type)
        if arg_type not in self._traced:
            self._traced[arg_type] = self._trace(arg_type)
        return self._traced[arg_type]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            argument = self._pack(args, kwargs)
            return self.fn_for_argument_type(self._infer_type(argument))(argument)
        except type_checks.MismatchError as error:
            user_code.blame(error)
            raise


def check_concrete(value: object, name: str) -> ConcreteComputation:
    """Returns the argument called `name`, which must be a computation that has a tree."""
    if not isinstance(value, ConcreteComputation):
        raise _not_a_computation(value, name)
    return value


def function_type(value: object, name: str) -> types.FunctionType:
    """The type of the argument called `name`, which must be a computation."""
    if not isinstance(value, Computation):
        raise _not_a_computation(value, name)
    return value.type_signature


def _not_a_computation(value: object, name: str) -> TypeError:
    return type_checks.MismatchError(
        f"{name} must be a computation with declared types, not a {type(value).__name__}. "
        "Declare them as in tff.tensorflow.computation(fn, parameter_type)."
    )


def pack_arguments(
    parameter: types.Type | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The one value, or None, that a call's arguments make for a parameter of that type."""
    count = len(args) + len(kwargs)
    if parameter is None and not count:
        return None
    if parameter is not None and len(args) == count == 1 and args[0] is not None:
        return args[0]
    if not isinstance(parameter, types.StructType):
        given = "None" if count == len(args) == 1 and args[0] is None else f"{count} arguments"
        keywords = f", with the keywords {list(kwargs)}" if kwargs else ""
        raise type_checks.MismatchError(
            f"The computation takes {types.brief(parameter)}, but was given {given}{keywords}."
        )
    names = structure.name_list_with_nones(parameter)
    if count != len(names) or set(kwargs) != set(names[len(args) :]):
        repeated = [name for name in names[: len(args)] if name in kwargs]
        problem = type_checks.describe_fields(parameter, [*names[: len(args)], *kwargs])
        if repeated or len(args) > len(names):
            problem = f"{repeated[0]!r} is given twice" if repeated else f"{count} are too many"
        raise type_checks.MismatchError(
            f"The arguments do not fit {types.brief(parameter)}: {problem}."
        )
    values = [*args, *(kwargs[name] for name in names[len(args) :] if name)]
    return structure.Struct(zip(names, values, strict=True))


def deserialize_computation(computation_proto: computation_pb2.Computation) -> ConcreteComputation:
    """The computation in a `Computation` message. Raises ValueError if the message is invalid."""
    if not isinstance(computation_proto, computation_pb2.Computation):
        raise TypeError(
            f"Expected a Computation message, found a {type(computation_proto).__name__}."
        )
    if computation_proto.WhichOneof("computation") is None:
        raise ValueError("The serialized computation is empty, cut short, or of an unknown kind.")
    return ConcreteComputation(computation_proto=computation_proto)
