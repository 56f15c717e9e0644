"""One round of a package over a store, as functions from message to message. It needs no Beam.

    begin -> [ scatter -> fold (each task) -> merge (a tree) -> gather ] for each stage -> finish

`scatter` and `gather` run at the server, on one worker. Each function may run twice on one input.
If a client is left out after the first stage, the stages start `again` without it.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfbackend import errors, plurals, storage
from tfbackend.data import names
from tfbackend.rounds import cohorts, npz, slices, spill, worker_cache
from tfbackend.rounds.client_state.cohort_state import CohortState
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.messages import (
    Attempt,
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

STOPPED = "The run was stopped, or another launch has taken it over."

# What the clients of one thread may carry in memory, when no element has to hold it.
_CARRIED_BYTES_IN_PROCESS = 128 << 20


class _Outcome(NamedTuple):
    """What some clients' work leaves beside an accumulator, as in `Partial`."""

    counters: Counters
    clients: list[ClientSlice]
    written: tuple[Spillable, ...] = ()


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
        fence: A file that must exist for the round to go on. It holds the launch's secret.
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

    @property
    def may_start_again(self) -> bool:
        """Whether a client could be left out after a stage has counted it."""
        return self.max_failed_fraction > 0 and len(self.program.package.staged.stages) > 1

    def begin(self, state: Leaves, snapshot: Snapshot | None = None) -> Server:
        """Draws the cohort and the round's keys, once for every attempt at the later steps.

        A program with state at the clients needs a `snapshot` of it.
        """
        started, secret, size, clients = time.time(), self._secret(), 0, []
        if self.clients is not None:
            reader = self.clients.reader(self.program)
            cohort = self.sampling.draw(reader.store, self.number, keys.derived(secret, "cohort"))
            size, shares = len(cohort), self.parallelism.tasks * self.parallelism.threads
            clients = slices.of_store(reader, cohort, shares)
        state, first = self.program.package.signature.split_state(state)
        if first and snapshot is None:
            raise errors.InputError(
                "This program places a part of its state at CLIENTS, and a single round has "
                "nowhere to keep it. Use `run_rounds`, or give it as a part of the clients' data."
            )
        seed = self.sampling.seed
        context = RoundContext(
            keys.derived(secret, "clients") if seed is None else keys.round_key(seed, self.number),
            secret,
            started,
            Counters(size),
            CohortState(snapshot, self.wrap(first)) if snapshot and first else None,
            self.wrap(state) if self.may_start_again else None,
        )
        return Server(context, state, [], clients)

    def scatter(self, stage: int, server: Server) -> tuple[PendingServer, list[Task]]:
        """Runs the server's work before a stage, and makes the stage's tasks."""
        context, fold = server.context, self.program.runner.stages[stage]
        if context.attempt is not Attempt.RUNNING:
            values = self.wrap(server.kept), self.wrap(server.reported)
            return PendingServer(context, *values, tuple(server.clients), server.written), []
        kept, message = fold.prepare(
            server.kept, server.reported, context.server_key(f"prepare {stage}")
        )
        if not self.parallelism.is_inline:
            spill.share(message, spill.folder_for(self.scratch, self.number), self.scratch)
        pending = PendingServer(context, self.wrap(kept), self.wrap(message))
        shares = slices.split(server.clients, self._task_count(stage, message))
        return pending, [
            Task((slot, ""), context.key, pending.message, share, context.client_state)
            for slot, share in enumerate(shares)
        ]

    def fold(self, stage: int, task: Task) -> Partial:
        """Runs and accumulates the work of a task's clients."""
        stages, threads = self.program.runner.stages, self.parallelism.threads
        # All slices pass through the server between stages, so on Beam they hold only paths.
        room = _CARRIED_BYTES_IN_PROCESS * threads if self.parallelism.is_inline else 0
        room //= self.parallelism.tasks  # What one task leaves in memory stays for the next stage.

        def wrap_carried(values: Sequence[npz.Value]) -> Spillable:
            nonlocal room  # No lock: threads overdraw it by a shard each at most.
            wrapped = Spillable.of(values, spill.folder_for(self.scratch, self.number), room)
            room -= wrapped.size
            return wrapped

        def keep(loaded: LoadedSlice, folded: Folded) -> _Outcome:
            failed = {failure.position for failure in folded.failures}
            counters = Counters(len(loaded.shard), loaded.rows, len(failed), tuple(folded.failures))
            if stage < len(stages) - 1:
                if folded.is_unchanged and loaded.whole is not None:
                    return _Outcome(counters, [loaded.whole])
                return _Outcome(counters, [*loaded.survivors(failed, folded.carried, wrap_carried)])
            clients = [*loaded.survivors(failed, [], wrap_carried)] if self.may_start_again else []
            state, package = task.client_state, self.program.package
            if state is None or not state.is_kept or len(failed) == len(loaded.shard):
                return _Outcome(counters, clients)
            ids = [client for n, client in enumerate(loaded.shard.ids) if n not in failed]
            entries = state.write(package, self.number, ids, folded.carried)
            return _Outcome(counters, clients, (wrap_carried([entries]),))

        groups = [self._load(task, share) for share in slices.split(task.clients, threads)]
        if stage < len(stages) - 1:
            cuts = stages[stage].cuts
            groups = [
                (loaded.window(*cut) for loaded in group for cut in cuts(len(loaded.shard)))
                for group in groups
            ]
        accumulator, by_group = stages[stage].fold(
            task.message.open(), task.key, groups, keep, self.max_failed_fraction > 0
        )
        outcome = self._joined([outcome for group in by_group for outcome in group])
        return Partial(task.place, self.wrap(accumulator), *outcome)

    def merge(self, stage: int, partials: Iterable[Partial]) -> Partial:
        """Joins results in the order of their tasks, whatever the order in which they came."""
        ordered = sorted(partials, key=lambda partial: partial.place)
        accumulator = self._merged(stage, ordered)
        return Partial(ordered[0].place, self.wrap(accumulator), *self._joined(ordered))

    def gather(self, stage: int, pending: PendingServer, partials: Iterable[Partial]) -> Server:
        """Ends a stage with the last merge and the report."""
        context = pending.context
        if context.attempt is not Attempt.RUNNING:
            values = pending.kept.open(), pending.message.open()
            return Server(context, *values, list(pending.clients), pending.written)
        ordered = sorted(partials, key=lambda partial: partial.place)
        met, clients, written = self._joined(ordered)
        counters = met
        if stage or context.counters.failed:  # These clients have been counted already.
            failures = dataclasses.replace(met, clients=0, rows=0)
            counters = self._total([context.counters, failures])
        self._check_failures(counters)
        context = dataclasses.replace(context, counters=counters)
        if stage and met.failed:
            return Server(dataclasses.replace(context, attempt=Attempt.VOID), [], [], clients)
        fold = self.program.runner.stages[stage]
        total = self._merged(stage, ordered) if ordered else fold.zero(pending.message.open())
        reported = fold.report(total, context.server_key(f"report {stage}"))
        return Server(context, pending.kept.open(), reported, clients, written)

    def again(self, server: Server) -> Server:
        """After the last stage: the server as before the first if they are void, or else done."""
        context = server.context
        if context.attempt is not Attempt.VOID:
            context = dataclasses.replace(context, attempt=Attempt.COMPLETE)
            return dataclasses.replace(server, context=context, clients=[])
        assert server.context.start is not None
        clients = [dataclasses.replace(each, carried=None) for each in server.clients]
        context = dataclasses.replace(context, attempt=Attempt.RUNNING)
        return Server(context, server.context.start.open(), [], clients)

    def finish(self, server: Server) -> Result:
        """Runs the server's update, and indexes the clients' new state."""
        context, first = server.context, []
        arguments = [*server.kept, *server.reported]
        updated = self.program.runner.update(arguments, context.server_key("update"))
        if (client_state := context.client_state) is not None:
            written = [entries for each in server.written for entries in each.open()]
            client_state = client_state.after(self.number, written)
            context = dataclasses.replace(context, client_state=client_state)
            first = client_state.first.open()
        state, output = self.program.package.signature.split_result(updated, first)
        return Result(state, output, context, max(time.time() - context.started, 0))

    def wrap(self, values: Sequence[npz.Value]) -> Spillable:
        """Wraps values for the next step, in a file if they are too large for an element."""
        limit = float("inf") if self.parallelism.is_inline else spill.ELEMENT_BYTES
        folder = spill.folder_for(self.scratch, self.number)
        return Spillable.of(values, folder, limit, spill.lasting_folder(self.scratch))

    def share_unchanged(self, state: Leaves) -> None:
        """Spills the leaves that no round changes, for this round and the rest of its job."""
        if not self.parallelism.is_inline:
            unchanged = [state[position] for position in self.program.package.unchanged]
            spill.share(unchanged, spill.lasting_folder(self.scratch), self.scratch)

    def check_fence(self) -> None:
        """Raises `RunError` if the launcher has stopped, or another has taken the run over."""
        if self.fence is not None and not storage.exists(self.fence):
            raise errors.RunError(STOPPED)

    def _secret(self) -> bytes:
        """In a run it is the launch's for this round, so a job that starts over draws the same."""
        if self.fence is None:
            return keys.new_secret()
        try:
            launch = storage.read_bytes(self.fence)
        except FileNotFoundError:
            raise errors.RunError(STOPPED) from None
        return keys.derived(launch, f"round {self.number}")

    def _task_count(self, stage: int, message: Leaves) -> int:
        """Each task starts from `zero`, so one that changes a total allows only one task."""
        count = self.parallelism.tasks
        if count == 1 or self.program.runner.stages[stage].has_neutral_zero(message):
            return count
        if self.clients is None:
            raise errors.InputError(
                "The `zero` of a federated_aggregate changes a value that it is merged with, so "
                "the result would depend on how Beam batches the clients. Start from a value that "
                "`merge` leaves out, such as 0 for a sum, and add the rest in `report`."
            )
        return 1

    def _load(self, task: Task, share: list[ClientSlice]) -> Iterator[LoadedSlice]:
        reader = self.clients.reader(self.program) if self.clients else None
        for client_slice in share:
            for loaded in client_slice.load(reader):
                self.check_fence()
                if task.client_state is None:
                    yield loaded
                else:
                    package, ids = self.program.package, list(loaded.shard.ids)
                    yield from loaded.with_state(task.client_state.read(package, ids, task.key))

    def _merged(self, stage: int, ordered: Sequence[Partial]) -> Leaves:
        return self.program.runner.stages[stage].merge(p.accumulator.open() for p in ordered)

    def _check_failures(self, counters: Counters) -> None:
        if counters.failed and counters.failed / counters.clients > self.max_failed_fraction:
            first, *others = counters.failures
            listed = names.listed([failure.client_id for failure in others])
            raise errors.RunError(
                f"{counters.failed:,} of {plurals.count(counters.clients, 'client')} failed, which "
                f"is over --max_failed_fraction={self.max_failed_fraction:g}. {first}"
                + f"\nOthers that failed include {listed}."
                * bool(others)
            )

    def _joined(self, parts: Sequence[Partial | _Outcome]) -> _Outcome:
        return _Outcome(
            self._total(part.counters for part in parts),
            [client_slice for part in parts for client_slice in part.clients],
            tuple(entries for part in parts for entries in part.written),
        )

    def _total(self, counters: Iterable[Counters]) -> Counters:
        return sum(counters, Counters()).naming(self.failures_named)
