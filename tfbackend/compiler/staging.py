"""From a computation to stages of fused graphs, and those graphs through Grappler."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tfbackend.compiler import aggregations, fuse, local_steps, normalise, plan, schedule, staged
from tfbackend.graphs import grappler
from tfbackend.language import blocks, placements, types


def compile_stages(
    block: blocks.ComputationBuildingBlock, grappler_config: Any = None
) -> staged.StagedComputation:
    """Stages optimised with the user's config over our defaults."""
    config = grappler.merged_config(grappler_config)
    return optimise_stages(fuse_stages(normalise.normalise(block), config))


def fuse_stages(program: plan.Plan, config: Any) -> staged.StagedComputation:
    """Stages that Grappler has not seen yet. `config` is recorded as it is."""
    data = [var for var in program.parameters if var.at_clients]
    kept: Sequence[plan.Var] = [var for var in program.parameters if not var.at_clients]
    reported: Sequence[plan.Var] = ()
    carried: Sequence[plan.Var] = ()
    boundaries = schedule.schedule(program)
    stages = []
    for boundary in boundaries:
        leaving = (
            _declared(program, placements.CLIENTS)
            if boundary is boundaries[-1]
            else _own(boundary.carried)
        )
        prepare = fuse.fuse_groups([kept, reported], [boundary.kept, boundary.message])
        work = fuse.fuse(
            [*data, *carried, *boundary.message],
            [*boundary.upload, *boundary.carried],
            types.FunctionType(
                types.StructType([_own(data), _own(carried), _own(boundary.message)]),
                types.StructType([_own(boundary.upload), leaving]),
            ),
        )
        is_custom = any(fold.step.is_custom for fold in boundary.folds)
        pieces = fuse_folds(boundary.folds, boundary.message)
        stages.append(staged.Stage(prepare, work, *pieces, has_custom_aggregate=is_custom))
        kept, reported, carried = boundary.kept, boundary.reported, boundary.carried
    update = fuse.fuse(
        [*kept, *reported],
        [var for var, _ in program.results_at(placements.SERVER)],
        types.FunctionType(
            types.StructType([_own(kept), _own(reported)]), _declared(program, placements.SERVER)
        ),
    )
    return staged.StagedComputation(program.type_signature, tuple(stages), update, config)


def fuse_folds(
    folds: Sequence[aggregations.Fold], message: Sequence[plan.Var]
) -> tuple[
    blocks.CompiledComputation,
    blocks.CompiledComputation,
    blocks.CompiledComputation,
    blocks.CompiledComputation,
]:
    """A `Stage`'s zero, accumulate, merge and report, for several aggregations side by side."""

    def fresh(groups: Iterator[Sequence[types.Type]]) -> list[list[plan.Var]]:
        return [[plan.Var(leaf, placements.SERVER) for leaf in group] for group in groups]

    def piece(inputs: Sequence[Any], outputs: Any, result_type: types.Type) -> Any:
        groups = [list(itertools.chain(*group)) for group in inputs]
        parameter = _own(groups[0]) if len(groups) == 1 else types.StructType(map(_own, groups))
        signature = types.FunctionType(parameter, result_type)
        return fuse.fuse(list(itertools.chain(*groups)), list(itertools.chain(*outputs)), signature)

    lefts, rights = (fresh(fold.accumulator_types for fold in folds) for _ in range(2))
    uploads = fresh([var.type for var in fold.upload] for fold in folds)
    accumulator = types.StructType([leaf for fold in folds for leaf in fold.accumulator_types])
    reported = _own([var for fold in folds for var in fold.step.outputs])
    each = list(zip(folds, lefts, rights, uploads, strict=True))
    return (
        piece([[message]], [fold.zero() for fold in folds], accumulator),
        piece([lefts, uploads], [f.accumulate(left, up) for f, left, _, up in each], accumulator),
        piece([lefts, rights], [f.merge(left, right) for f, left, right, _ in each], accumulator),
        piece([lefts], [fold.report(left) for fold, left, _, _ in each], reported),
    )


def optimise_stages(computation: staged.StagedComputation) -> staged.StagedComputation:
    """Every graph through Grappler, with the computation's own config."""

    def optimised(piece: blocks.CompiledComputation) -> Any:
        return grappler.optimise(piece, computation.grappler_config)

    stages = tuple(
        dataclasses.replace(stage, **{name: optimised(p) for name, p in stage.pieces().items()})
        for stage in computation.stages
    )
    return dataclasses.replace(computation, stages=stages, update=optimised(computation.update))


_own = local_steps.flat_type


def _declared(program: plan.Plan, placement: placements.PlacementLiteral) -> types.StructType:
    return types.StructType([leaf for _, leaf in program.results_at(placement)])
