"""Work that goes on in the background, so that its caller can follow it or be interrupted."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

_STOP_SECONDS = 20


class Job:
    """Calls a function on a thread of its own, starting at once."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._ended = threading.Event()
        self._value: Any = None
        self._error: BaseException | None = None
        threading.Thread(target=self._run, args=[work], name="tfbackend-job", daemon=True).start()

    def wait(self, seconds: float | None = None) -> bool:
        """Waits for the end, or for `seconds`, and says whether the job has ended."""
        return self._ended.wait(seconds)

    def result(self) -> Any:
        """What the ended job returned, or its error."""
        if self._error is not None:
            raise self._error
        return self._value

    def stop(self) -> None:
        """Gives a job that has been told to stop a bounded time to do so."""
        self.wait(_STOP_SECONDS)

    def _run(self, work: Callable[[], Any]) -> None:
        try:
            self._value = work()
        except BaseException as error:
            self._fail(error)
        self._ended.set()

    def _fail(self, error: BaseException) -> None:
        if not self._ended.is_set():
            self._error = error
            self._ended.set()
