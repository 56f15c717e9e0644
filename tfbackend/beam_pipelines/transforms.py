"""A chain of steps as a Beam transform.

The chain stays a single line, which every runner plans quickly however many rounds it has:

    server -> shuffle -> fold -> [ shuffle -> merge ]... -> shuffle -> server -> ...

The pending server rides along as one more element. Server steps that follow each other share a
`DoFn`, since each `DoFn` costs the embedded runner about as much as a small round.
"""

from __future__ import annotations

import itertools
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from tfbackend import errors
from tfbackend.graphs import sizes
from tfbackend.graphs.columns import Shard
from tfbackend.rounds import steps
from tfbackend.rounds.messages import Partial, PendingServer, Server, Task
from tfbackend.rounds.round import Round
from tfbackend.rounds.slices import ClientSlice
from tfbackend.rounds.steps import ServerStep, StageStep
from tfbackend.runtime import packing

COUNTER_NAMESPACE = "tfbackend"
FAN_IN = 16

_BATCH_BYTES = 16 << 20
_CLIENT_OVERHEAD_BYTES = 4 << 10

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
        for step in self._chain:
            if isinstance(step, ServerStep):
                at_server.append(step)
                continue
            name = f"{next(numbers)}. Round {step.round.number}, stage {step.stage + 1}"
            tasks = value | f"{name}: server" >> beam.ParDo(_ServerFn(at_server, step))
            if clients is not None:
                tasks = _with_clients(tasks, clients, step.round)
                clients = None
            value = _fold_and_merge(tasks, step, name)
            at_server = [_Gather(step)]
        return value | "Finish" >> beam.ParDo(_ServerFn(at_server, None))


def shuffle_count(chain: Iterable[steps.Step]) -> int:
    """How many shuffles `Steps` makes of a chain."""
    return sum(2 + len(_merged_spans(step)) for step in chain if isinstance(step, StageStep))


def _fold_and_merge(tasks: Any, step: StageStep, name: str) -> Any:
    """Keys each result by its slot over a growing span, until one key holds them all."""
    results = (
        tasks
        | f"{name}: distribute" >> beam.GroupByKey()
        | f"{name}: work" >> beam.ParDo(_FoldFn(step, FAN_IN))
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


def _with_clients(pending: Any, clients: Any, this_round: Round) -> Any:
    batch = beam.BatchElements(_BATCH_BYTES, _BATCH_BYTES, element_size_fn=_client_bytes)
    tasks = (
        clients
        | "Batch clients" >> batch
        | "Pack clients" >> beam.ParDo(_PackFn(this_round), beam.pvalue.AsSingleton(pending))
    )
    return (pending, tasks) | "Join clients" >> beam.Flatten()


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


class _PackFn(_StepFn):
    """Makes a task of a batch of `(client id, data)` pairs."""

    def __init__(self, this_round: Round) -> None:
        self._round = this_round

    def process(self, batch: list[Any], server: tuple[int, PendingServer]) -> Iterator[_Keyed]:
        for pair in batch:
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
                raise errors.InputError(
                    f"Each client must be a pair of a string id and its data, not {pair!r:.80}."
                )
        ids, values = zip(*sorted(batch, key=lambda pair: pair[0]), strict=True)
        try:
            data = packing.pack_clients(values, self._round.program.package.client_type)
        except (TypeError, ValueError) as error:
            raise errors.InputError(
                f"The data of a client from {ids[0]!r} to {ids[-1]!r} does not fit: {error}"
            ) from error
        clients = ClientSlice.holding(Shard(ids, data), self._round.wrap)
        slot = zlib.crc32(ids[0].encode()) % self._round.parallelism.tasks
        pending = server[1]
        yield slot, Task((slot, ids[0]), pending.context.key, pending.message, [clients])


class _FoldFn(_StepFn):
    """Folds the tasks of a slot, and keys each result for the first tier of merges."""

    def __init__(self, step: StageStep, span: int) -> None:
        self._step = step
        self._span = span

    def process(self, group: tuple[int, Iterable[Any]]) -> Iterator[_Keyed]:
        slot, messages = group
        for message in messages:
            result = message if isinstance(message, PendingServer) else self._fold(message)
            yield slot // self._span, result

    def _fold(self, task: Task) -> Partial:
        started = time.perf_counter()
        with steps.plain_errors():
            partial = self._step.round.fold(self._step.stage, task)
        counts = {
            "failed_clients": partial.counters.failed,
            "work_milliseconds": round(1000 * (time.perf_counter() - started)),
        }
        if self._step.stage == 0:
            counts |= {"clients": partial.counters.clients, "rows": partial.counters.rows}
        for name, count in counts.items():
            beam.metrics.Metrics.counter(COUNTER_NAMESPACE, name).inc(count)
        return partial


class _MergeFn(_StepFn):
    """Merges the results under a key, and keys the total for the next tier."""

    def __init__(self, step: StageStep, span: int) -> None:
        self._step = step
        self._span = span

    def process(self, group: tuple[int, Iterable[Any]]) -> Iterator[_Keyed]:
        pending, partials = _split(group[1])
        if pending:
            yield 0, pending[0]
        if partials:
            with steps.plain_errors():
                merged = self._step.round.merge(self._step.stage, partials)
            yield merged.place[0] // self._span, merged


class _Gather(ServerStep):
    """Ends a stage, from the group that holds the pending server and the last partial results."""

    def __init__(self, step: StageStep) -> None:
        self._step = step

    def __call__(self, group: tuple[int, Iterable[Any]]) -> Server:
        [pending], partials = _split(group[1])
        return self._step.round.gather(self._step.stage, pending, partials)


def _split(messages: Iterable[Any]) -> tuple[list[PendingServer], list[Partial]]:
    messages = list(messages)
    return (
        [message for message in messages if isinstance(message, PendingServer)],
        [message for message in messages if isinstance(message, Partial)],
    )


def _client_bytes(client: Any) -> int:
    return _CLIENT_OVERHEAD_BYTES + sizes.of_value(client)
