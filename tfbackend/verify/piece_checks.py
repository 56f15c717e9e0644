"""Runs a round one graph at a time, to find the piece that makes a result depend on how it runs.

Each graph is compared before and after Grappler, and each aggregation is tested against the laws of
a fold.
"""

from __future__ import annotations

import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Sequence

from tfbackend.compiler import normalise, plan, schedule, staging
from tfbackend.compiler.staged import Piece, split_pair
from tfbackend.graphs import plain
from tfbackend.language import blocks, leaves, types
from tfbackend.mapreduce import client_state
from tfbackend.mapreduce.local_graphs import located
from tfbackend.mapreduce.package import Package
from tfbackend.mapreduce.package_contents import role_of
from tfbackend.rounds import trial
from tfbackend.runtime import comparison
from tfbackend.runtime.server_function import Leaves
from tfbackend.verify.round_dependence import RoundDependence

_RANDOM_GROUPINGS = 2
GRAPPLER_ADVICE = (
    "Grappler changes this result. Turn off the pass at fault with --grappler_config, or all of "
    "them with --disable_meta_optimizer."
)


@dataclasses.dataclass(frozen=True)
class Disagreement:
    """The first place at which two ways to run a round gave different answers.

    Attributes:
        piece: The graph at fault, such as `merge`; or `kernel`, or `Beam`.
        leaf: The path of the value, such as `output.total`.
        expected: The value that it should have, and where that comes from.
        found: The value that it has, and where that comes from.
        advice: What it means.
    """

    piece: str
    leaf: str
    expected: str
    found: str
    advice: str

    def __str__(self) -> str:
        return (
            f"`{self.piece}` disagrees at {self.leaf}:\n"
            f"  {self.expected}\n  {self.found}\n{self.advice}"
        )


class Disagrees(Exception):
    """Ends the checks at the first disagreement."""

    def __init__(self, disagreement: Disagreement) -> None:
        super().__init__(str(disagreement))
        self.disagreement = disagreement


class PieceChecker:
    """Checks a package's graphs against the tree that they were compiled from.

    Attributes:
        dependence: What each leaf of the round's result depends on.
        state_paths: The path of each leaf of the state.
        result_paths: The path of each leaf of a round's result: the server's, then the clients'.
    """

    def __init__(self, package: Package, tree: blocks.Node, seed: int) -> None:
        program = client_state.with_own_results(normalise.normalise(tree))
        unoptimised = staging.fuse_stages(program, package.grappler_config)
        self._boundaries = schedule.schedule(program)
        self._stages = package.staged.stages
        self._before = unoptimised.pieces()
        self._after = package.staged.pieces()
        self._load = functools.cache(plain.PlainGraph)
        self._random = random.Random(seed)
        self.dependence = RoundDependence(unoptimised)
        self.state_paths = _paths("state", package.state_type)
        at_server, self._own = package.signature.split_state(self.state_paths)
        self.result_paths = at_server + _paths("output", package.output_type) + self._own

    def run_round(self, state: Leaves, clients: Sequence[Leaves]) -> Leaves:
        """The result's leaves from the optimised graphs. Raises `Disagrees`."""
        at_server = state
        carried: list[Leaves] = [[] for _ in clients]
        for index, stage in enumerate(self._stages):
            kept, message = split_pair(
                self._checked(Piece("prepare", index), at_server), stage.prepare
            )
            worked = [
                split_pair(self._checked(Piece("work", index), data + own + message), stage.work)
                for data, own in zip(clients, carried, strict=True)
            ]
            carried = [own for _, own in worked]
            at_server = kept + self._aggregate(index, message, [upload for upload, _ in worked])
        return self._checked(Piece("update"), at_server) + trial.end_to_end(carried, len(self._own))

    def _checked(self, piece: Piece, inputs: Leaves) -> Leaves:
        """Runs an optimised graph, and compares its result with that from before Grappler."""
        found = self._load(self._after[piece]).run(inputs)
        if self._before[piece] == self._after[piece]:
            return found
        expected = self._load(self._before[piece]).run(inputs)
        # A sequence is a recipe here. Its elements are compared where a later graph reads them.
        result_types = leaves.leaf_types(self._after[piece].type_signature.result)
        skipped = [
            self.dependence.is_drawn(piece, leaf) or isinstance(leaf_type, types.SequenceType)
            for leaf, leaf_type in enumerate(result_types)
        ]
        if difference := comparison.first_difference(expected, found, skipped):
            raise Disagrees(
                Disagreement(
                    role_of(*piece),
                    self._leaf_name(piece, difference.leaf),
                    f"before Grappler: {difference.expected}",
                    f"after Grappler: {difference.found}",
                    GRAPPLER_ADVICE,
                )
            )
        return found

    def _aggregate(self, stage: int, message: Leaves, uploads: list[Leaves]) -> Leaves:
        """Folds the clients in order, once every other way to fold them has given the same."""

        def run(piece: str, *groups: Leaves) -> Leaves:
            return self._load(self._after[Piece(piece, stage)]).run([v for g in groups for v in g])

        zero = total = self._checked(Piece("zero", stage), message)
        for upload in uploads:
            total = self._checked(Piece("accumulate", stage), total + upload)
        self._checked(Piece("merge", stage), total + zero)
        reported = self._checked(Piece("report", stage), total)

        is_random = self.dependence.random_reports(stage)
        for law in _laws(run, zero, total, uploads, self._random):
            expected, found = run("report", law.expected), run("report", law.found)
            if difference := comparison.first_difference(expected, found, is_random):
                raise Disagrees(
                    Disagreement(
                        role_of(law.piece, stage),
                        self._leaf_name(Piece("report", stage), difference.leaf),
                        f"{law.expected_way}: {difference.expected}",
                        f"{law.found_way}: {difference.found}",
                        f"{law.demand} A runner is free to group and order the clients.",
                    )
                )
        return reported

    def _leaf_name(self, piece: Piece, leaf: int) -> str:
        """Names a leaf of a graph by a leaf of the round's result that it feeds, as users would."""
        if piece.name == "update":
            return self.result_paths[leaf]
        name = f"value {leaf} of `{role_of(*piece)}`"
        if piece.name in ("work", "report"):
            folds, is_work = self._boundaries[piece.stage].folds, piece.name == "work"
            steps = [f.step for f in folds for _ in (f.upload if is_work else f.step.outputs)]
            name = _operator(steps[leaf]) if leaf < len(steps) else name
        fed = self.dependence.reach(lambda *place: place == (piece, leaf))
        return f"{self.result_paths[fed.index(True)]}, from {name}" if any(fed) else name


