"""What a package needs in addition, if a part of its state is placed at CLIENTS."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from tfbackend.compiler import fuse, normalise, plan
from tfbackend.graphs import inspection
from tfbackend.language import blocks, leaves, placements, types
from tfbackend.mapreduce.signature import RoundSignature


def with_own_results(round_plan: plan.Plan) -> plan.Plan:
    """Lets each client keep its own copy of a broadcast value that a round returns as its state."""

    def own(part: Any) -> types.Type:
        is_placed = types.is_placed_at(part, placements.CLIENTS)
        return types.FederatedType(part.member, placements.CLIENTS) if is_placed else part

    signature = round_plan.type_signature
    signature = types.FunctionType(signature.parameter, leaves.map_types(own, signature.result))
    return dataclasses.replace(round_plan, type_signature=signature)


def first_draw(
    initialize: blocks.Node, signature: RoundSignature
) -> blocks.CompiledComputation | None:
    """The graph that draws a new client's random leaves afresh; None if `initialize` draws none.

    It takes and returns one client's state, and passes the other leaves on.
    """
    state_type = signature.client_state
    assert state_type is not None
    _, results = signature.split_state(normalise.normalise(initialize).results)
    drawn = [var for var in results if placements.CLIENTS in _where_drawn([var])]
    if not drawn:
        return None
    if placements.SERVER in _where_drawn(drawn):
        raise ValueError(
            "`initialize` mixes random numbers of the server and of the clients in one value. "
            "Return the two as separate parts of the clients' state, and combine them in `next`."
        )
    given = [plan.Var(leaf, placements.CLIENTS) for leaf in leaves.leaf_types(state_type)]
    outputs = [new if new in drawn else old for new, old in zip(results, given, strict=True)]
    return fuse.fuse(given, outputs, types.FunctionType(state_type, state_type))


def _where_drawn(variables: Iterable[plan.Var]) -> set[placements.PlacementLiteral]:
    return {
        step.placement
        for step in plan.backward_slice(variables)
        if isinstance(step, plan.Local) and inspection.is_random(step.computation)
    }
