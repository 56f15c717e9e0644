"""A release manager that passes on only some leaves of each value."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tfbackend.language import containers
from tfbackend.program.release import ReleaseManager, check_manager

_Value = TypeVar("_Value")
_Key = TypeVar("_Key")
_Path = tuple[str | int, ...]
_DROPPED = object()


class NotFilterableError(Exception):
    """A filter keeps some fields of a named tuple or an attrs class, and drops others."""


class FilteringReleaseManager(ReleaseManager[_Value, _Key]):
    """Releases the leaves that a filter keeps. The references among the others are never read.

    Mappings, lists, tuples and attrs classes are entered, and anything else is a leaf. A container
    with nothing left is dropped too. If that is the whole value, nothing is released.

    Args:
      release_manager: Where the filtered values go.
      filter_fn: Says whether to keep a leaf, from the tuple of keys and positions that lead to it.
    """

    def __init__(
        self, release_manager: ReleaseManager[_Value, _Key], filter_fn: Callable[[_Path], bool]
    ) -> None:
        check_manager(release_manager, "release_manager")
        if not callable(filter_fn):
            raise TypeError(f"filter_fn must be a function of a path; got {filter_fn!r:.80}.")
        self._manager, self._keeps = release_manager, filter_fn

    async def release(self, value: _Value, key: _Key) -> None:
        if (filtered := self._filtered(value, ())) is not _DROPPED:
            await self._manager.release(filtered, key=key)

    def _filtered(self, value: Any, path: _Path) -> Any:
        fields = _fields(value)
        if fields is None:
            return value if self._keeps(path) else _DROPPED
        results = [(name, self._filtered(element, (*path, name))) for name, element in fields]
        kept = {name: result for name, result in results if result is not _DROPPED}
        if not kept:
            return _DROPPED
        if not (hasattr(value, "_fields") or _is_attrs(value)):
            return containers.build(type(value), list(kept.items()))
        # A field with no leaves has lost nothing, like the `()` in a learning process's state.
        if lost := [name for name, part in fields if name not in kept and _has_leaves(part)]:
            raise NotFilterableError(
                f"The filter drops {lost} from the {type(value).__name__} at {path}, which "
                "needs all its fields. Keep all or none, or release it as a dict."
            )
        whole = [(name, kept.get(name, part)) for name, part in fields]
        return containers.build(type(value), whole)


def _fields(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return list(containers.fields(value) or ()) if _is_attrs(value) else None


def _is_attrs(value: Any) -> bool:
    return hasattr(type(value), "__attrs_attrs__")


def _has_leaves(value: Any) -> bool:
    fields = _fields(value)
    return fields is None or any(_has_leaves(part) for _, part in fields)
