"""Prepares a computation for an executor that interprets trees, such as TFF's worker."""

from __future__ import annotations

import functools
from typing import Any

from tfbackend.compiler import call_dominant, fuse, intrinsic_bodies, normalise
from tfbackend.graphs import bindings, dataset_graphs, grappler
from tfbackend.language import blocks, computation, leaves, types, walks


def transform_to_native_form(
    comp: computation.ConcreteComputation,
    transform_math_to_tf: bool = False,
    grappler_config: Any = None,
) -> computation.ConcreteComputation:
    """The computation in call-dominant form.

    Args:
        comp: The computation.
        transform_math_to_tf: Whether to fuse each local function into one TensorFlow graph.
        grappler_config: If given, it is merged over the defaults and each graph is optimised.
    """
    computation.check_concrete(comp, "comp")
    block = call_dominant.to_call_dominant(comp.to_building_block())
    if transform_math_to_tf:
        block, _ = walks.transform_preorder(block, _fuse_if_local)
    if grappler_config is not None:
        config = grappler.merged_config(grappler_config)

        @functools.cache
        def optimised(node: blocks.CompiledComputation) -> blocks.Node:
            return _with_named_resources(grappler.optimise(node, config))

        def optimise(node: blocks.Node) -> tuple[blocks.Node, bool]:
            is_graph = isinstance(node, blocks.CompiledComputation)
            return optimised(node) if is_graph else node, is_graph

        block, _ = walks.transform_postorder(block, optimise)
    return computation.ConcreteComputation(building_block=block, annotated_type=comp.type_signature)


def desugar_and_transform_to_native(
    comp: computation.ConcreteComputation,
) -> computation.ConcreteComputation:
    """`replace_intrinsics_with_bodies`, then `transform_to_native_form` with Grappler."""
    computation.check_concrete(comp, "comp")
    block, _ = intrinsic_bodies.replace_intrinsics_with_bodies(comp.to_building_block())
    desugared = computation.ConcreteComputation(
        building_block=block, annotated_type=comp.type_signature
    )
    return transform_to_native_form(desugared, grappler_config=grappler.ConfigProto())


def _fuse_if_local(node: blocks.Node) -> tuple[blocks.Node, bool]:
    if not isinstance(node, blocks.Lambda) or types.has_placement(node.type_signature):
        return node, False
    try:
        program = normalise.normalise(node)
        fused = fuse.fuse(program.parameters, program.results, node.type_signature)
    except ValueError:  # It closes over something, takes or returns a function, or holds `Data`.
        return node, False
    return _with_named_resources(fused), True


def _with_named_resources(node: blocks.CompiledComputation) -> blocks.CompiledComputation:
    """Our passes make tables anonymous, but TFF's worker serializes each dataset returned."""
    result_leaves = leaves.leaf_types(node.type_signature.result)
    if not any(isinstance(leaf, types.SequenceType) for leaf in result_leaves):
        return node
    graph = bindings.read_graph(node)
    dataset_graphs.name_resources(graph.graph_def)
    return bindings.write_graph(graph, node.type_signature, node.source_line)
