"""From a computation to a `DistributeAggregateForm`, which keeps the user's aggregations."""

from __future__ import annotations

from typing import Any

from tfbackend.compiler import plan, rebuild
from tfbackend.compiler.local_steps import flat_type
from tfbackend.language import blocks, types
from tfbackend.language.computation import ConcreteComputation
from tfbackend.language.intrinsics import at_server
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.mapreduce import forms, one_trip
from tfbackend.mapreduce.one_trip import OneTrip, Preprocessing
from tfbackend.tracing import calls


def get_distribute_aggregate_form_for_computation(
    comp: ConcreteComputation, *, tff_internal_preprocessing: Preprocessing | None = None
) -> forms.DistributeAggregateForm:
    """Splits a round at its broadcasts and at its aggregations.

    Args:
        comp: `<S@SERVER,{D}@CLIENTS> -> <S@SERVER,X@SERVER>`.
        tff_internal_preprocessing: A function from tree to tree, to apply first.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: A broadcast depends on an aggregate.
    """
    trip = one_trip.of_round(comp, tff_internal_preprocessing, "DistributeAggregateForm")
    # A round with no aggregation has no boundary, and its result needs nothing but the state.
    kept = list(trip.boundary.kept if trip.boundary.folds else trip.state)
    prepare = _server_prepare(trip, kept)
    sent_type, kept_type = _fields(prepare.type_signature.result)
    broadcast = _broadcast(sent_type)
    work = _client_work(trip, broadcast.type_signature.result)
    aggregation = _aggregation(trip, kept_type, work.type_signature.result)
    result = _server_result(trip, kept, kept_type, aggregation.type_signature.result)
    pieces = (prepare, broadcast, work, aggregation, result)
    return forms.DistributeAggregateForm(
        trip.type_signature, *map(ConcreteComputation.from_building_block, pieces)
    )


def _server_prepare(trip: OneTrip, kept: list[plan.Var]) -> blocks.Lambda:
    """Returns `<sent, <kept, each aggregation's settings>>`."""
    state_type, _ = _fields(trip.type_signature.parameter)
    builder = rebuild.FunctionBuilder("prepare", state_type)
    message = trip.boundary.message
    sent_type = types.StructType([at_server(flat_type(message))] if message else [])
    result_type = types.StructType([sent_type, at_server(flat_type(kept))])
    both = builder.compute(builder.parameter, trip.state, [*message, *kept], result_type, SERVER)
    settings = [
        builder.bind(rebuild.constant(step.settings, rebuild.operand_types(step)[1]))
        if step.settings
        else blocks.Struct([])
        for step in _steps(trip)
    ]
    later = blocks.Struct([calls.select(both, 1), blocks.Struct(settings)])
    return builder.finish(blocks.Struct([calls.select(both, 0), later]))


def _broadcast(sent_type: types.Type) -> blocks.Lambda:
    builder = rebuild.FunctionBuilder("broadcast", sent_type)
    sent = [calls.select(builder.parameter, index) for index in range(len(_fields(sent_type)))]
    received = [builder.bind(calls.broadcast(value)) for value in sent]
    return builder.finish(blocks.Struct(received))


def _client_work(trip: OneTrip, received_type: types.Type) -> blocks.Lambda:
    """Returns each aggregation's values."""
    _, data_type = _fields(trip.type_signature.parameter)
    builder = rebuild.FunctionBuilder("work", types.StructType([data_type, received_type]))
    steps = _steps(trip)
    values = [var for step in steps for var in step.values]
    upload_type = types.StructType([rebuild.operand_types(step)[0] for step in steps])
    inputs = [*trip.data, *trip.boundary.message]
    return builder.finish(builder.compute(builder.parameter, inputs, values, upload_type, CLIENTS))


def _aggregation(trip: OneTrip, kept_type: types.Type, upload_type: types.Type) -> blocks.Lambda:
    builder = rebuild.FunctionBuilder("aggregation", types.StructType([kept_type, upload_type]))
    settings = calls.select(calls.select(builder.parameter, 0), 1)
    uploads = calls.select(builder.parameter, 1)
    totals = [
        builder.bind(rebuild.aggregate(step, calls.select(uploads, n), calls.select(settings, n)))
        for n, step in enumerate(_steps(trip))
    ]
    return builder.finish(blocks.Struct(totals))


def _server_result(
    trip: OneTrip, kept: list[plan.Var], kept_type: types.Type, totals_type: types.Type
) -> blocks.Lambda:
    builder = rebuild.FunctionBuilder("result", types.StructType([kept_type, totals_type]))
    placed = calls.select(calls.select(builder.parameter, 0), 0)
    source = blocks.Struct([placed, calls.select(builder.parameter, 1)])
    inputs = [*kept, *trip.boundary.reported]
    result_type = trip.type_signature.result
    return builder.finish(
        builder.compute(source, inputs, trip.program.results, result_type, SERVER)
    )


def _steps(trip: OneTrip) -> list[plan.Aggregate]:
    return [fold.step for fold in trip.boundary.folds]


def _fields(struct: Any) -> list[types.Type]:
    return list(struct.children())
