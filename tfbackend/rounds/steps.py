"""Rounds as a chain of steps, and the way to run such a chain in this process, with no Beam.

A step is a `Trip` to the clients, or a function at the server from one value to the next.
`transforms.Steps` runs the same chains on Beam.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

from tfbackend import errors
from tfbackend.rounds import round as rounds


@dataclasses.dataclass(frozen=True)
class Trip:
    """One stage of a round, from a `Server` to a `Server`."""

    round: rounds.Round
    stage: int


@dataclasses.dataclass(frozen=True)
class Save:
    """A step that stores its value and passes it on, unless an earlier attempt has stored one.

    Where nothing is attempted twice, the next steps need not wait for it.
    """

    function: Callable[[Any], Any]

    def __call__(self, value: Any) -> Any:
        return self.function(value)


Step = Trip | Callable[[Any], Any]


def of_round(this_round: rounds.Round) -> list[Step]:
    """The steps from the `Server` that `begin` returns to the round's `Result`."""
    stages = range(len(this_round.program.package.staged.stages))
    return [*(Trip(this_round, stage) for stage in stages), this_round.finish]


def run_inline(steps: Iterable[Step]) -> None:
    """Runs a chain from None. Each `Save` overlaps the steps up to the next."""
    value: Any = None
    saving: futures.Future[Any] | None = None
    with plain_errors(), futures.ThreadPoolExecutor(1) as saver:
        try:
            for step in steps:
                if isinstance(step, Trip):
                    waiting, tasks = step.round.scatter(step.stage, value)
                    partials = [step.round.fold(step.stage, task) for task in tasks]
                    value = step.round.gather(step.stage, waiting, partials)
                elif isinstance(step, Save):
                    if saving is not None:
                        saving.result()
                    saving = saver.submit(step, value)
                else:
                    value = step(value)
        finally:
            if saving is not None:
                saving.result()


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turns the failures that are no fault of this library into a `RunError` of a few lines."""
    try:
        yield
    except errors.ClientError as error:
        raise errors.RunError(
            f"{error}\nTo leave out clients that fail, pass --max_failed_fraction."
        ) from error
    except OSError as error:
        raise errors.RunError(describe_os_error(error)) from error


def describe_os_error(error: OSError) -> str:
    """A sentence about a failed read or write."""
    place = f": {error.filename}" if error.filename else ""
    advice = " Free some space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return f"{error.strerror or error}{place}.{advice}"
