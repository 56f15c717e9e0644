"""Taking Python's containers apart and putting them together again."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Fields = Sequence[tuple[str | None, Any]]
"""A container's contents, in order: (name or None, element) pairs."""

_Converters = tuple[Callable[[Any], Fields], Callable[[Fields], Any]]
_registered: dict[type, _Converters] = {}


def register(
    cls: type, to_fields: Callable[[Any], Fields], from_fields: Callable[[Fields], Any]
) -> None:
    """Makes `cls` a container, given how to get its `Fields` and how to build it from them."""
    _registered[cls] = (to_fields, from_fields)


def fields(value: object) -> Fields | None:
    """The contents of a container, or None if `value` is not one."""
    cls = type(value)
    if cls in _registered:
        return _registered[cls][0](value)
    if isinstance(value, (tuple, list)):
        return list(zip(getattr(value, "_fields", [None] * len(value)), value, strict=True))
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"The keys of a structure must be strings, but one is {key!r}.")
        return list(value.items())
    names = _record_names(cls)
    return None if names is None else [(name, getattr(value, name)) for name in names]


def build(cls: type | None, contents: Fields) -> Any:
    """A `cls` of these contents. Without a class: an OrderedDict if all are named, else a tuple."""
    if cls is None:
        named = contents and all(name is not None for name, _ in contents)
        cls = collections.OrderedDict if named else tuple
    if cls in _registered:
        return _registered[cls][1](contents)
    if issubclass(cls, Mapping):
        # A defaultdict's first argument is its factory.
        factory = (None,) if issubclass(cls, collections.defaultdict) else ()
        return cls(*factory, dict(contents))  # type: ignore[call-arg]
    elements = [element for _, element in contents]
    if issubclass(cls, (tuple, list)):
        return cls(*elements) if hasattr(cls, "_fields") else cls(elements)
    names = _record_names(cls)
    if names is None:
        raise TypeError(
            f"{cls.__name__} cannot hold a structure. Use a tuple, list, dict, named tuple, "
            "dataclass or attrs class."
        )
    # The class has the last word on order, so a name beats a position.
    named_elements = zip(names, contents, strict=True)
    return _build_record(cls, {name or own: element for own, (name, element) in named_elements})


def _record_names(cls: type) -> list[str] | None:
    if hasattr(cls, "__attrs_attrs__"):
        return [attribute.name for attribute in cls.__attrs_attrs__]
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return None


def _build_record(cls: Any, values: dict[str, Any]) -> Any:
    declared = getattr(cls, "__attrs_attrs__", None) or (
        dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    )
    record = cls(
        **{getattr(f, "alias", None) or f.name: values[f.name] for f in declared if f.init}
    )
    for field in declared:
        if not field.init:
            object.__setattr__(record, field.name, values[field.name])
    return record
