"""Turns any slice of a plan's local steps into one TensorFlow computation."""

from __future__ import annotations

from collections.abc import Sequence

from tfbackend.compiler import local_steps, plan
from tfbackend.graphs import bindings, compose
from tfbackend.language import arrays, blocks, leaves, types


def fuse(
    inputs: Sequence[plan.Var], outputs: Sequence[plan.Var], type_signature: types.FunctionType
) -> blocks.CompiledComputation:
    """One graph with the steps between `inputs` and `outputs`, which are the signature's leaves.

    Raises:
        CannotStage: An output needs a parameter or an aggregate that is not among the inputs.
    """
    parameter = type_signature.parameter
    parameter_leaves = [] if parameter is None else leaves.leaf_types(parameter)
    result_leaves = leaves.leaf_types(type_signature.result)
    outputs = [local_steps.conform(*pair) for pair in zip(outputs, result_leaves, strict=True)]

    composer = compose.Composer()
    names: dict[plan.Var, str] = {}

    def name_of(var: plan.Var) -> str:
        if var not in names:
            raise plan.CannotStage("Local code needs a value that is not available where it runs.")
        return names[var]

    def add(step: plan.Step | None) -> None:
        if isinstance(step, plan.Constant):
            tensor_type = step.literal.type_signature
            value = arrays.to_array(step.literal.value, tensor_type)
            results = [composer.constant(value, tensor_type)]
        elif isinstance(step, plan.Local):
            results = composer.call(step.computation, [name_of(var) for var in step.inputs])
        else:
            return
        for var, name in zip(step.outputs, results, strict=True):
            names.setdefault(var, name)

    for var, leaf in zip(inputs, parameter_leaves, strict=True):
        given = plan.Var(leaf, var.placement)
        names[given] = composer.parameter(leaf)
        conformed = local_steps.conform(given, var.type)
        add(conformed.step)
        names[var] = names[conformed]
    for step in plan.backward_slice(outputs, known=names):
        add(step)
    graph = composer.finish(list(zip(map(name_of, outputs), result_leaves, strict=True)))
    return bindings.write_graph(graph, type_signature)


def fuse_groups(
    inputs: Sequence[Sequence[plan.Var]], outputs: Sequence[Sequence[plan.Var]]
) -> blocks.CompiledComputation:
    """As `fuse`, with each group of variables as a flat struct. One group stands alone."""

    def grouped(groups: Sequence[Sequence[plan.Var]]) -> types.Type:
        structs = [local_steps.flat_type(group) for group in groups]
        return structs[0] if len(structs) == 1 else types.StructType(structs)

    return fuse(
        [var for group in inputs for var in group],
        [var for group in outputs for var in group],
        types.FunctionType(grouped(inputs), grouped(outputs)),
    )
