"""How many tasks and threads share a round's clients."""

from __future__ import annotations

import dataclasses

from tfbackend.runtime import cores


@dataclasses.dataclass(frozen=True)
class Parallelism:
    """How a round's clients are spread.

    Attributes:
        tasks: The most tasks that a stage is cut into.
        threads: How many threads share a task.
        is_inline: Whether messages stay in this process, so that their size does not matter.
    """

    tasks: int
    threads: int = 1
    is_inline: bool = False

    @classmethod
    def inline(cls, shards: int | None) -> Parallelism:
        """For a run with no Beam, in which each task has every core."""
        return cls(shards or 1, cores.core_count(), is_inline=True)
