"""One round of a package over a store, as functions from message to message. It needs no Beam.

    begin -> [ scatter -> fold (each task) -> merge (a tree) -> gather ] for each stage -> finish

`scatter` and `gather` run at the server, on one worker. Each function may run twice on one input.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence

from tfbackend import errors, storage
from tfbackend.rounds import cohorts, npz, slices, spill, worker_cache
from tfbackend.rounds.messages import (
    Counters,
    Partial,
    PendingServer,
    Result,
    RoundContext,
    Server,
    Task,
)
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.rounds.slices import ClientSlice, LoadedSlice
from tfbackend.rounds.spill import Spillable
from tfbackend.rounds.values import Leaves
from tfbackend.runtime import keys
from tfbackend.runtime.kernel import Folded

# What the clients of one thread may carry in memory, when no element has to hold it.
_CARRIED_BYTES_IN_PROCESS = 128 << 20


@dataclasses.dataclass(frozen=True)
class Round:
    """All that workers need to know about one round. It is small, whatever the model and data.

    Attributes:
        number: Counts from 1.
        program: What to run.
        clients: The store, or None if tasks come from elsewhere.
        sampling: How the cohort is drawn. Its seed also keys the clients' random work.
        parallelism: How the clients are spread.
        scratch: A folder for values too large for an element, with a subfolder for each round.
        max_failed_fraction: How much of the cohort may fail.
        fence: A file that must exist for the round to go on.
        failures_named: How many failed clients the result names; None for all.
    """

    number: int
    program: worker_cache.PackageRef
    clients: worker_cache.StoreRef | None
    sampling: cohorts.Sampling
    parallelism: Parallelism
    scratch: str
    max_failed_fraction: float = 0.0
    fence: str | None = None
    failures_named: int | None = 5

    def begin(self, state: Leaves) -> Server:
        """Draws the cohort and the round's key, once for every attempt at the tasks."""
        self.check_fence()
        started, size, clients = time.time(), 0, []
        if self.clients is not None:
            reader = self.clients.reader(self.program)
            cohort = self.sampling.cohort(len(reader.store), self.number)
            size, shares = len(cohort), self.parallelism.tasks * self.parallelism.threads
            clients = slices.of_store(reader, cohort, shares)
        key = keys.round_key(self.sampling.seed, self.number)
        return Server(RoundContext(key, started, Counters(size)), state, [], clients)

    def scatter(self, stage: int, server: Server) -> tuple[PendingServer, list[Task]]:
        """Runs the server's work before a stage, and makes the stage's tasks."""
        kept, message = self.program.runner.stages[stage].prepare(server.kept, server.reported)
        if not self.parallelism.is_inline:
            spill.share(message, spill.folder_for(self.scratch, self.number), self.scratch)
        pending = PendingServer(server.context, self.wrap(kept), self.wrap(message))
        shares = slices.split(server.clients, self.parallelism.tasks)
        return pending, [
            Task((slot, ""), server.context.key, pending.message, share)
            for slot, share in enumerate(shares)
        ]

    def fold(self, stage: int, task: Task) -> Partial:
        """Runs and accumulates the work of a task's clients."""
        stages, threads = self.program.runner.stages, self.parallelism.threads
        # All slices pass through the server between stages, so on Beam they hold only paths.
        room = _CARRIED_BYTES_IN_PROCESS * threads if self.parallelism.is_inline else 0

        def wrap_carried(values: Sequence[npz.Value]) -> Spillable:
            nonlocal room  # No lock: threads overdraw it by a shard each at most.
            wrapped = Spillable.of(values, spill.folder_for(self.scratch, self.number), room)
            room -= wrapped.size
            return wrapped

        def keep(loaded: LoadedSlice, folded: Folded) -> tuple[Counters, list[ClientSlice]]:
            failed = [failure.position for failure in folded.failures]
            counters = Counters(len(loaded.shard), loaded.rows, len(failed), tuple(folded.failures))
            if stage == len(stages) - 1:
                return counters, []
            return counters, list(loaded.survivors(failed, folded.carried, wrap_carried))

        groups = list(map(self._load, slices.split(task.clients, threads)))
        accumulator, by_group = stages[stage].fold(
            task.message.open(), task.key, groups, keep, self.max_failed_fraction > 0
        )
        results = [result for group in by_group for result in group]
        return Partial(
            task.place,
            self.wrap(accumulator),
            self._total(counters for counters, _ in results),
            [survivor for _, survivors in results for survivor in survivors],
        )

    def merge(self, stage: int, partials: Iterable[Partial]) -> Partial:
        """Joins results in the order of their tasks, whatever the order in which they came."""
        ordered = sorted(partials, key=lambda partial: partial.place)
        accumulator = self._merged(stage, ordered)
        return Partial(ordered[0].place, self.wrap(accumulator), *self._joined(ordered))

    def gather(self, stage: int, pending: PendingServer, partials: Iterable[Partial]) -> Server:
        """Ends a stage with the last merge and the report."""
        ordered = sorted(partials, key=lambda partial: partial.place)
        counters, clients = self._joined(ordered)
        if stage:  # Later stages meet the same clients again, and add only their failures.
            failures = dataclasses.replace(counters, clients=0, rows=0)
            counters = self._total([pending.context.counters, failures])
        self._check_failures(counters)
        fold = self.program.runner.stages[stage]
        total = self._merged(stage, ordered) if ordered else fold.zero(pending.message.open())
        context = dataclasses.replace(pending.context, counters=counters)
        return Server(context, pending.kept.open(), fold.report(total), clients)

    def finish(self, server: Server) -> Result:
        """Runs the server's update."""
        updated = self.program.runner.update([*server.kept, *server.reported])
        state, output = self.program.package.split_result(updated)
        return Result(state, output, server.context, max(time.time() - server.context.started, 0))

    def wrap(self, values: Sequence[npz.Value]) -> Spillable:
        """Wraps values for the next step, in a file if they are too large for an element."""
        limit = float("inf") if self.parallelism.is_inline else spill.ELEMENT_BYTES
        folder = spill.folder_for(self.scratch, self.number)
        return Spillable.of(values, folder, limit, spill.lasting_folder(self.scratch))

    def share_unchanged(self, state: Leaves) -> None:
        """Spills the leaves that no round changes, for this round and the rest of its job."""
        if not self.parallelism.is_inline:
            unchanged = [state[position] for position in self.program.runner.unchanged]
            spill.share(unchanged, spill.lasting_folder(self.scratch), self.scratch)

    def check_fence(self) -> None:
        """Raises `RunError` if the launcher has stopped, or another has taken the run over."""
        if self.fence is not None and not storage.exists(self.fence):
            raise errors.RunError("The run was stopped, or another launch has taken it over.")

    def _load(self, share: list[ClientSlice]) -> Iterator[LoadedSlice]:
        reader = self.clients.reader(self.program) if self.clients else None
        for client_slice in share:
            for loaded in client_slice.load(reader):
                self.check_fence()
                yield loaded

    def _merged(self, stage: int, ordered: Sequence[Partial]) -> Leaves:
        return self.program.runner.stages[stage].merge(p.accumulator.open() for p in ordered)

    def _check_failures(self, counters: Counters) -> None:
        if counters.failed and counters.failed / counters.clients > self.max_failed_fraction:
            raise errors.RunError(
                f"{counters.failed:,} of {counters.clients:,} clients failed, which is over "
                f"--max_failed_fraction={self.max_failed_fraction:g}. {counters.failures[0]}"
            )

    def _joined(self, ordered: Sequence[Partial]) -> tuple[Counters, list[ClientSlice]]:
        counters = self._total(partial.counters for partial in ordered)
        return counters, [client_slice for partial in ordered for client_slice in partial.clients]

    def _total(self, counters: Iterable[Counters]) -> Counters:
        return sum(counters, Counters()).naming(self.failures_named)
