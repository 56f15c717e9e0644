"""Runs coroutines from synchronous code, without touching the caller's event loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

_Result = TypeVar("_Result")


@contextlib.contextmanager
def private_loop() -> Iterator[Callable[[Coroutine[Any, Any, Any]], Any]]:
    """Gives a function that runs a coroutine to its end. All its calls share one loop."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    if not _is_inside_a_loop():
        with runner:
            yield runner.run
        return
    # A thread can run only one loop at a time.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            yield lambda coroutine: thread.submit(runner.run, coroutine).result()
        finally:
            thread.submit(runner.close).result()


def run_to_completion(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """Runs one coroutine on a loop of its own, whether or not the caller has one."""
    with private_loop() as wait_for:
        return wait_for(coroutine)


def _is_inside_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
