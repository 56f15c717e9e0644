"""Random values that both halves of a `MapReduceForm`'s server work use.

`update` gets the state, and nothing that `prepare` computed. It can repeat any deterministic step,
but repeating a draw would give the server one value and the clients another. So a drawn value that
the clients receive comes back through the aggregate. One that they do not receive is refused:
sending it to them could give away a secret, such as privacy noise.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.compiler import aggregations, dependence, local_steps, normalise, plan
from tfbackend.graphs import inspection, specs
from tfbackend.language import intrinsics, placements, types
from tfbackend.mapreduce.local_graphs import located
from tfbackend.mapreduce.one_trip import OneTrip
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

_Draw = tuple[plan.Local, str]
_SourcesOf = Callable[[Any], list[dependence.Sources]]


def find(trip: OneTrip) -> list[plan.Var]:
    """The random values of the message that `update` needs too.

    Raises:
        ValueError: `update` shares a draw with `prepare` in another way.
    """
    message = trip.boundary.message
    prepared = [step for step in plan.backward_slice(message) if isinstance(step, plan.Local)]
    if not any(inspection.is_random(step.computation) for step in prepared):
        return []
    sources_of = functools.cache(dependence.output_sources)
    returnable = [
        var
        for var in message
        if isinstance(var.type, types.TensorType) and _trace([var], (), sources_of)[0]
    ]
    drawn_first, _ = _trace(message, (), sources_of)
    drawn_again, reached = _trace(trip.program.results, set(returnable), sources_of)
    for step, _ in sorted(drawn_first & drawn_again, key=lambda draw: draw[0].serial):
        raise ValueError(
            f"{located('The server draws a random value', step.source_line)}, and both the "
            "broadcast and the update depend on it. A MapReduceForm's `update` would draw it "
            "again. Broadcast the very value that the update uses, or keep a seed in the state. "
            "A package or a DistributeAggregateForm can run it as it is."
        )
    return [var for var in returnable if var in reached]


def echo(values: Sequence[plan.Var]) -> aggregations.Fold:
    """An aggregation that reports whether there was a client, then the values as one got them."""
    value_type = local_steps.flat_type(values)
    held_type = types.StructType([types.TensorType(bool), value_type])

    @tensorflow_computation
    def nothing_yet() -> Any:
        return False, [_blank(var.type) for var in values]

    take = tensorflow_computation(lambda _, received: (True, received), held_type, value_type)
    either = tensorflow_computation(
        lambda left, right: tf.cond(left[0], lambda: left, lambda: right), held_type, held_type
    )
    report = tensorflow_computation(lambda held: held, held_type)
    aggregation = federated_computation(
        lambda received: operators.federated_aggregate(
            received, nothing_yet(), take, either, report
        ),
        intrinsics.at_clients(value_type),
    )
    step: Any = normalise.normalise(aggregation.to_building_block()).results[0].step
    on_values = plan.Aggregate(
        step.intrinsic, values, step.settings, step.functions, step.is_custom, None
    )
    return aggregations.CustomFold(on_values)


def echoed_or_drawn(values: Sequence[plan.Var], fold: aggregations.Fold) -> Sequence[plan.Var]:
    """The values that came back. With no clients no one saw them, so any draw will do."""

    def choose(tensors: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        any_client, echoed, drawn = tensors[0], tensors[1 : -len(values)], tensors[-len(values) :]
        return tf.cond(any_client, lambda: tuple(echoed), lambda: tuple(drawn))

    arguments = [*fold.step.outputs, *values]
    return local_steps.apply(choose, arguments, [var.type for var in values], placements.SERVER)


def _blank(leaf: Any) -> tf.Tensor:
    return tf.zeros([size or 0 for size in leaf.shape or ()], specs.tf_dtype(leaf))


def _trace(
    outputs: Iterable[plan.Var], known: Collection[plan.Var], sources_of: _SourcesOf
) -> tuple[set[_Draw], set[plan.Var]]:
    """The server's draws behind `outputs`, and the variables on the way to them."""
    draws: set[_Draw] = set()
    reached, pending = set(), list(outputs)
    while pending:
        var = pending.pop()
        if var in reached:
            continue
        reached.add(var)
        if isinstance(var.step, plan.Local) and var not in known:
            sources = sources_of(var.step.computation)[var.step.outputs.index(var)]
            draws.update((var.step, draw) for draw in sources.draws)
            pending.extend(var.step.inputs[index] for index in sources.inputs)
    return draws, reached
