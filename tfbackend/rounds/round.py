"""One round, as functions from message to message. No Beam is needed to call them.

    begin -> [ scatter -> fold (each task) -> merge (a tree) -> gather ] for each stage -> finish

`scatter` and `gather` run at the server, on one worker. Each function may run twice on one input.
"""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfbackend import errors, storage
from tfbackend.rounds import cohorts, npz, slices, spill, worker_cache
from tfbackend.rounds.spill import Parcel
from tfbackend.rounds.worker_cache import Leaves
from tfbackend.runtime import cores, keys

_MAX_FAILURES_SHOWN = 5
# What the clients of one thread may carry in memory, when no element has to hold it.
_CARRIED_BYTES_IN_PROCESS = 128 << 20


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a round's clients are spread.

    Attributes:
        tasks: The most tasks that a stage is cut into.
        threads: How many threads share a task.
        is_inline: Whether messages stay in this process, so that their size does not matter.
    """

    tasks: int
    threads: int = 1
    is_inline: bool = False


@dataclasses.dataclass(frozen=True)
class Tally:
    """How many clients were handled, how many failed, and the first few failures."""

    clients: int = 0
    rows: int = 0
    failed: int = 0
    failures: tuple[errors.ClientError, ...] = ()

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.clients + other.clients,
            self.rows + other.rows,
            self.failed + other.failed,
            (self.failures + other.failures)[:_MAX_FAILURES_SHOWN],
        )


@dataclasses.dataclass(frozen=True)
class Header:
    """What goes with the server from a round's beginning to its end.

    Attributes:
        key: Keys the clients' random work.
        started: The time at which the round began.
        tally: The cohort's size, and the failures so far.
        baggage: Whatever the caller of `begin` wants back from `finish`.
    """

    key: bytes
    started: float
    tally: Tally
    baggage: Any


@dataclasses.dataclass(frozen=True)
class Server:
    """The server between two stages, with the clients that are still in the round."""

    header: Header
    kept: Leaves
    reported: Leaves
    clients: list[slices.Piece]


@dataclasses.dataclass(frozen=True)
class Waiting:
    """The server while its clients work."""

    header: Header
    kept: Parcel
    message: Parcel


@dataclasses.dataclass(frozen=True)
class Task:
    """Clients for one worker. Results are merged in order of `place`, which starts with a slot."""

    place: tuple[int, str]
    key: bytes
    message: Parcel
    clients: list[slices.Piece]


@dataclasses.dataclass(frozen=True)
class Partial:
    """The result of some consecutive tasks, with their clients as the next stage needs them."""

    place: tuple[int, str]
    accumulator: Parcel
    tally: Tally
    clients: list[slices.Piece]


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished round."""

    state: Leaves
    output: Leaves
    header: Header
    seconds: float


