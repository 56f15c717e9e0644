"""Release managers: where a program sends what it wants seen, such as each round's metrics."""

import abc
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from absl import logging

from tfbackend.program.references import materialize_value

_Value = TypeVar("_Value")
_Key = TypeVar("_Key")


class ReleaseManager(abc.ABC, Generic[_Value, _Key]):
    """Takes values out of a program."""

    @abc.abstractmethod
    async def release(self, value: _Value, key: _Key) -> None:
        """Releases `value` under `key`, which is usually the number of a round.

        The value may hold references. `materialize_value` waits for them.
        """


class MemoryReleaseManager(ReleaseManager[Any, Hashable]):
    """Keeps released values in memory."""

    def __init__(self) -> None:
        self._released: OrderedDict[Hashable, Any] = OrderedDict()

    async def release(self, value: Any, key: Hashable) -> None:
        self._released[key] = await materialize_value(value)

    def values(self) -> OrderedDict[Hashable, Any]:
        """Returns the latest value of each key, with the keys in order of first release."""
        return OrderedDict(self._released)

    def remove_all(self) -> None:
        """Forgets every value."""
        self._released.clear()


class LoggingReleaseManager(ReleaseManager[Any, Any]):
    """Writes released values to absl's log, at level INFO."""

    async def release(self, value: Any, key: Any = None) -> None:
        value = await materialize_value(value)
        logging.info("Released%s: %s", "" if key is None else f" for key {key}", value)


def check_manager(manager: object, name: str) -> None:
    """Raises TypeError unless the argument called `name` can release values."""
    if isinstance(manager, type) or not callable(getattr(manager, "release", None)):
        hint = " Join several in a GroupingReleaseManager." * isinstance(manager, list | tuple)
        raise TypeError(f"{name} must be a ReleaseManager; got {manager!r:.80}.{hint}")
