"""Decides whether, and when, a job that was lost is submitted again."""

from __future__ import annotations

import logging
import time

from tfbackend import errors

_LOGGER = logging.getLogger(__name__)

# Flink takes up to 50 seconds to give up on a silent TaskManager, and sends it work until then.
PAUSE_SECONDS = (1, 5, 15, 30, 60)


class Resubmissions:
    """Counts the jobs that were lost in a row."""

    def __init__(self) -> None:
        self._count = 0

    def reset(self) -> None:
        """Starts the count afresh, since the work has advanced."""
        self._count = 0

    def pause(self, loss: errors.TransientError) -> None:
        """Says what was lost, and waits. Raises `RunError` if it is time to give up."""
        limit = len(PAUSE_SECONDS)
        if self._count == limit:
            raise errors.RunError(f"{loss}\nThe job was tried {limit + 1} times.") from loss
        seconds = PAUSE_SECONDS[self._count]
        self._count += 1
        _LOGGER.warning(
            "%s Submitting the job again in %g s (%d of %d).", loss, seconds, self._count, limit
        )
        time.sleep(seconds)