@dataclasses.dataclass(frozen=True)
class Round:
    """All that workers need to know about one round. It is small, whatever the model and data.

    Attributes:
        number: Counts from 1.
        program: What to run.
        clients: The store, or None if tasks come from elsewhere.
        sampling: How the cohort is drawn. Its seed also keys the clients' random work.
        layout: How the clients are spread.
        scratch: A folder for values too large for an element.
        max_failed_fraction: How much of the cohort may fail.
        permit: A file that must exist for the round to go on.
    """

    number: int
    program: worker_cache.Program
    clients: worker_cache.StoredClients | None
    sampling: cohorts.Sampling
    layout: Layout
    scratch: str
    max_failed_fraction: float = 0.0
    permit: str | None = None

    def begin(self, state: Leaves, baggage: Any = None) -> Server:
        """Draws the cohort and the round's key, once for every attempt at the tasks."""
        self.check_permit()
        started, size, clients = time.time(), 0, []
        if self.clients is not None:
            reader = self.clients.reader(self.program)
            cohort = self.sampling.cohort(len(reader.store), self.number)
            size = len(cohort)
            clients = slices.of_store(reader, cohort, self.layout.tasks * self.layout.threads)
        key = keys.round_key(self.sampling.seed, self.number)
        return Server(Header(key, started, Tally(size), baggage), state, [], clients)

    def scatter(self, stage: int, server: Server) -> tuple[Waiting, list[Task]]:
        """Runs the server's work before a stage, and makes the stage's tasks."""
        kept, message = self.program.runner.prepare(stage, server.kept, server.reported)
        waiting = Waiting(server.header, self.wrap(kept), self.wrap(message))
        shares = slices.deal(server.clients, self.layout.tasks)
        return waiting, [
            Task((slot, ""), server.header.key, waiting.message, share)
            for slot, share in enumerate(shares)
        ]

    def fold(self, stage: int, task: Task) -> Partial:
        """Runs and accumulates the work of a task's clients."""
        # A user's own aggregate may be careless, and must not depend on the number of cores.
        is_custom = self.program.package.staged.stages[stage].has_custom_aggregate
        shares = slices.deal(task.clients, 1 if is_custom else self.layout.threads)
        fold = functools.partial(self._fold_share, stage, task, task.message.open())
        folds = [functools.partial(fold, share) for share in shares]
        return self.merge(stage, cores.in_parallel(folds))

    def merge(self, stage: int, partials: Iterable[Partial]) -> Partial:
        """Joins results in the order of their tasks, whatever the order in which they came."""
        ordered = sorted(partials, key=lambda partial: partial.place)
        return Partial(
            ordered[0].place,
            self.wrap(self._merged(stage, ordered)),
            sum((partial.tally for partial in ordered), Tally()),
            [piece for partial in ordered for piece in partial.clients],
        )

    def gather(self, stage: int, waiting: Waiting, partials: Iterable[Partial]) -> Server:
        """Ends a stage with the last merge and the report."""
        ordered = sorted(partials, key=lambda partial: partial.place)
        handled = sum((partial.tally for partial in ordered), Tally())
        # Later stages meet the same clients again, and add only their failures.
        earlier = waiting.header.tally
        tally = earlier + Tally(0, 0, handled.failed, handled.failures) if stage else handled
        self._check_failures(tally)
        runner = self.program.runner
        total = (
            self._merged(stage, ordered) if ordered else runner.zero(stage, waiting.message.open())
        )
        return Server(
            dataclasses.replace(waiting.header, tally=tally),
            waiting.kept.open(),
            runner.report(stage, total),
            [piece for partial in ordered for piece in partial.clients],
        )

    def finish(self, server: Server) -> Result:
        """Runs the server's update."""
        updated = self.program.runner.update(server.kept, server.reported)
        state, output = self.program.package.split_result(updated)
        return Result(state, output, server.header, max(time.time() - server.header.started, 0))

    def wrap(self, values: Sequence[npz.Value]) -> Parcel:
        """A parcel for the next step."""
        limit = float("inf") if self.layout.is_inline else spill.ELEMENT_BYTES
        return Parcel.of(values, self.scratch, limit)

    def check_permit(self) -> None:
        """Raises `RunError` if the launcher has stopped, or another has taken the run over."""
        if self.permit is not None and not storage.exists(self.permit):
            raise errors.RunError("The run was stopped, or another launch has taken it over.")

    def _fold_share(
        self, stage: int, task: Task, message: Leaves, share: list[slices.Piece]
    ) -> Partial:
        runner = self.program.runner
        is_last = stage == len(self.program.package.staged.stages) - 1
        # All pieces pass through the server between stages, so on Beam they hold only paths.
        room = _CARRIED_BYTES_IN_PROCESS if self.layout.is_inline else 0

        def wrap_carried(values: Sequence[npz.Value]) -> Parcel:
            nonlocal room
            parcel = Parcel.of(values, self.scratch, room)
            room -= parcel.size
            return parcel

        accumulator, tally = runner.zero(stage, message), Tally()
        survivors: list[slices.Piece] = []
        for loaded in self._load(share):
            accumulator, carried, failures = runner.fold(
                stage,
                message,
                loaded.shard,
                task.key,
                accumulator,
                loaded.carried,
                skip_failures=self.max_failed_fraction > 0,
            )
            tally += Tally(len(loaded.shard), loaded.rows, len(failures), tuple(failures))
            if not is_last:
                failed = [failure.position for failure in failures]
                survivors += loaded.survivors(failed, carried, wrap_carried)
        return Partial(task.place, Parcel(accumulator, 0), tally, survivors)

    def _load(self, share: list[slices.Piece]) -> Iterator[slices.LoadedPiece]:
        reader = self.clients.reader(self.program) if self.clients else None
        for piece in share:
            for loaded in piece.load(reader):
                self.check_permit()
                yield loaded

    def _merged(self, stage: int, ordered: Sequence[Partial]) -> Leaves:
        accumulators = (partial.accumulator.open() for partial in ordered)
        return functools.reduce(functools.partial(self.program.runner.merge, stage), accumulators)

    def _check_failures(self, tally: Tally) -> None:
        if tally.failed and tally.failed / tally.clients > self.max_failed_fraction:
            raise errors.RunError(
                f"{tally.failed:,} of {tally.clients:,} clients failed, which is over "
                f"--max_failed_fraction={self.max_failed_fraction:g}. {tally.failures[0]}"
            )
