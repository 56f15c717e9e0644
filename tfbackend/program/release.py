"""Release managers: where a program sends what it wants seen, such as each round's metrics."""

import abc
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from absl import logging

_Value = TypeVar("_Value")
_Key = TypeVar("_Key")


class ReleaseManager(abc.ABC, Generic[_Value, _Key]):
    """Takes values out of a program."""

    @abc.abstractmethod
    async def release(self, value: _Value, key: _Key) -> None:
        """Releases `value` under `key`, which is usually the number of a round."""


class MemoryReleaseManager(ReleaseManager[Any, Hashable]):
    """Keeps released values in memory."""

    def __init__(self) -> None:
        self._released: OrderedDict[Hashable, Any] = OrderedDict()

    async def release(self, value: Any, key: Hashable) -> None:
        self._released[key] = value

    def values(self) -> OrderedDict[Hashable, Any]:
        """Returns the latest value of each key, with the keys in order of first release."""
        return OrderedDict(self._released)

    def remove_all(self) -> None:
        """Forgets every value."""
        self._released.clear()


class LoggingReleaseManager(ReleaseManager[Any, Any]):
    """Writes released values to absl's log, at level INFO."""

    async def release(self, value: Any, key: Any = None) -> None:
        logging.info("Released%s: %s", "" if key is None else f" for key {key}", value)
