"""A chain of steps as a Beam transform.

The chain stays a single line, which every runner plans quickly however many rounds it has:

    server -> shuffle -> fold -> [ shuffle -> merge ]... -> shuffle -> server -> ...

The pending server rides along as one more element, and so do the `Counters` of clients that got
into no task. Server steps that follow each other share a `DoFn`, since each `DoFn` costs the
embedded runner about as much as a small round.
"""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import apache_beam as beam

from tfbackend.beam_pipelines import client_pairs
from tfbackend.rounds import steps
from tfbackend.rounds.messages import Counters, Partial, PendingServer, Server, Task
from tfbackend.rounds.steps import ServerStep, StageStep

COUNTER_NAMESPACE = "tfbackend"
FAN_IN = 16

_T = TypeVar("_T")
_Keyed = tuple[int, Any]


class Steps(beam.PTransform):
    """Runs steps on the one element of its input, and emits what the last of them returns.

    Args:
        chain: The steps.
        clients: `(client id, data)` pairs for the first stage, if they come from no store.
    """

    def __init__(self, chain: Iterable[steps.Step], clients: Any = None) -> None:
        super().__init__()
        self._chain = list(chain)
        self._clients = clients

    def expand(self, value: Any) -> Any:
        clients, numbers = self._clients, itertools.count(1)
        at_server: list[ServerStep] = []
        visited = set()
        for step in self._chain:
            if isinstance(step, ServerStep):
                at_server.append(step)
                continue
            name = f"{next(numbers)}. Round {step.round.number}, stage {step.stage + 1}"
            tasks = value | f"{name}: server" >> beam.ParDo(_ServerFn(at_server, step))
            if clients is not None:
                tasks = client_pairs.with_tasks(tasks, clients, step.round)
                clients = None
            this_round = (step.round.program, step.round.number)  # A stage may come twice.
            value = _fold_and_merge(tasks, step, name, is_first_visit=this_round not in visited)
            visited.add(this_round)
            at_server = [_Gather(step)]
        return value | "Finish" >> beam.ParDo(_ServerFn(at_server, None))


def shuffle_count(chain: Iterable[steps.Step]) -> int:
    """How many shuffles `Steps` makes of a chain."""
    return sum(2 + len(_merged_spans(step)) for step in chain if isinstance(step, StageStep))


def _fold_and_merge(tasks: Any, step: StageStep, name: str, is_first_visit: bool) -> Any:
    """Keys each result by its slot over a growing span, until one key holds them all."""
    results = (
        tasks
        | f"{name}: distribute" >> beam.GroupByKey()
        | f"{name}: work" >> beam.ParDo(_FoldFn(step, FAN_IN, is_first_visit))
    )
    for span in _merged_spans(step):
        results = (
            results
            | f"{name}: group by {span}" >> beam.GroupByKey()
            | f"{name}: merge by {span}" >> beam.ParDo(_MergeFn(step, span * FAN_IN))
        )
    return results | f"{name}: gather" >> beam.GroupByKey()


def _merged_spans(step: StageStep) -> list[int]:
    """How many slots a result covers, for each tier of merges before the server's."""
    spans = (FAN_IN**tier for tier in itertools.count(1))
    return list(itertools.takewhile(lambda span: span < step.round.parallelism.tasks, spans))


class _StepFn(beam.DoFn):
    """A `DoFn` with no type hints, since checking them takes Beam longer than a small round."""

    def default_type_hints(self) -> Any:
        return beam.typehints.decorators.IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        return beam.typehints.Any


class _ServerFn(_StepFn):
    """Runs server steps, then starts a stage if one follows."""

    def __init__(self, chain: list[ServerStep], step: StageStep | None) -> None:
        self._chain = chain
        self._step = step

    def process(self, value: Any) -> list[Any]:
        with steps.plain_errors():
            for server_step in self._chain:
                value = server_step(value)
            if self._step is None:
                return [value]
            pending, tasks = self._step.round.scatter(self._step.stage, value)
        return [(0, pending), *((task.place[0], task) for task in tasks)]


class _FoldFn(_StepFn):
    """Folds the tasks of a slot, and keys each result for the first tier of merges.

    Only a round's first visit to its clients adds them and their rows to Beam's counters.
    """

    def __init__(self, step: StageStep, span: int, is_first_visit: bool) -> None:
        self._step = step
        self._span = span
        self._is_first_visit = is_first_visit

    def process(self, group: tuple[int, Iterable[Any]]) -> Iterator[_Keyed]:
        slot, messages = group
        for message in messages:
            if isinstance(message, Counters):
                self._record(message)
            yield slot // self._span, self._fold(message) if isinstance(message, Task) else message

    def _fold(self, task: Task) -> Partial:
        started = time.perf_counter()
        with steps.plain_errors():
            partial = self._step.round.fold(self._step.stage, task)
        _count(work_milliseconds=round(1000 * (time.perf_counter() - started)))
        self._record(partial.counters)
        return partial

    def _record(self, counters: Counters) -> None:
        _count(failed_clients=counters.failed)
        if self._is_first_visit:
            _count(clients=counters.clients, rows=counters.rows)


class _MergeFn(_StepFn):
    """Merges the results under a key, and keys the total for the next tier."""

    def __init__(self, step: StageStep, span: int) -> None:
        self._step = step
        self._span = span

    def process(self, group: tuple[int, Iterable[Any]]) -> Iterator[_Keyed]:
        messages = list(group[1])
        yield from ((0, message) for message in messages if not isinstance(message, Partial))
        if partials := _only(Partial, messages):
            with steps.plain_errors():
                merged = self._step.round.merge(self._step.stage, partials)
            yield merged.place[0] // self._span, merged


class _Gather(ServerStep):
    """Ends a stage, from the group that holds the pending server and the last partial results."""

    def __init__(self, step: StageStep) -> None:
        self._step = step

    def __call__(self, group: tuple[int, Iterable[Any]]) -> Server:
        messages = list(group[1])
        [pending], partials = _only(PendingServer, messages), _only(Partial, messages)
        if misfits := _only(Counters, messages):
            # They add no accumulator, so the result is that of a round that never had them.
            first, *others = sorted(partials, key=lambda p: p.place) or [self._of_nobody(pending)]
            misfits.sort(key=lambda counters: counters.failures[0].client_id)
            counters = sum(misfits, Counters()) + first.counters
            partials = [dataclasses.replace(first, counters=counters), *others]
        return self._step.round.gather(self._step.stage, pending, partials)

    def _of_nobody(self, pending: PendingServer) -> Partial:
        this_round = self._step.round
        zero = this_round.program.runner.stages[self._step.stage].zero(pending.message.open())
        return Partial((0, ""), this_round.wrap(zero), Counters(), [])


def _only(kind: type[_T], messages: list[Any]) -> list[_T]:
    return [message for message in messages if isinstance(message, kind)]


def _count(**counts: int) -> None:
    for name, count in counts.items():
        beam.metrics.Metrics.counter(COUNTER_NAMESPACE, name).inc(count)
