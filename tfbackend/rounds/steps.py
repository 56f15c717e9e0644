"""Rounds as a chain of steps, and a loop that runs such a chain in this process, with no Beam.

`transforms.Steps` runs the same chains on Beam.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import errno
from collections.abc import Iterable, Iterator
from concurrent import futures
from typing import Any

from tfbackend import errors
from tfbackend.rounds.messages import Attempt, Partial, Result, Server
from tfbackend.rounds.round import Round


@dataclasses.dataclass(frozen=True)
class StageStep:
    """One stage of a round: from a `Server`, through the clients, to a `Server`."""

    round: Round
    stage: int


class ServerStep(abc.ABC):
    """A step on one worker, from one message to the next."""

    @abc.abstractmethod
    def __call__(self, message: Any, /) -> Any: ...


class SaveStep(ServerStep):
    """A step that stores its message and passes it on, unless an earlier attempt has stored one.

    Where nothing is attempted twice, the next steps need not wait for it.
    """


Step = StageStep | ServerStep


@dataclasses.dataclass(frozen=True)
class Again(ServerStep):
    """Starts the stages again if a client failed in a later one, or else has them skipped."""

    round: Round

    def __call__(self, server: Server) -> Server:
        return self.round.again(server)


@dataclasses.dataclass(frozen=True)
class Finish(ServerStep):
    """Ends a round with the server's update."""

    round: Round

    def __call__(self, server: Server) -> Result:
        # A pipeline cannot loop. Further attempts are rare, so they run here, on one worker.
        while server.context.attempt is Attempt.VOID:
            server = self.round.again(server)
            for step in _stage_steps(self.round):
                server = _run_stage(self.round, step.stage, server)
        return self.round.finish(server)


def steps_of(this_round: Round) -> list[Step]:
    """The steps from the `Server` that `begin` returns to the round's `Result`."""
    stages = _stage_steps(this_round)
    second_attempt: list[Step] = [Again(this_round), *stages] if this_round.may_start_again else []
    return [*stages, *second_attempt, Finish(this_round)]


def _stage_steps(this_round: Round) -> list[StageStep]:
    count = len(this_round.program.package.staged.stages)
    return [StageStep(this_round, stage) for stage in range(count)]


def run_inline(steps: Iterable[Step]) -> None:
    """Runs a chain from None. Each `SaveStep` overlaps the steps up to the next."""
    value: Any = None
    saving: futures.Future[Any] | None = None
    with plain_errors(), futures.ThreadPoolExecutor(1) as saver:
        try:
            for step in steps:
                if isinstance(step, StageStep):
                    value = _run_stage(step.round, step.stage, value)
                elif isinstance(step, SaveStep):
                    if saving is not None and saving.result() is None:
                        raise errors.RunError("Another launch has committed a round meanwhile.")
                    saving = saver.submit(step, value)
                else:
                    value = step(value)
        finally:
            if saving is not None:
                saving.result()


def _run_stage(this_round: Round, stage: int, server: Server) -> Server:
    """Merges each task's result as it comes, so that memory does not grow with their number."""
    pending, tasks = this_round.scatter(stage, server)
    partials: list[Partial] = []
    for task in tasks:
        partials.append(this_round.fold(stage, task))
        partials = [this_round.merge(stage, partials)]
    return this_round.gather(stage, pending, partials)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turns the failures that are no fault of this library into a `RunError` of a few lines."""
    try:
        yield
    except errors.ClientError as error:
        raise errors.RunError(
            f"{error}\nTo leave out clients that fail, pass --max_failed_fraction."
        ) from error
    except ConnectionError as error:
        raise errors.TransientError(describe_os_error(error)) from error
    except OSError as error:
        raise errors.RunError(describe_os_error(error)) from error


def describe_os_error(error: OSError) -> str:
    """A sentence about a failed read or write."""
    place = f": {error.filename}" if error.filename else ""
    advice = " Free some space." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return f"{error.strerror or error}{place}.{advice}"
