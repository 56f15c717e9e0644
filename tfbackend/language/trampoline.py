"""Recursion that does not use Python's stack, so that no tree is too deep.

Write the recursive function as a generator, with `value = yield f(child)` for each recursive
call, and start it with `run(f(root))`.
"""

from collections.abc import Generator
from typing import Any, TypeVar

_Result = TypeVar("_Result")

Steps = Generator[Any, Any, _Result]


def run(root: Steps[_Result]) -> _Result:
    """Returns what `root` returns. An exception leaves at once: no caller's `try` sees it."""
    stack: list[Steps[Any]] = [root]
    value: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(value))
            value = None
        except StopIteration as finished:
            stack.pop()
            value = finished.value
    return value
