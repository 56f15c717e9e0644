"""From slices of a plan back to federated building blocks, for forms whose pieces are federated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfbackend.compiler import fuse, local_steps, plan
from tfbackend.language import blocks, intrinsics, leaves, placements, types
from tfbackend.language.placements import SERVER
from tfbackend.tracing import calls


class FunctionBuilder:
    """Writes one `Lambda`, whose body is a `Block` with a local for each call of `bind`."""

    def __init__(self, name: str, parameter_type: types.Type | None) -> None:
        self._name = name
        self._locals: list[tuple[str, blocks.Node]] = []
        self._parameter_type = parameter_type

    @property
    def parameter(self) -> blocks.Reference:
        return blocks.Reference(f"{self._name}_arg", self._parameter_type)

    def bind(self, value: blocks.Node) -> blocks.Reference:
        """A name for the value, so that it is computed once."""
        name = f"{self._name}_{len(self._locals)}"
        self._locals.append((name, value))
        return blocks.Reference(name, value.type_signature)

    def compute(
        self,
        source: blocks.Node,
        inputs: Sequence[plan.Var],
        outputs: Sequence[plan.Var],
        result_type: types.Type,
        placement: placements.PlacementLiteral,
    ) -> blocks.Node:
        """A value of `result_type` that holds `outputs`, from one fused graph.

        Args:
            source: A value at `placement`, or a nest of them, whose leaves hold `inputs`.
            inputs: The variables from which the graph starts.
            outputs: A variable for each of `plan.placed_leaves(result_type)`.
            result_type: A type at `placement`, or a nest of them.
            placement: Where the graph runs.
        """
        if not isinstance(source.type_signature, types.FederatedType):
            source = self.bind(calls.zip_placed(source, placement))
        placed: Any = source.type_signature
        members = leaves.map_types(types.member_of, result_type)
        graph = fuse.fuse(inputs, outputs, types.FunctionType(placed.member, members))
        return self._unzip(self.bind(calls.map_placed(graph, source)), result_type)

    def finish(self, result: blocks.Node) -> blocks.Lambda:
        """The function that returns `result`."""
        name = None if self._parameter_type is None else self.parameter.name
        return blocks.Lambda(name, self._parameter_type, blocks.Block(self._locals, result))

    def _unzip(self, zipped: blocks.Node, nest_type: types.Type) -> blocks.Node:
        """A placed struct as the nest of placed values that `nest_type` describes."""
        if not isinstance(nest_type, types.StructType):
            return zipped
        placed: Any = zipped.type_signature
        fields = []
        for index, (name, field_type) in enumerate(nest_type.items()):
            whole = blocks.Reference(f"{self._name}_{len(self._locals)}_whole", placed.member)
            pick = blocks.Lambda(whole.name, placed.member, blocks.Selection(whole, index=index))
            fields.append(
                (name, self._unzip(self.bind(calls.map_placed(pick, zipped)), field_type))
            )
        return blocks.Struct(fields, nest_type.python_container)


def constant(variables: Sequence[plan.Var], value_type: types.Type) -> blocks.Node:
    """An unplaced value of variables that need no parameter."""
    return blocks.Call(fuse.fuse([], variables, types.FunctionType(None, value_type)))


def operand_types(step: plan.Aggregate) -> tuple[types.Type, types.Type]:
    """The types of what `aggregate` takes: a nest placed at the clients, and the settings."""
    parameter: Any = step.intrinsic.type_signature.parameter
    if not _has_settings(step):
        return parameter, types.StructType([])
    if step.functions:
        return parameter[0], parameter[1]
    bounds = iter(step.settings)
    return parameter[0], leaves.map_types(lambda _: next(bounds).type, parameter[0].member)


def aggregate(step: plan.Aggregate, values: blocks.Node, settings: blocks.Node) -> blocks.Call:
    """The call of an aggregation, on nodes that hold its `values` and its `settings`.

    Whatever its functions closed over must be constant, and is folded into them.
    """
    if not _has_settings(step):
        return blocks.Call(step.intrinsic, values, step.source_line)
    argument = blocks.Struct([values, settings, *map(_closed, step.functions)])
    if step.functions:
        return blocks.Call(step.intrinsic, argument, step.source_line)
    signature = types.FunctionType(argument.type_signature, step.intrinsic.type_signature.result)
    return blocks.Call(blocks.Intrinsic(step.intrinsic.uri, signature), argument, step.source_line)


def _has_settings(step: plan.Aggregate) -> bool:
    is_secure = step.intrinsic.intrinsic_def().aggregation_kind is intrinsics.Channel.SECURE
    return is_secure or bool(step.functions)


def _closed(function: plan.Function) -> blocks.CompiledComputation:
    signature: Any = function.computation.type_signature
    own_type = signature.parameter[1]
    own = [plan.Var(leaf, SERVER) for leaf in leaves.leaf_types(own_type)]
    results = local_steps.call(function.computation, [*function.captured, *own], SERVER)
    return fuse.fuse(own, results, types.FunctionType(own_type, signature.result))
