"""One round as a transform for a user's own pipeline."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import logging
import os
import shutil
import tempfile
import uuid
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options import pipeline_options as beam_options
from apache_beam.transforms import trigger

from tfbackend import errors, storage
from tfbackend.beam_pipelines import target, transforms
from tfbackend.data import names
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import arguments, cohorts, steps, worker_cache
from tfbackend.rounds.messages import Result, Server
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.rounds.round import Round
from tfbackend.rounds.values import to_leaves, to_value

_LOGGER = logging.getLogger(__name__)

# Clients from a PCollection come in any number of batches. Two tiers of merges take them.
_SLOTS_FOR_PAIRS = transforms.FAN_IN**2


class _StateAndOutput(NamedTuple):
    state: Any
    output: Any


class RoundOutputs(_StateAndOutput):
    """A round's PCollections. It unpacks as `(state, output)`.

    Attributes:
        state: Has one element, which is None for a program that keeps no state.
        output: Has one element.
        failures: Has a `(client id, cause)` pair of strings for each client that was left out.
    """

    failures: Any


class FederatedRound(beam.PTransform):
    """Runs one round of a package, and returns its `state`, `output` and `failures`.

    Apply it to a PCollection of `(client id, data)` pairs, all of which take part; or apply it to
    the pipeline, and name a `store`. An id is text or a whole number, and may come only once.
    Fields that the program does not take are ignored. The results are PCollections, and unpack as
    `(state, output)`. To run several rounds, give each the `state` of the one before.

    Large values pass through files under the pipeline's `--temp_location`, which remote workers
    need, or else in a temporary folder. They are deleted when the round ends. For remote workers
    with no image of yours, a wheel of this library is added to the options.

    Args:
        package: A `mapreduce.Package`, or the path of one.
        state: A PCollection with the state as its one element. By default, the initial state.
        store: The path of a store that `partition` wrote.
        round_number: With `seed`, it fixes the cohort and the clients' random work.
        seed: By default, both come from the system's entropy.
        clients_per_round: How many of the store's clients take part; by default, all. A private
            process takes its aggregator's number, as the expected size, and refuses another.
        max_failed_fraction: The share of clients that may fail and be left out. A pair whose data
            does not fit the program's type is such a client.
        shards: The most tasks that the store's cohort is cut into.
        xla: Whether to use XLA. By default the graphs decide.
        **data_options: How the store's rows become clients' values: `columns`, `batch_size`, ...
    """

    def __init__(
        self,
        package: Package | storage.Path,
        state: Any = None,
        *,
        store: storage.Path | None = None,
        round_number: int = 1,
        seed: int | None = None,
        clients_per_round: int | None = None,
        max_failed_fraction: float = 0.0,
        shards: int | None = None,
        xla: bool | None = None,
        **data_options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(package, Package | str | os.PathLike):
            raise TypeError(
                f"Expected a Package or its path, not {type(package).__name__}. "
                "Make one with mapreduce.Package.from_process."
            )
        if not isinstance(state, beam.PCollection | None):
            raise TypeError(
                "`state` must be a PCollection of one element, such as a round's state."
            )
        options = arguments.data_options("FederatedRound", data_options)
        if store is None and (clients_per_round or data_options):
            raise errors.InputError(
                "`clients_per_round` and the data options apply to a `store`. "
                "Filter or map a PCollection of clients before the round."
            )
        arguments.check_fraction(max_failed_fraction=max_failed_fraction)
        arguments.check_counts(
            round_number=round_number,
            clients_per_round=clients_per_round,
            shards=shards,
        )
        self._package = package
        self._state = state
        self._clients = None
        if store is not None:
            self._clients = worker_cache.StoreRef(storage.absolute(store), options)
        self._number = round_number
        self._seed = seed
        self._clients_per_round = clients_per_round
        self._max_failed_fraction = max_failed_fraction
        self._shards = shards
        self._xla = xla

    def default_label(self) -> str:
        return f"FederatedRound({self._number})"

    def expand(self, source: Any) -> Any:  # Beam logs a warning for any other annotation.
        pairs = source if isinstance(source, beam.PCollection) else None
        if (pairs is None) == (self._clients is None):
            raise errors.InputError(
                "Apply FederatedRound either to a PCollection of (client id, data) pairs, "
                "or to the pipeline with `store=`."
            )
        _check_whole(pairs, "clients")
        _check_whole(self._state, "state")
        pipeline = source.pipeline
        this_round = self._round(pipeline)
        start = pipeline | beam.Impulse()
        if self._state is not None:
            # As a side input, a state of no element or of several is an error, not another round.
            start |= "Read state" >> beam.Map(_second, beam.pvalue.AsSingleton(self._state))
        begin = _Begin(this_round, is_given_state=self._state is not None)
        chain = [begin, *steps.steps_of(this_round), _ToValues(this_round)]
        result = start | transforms.Steps(chain, pairs)
        outputs = RoundOutputs(
            result | "State" >> beam.Map(_part, "state"),
            result | "Output" >> beam.Map(_part, "output"),
        )
        outputs.failures = result | "Failures" >> beam.FlatMap(_part, "failures")
        # Until the shuffle, a step of the round may be tried again, and needs its files.
        (
            result
            | "Key the end" >> beam.Map(_keyed_nothing)
            | "Await the end" >> beam.GroupByKey()
            | "Delete files" >> beam.Map(_delete, this_round.scratch)
        )
        # Beam finds a transform's outputs by unpacking its result, and so would miss this one.
        pipeline.transforms_stack[-1].add_output(outputs.failures, "failures")
        return outputs

    def _round(self, pipeline: beam.Pipeline) -> Round:
        runner = target.Target(pipeline.runner, pipeline.options)
        location = pipeline.options.view_as(beam_options.GoogleCloudOptions).temp_location
        scratch = storage.join(location or _temporary_folder(), f"tfbackend-{uuid.uuid4().hex}")
        if runner.is_embedded and storage.is_local(scratch):  # For a pipeline that fails.
            atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        given = self._package
        if isinstance(given, Package):
            # It outlasts the round's files, since a runner may start the whole job again.
            is_here = runner.is_embedded or runner.runs_in_this_process
            folder = location if location and not is_here else _temporary_folder()
            path = storage.join(folder, f"tfbackend-package-{uuid.uuid4().hex}")
        else:
            path = storage.absolute(given)
        paths = {"--temp_location": scratch, "the package": path}
        runner.check_reach(paths | ({"the store": self._clients.path} if self._clients else {}))
        runner.stage_library(_temporary_folder())
        if isinstance(given, Package):
            given.save(path)
        # As loaded it has none of the user's classes, so results are the same on every runner.
        package = Package.load(path)
        program = worker_cache.PackageRef.of(package, path, self._xla)
        sampling = (
            cohorts.Sampling.for_program(package.privacy, self._clients_per_round, self._seed)
            if self._clients
            else cohorts.Sampling(seed=self._seed)
        )
        parallelism = Parallelism(_SLOTS_FOR_PAIRS)
        clients = self._clients and dataclasses.replace(self._clients)  # For this use's own rows.
        if clients is not None:
            store = clients.reader(program).store
            sampling.check(len(store))
            parallelism = runner.parallelism(sampling.expected_rows(store), self._shards)
        return Round(
            self._number,
            program,
            clients,
            sampling,
            parallelism,
            scratch,
            self._max_failed_fraction,
            failures_named=None,
        )


@dataclasses.dataclass(frozen=True)
class _Begin(steps.ServerStep):
    """Begins the round from the state that it is given, or else from the initial state."""

    round: Round
    is_given_state: bool

    def __call__(self, state: Any) -> Server:
        package = self.round.program.package
        if self.is_given_state:
            return self.round.begin(to_leaves(state, package.state_type))
        return self.round.begin(worker_cache.initial_state(package))


@dataclasses.dataclass(frozen=True)
class _ToValues(steps.ServerStep):
    """Converts the round's state, output and failures to Python values."""

    round: Round

    def __call__(self, result: Result) -> dict[str, Any]:
        package = self.round.program.package
        failures = sorted((e.client_id, e.cause) for e in result.context.counters.failures)
        if failures:
            _LOGGER.warning(
                "Round %d left out the clients %s. Its output `failures` has the causes.",
                self.round.number,
                names.listed([client for client, _ in failures]),
            )
        return {
            "state": to_value(result.state, package.state_type),
            "output": to_value(result.output, package.output_type),
            "failures": failures,
        }


def _check_whole(given: Any, role: str) -> None:
    """Refuses a PCollection that comes in windows or panes, or that never ends."""
    if given is None:
        return
    windows, fires = given.windowing.windowfn, given.windowing.triggerfn
    if not (isinstance(windows, beam.window.GlobalWindows) and fires == trigger.DefaultTrigger()):
        raise errors.InputError(
            f"FederatedRound runs one round, not one for each window, but the PCollection of its "
            f"{role} has windows or a trigger. For one round over all of it, first apply "
            "beam.WindowInto(beam.window.GlobalWindows()). For a round each day, filter out that "
            "day's clients, and give each round the state of the one before."
        )
    if not given.is_bounded:
        raise errors.InputError(
            f"FederatedRound waits for all of its input, but the PCollection of its {role} is "
            "unbounded. Save the stream, and run each round as a batch job."
        )


def _part(result: Any, name: Any) -> Any:
    return result[name]


def _keyed_nothing(result: Any) -> Any:
    return 0, None


def _delete(group: Any, folder: Any) -> None:
    storage.delete(folder)


def _second(first: Any, second: Any) -> Any:
    return second


@functools.cache
def _temporary_folder() -> str:
    folder = tempfile.mkdtemp(prefix="tfbackend-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
