"""Computations that need no communication, each as one TensorFlow graph."""

from __future__ import annotations

from typing import Any

from tfbackend.compiler import fuse, large_constants, normalise, plan
from tfbackend.graphs import grappler
from tfbackend.language import blocks, placements, types
from tfbackend.language.computation import ConcreteComputation, check_concrete
from tfbackend.mapreduce import signature


def get_state_initialization_computation(
    initialize_computation: ConcreteComputation, grappler_config: Any = None
) -> ConcreteComputation:
    """A process's `initialize`, `( -> S@SERVER)`, as a TensorFlow computation `( -> S)`.

    Args:
        initialize_computation: It may not involve the clients.
        grappler_config: A `tf.compat.v1.ConfigProto`, to be merged over the defaults.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The computation needs clients.
    """
    config = grappler.merged_config(grappler_config)
    initialize = check_concrete(initialize_computation, "`initialize`")
    function_type = initialize.type_signature
    if function_type.parameter is not None or not types.is_placed_at(
        function_type.result, placements.SERVER
    ):
        raise TypeError(
            "`initialize` must take nothing and return one value placed at SERVER, but its type "
            f"is {types.brief(function_type)}."
        )
    graph = one_graph(initialize.to_building_block(), "`initialize`", function_type)
    return ConcreteComputation.from_building_block(large_constants.optimise(graph, config))


def consolidate_and_extract_local_processing(
    comp: blocks.Node, grappler_config_proto: Any = None
) -> blocks.CompiledComputation:
    """A function that stays at one placement, as a TensorFlow graph on its members.

    Raises:
        ValueError: `comp` is no function, or it broadcasts or aggregates.
    """
    config = grappler.merged_config(grappler_config_proto)
    if not isinstance(blocks.check(comp).type_signature, types.FunctionType):
        raise ValueError(f"Expected a function, found {types.brief(comp.type_signature)}.")
    return grappler.optimise(one_graph(comp, "The computation"), config)


def parse_tff_to_tf(comp: blocks.Node, grappler_config_proto: Any = None) -> blocks.Node:
    """A tree with no placed values as a TensorFlow graph; or a call of one, if it is no function.

    Raises:
        ValueError: The tree holds placed values, or what no graph can.
    """
    value_type = blocks.check(comp).type_signature
    if types.has_placement(value_type):
        raise ValueError(
            f"{types.brief(value_type)} is placed. Use consolidate_and_extract_local_processing."
        )
    if isinstance(value_type, types.FunctionType):
        return consolidate_and_extract_local_processing(comp, grappler_config_proto)
    function = blocks.Lambda(None, None, comp)
    return blocks.Call(consolidate_and_extract_local_processing(function, grappler_config_proto))


def one_graph(
    function: blocks.Node,
    name: str,
    declared: types.FunctionType | None = None,
    may_broadcast: bool = False,
) -> blocks.CompiledComputation:
    """The function's graph before Grappler, typed as `declared` less its placements.

    If it `may_broadcast`, the graph does the work of the server and of one client.
    """
    program = normalise.normalise(function)
    steps = plan.backward_slice(program.results)
    moves = [(s.intrinsic.uri, s.source_line) for s in steps if isinstance(s, plan.Aggregate)]
    moves += [(use.uri, use.source_line) for use in program.downloads if not may_broadcast]
    if moves:
        uri, line = moves[0]
        raise ValueError(
            f"{name} must run in one place, with no help from clients, but it uses "
            f"{located(uri, line)}. Move that into the round."
        )
    declared = declared or program.type_signature
    parameter = None if declared.parameter is None else signature.member_type(declared.parameter)
    local_type = types.FunctionType(parameter, signature.member_type(declared.result))
    return fuse.fuse(program.parameters, program.results, local_type)


def located(what: str, source_line: str | None) -> str:
    """Names an operator, with the user's line. A deserialized computation has no lines."""
    return f"{what} at {source_line}" if source_line else what
