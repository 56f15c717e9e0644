"""From a computation to a `MapReduceForm` or a `BroadcastForm`: forms of TensorFlow graphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfbackend.compiler import aggregations, fuse, local_steps, plan, staging
from tfbackend.compiler.local_steps import flat_type
from tfbackend.graphs import bindings, grappler
from tfbackend.language import blocks, placements, types
from tfbackend.language.computation import ConcreteComputation
from tfbackend.mapreduce import (
    form_checks,
    forms,
    one_trip,
    secure_uploads,
    shared_draws,
    signature,
)
from tfbackend.mapreduce.one_trip import OneTrip, Preprocessing
from tfbackend.mapreduce.secure_uploads import SecureSum


def check_computation_compatible_with_map_reduce_form(
    comp: ConcreteComputation, *, tff_internal_preprocessing: Preprocessing | None = None
) -> blocks.Node:
    """Raises as `get_map_reduce_form_for_computation` would, and else returns the tree."""
    trip, _ = _read_round(comp, tff_internal_preprocessing)
    return trip.tree


def get_map_reduce_form_for_computation(
    comp: ConcreteComputation,
    grappler_config: Any = None,
    *,
    tff_internal_preprocessing: Preprocessing | None = None,
) -> forms.MapReduceForm:
    """Compiles a round to ten TensorFlow computations.

    Args:
        comp: `<S@SERVER,{D}@CLIENTS> -> <S@SERVER,X@SERVER>`.
        grappler_config: A `tf.compat.v1.ConfigProto`, to be merged over the defaults.
        tff_internal_preprocessing: A function from tree to tree, to apply first.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The round needs more than one broadcast followed by one aggregation.
    """
    config = grappler.merged_config(grappler_config)
    trip, shared = _read_round(comp, tff_internal_preprocessing)
    message = trip.boundary.message
    folds = [fold for fold in trip.boundary.folds if not secure_uploads.is_secure(fold.step)]
    secure = {
        name: [SecureSum(fold) for fold in trip.boundary.folds if fold.step.intrinsic.uri == uri]
        for name, uri in secure_uploads.PARAMETERS.items()
    }
    # What `update` reads in place of variables that it cannot compute.
    stand_ins = {
        var: result
        for each in _joined(secure.values())
        for var, result in zip(each.step.outputs, each.results, strict=True)
    }
    if shared:
        folds.append(shared_draws.echo(shared))
        stand_ins.update(zip(shared, shared_draws.echoed_or_drawn(shared, folds[-1]), strict=True))

    uploads = [
        _joined(fold.upload for fold in folds),
        *(_joined(each.upload for each in sums) for sums in secure.values()),
    ]
    work_type = types.FunctionType(
        types.StructType([trip.data_type, flat_type(message)]), _grouped_type(uploads)
    )
    zero, accumulate, merge, report = staging.fuse_folds(folds, message=())
    pieces = {
        "prepare": _prepare(trip),
        "work": fuse.fuse([*trip.data, *message], _joined(uploads), work_type),
        "zero": _without_parameter(zero),
        "accumulate": accumulate,
        "merge": merge,
        "report": report,
        **{
            name: secure_uploads.parameter_graph(each.step for each in sums)
            for name, sums in secure.items()
        },
        "update": _update(trip, folds, secure.values(), stand_ins),
    }
    return forms.MapReduceForm(trip.type_signature, **_optimised(pieces, config))


def get_broadcast_form_for_computation(
    comp: ConcreteComputation,
    grappler_config: Any = None,
    *,
    tff_internal_preprocessing: Preprocessing | None = None,
) -> forms.BroadcastForm:
    """Compiles `<S@SERVER,{D}@CLIENTS> -> {R}@CLIENTS` to two TensorFlow computations.

    The other arguments are those of `get_map_reduce_form_for_computation`.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The computation aggregates or selects.
    """
    config = grappler.merged_config(grappler_config)
    trip = one_trip.of_broadcast(comp, tff_internal_preprocessing)
    trip.refuse_select("BroadcastForm")
    message = trip.boundary.message
    processing_type = types.FunctionType(
        types.StructType([flat_type(message), trip.data_type]),
        signature.member_type(trip.type_signature.result),
    )
    processing = fuse.fuse([*message, *trip.data], trip.program.results, processing_type)
    pieces = _optimised({"server": _prepare(trip), "client": processing}, config)
    labels = form_checks.parameter_names(trip.type_signature)
    return forms.BroadcastForm(pieces["server"], pieces["client"], *labels)


def _read_round(
    comp: ConcreteComputation, preprocessing: Preprocessing | None
) -> tuple[OneTrip, list[plan.Var]]:
    trip = one_trip.of_round(comp, preprocessing, "MapReduceForm")
    trip.refuse_select("MapReduceForm")
    return trip, shared_draws.find(trip)


def _prepare(trip: OneTrip) -> blocks.CompiledComputation:
    message = trip.boundary.message
    return fuse.fuse(trip.state, message, types.FunctionType(trip.state_type, flat_type(message)))


def _update(
    trip: OneTrip,
    folds: Sequence[aggregations.Fold],
    secure: Iterable[Sequence[SecureSum]],
    stand_ins: Mapping[plan.Var, plan.Var],
) -> blocks.CompiledComputation:
    """It repeats whatever it shares with `prepare`, because it gets only the state."""
    totals = [
        _joined(fold.step.outputs for fold in folds),
        *(_joined(each.totals for each in sums) for sums in secure),
    ]
    inputs = [*trip.state, *_joined(totals)]
    results = trip.program.results
    if stand_ins:
        rest = fuse.fuse_groups([inputs, list(stand_ins)], [results])
        results = local_steps.call(rest, [*inputs, *stand_ins.values()], placements.SERVER)
    parameter = types.StructType([trip.state_type, _grouped_type(totals)])
    result = signature.member_type(trip.type_signature.result)
    return fuse.fuse(inputs, results, types.FunctionType(parameter, result))


def _without_parameter(graph: blocks.CompiledComputation) -> blocks.CompiledComputation:
    """A graph that takes an empty struct, as one that takes nothing."""
    function_type = types.FunctionType(None, graph.type_signature.result)
    return bindings.write_graph(bindings.read_graph(graph), function_type)


def _optimised(
    pieces: Mapping[str, blocks.CompiledComputation], config: Any
) -> dict[str, ConcreteComputation]:
    return {
        name: ConcreteComputation.from_building_block(grappler.optimise(graph, config))
        for name, graph in pieces.items()
    }


def _joined(groups: Iterable[Iterable[Any]]) -> list[Any]:
    return [member for group in groups for member in group]


def _grouped_type(groups: Iterable[Sequence[plan.Var]]) -> types.StructType:
    return types.StructType([flat_type(group) for group in groups])
