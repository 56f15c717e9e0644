"""Walks over Python structures whose leaves need not be tensors."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfbackend.language import containers

Path = tuple[str, ...]
"""The names, or positions where there are none, that lead to a leaf."""


def named_leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields each leaf with its path."""
    fields = fields_of(value)
    if fields is None:
        yield path, value
        return
    for position, (name, element) in enumerate(fields):
        yield from named_leaves(element, _extended(path, name, position))


def replace_leaves(value: Any, replace: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Returns a structure in the same containers, with `replace(path, leaf)` for each leaf."""
    fields = fields_of(value)
    if fields is None:
        return replace(path, value)
    replaced = [
        (name, replace_leaves(element, replace, _extended(path, name, position)))
        for position, (name, element) in enumerate(fields)
    ]
    return containers.build(type(value), replaced)


def is_serializable(value: Any) -> bool:
    """Whether an object saves itself, by `to_bytes()` and a class method `from_bytes(data)`."""
    has_both = hasattr(value, "to_bytes") and hasattr(value, "from_bytes")
    return has_both and not isinstance(value, int)


def fields_of(value: Any) -> containers.Fields | None:
    """The contents of a container, or None for a leaf."""
    if is_serializable(value):
        return None
    # Unlike a value of the language, a mapping here may have keys that are not strings.
    return list(value.items()) if isinstance(value, Mapping) else containers.fields(value)


def _extended(path: Path, name: object, position: int) -> Path:
    return (*path, str(position if name is None else name))
