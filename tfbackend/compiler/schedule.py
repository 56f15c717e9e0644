"""Cuts a plan into stages, and works out which variables cross each cut.

The server has a turn before each stage and one after the last. An aggregation runs in the first
stage that can supply it, so independent ones share a stage. A local step runs in the first turn or
stage that needs it, once, so that a random value is the same wherever it is used.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Mapping

import tensorflow as tf

from tfbackend.compiler import aggregations, plan, secure_sums
from tfbackend.graphs import inspection
from tfbackend.language import placements, types


@dataclasses.dataclass(frozen=True)
class Cut:
    """The variables around one stage.

    Attributes:
        kept: What the server keeps for later turns.
        message: What the server sends to the clients, and to each `zero`.
        folds: The stage's aggregations. Their `step.outputs` reach the server's next turn.
        carried: What each client keeps for later stages; after the last, the clients' results.
    """

    kept: tuple[plan.Var, ...]
    message: tuple[plan.Var, ...]
    folds: tuple[aggregations.Fold, ...]
    carried: tuple[plan.Var, ...]

    @property
    def upload(self) -> list[plan.Var]:
        return [var for fold in self.folds for var in fold.upload]

    @property
    def reported(self) -> list[plan.Var]:
        return [var for fold in self.folds for var in fold.step.outputs]


def fold_for(step: plan.Aggregate) -> aggregations.Fold:
    match step.intrinsic.uri:
        case "federated_sum":
            return aggregations.Reduction(step, tf.add)
        case "federated_min":
            return aggregations.Reduction(step, tf.minimum)
        case "federated_max":
            return aggregations.Reduction(step, tf.maximum)
        case "federated_mean":
            return aggregations.Mean(step)
        case "federated_weighted_mean":
            return aggregations.WeightedMean(step)
        case "federated_secure_sum" | "federated_secure_sum_bitwidth":
            return secure_sums.BoundedSum(step)
        case "federated_secure_modular_sum":
            return secure_sums.ModularSum(step)
    return aggregations.CustomFold(step)


def earliest_turns(steps: Iterable[plan.Step]) -> dict[plan.Step | None, int]:
    """For each step, how many stages must end before its outputs exist. Parameters need none."""
    turns: dict[plan.Step | None, int] = {None: 0}
    for step in steps:
        ready = max((turns[var.step] for var in step.inputs), default=0)
        turns[step] = ready + isinstance(step, plan.Aggregate)
    return turns


def constant_steps(steps: Iterable[plan.Step]) -> set[plan.Step]:
    """The server's steps that need no argument and draw nothing, which any graph may repeat."""
    constant: set[plan.Step] = set()
    for step in steps:
        if isinstance(step, plan.Constant) or (
            isinstance(step, plan.Local)
            and step.placement is placements.SERVER
            and all(var.step in constant for var in step.inputs)
            and not inspection.is_random(step.computation)
        ):
            constant.add(step)
    return constant


def schedule(program: plan.Plan) -> list[Cut]:
    """A cut for each stage; none if the clients have nothing to do."""
    steps = plan.backward_slice(program.results)
    turns = earliest_turns(steps)
    client_results = [var for var, _ in program.results_at(placements.CLIENTS)]
    folds = collections.defaultdict(list)
    for step in steps:
        if isinstance(step, plan.Aggregate):
            folds[turns[step] - 1].append(fold_for(step))
    count = 1 + max([*folds, *(turns[var.step] for var in client_results)], default=-1)

    needs = _Needs()
    needs.at_server((var for var, _ in program.results_at(placements.SERVER)), count)
    needs.at_clients(client_results, count - 1)
    constant = constant_steps(steps)
    uploads: list[plan.Var] = []
    for stage, stage_folds in folds.items():
        for fold in stage_folds:
            uploads.extend(fold.upload)
            needs.at_clients(fold.upload, stage)
            settings = fold.step.inputs[len(fold.step.values) :]
            needs.at_clients((var for var in settings if var.step not in constant), stage)

    made: dict[plan.Var, int] = dict.fromkeys(program.parameters, 0)
    for step in reversed(plan.backward_slice([*program.results, *uploads])):
        if isinstance(step, plan.Aggregate):
            made.update(dict.fromkeys(step.outputs, turns[step]))
        elif isinstance(step, plan.Local):
            made.update(needs.place(step))

    def crossing(stage: int, placement: placements.PlacementLiteral) -> tuple[plan.Var, ...]:
        return tuple(
            var
            for var in reversed(made)
            if var.placement is placement
            and not (var.at_clients and var.step is None)  # The data is read again in each stage.
            and made[var] <= stage < max(needs.times[var], default=0)
        )

    return [
        Cut(
            kept=crossing(stage, placements.SERVER),
            message=tuple(needs.messages[stage]),
            folds=tuple(folds[stage]),
            carried=(
                tuple(client_results) if stage == count - 1 else crossing(stage, placements.CLIENTS)
            ),
        )
        for stage in range(count)
    ]


class _Needs:
    """When each variable is read: a turn for the server's, a stage for the clients'."""

    def __init__(self) -> None:
        self.times: dict[plan.Var, set[int]] = collections.defaultdict(set)
        self.messages: dict[int, dict[plan.Var, None]] = collections.defaultdict(dict)

    def at_server(self, variables: Iterable[plan.Var], turn: int) -> None:
        for var in variables:
            self.times[var].add(turn)

    def at_clients(self, variables: Iterable[plan.Var], stage: int) -> None:
        for var in variables:
            self.times[var].add(stage)
            if not var.at_clients and not isinstance(var.step, plan.Constant):
                self.messages[stage][var] = None

    def place(self, step: plan.Local) -> Mapping[plan.Var, int]:
        """Settles when a step runs, and returns when the outputs that must be kept are made."""
        times = set().union(*(self.times[var] for var in step.outputs))
        if not times:
            return {}
        read = self.at_clients if step.placement is placements.CLIENTS else self.at_server
        if len(times) > 1 and _is_cheaper_to_repeat(step):
            for time in sorted(times):
                read(step.inputs, time)
            return {}
        read(step.inputs, min(times))
        return dict.fromkeys(reversed(step.outputs), min(times))


def _is_cheaper_to_repeat(step: plan.Local) -> bool:
    """A dataset pipeline is a recipe, and its elements may be as many as the data's, or endless."""
    makes_sequences = all(isinstance(var.type, types.SequenceType) for var in step.outputs)
    return makes_sequences and not inspection.is_random(step.computation)
