"""Ways to wait in an event loop that leave nothing running behind the caller's back."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Turns:
    """Lets callers go one by one, in order of arrival. Unlike a lock, it may outlive its loop."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = asyncio.Lock()

    def next(self) -> asyncio.Lock:
        """For `async with`."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            self._loop, self._lock = loop, asyncio.Lock()
        return self._lock

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A loop cannot be copied, and the manager that holds this may be."""
        return Turns, ()


async def all_of(awaitables: Sequence[Awaitable[_Result]]) -> list[_Result]:
    """Runs them together. If one fails, the others end before its error is raised."""
    if len(awaitables) <= 1:
        return [await each for each in awaitables]
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


async def in_thread(function: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls it off the loop. A thread cannot be stopped, so a cancelled caller waits for it."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise
