"""Cuts a plan into stages, and works out which variables cross each boundary.

The server has a phase before each stage and one after the last. An aggregation runs in the first
stage that can supply it, so independent ones share a stage. A local step runs in the first phase or
stage that needs it, once, so that a random value is the same wherever it is used.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

import tensorflow as tf

from tfbackend.compiler import aggregations, plan, secure_sums
from tfbackend.graphs import inspection
from tfbackend.language import intrinsics, placements, types


@dataclasses.dataclass(frozen=True)
class StageBoundary:
    """The variables around one stage.

    Attributes:
        kept: What the server keeps for later phases.
        message: What the server sends to the clients, and to each `zero`.
        folds: The stage's aggregations. Their `step.outputs` reach the server's next phase.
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


# A new aggregation is a row here, beside its row in the table of intrinsics.
_FOLDS: dict[intrinsics.IntrinsicDef, Callable[[plan.Aggregate], aggregations.Fold]] = {
    intrinsics.FEDERATED_AGGREGATE: aggregations.CustomFold,
    intrinsics.FEDERATED_MAX: functools.partial(aggregations.Extreme, combine=tf.maximum),
    intrinsics.FEDERATED_MEAN: aggregations.Mean,
    intrinsics.FEDERATED_MIN: functools.partial(aggregations.Extreme, combine=tf.minimum),
    intrinsics.FEDERATED_SECURE_MODULAR_SUM: secure_sums.ModularSum,
    intrinsics.FEDERATED_SECURE_SUM: secure_sums.BoundedSum,
    intrinsics.FEDERATED_SECURE_SUM_BITWIDTH: secure_sums.BitwidthSum,
    intrinsics.FEDERATED_SUM: aggregations.Sum,
    intrinsics.FEDERATED_WEIGHTED_MEAN: aggregations.WeightedMean,
}


def fold_for(step: plan.Aggregate) -> aggregations.Fold:
    """The fold that computes an aggregation."""
    return _FOLDS[step.intrinsic.intrinsic_def()](step)


def earliest_phases(steps: Iterable[plan.Step]) -> dict[plan.Step | None, int]:
    """For each step, how many stages must end before its outputs exist. Parameters need none."""
    phases: dict[plan.Step | None, int] = {None: 0}
    for step in steps:
        ready = max((phases[var.step] for var in step.inputs), default=0)
        phases[step] = ready + isinstance(step, plan.Aggregate)
    return phases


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


def schedule(program: plan.Plan) -> list[StageBoundary]:
    """The boundary of each stage; none if the clients have nothing to do."""
    steps = plan.backward_slice(program.results)
    phases = earliest_phases(steps)
    client_results = [var for var, _ in program.results_at(placements.CLIENTS)]
    folds = collections.defaultdict(list)
    for step in steps:
        if isinstance(step, plan.Aggregate):
            folds[phases[step] - 1].append(_storable(fold_for(step)))
    count = 1 + max([*folds, *(phases[var.step] for var in client_results)], default=-1)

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
            made.update(dict.fromkeys(step.outputs, phases[step]))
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
        StageBoundary(
            kept=crossing(stage, placements.SERVER),
            message=tuple(needs.messages[stage]),
            folds=tuple(folds[stage]),
            carried=(
                tuple(client_results) if stage == count - 1 else crossing(stage, placements.CLIENTS)
            ),
        )
        for stage in range(count)
    ]


def _storable(fold: aggregations.Fold) -> aggregations.Fold:
    """Accumulators pass between workers, which only tensors can."""
    if not all(isinstance(leaf, types.TensorType) for leaf in fold.accumulator_types):
        raise plan.CannotStage(
            f"The aggregation at {fold.step.source_line} keeps a sequence in its accumulator. "
            "Keep a tensor with an unknown first dimension instead."
        )
    return fold


class _Needs:
    """When each variable is read: a phase for the server's, a stage for the clients'."""

    def __init__(self) -> None:
        self.times: dict[plan.Var, set[int]] = collections.defaultdict(set)
        self.messages: dict[int, dict[plan.Var, None]] = collections.defaultdict(dict)

    def at_server(self, variables: Iterable[plan.Var], phase: int) -> None:
        for var in variables:
            self.times[var].add(phase)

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
    """Whether a step only builds datasets, whose elements may be too many to keep, or endless."""
    makes_sequences = all(isinstance(var.type, types.SequenceType) for var in step.outputs)
    return makes_sequences and not inspection.is_random(step.computation)
