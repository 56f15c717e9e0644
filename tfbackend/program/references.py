"""References to values that a platform may still be computing, and how to get the values."""

import abc
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tfbackend.language import containers, types
from tfbackend.program import waiting
from tfbackend.program.named_leaves import fields_of

_Array: TypeAlias = bool | int | float | complex | str | bytes | np.generic | np.ndarray
MaterializableTypeSignature: TypeAlias = types.TensorType | types.SequenceType
MaterializedValue: TypeAlias = _Array | Iterable[_Array]


class MaterializableValueReference(types.TypedObject):
    """Stands for a tensor or a sequence that is at the server, or has no placement."""

    @property
    @abc.abstractmethod
    def type_signature(self) -> MaterializableTypeSignature:
        """The type of the value."""

    @abc.abstractmethod
    async def get_value(self) -> MaterializedValue:
        """Waits for the value, and returns it."""


MaterializableValue: TypeAlias = MaterializedValue | MaterializableValueReference
MaterializedStructure: TypeAlias = MaterializedValue | Sequence[Any] | Mapping[str, Any]
MaterializableStructure: TypeAlias = MaterializableValue | Sequence[Any] | Mapping[str, Any]
ReleasableValue: TypeAlias = object | MaterializableValue
ProgramStateValue: TypeAlias = object | MaterializableValue
ReleasableStructure = TypeVar("ReleasableStructure")
ProgramStateStructure = TypeVar("ProgramStateStructure")


async def materialize_value(value: Any) -> Any:
    """Returns the structure with its value in place of each reference, at any depth."""
    references: list[MaterializableValueReference] = []
    build = _builder(value, references)
    values = await waiting.all_of([reference.get_value() for reference in references])
    return build(values)


def _builder(
    value: Any, references: list[MaterializableValueReference]
) -> Callable[[list[Any]], Any]:
    """Adds the value's references to the list. The result makes the value from their values."""
    first = len(references)
    if isinstance(value, MaterializableValueReference):
        references.append(value)
        return operator.itemgetter(first)
    fields = fields_of(value)
    parts = [(name, _builder(element, references)) for name, element in fields or ()]
    # The caller may go on to change a list or a dict. Any other class may be hard to build.
    if len(references) == first and type(value) not in (list, dict, OrderedDict):
        return lambda values: value
    cls = type(value)
    return lambda values: containers.build(cls, [(name, part(values)) for name, part in parts])
