"""The saved list of the evaluations that have begun and not finished."""

from typing import Any

import numpy as np

from tfbackend.program import waiting
from tfbackend.program.state import ProgramStateManager


class PendingEvaluations:
    """When each began, by the round that it evaluates. Every change is saved as a new version."""

    def __init__(self, state_manager: ProgramStateManager[Any]) -> None:
        self._state_manager = state_manager
        self._turns = waiting.Turns()

    async def read(self) -> dict[int, int]:
        """The start of each, in seconds since the epoch."""
        async with self._turns.next():
            return (await self._latest())[0]

    async def add(self, train_round: int, start: int) -> None:
        async with self._turns.next():
            starts, version = await self._latest()
            await self._state_manager.save(_as_arrays(starts | {train_round: start}), version + 1)

    async def discard(self, train_round: int) -> bool:
        """Returns whether it was in the list."""
        async with self._turns.next():
            starts, version = await self._latest()
            if starts.pop(train_round, None) is None:
                return False
            await self._state_manager.save(_as_arrays(starts), version + 1)
            return True

    async def _latest(self) -> tuple[dict[int, int], int]:
        """Read anew each time: a caller that was cancelled may or may not have saved."""
        saved, version = await self._state_manager.load_latest(_as_arrays({}))
        rounds, starts = ((), ()) if saved is None else saved
        return dict(zip(map(int, rounds), map(int, starts), strict=True)), version


def _as_arrays(starts: dict[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """An array may change its length between versions, which a list may not."""
    return np.array(list(starts), np.int64), np.array(list(starts.values()), np.int64)
