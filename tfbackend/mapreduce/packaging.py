"""Compiles a program into the contents of a package."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfbackend import waits
from tfbackend.compiler import large_constants, normalise, plan, schedule, staging
from tfbackend.graphs import grappler, inspection, sizes
from tfbackend.graphs.op_libraries import needs
from tfbackend.language import blocks, type_checks, types, walks
from tfbackend.language.computation import (
    ConcreteComputation,
    PolymorphicComputation,
    check_concrete,
)
from tfbackend.learning.weight_tree import Node
from tfbackend.mapreduce import client_state, fingerprint, package_contents, secure_uploads
from tfbackend.mapreduce.local_graphs import located, one_graph
from tfbackend.mapreduce.model_use import stored_graphs
from tfbackend.mapreduce.signature import RoundSignature
from tfbackend.privacy import analysis

_Graphs = dict[str, blocks.CompiledComputation]

# A graph, a checkpoint and a Beam element must each stay under protobuf's 2 GiB.
_MAX_VALUE_BYTES = 1 << 30


@waits.on("Cutting the round into stages")
def compile_program(program: Any, grappler_config: Any) -> package_contents.Contents:
    """Compiles, checks and optimises a program, for `Package.from_process`."""
    config = grappler.merged_config(grappler_config)
    parts, signature = _read_program(program)
    if signature.state is not None:
        _check_size(signature.state, "The state")
    trees = {role: part.to_building_block() for role, part in parts.items()}
    nodes = (node for tree in trees.values() for node in walks.nodes(tree))
    local = [node for node in nodes if isinstance(node, blocks.CompiledComputation)]
    op_libraries = needs.provide(local, "The program")

    round_plan = client_state.with_own_results(normalise.normalise(trees["next"]))
    unoptimised = staging.fuse_stages(round_plan, config)
    graphs: _Graphs = {}
    if signature.state is not None:
        graphs |= _initial_graphs(trees["initialize"], signature)
    graphs |= package_contents.round_graphs(unoptimised) | _secure_parameters(round_plan)
    for role in package_contents.OPTIONAL_PARTS:
        if role in parts:
            graphs[role] = one_graph(trees[role], f"`{role}`", parts[role].type_signature)
    _refuse_python(graphs.values(), trees.values())
    _check_sizes(graphs)

    with waits.on("Optimising the graphs"):
        optimised = {role: large_constants.optimise(each, config) for role, each in graphs.items()}
    for_use, no_evaluation = stored_graphs.trace(program, signature)
    graphs, optimised = graphs | for_use, optimised | for_use
    model = getattr(program, "model_export", None)
    return package_contents.Contents(
        round_type=round_plan.type_signature,
        graphs=optimised,
        nodes_before_grappler={role: inspection.count_nodes(g) for role, g in graphs.items()},
        custom_aggregates=tuple(stage.has_custom_aggregate for stage in unoptimised.stages),
        grappler_config=config,
        fingerprint=fingerprint.fingerprint(unoptimised, optimised, config),
        keras_config=model.keras_config if model else None,
        keras_weight_order=model.keras_weight_order if model else (),
        privacy=analysis.analyse(round_plan, signature.state, signature.output),
        weight_tree=model.weight_tree if model else _tree_without_export(program),
        op_libraries=needs.provide(for_use.values(), "The program", op_libraries),
        no_evaluation=no_evaluation,
    )


def _tree_without_export(program: Any) -> Node | None:
    """A model that cannot predict still needs names, for an evaluation or a warm start."""
    path = getattr(program, "data_path", None)
    return path.model.weight_tree() if path and not path.model.can_predict else None


def _read_program(program: Any) -> tuple[dict[str, ConcreteComputation], RoundSignature]:
    """The program's computations by role, with the round as `next`."""
    if isinstance(program, ConcreteComputation):
        return {"next": program}, RoundSignature.of_stateless(program.type_signature)
    if isinstance(program, PolymorphicComputation):
        raise TypeError(
            "The computation declares no types. Give them to its decorator, as in "
            "`@tff.federated_computation(tff.FederatedType(np.float32, tff.CLIENTS))`."
        )
    if not (hasattr(program, "initialize") and hasattr(program, "next")):
        raise TypeError(
            "A program is an iterative process, a learning process or a federated computation "
            f"over client data, not an object of type {type(program).__name__}."
        )
    parts = {
        role: check_concrete(getattr(program, role), f"`{role}`") for role in ("initialize", "next")
    }
    round_type = parts["next"].type_signature
    signature = RoundSignature.of_process(round_type)
    state_type = next(round_type.parameter.children())  # type: ignore[union-attr]
    initial_type = types.FunctionType(None, state_type)
    type_checks.check_assignable(initial_type, parts["initialize"].type_signature, "`initialize`")
    offered = {role: getattr(program, role, None) for role in package_contents.LEARNING_PARTS}
    offered["predict"] = getattr(getattr(program, "model_export", None), "predict", None)
    parts |= {role: part for role, part in offered.items() if isinstance(part, ConcreteComputation)}
    return parts, signature


