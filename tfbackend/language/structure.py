"""`Struct`, a tuple whose elements may have names, and functions on nests of them."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

from tfbackend.language import containers

_T = TypeVar("_T")


class Struct(Generic[_T]):
    """An immutable sequence, built from (name or None, element) pairs.

    Elements are reached by position, by name, or as attributes.
    """

    def __init__(self, elements: Iterable[tuple[str | None, _T]]) -> None:
        pairs = tuple(elements)
        positions: dict[str, int] = {}
        for position, pair in enumerate(pairs):
            if not is_name_value_pair(pair):
                raise TypeError(f"A Struct is made of (name or None, value) pairs, not {pair!r}.")
            name = pair[0]
            if name is not None:
                if name in positions:
                    raise ValueError(f"Two elements of a structure are named {name!r}.")
                positions[name] = position
        self._names: tuple[str | None, ...] = tuple([pair[0] for pair in pairs])
        self._values: tuple[_T, ...] = tuple([pair[1] for pair in pairs])
        self._positions = positions

    @classmethod
    def named(cls, **elements: _T) -> Struct[_T]:
        return cls(elements.items())

    @classmethod
    def unnamed(cls, *elements: _T) -> Struct[_T]:
        return cls((None, element) for element in elements)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[_T]:
        return iter(self._values)

    def __dir__(self) -> list[str]:
        return list(self._positions)

    @overload
    def __getitem__(self, key: int | str) -> _T: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[_T, ...]: ...
    def __getitem__(self, key: int | str | slice) -> _T | tuple[_T, ...]:
        if isinstance(key, str):
            return Struct.__getattr__(self, key)
        if isinstance(key, slice):
            return self._values[key]
        if not 0 <= operator.index(key) < len(self):
            raise IndexError(f"Index {key} is out of range for a structure of {len(self)}.")
        return self._values[key]

    def __getattr__(self, name: str) -> _T:
        # Copying and unpickling ask for attributes before there is any state.
        positions = self.__dict__.get("_positions", {})
        if name not in positions:
            raise AttributeError(f"No field is named {name!r}. The fields are {list(positions)}.")
        return self._values[positions[name]]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Struct):
            return NotImplemented
        return self._names == other._names and self._values == other._values

    def __hash__(self) -> int:
        return hash((self._names, self._values))

    def __repr__(self) -> str:
        return f"Struct({to_elements(self)!r})"

    def __str__(self) -> str:
        parts = (f"{v}" if name is None else f"{name}={v}" for name, v in iter_elements(self))
        return f"<{','.join(parts)}>"

    def _asdict(self) -> collections.OrderedDict[str, _T]:
        return to_odict(self)


class NamedFields(collections.OrderedDict[Any, Any]):
    """A struct whose type has no container. Code written for TFF reads it by attribute or index."""

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The struct has no field {name!r}, only {list(self)}.")
        return self[name]


def is_name_value_pair(value: object) -> bool:
    return (
        isinstance(value, (tuple, list))
        and len(value) == 2
        and (value[0] is None or isinstance(value[0], str))
    )


def _is_struct(value: Any) -> bool:
    """In a TensorFlow computation, the other two stand for a struct that has no container."""
    return isinstance(value, Struct | NamedFields) or type(value) is tuple


def _checked(struct: Struct[_T]) -> Struct[_T]:
    if _is_struct(struct):
        return from_container(struct)
    raise TypeError(f"Expected a Struct, found a {type(struct).__name__}.")


def name_list(struct: Struct[Any]) -> list[str]:
    """The names of the elements that have one."""
    return list(_checked(struct)._positions)


def name_list_with_nones(struct: Struct[Any]) -> list[str | None]:
    """Each element's name, or None."""
    return list(_checked(struct)._names)


def name_to_index_map(structure: Struct[Any]) -> dict[str, int]:
    """The position of each named element."""
    return dict(_checked(structure)._positions)


def index_of(struct: Struct[Any], name: str) -> int | None:
    return struct._positions.get(name)


def has_field(structure: Struct[Any], field: str) -> bool:
    """Whether an element has that name."""
    return field in _checked(structure)._positions


def iter_elements(struct: Struct[_T]) -> Iterator[tuple[str | None, _T]]:
    """Iterates over (name or None, element) pairs."""
    struct = _checked(struct)
    return zip(struct._names, struct._values, strict=True)


def to_elements(struct: Struct[_T]) -> list[tuple[str | None, _T]]:
    """The (name or None, element) pairs."""
    return list(iter_elements(struct))


containers.register(Struct, to_elements, Struct)


