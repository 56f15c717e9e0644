"""Release managers that decide when a value is passed on, and to which others."""

import datetime
import time
from collections.abc import Sequence
from typing import TypeVar

from tfbackend.program import arguments, waiting
from tfbackend.program.release import ReleaseManager, check_manager

_Value = TypeVar("_Value")
_Key = TypeVar("_Key")


class GroupingReleaseManager(ReleaseManager[_Value, _Key]):
    """Releases each value to all of `release_managers`, even if one of them fails."""

    def __init__(self, release_managers: Sequence[ReleaseManager[_Value, _Key]]) -> None:
        if not isinstance(release_managers, Sequence):
            raise TypeError(f"release_managers must be a list; got {release_managers!r:.80}.")
        if not release_managers:
            raise ValueError("release_managers is empty, so nothing would be released.")
        for position, manager in enumerate(release_managers):
            check_manager(manager, f"release_managers[{position}]")
        self._managers = tuple(release_managers)

    async def release(self, value: _Value, key: _Key) -> None:
        await waiting.all_of([manager.release(value, key=key) for manager in self._managers])


class PeriodicReleaseManager(ReleaseManager[_Value, _Key]):
    """Passes on a value now and then, and drops the others.

    Args:
      release_manager: Where the values go.
      periodicity: With 3, the third value is passed on, the sixth, and so on. With a length of
        time, the first that comes so long after the last one, or after this manager was made.
    """

    def __init__(
        self, release_manager: ReleaseManager[_Value, _Key], periodicity: int | datetime.timedelta
    ) -> None:
        check_manager(release_manager, "release_manager")
        self._manager = release_manager
        self._period = arguments.period(periodicity, "periodicity")
        self._calls, self._last_time = 0, time.monotonic()

    async def release(self, value: _Value, key: _Key) -> None:
        self._calls += 1
        now = time.monotonic()
        if isinstance(self._period, int):
            is_due = self._calls % self._period == 0
        else:
            is_due = now - self._last_time >= self._period.total_seconds()
        if is_due:
            self._last_time = now
            await self._manager.release(value, key=key)


class DelayedReleaseManager(ReleaseManager[_Value, _Key]):
    """Drops the first `delay - 1` values, and passes on all later ones to `release_manager`."""

    def __init__(self, release_manager: ReleaseManager[_Value, _Key], delay: int) -> None:
        check_manager(release_manager, "release_manager")
        self._manager = release_manager
        self._to_drop = arguments.count(delay, "delay") - 1

    async def release(self, value: _Value, key: _Key) -> None:
        if self._to_drop:
            self._to_drop -= 1
        else:
            await self._manager.release(value, key=key)