def _initial_graphs(initialize: blocks.Node, signature: RoundSignature) -> _Graphs:
    assert signature.state is not None
    declared = types.FunctionType(None, signature.state)
    has_clients = signature.client_state is not None
    graphs = {"initialize": one_graph(initialize, "`initialize`", declared, has_clients)}
    if has_clients and (draw := client_state.first_draw(initialize, signature)) is not None:
        graphs["initialize_clients"] = draw
    return graphs


def _secure_parameters(round_plan: plan.Plan) -> _Graphs:
    """The stages check and sum by themselves. These graphs tell an export's reader the bounds."""
    steps = plan.backward_slice(round_plan.results)
    aggregates = [step for step in steps if isinstance(step, plan.Aggregate)]
    phases, constant = schedule.earliest_phases(steps), schedule.constant_steps(steps)
    graphs = {}
    for phase in sorted({phases[step] for step in aggregates}):
        for name, uri in secure_uploads.PARAMETERS.items():
            sums = [s for s in aggregates if s.intrinsic.uri == uri and phases[s] == phase]
            if sums and all(var.step in constant for step in sums for var in step.settings):
                role = package_contents.role_of(name, phase - 1)
                graphs[role] = secure_uploads.parameter_graph(sums)
    return graphs


def _refuse_python(
    graphs: Iterable[blocks.CompiledComputation], trees: Iterable[blocks.Node]
) -> None:
    if not any(map(inspection.python_operations, graphs)):
        return
    culprit = next(
        node
        for tree in trees
        for node in walks.nodes(tree)
        if isinstance(node, blocks.CompiledComputation) and inspection.python_operations(node)
    )
    raise ValueError(
        f"{located('The TensorFlow code', culprit.source_line)} calls back into Python, through "
        "`tf.py_function`, `tf.numpy_function` or `Dataset.from_generator` "
        f"({min(inspection.python_operations(culprit))}). A package holds no Python: write that "
        "step with TensorFlow's ops, or do it when you prepare the data."
    )


def _check_sizes(graphs: Mapping[str, blocks.CompiledComputation]) -> None:
    for role, graph in graphs.items():
        result = graph.type_signature.result
        # What `prepare` keeps and what it sends travel apart.
        is_pair = role.startswith("prepare") and isinstance(result, types.StructType)
        for value_type in result.children() if is_pair else [result]:
            _check_size(value_type, f"The result of `{role}`")


def _check_size(value_type: types.Type, what: str) -> None:
    if (size := sizes.of_type(value_type).bytes) > _MAX_VALUE_BYTES:
        raise ValueError(
            f"{what} takes {size:,} bytes, and a package's limit is {_MAX_VALUE_BYTES:,} "
            "(1 GiB). Use a smaller model, or a server optimizer that keeps fewer moments."
        )