@dataclasses.dataclass(frozen=True)
class _Law:
    """Two accumulators that must report the same, and the piece at fault if they do not."""

    piece: str
    demand: str
    expected_way: str
    expected: Leaves
    found_way: str
    found: Leaves


def _laws(
    run: Callable[..., Leaves],
    zero: Leaves,
    total: Leaves,
    uploads: list[Leaves],
    source: random.Random,
) -> Iterator[_Law]:
    """Yields the laws of a fold, ordered so that the first to fail names the piece at fault."""
    merge = functools.partial(run, "merge")

    def fold(group: Sequence[Leaves]) -> Leaves:
        return functools.reduce(functools.partial(run, "accumulate"), group, zero)

    # Each side of these two has as many zeros as the other, so a bad zero does not show.
    singles = [fold([upload]) for upload in uploads] or [zero]
    from_left = ("merged from the left", functools.reduce(merge, singles))
    from_right = functools.reduce(lambda right, left: merge(left, right), reversed(singles))
    demand = "`merge` must be associative."
    yield _Law("merge", demand, *from_left, "merged from the right", from_right)
    backwards = functools.reduce(merge, reversed(singles))
    yield _Law("merge", "`merge` must be commutative.", *from_left, "in reverse order", backwards)

    whole = ("all clients in one group", total)
    demand = "`zero` must be an identity of `merge`: it is used once for each group."
    yield _Law("zero", demand, *whole, "with an empty group added", merge(total, zero))

    demand = "`merge` must join two groups as `accumulate` would."
    yield _Law("merge", demand, *whole, "each client in a group of its own", from_left[1])
    for _ in range(_RANDOM_GROUPINGS if len(uploads) > 2 else 0):
        shuffled = source.sample(uploads, len(uploads))
        way = "the same in another order"
        yield _Law(
            "accumulate", "The order of clients must not matter.", *whole, way, fold(shuffled)
        )
        cut = source.randrange(1, len(uploads))
        halves = merge(fold(shuffled[:cut]), fold(shuffled[cut:]))
        yield _Law("merge", demand, *whole, f"in groups of {cut} and {len(uploads) - cut}", halves)


def _operator(step: plan.Aggregate) -> str:
    return located(f"the {step.intrinsic.uri}", step.source_line)


def _paths(root: str, value_type: types.Type | None) -> list[str]:
    return [] if value_type is None else leaves.leaf_paths(value_type, root)