def _converted(struct: Struct[Any], convert: Callable[[Any], Any] | None) -> list[tuple[Any, Any]]:
    return [
        (
            name,
            convert(element) if convert and isinstance(element, Struct | NamedFields) else element,
        )
        for name, element in iter_elements(struct)
    ]


def to_odict(struct: Struct[Any], recursive: bool = False) -> collections.OrderedDict[str, Any]:
    """An OrderedDict of the elements, all of which must be named."""
    if len(name_list(struct)) != len(struct):
        raise ValueError(f"Only a Struct whose elements all have names can be a dict: {struct}.")
    convert = (lambda inner: to_odict(inner, recursive=True)) if recursive else None
    return collections.OrderedDict(_converted(struct, convert))


def to_odict_or_tuple(struct: Struct[Any], recursive: bool = True) -> Any:
    """An OrderedDict if every element is named, a tuple if none is."""
    if 0 < len(name_list(struct)) < len(struct):
        raise ValueError(f"Only some elements have names, so this is no dict or tuple: {struct}.")
    return containers.build(None, _converted(struct, to_odict_or_tuple if recursive else None))


def from_container(value: Any, recursive: bool = False) -> Struct[Any]:
    """A `Struct` of the contents of a tuple, list, dict, named tuple, dataclass or attrs class."""
    if isinstance(value, Struct) and not recursive:
        return value
    contents = _contents(value)
    if contents is None:
        raise TypeError(f"A {type(value).__name__} is not a container, so it cannot be a Struct.")
    if not recursive:
        return Struct(contents)
    return Struct(
        (name, element if _contents(element) is None else from_container(element, recursive=True))
        for name, element in contents
    )


def _contents(value: Any) -> containers.Fields | None:
    return to_elements(value) if isinstance(value, Struct) else containers.fields(value)


def flatten(struct: Any) -> list[Any]:
    """The leaves, depth first. Python containers are opened too, a dict in key order."""
    leaves, pending = [], [struct]
    while pending:
        value = pending.pop()
        contents = _contents(value)
        if contents is None:
            leaves.append(value)
            continue
        if isinstance(value, Mapping) and not isinstance(value, NamedFields):
            contents = sorted(contents, key=operator.itemgetter(0))
        pending.extend(element for _, element in reversed(contents))
    return leaves


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """The nest of `Struct`s `structure`, with its leaves taken from `flat_sequence`."""
    if len(flat_sequence) != (count := len(flatten(structure))):
        raise ValueError(f"The structure has {count} leaves, but {len(flat_sequence)} were given.")
    leaves = iter(flat_sequence)

    def pack(node: Any) -> Any:
        if _is_struct(node):
            return Struct([(name, pack(element)) for name, element in iter_elements(node)])
        if containers.fields(node) is not None:
            raise TypeError(
                f"Cannot pack into a {type(node).__name__}. Convert the structure with "
                "`from_container(..., recursive=True)` first."
            )
        return next(leaves)

    return pack(structure)


def is_same_structure(a: Struct[Any], b: Struct[Any]) -> bool:
    """Whether two nests have the same names and nesting, whatever their leaves."""
    pending = [(_checked(a), _checked(b))]
    while pending:
        first, second = (_contents(value) for value in pending.pop())
        if first is None or second is None:
            if first is not second:
                return False
        elif [name for name, _ in first] != [name for name, _ in second]:
            return False
        else:
            pending.extend((x, y) for (_, x), (_, y) in zip(first, second, strict=True))
    return True


def map_structure(fn: Callable[..., Any], *structures: Any) -> Any:
    """Applies `fn` to the corresponding leaves of nests that have the same structure."""
    if not structures:
        raise ValueError("map_structure needs at least one structure.")
    first, *others = structures
    if all(_contents(value) is None for value in structures):
        return fn(*structures)
    for other in others:
        if not is_same_structure(first, other):
            raise TypeError(f"The structures differ: {first} and {other}.")
    columns = zip(*map(flatten, structures), strict=True)
    return pack_sequence_as(_checked(first), [fn(*column) for column in columns])


def update_struct(structure: Any, **kwargs: Any) -> Any:
    """A copy of a container with named fields, with some of them replaced."""
    contents = _contents(structure)
    if contents is None or type(structure) in (tuple, list):
        raise TypeError(f"A {type(structure).__name__} has no named fields to update.")
    names = [name for name, _ in contents]
    error = KeyError if isinstance(structure, (Struct, Mapping)) else TypeError
    for name in kwargs:
        if name not in names:
            raise error(f"No field is named {name!r}. The fields are {names}.")
    updated = [(name, kwargs.get(name, old) if name else old) for name, old in contents]
    return containers.build(Struct if isinstance(structure, Struct) else type(structure), updated)
