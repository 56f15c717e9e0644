"""Runs sample clients in every way that a program can run, and compares the answers."""

from __future__ import annotations

import dataclasses
import itertools
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfbackend import errors, waits
from tfbackend.beam_pipelines import partition
from tfbackend.compiler import dependence
from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.language import leaves, placements, types
from tfbackend.mapreduce import signature
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import arguments, cohorts, trial
from tfbackend.rounds.values import to_leaves
from tfbackend.runs import driver, settings
from tfbackend.runs.reader import Run
from tfbackend.runtime import comparison, keys, reference, reference_values, staged_runner
from tfbackend.runtime.server_function import Leaves
from tfbackend.verify import piece_checks
from tfbackend.verify.piece_checks import Disagreement

_BEAM_TASKS = 3
_REFERENCE = "the reference executor"
_ADVICE = {
    "initialize": piece_checks.GRAPPLER_ADVICE,
    "stages": "No one graph is at fault, so small differences add up, or the compiler is wrong. "
    "Try --disable_meta_optimizer.",
    "kernel": "The kernel runs `work` and `accumulate` as one graph, which it optimises again. "
    "Try --xla=off, then --disable_meta_optimizer.",
    "Beam": "Beam groups the clients in another way, so the result depends on that.",
}


@dataclasses.dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if nothing disagreed.

    Attributes:
        rounds: How many rounds were compared, up to and including any that disagreed.
        clients: How many clients took part in each.
        leaves: The path of each value that a round returns.
        random_at_clients: Those that depend on the clients' random draws. The reference executor
            draws other numbers, so the kernel is compared with Beam, under one seed.
        random_at_server: Those that depend on the server's draws, which no seed fixes. Only the
            values on the way to them are compared.
        disagreement: The first piece and leaf that disagreed, if any. Print it.
    """

    rounds: int
    clients: int
    leaves: tuple[str, ...]
    random_at_clients: tuple[str, ...]
    random_at_server: tuple[str, ...]
    disagreement: Disagreement | None

    def __bool__(self) -> bool:
        return self.disagreement is None


def verify(
    program: Any,
    data: Any,
    *,
    clients_per_round: int = 8,
    rounds: int = 2,
    seed: int = 0,
    grappler_config: Any = None,
    xla: bool | None = None,
    **data_options: Any,
) -> Verification:
    """Checks that a program gives one answer, however it is optimised, grouped and run.

    Each round is run on embedded Beam. From the same state and clients it is then run by the
    reference executor, by the optimised graphs under several groupings and orders, and by the
    kernel in this process.

    Args:
        program: Anything that `Package.from_process` takes.
        data: Anything that `run_rounds` takes.
        clients_per_round: The most clients in a round.
        rounds: How many rounds to compare. A first round from a state of zeros can hide a fault.
        seed: Fixes the choice of clients, their groupings and their random draws.
        grappler_config: A `tf.compat.v1.ConfigProto`, to be merged over the defaults.
        xla: Whether the kernel uses XLA. By default the graphs decide.
        **data_options: How `data` is read: `client_column`, `batch_size`, ...

    Raises:
        RuntimeError: The program fails on the sample.
    """
    package = Package.from_process(program, grappler_config)
    options = DataOptions(**data_options)
    return verify_package(package, program, data, options, clients_per_round, rounds, seed, xla)


@waits.on("Comparing the engines")
def verify_package(
    package: Package,
    program: Any,
    data: Any,
    options: DataOptions,
    clients_per_round: int,
    rounds: int,
    seed: int,
    xla: bool | None,
) -> Verification:
    """As `verify`, for a program that is compiled already."""
    arguments.check_counts(clients_per_round=clients_per_round, rounds=rounds)
    with tempfile.TemporaryDirectory(prefix="tfbackend-verify-") as folder:
        store = partition.prepare_store(
            data, os.path.join(folder, "store"), package.client_type, options
        )
        reader = ShardReader(store, package.client_type, options)
        clients = min(clients_per_round, len(reader.store))
        # Nothing is released, so the cohorts need not be those of a private aggregator.
        run = driver.run_rounds(
            Package(dataclasses.replace(package.contents, privacy=None)),
            store,
            rounds,
            os.path.join(folder, "run"),
            clients_per_round=clients,
            seed=seed,
            keep_checkpoints=rounds,
            shards=_BEAM_TASKS,
            xla=xla,
            **settings.reading_options(options),
        )
        assert run is not None  # Only a dry run gives none.
        sampling = cohorts.Sampling(clients, seed)
        return _Verifier(package, program, reader, seed, xla).check(run, sampling)


class _Verifier:
    def __init__(
        self, package: Package, program: Any, reader: ShardReader, seed: int, xla: bool | None
    ) -> None:
        self._package, self._program, self._reader, self._seed = package, program, reader, seed
        self._tree = (program if package.initialize is None else program.next).to_building_block()
        self._pieces = piece_checks.PieceChecker(package, self._tree, seed)
        self._runner = staged_runner.StagedRunner(package.staged, xla)
        for stage in self._runner.stages:  # A real cohort may have enough batches for XLA.
            stage.kernel.xla_least_steps = 0
        flow = self._pieces.dependence
        self._is_random = flow.reach(flow.is_drawn)
        self._is_random_at_server = flow.reach(
            lambda piece, leaf: piece.name != "work" and flow.is_drawn(piece, leaf)
        )

    def check(self, run: Run, sampling: cohorts.Sampling) -> Verification:
        number, disagreement = 0, None
        try:
            self._check_initial_state(to_leaves(run.state(0), self._package.state_type))
            for number in range(1, run.rounds + 1):
                self._check_round(run, number, sampling.cohort(len(self._reader.store), number))
        except piece_checks.Disagrees as stop:
            disagreement = stop.disagreement
        except tf.errors.OpError as error:
            raise errors.RunError(
                f"Round {number} ran on Beam, but fails when it is run in another way: "
                f"{error.message}"
            ) from None

        paths = self._pieces.result_paths
        at_server = tuple(itertools.compress(paths, self._is_random_at_server))
        at_clients = [p for p in itertools.compress(paths, self._is_random) if p not in at_server]
        clients = sampling.clients_per_round or 0
        return Verification(
            number, clients, tuple(paths), tuple(at_clients), at_server, disagreement
        )

    def _check_initial_state(self, state: Leaves) -> None:
        if self._package.initialize is None:
            return
        tree = self._program.initialize.to_building_block()
        is_random = [bool(s.draws) for s in dependence.output_sources(self._package.initialize)]
        result = reference.ReferenceEngine().run(tree, None, 1)
        at_server, [own] = _by_placement(result, tree.type_signature.result, 1)
        expected, _ = self._package.signature.split_result(at_server, own)
        found = ("the package", state)
        self._compare("initialize", (_REFERENCE, expected), found, is_random)

    def _check_round(self, run: Run, number: int, cohort: cohorts.Indices) -> None:
        package, shard = self._package, self._reader.read(cohort)
        state, snapshot = (
            to_leaves(run.state(number - 1), package.state_type),
            run.snapshot(number - 1),
        )
        key, (at_server, _) = (
            keys.round_key(self._seed, number),
            package.signature.split_state(state),
        )
        own = trial.by_client(
            trial.client_state(package, state, snapshot, shard.ids, key), len(shard)
        )
        data = list(zip(own, self._reader.values(cohort), strict=True))

        given = [mine + _graph_leaves(value, package.client_type) for mine, value in data]
        by_pieces = ("the optimised graphs", self._pieces.run_round(at_server, given))
        given = [mine + leaves.flatten_value(value, package.client_type) for mine, value in data]
        expected = (_REFERENCE, self._on_reference(at_server, given))
        self._compare("stages", expected, by_pieces, self._is_random)

        in_kernel = trial.run_round(package, self._runner, state, snapshot, shard, key)
        self._compare("kernel", expected, ("the kernel", in_kernel), self._is_random)
        on_beam = ("Beam", self._stored(run, number, shard.ids))
        self._compare("Beam", ("the kernel", in_kernel), on_beam, self._is_random_at_server)

    def _on_reference(self, at_server: Leaves, clients: list[list[Any]]) -> Leaves:
        function_type, count = self._tree.type_signature, len(clients)
        argument = _argument(function_type.parameter, at_server, clients)
        result = reference.ReferenceEngine().run(self._tree, argument, count)
        new_at_server, own = _by_placement(result, function_type.result, count)
        return new_at_server + trial.end_to_end(own, sum(self._package.signature.at_clients))

    def _stored(self, run: Run, number: int, ids: Sequence[str]) -> Leaves:
        package = self._package
        state = to_leaves(run.state(number), package.state_type)
        at_server, first = package.signature.split_state(state)
        own = [
            to_leaves(run.client_state(number)[client], package.client_state_type)
            for client in ids
            if first
        ]
        output = to_leaves(run.output(number), package.output_type)
        return at_server + output + trial.end_to_end(own, len(first))

    def _compare(
        self,
        piece: str,
        expected: tuple[str, Leaves],
        found: tuple[str, Leaves],
        skipped: Sequence[bool],
    ) -> None:
        """Raises `Disagrees` if two results differ. Each comes with the name of its way to run."""
        if difference := comparison.first_difference(expected[1], found[1], skipped):
            pieces = self._pieces
            paths = pieces.state_paths if piece == "initialize" else pieces.result_paths
            raise piece_checks.Disagrees(
                Disagreement(
                    piece,
                    paths[difference.leaf],
                    f"{expected[0]}: {difference.expected}",
                    f"{found[0]}: {difference.found}",
                    _ADVICE[piece],
                )
            )


def _by_placement(result: Any, result_type: types.Type, count: int) -> tuple[Leaves, list[Leaves]]:
    """The leaves of a result at the server, and those at each of `count` clients."""
    at_server: Leaves = []
    at_clients: list[Leaves] = [[] for _ in range(count)]
    parts = leaves.flatten_value(result, result_type)
    for value, placed in zip(parts, leaves.leaf_types(result_type), strict=True):
        member = signature.member_type(placed)
        if not types.is_placed_at(placed, placements.CLIENTS):
            at_server += to_leaves(value, member)
            continue
        for n, own in enumerate(at_clients):
            own += to_leaves(value if placed.all_equal else value[n], member)
    return at_server, at_clients


def _argument(parameter: Any, state: Leaves, clients: list[list[Any]]) -> Any:
    """A round's argument, in which the state and the data may each be several placed values."""
    server, columns = iter(state), zip(*clients, strict=True)

    def take(placed: types.Type) -> Any:
        member = signature.member_type(placed)
        members = leaves.leaf_types(member)
        if not types.is_placed_at(placed, placements.CLIENTS):
            return leaves.pack_value([next(server) for _ in members], member)
        own = [next(columns, ()) for _ in members]
        return [leaves.pack_value([c[n] for c in own], member) for n in range(len(clients))]

    return leaves.pack_value(map(take, leaves.leaf_types(parameter)), parameter)


def _graph_leaves(value: Any, value_type: types.Type) -> Leaves:
    """A client's value as a graph takes it outside the kernel."""
    converted = reference_values.from_python(value, value_type, 0, lambda value, expected: None)
    parts = zip(reference_values.flatten(converted), leaves.leaf_types(value_type), strict=True)
    return [
        part.graph(leaf.element) if isinstance(leaf, types.SequenceType) else part
        for part, leaf in parts
    ]
