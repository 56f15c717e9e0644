"""What the steps of a round pass to each other. On Beam, these are the elements."""

from __future__ import annotations

import dataclasses
import enum

from tfbackend import errors
from tfbackend.rounds.client_state.cohort_state import CohortState
from tfbackend.rounds.slices import ClientSlice
from tfbackend.rounds.spill import Spillable
from tfbackend.rounds.values import Leaves
from tfbackend.runtime import keys


@dataclasses.dataclass(frozen=True)
class Counters:
    """How many clients were handled, how many failed, and why."""

    clients: int = 0
    rows: int = 0
    failed: int = 0
    failures: tuple[errors.ClientError, ...] = ()

    def __add__(self, other: Counters) -> Counters:
        return Counters(
            self.clients + other.clients,
            self.rows + other.rows,
            self.failed + other.failed,
            self.failures + other.failures,
        )

    def naming(self, limit: int | None) -> Counters:
        """The same counts, with only the first `limit` failures; for None, with all."""
        return dataclasses.replace(self, failures=self.failures[:limit])


class Attempt(enum.Enum):
    """Where a round stands in going through its stages. Unless it is running, it skips them."""

    RUNNING = enum.auto()
    VOID = enum.auto()  # A client has failed after an earlier stage had counted it.
    COMPLETE = enum.auto()


@dataclasses.dataclass(frozen=True)
class RoundContext:
    """What goes with the server from a round's beginning to its end.

    Attributes:
        key: Keys the clients' random work.
        secret: Keys the server's, and so the privacy noise: every attempt draws the same.
        started: The time at which the round began.
        counters: The cohort's size, and the failures so far.
        client_state: The clients' state, if the program has any; in a `Result`, the new one.
        start: The server's leaves, if the round may have to start again.
        attempt: Where the round stands.
        trained: In an evaluation, the result of the round whose model it evaluates.
    """

    key: bytes
    secret: bytes = dataclasses.field(repr=False)
    started: float
    counters: Counters
    client_state: CohortState | None = None
    start: Spillable | None = None
    attempt: Attempt = Attempt.RUNNING
    trained: PendingResult | None = None

    def server_key(self, graph: str) -> bytes:
        """The key of one of the server's graphs."""
        return keys.derived(self.secret, graph)


@dataclasses.dataclass(frozen=True)
class Server:
    """The server between two stages, with the clients that are still in the round.

    After the last stage, `written` says where the clients' new state lies.
    """

    context: RoundContext
    kept: Leaves
    reported: Leaves
    clients: list[ClientSlice]
    written: tuple[Spillable, ...] = ()


@dataclasses.dataclass(frozen=True)
class PendingServer:
    """The server while its clients work. In a stage that is skipped, it holds all of a `Server`."""

    context: RoundContext
    kept: Spillable
    message: Spillable
    clients: tuple[ClientSlice, ...] = ()
    written: tuple[Spillable, ...] = ()


@dataclasses.dataclass(frozen=True)
class Task:
    """Clients for one worker.

    Results are merged in order of `place`: the task's slot, which is its key in Beam's shuffle, and
    then its first client's id, which orders the tasks that are made from a `PCollection`.
    """

    place: tuple[int, str]
    key: bytes
    message: Spillable
    clients: list[ClientSlice]
    client_state: CohortState | None = None


@dataclasses.dataclass(frozen=True)
class Partial:
    """The result of some consecutive tasks, with their clients as the next stage needs them."""

    place: tuple[int, str]
    accumulator: Spillable
    counters: Counters
    clients: list[ClientSlice]
    written: tuple[Spillable, ...] = ()


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished round, and the evaluation of its model if there was one."""

    state: Leaves
    output: Leaves
    context: RoundContext
    seconds: float
    evaluation: Result | None = None


@dataclasses.dataclass(frozen=True)
class PendingResult:
    """A `Result` while its model is evaluated. It is small enough to go with the server."""

    state: Spillable
    output: Spillable
    context: RoundContext
    seconds: float
