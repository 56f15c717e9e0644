"""From a tree to a `Plan`, by running the tree on variables in place of values."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from tfbackend.compiler import fuse, local_steps, plan, sequence_steps
from tfbackend.language import blocks, intrinsics, leaves, placements, trampoline, types

# A value here is a `Var`, a tuple of values, a `_Closure`, or a compiled or intrinsic block.
# A placed value is just its member: the variables know where they are.
_Value = Any

_RELABELLINGS = frozenset(
    {
        "federated_value_at_clients",
        "federated_value_at_server",
        "federated_zip_at_clients",
        "federated_zip_at_server",
    }
)
_MAPS = frozenset({"federated_map", "federated_map_all_equal", "federated_apply"})
_EVALS = frozenset({"federated_eval_at_clients", "federated_eval_at_server"})
SELECTS = frozenset({"federated_select", "federated_secure_select"})


def normalise(block: blocks.ComputationBuildingBlock) -> plan.Plan:
    """The plan of a function.

    Raises:
        CannotStage: It takes or returns a function, holds `Data`, or nests placements.
    """
    signature = block.type_signature
    if not isinstance(signature, types.FunctionType):
        raise TypeError(f"Only a function can be compiled, not {types.brief(signature)}.")
    plan.placed_leaves(signature.result)
    parameters = [plan.Var(*leaf) for leaf in plan.placed_leaves(signature.parameter)]
    argument = None if signature.parameter is None else _nest(parameters, signature.parameter)
    normaliser = _Normaliser()
    top = _Site(placements.SERVER, is_local=False)
    function = trampoline.run(normaliser.evaluate(block, collections.ChainMap(), top))
    result = trampoline.run(normaliser.call(function, argument, top))
    return plan.Plan(signature, tuple(parameters), _flatten(result), tuple(normaliser.downloads))


@dataclasses.dataclass(frozen=True)
class _Closure:
    function: blocks.Lambda
    names: collections.ChainMap[str, _Value]


@dataclasses.dataclass(frozen=True)
class _Site:
    """Where a call runs, whether that is inside another operator, and the user's nearest line."""

    placement: placements.PlacementLiteral
    is_local: bool
    source_line: str | None = None
    is_regroupable: bool = False

    def inside(self, result_type: types.Type) -> _Site:
        """The site of the function given to an operator with that result."""
        is_placed = isinstance(result_type, types.FederatedType)
        placement = plan.placement_of(result_type) if is_placed else self.placement
        return _Site(placement, True, self.source_line)


class _Normaliser:
    def __init__(self) -> None:
        self.downloads: list[plan.Use] = []

    def evaluate(
        self, node: Any, names: collections.ChainMap[str, _Value], site: _Site
    ) -> trampoline.Steps[_Value]:
        if isinstance(node, blocks.Reference):
            if node.name not in names:
                raise ValueError(f"The computation refers to `{node.name}`, which it never binds.")
            return names[node.name]
        if isinstance(node, blocks.Selection):
            return (yield self.evaluate(node.source, names, site))[node.as_index()]
        if isinstance(node, blocks.Struct):
            elements = []
            for element in node.children():
                elements.append((yield self.evaluate(element, names, site)))
            return tuple(elements)
        if isinstance(node, blocks.Call):
            function = yield self.evaluate(node.function, names, site)
            argument = None
            if node.argument is not None:
                argument = yield self.evaluate(node.argument, names, site)
            line = node.source_line or site.source_line
            site = _Site(site.placement, site.is_local, line, type(node) is blocks.RegroupableCall)
            return (yield self.call(function, argument, site))
        if isinstance(node, blocks.Block):
            names = names.new_child()
            for name, bound in node.locals:
                value = yield self.evaluate(bound, names, site)
                if name in names:  # Closures made so far must go on seeing the old value.
                    names = names.new_child()
                names[name] = value
            return (yield self.evaluate(node.result, names, site))
        if isinstance(node, blocks.Lambda):
            return _Closure(node, names)
        if isinstance(node, blocks.Literal):
            return plan.Constant(node).outputs[0]
        if isinstance(node, blocks.Intrinsic) and node.uri.startswith("generic_"):
            raise plan.CannotStage(f"`{node.uri}` cannot be compiled. Write it in TensorFlow.")
        if isinstance(node, blocks.CompiledComputation | blocks.Intrinsic):
            return node
        raise plan.CannotStage(
            f"A {type(node).__name__} block cannot be compiled. Pass the value as an argument."
        )

    def call(self, function: _Value, argument: _Value, site: _Site) -> trampoline.Steps[_Value]:
        if isinstance(function, _Closure):
            name = function.function.parameter_name
            names = function.names.new_child({} if name is None else {name: argument})
            return (yield self.evaluate(function.function.result, names, site))
        if isinstance(function, blocks.CompiledComputation):
            arguments = () if argument is None else _flatten(argument)
            results = local_steps.call(function, arguments, site.placement, site.source_line)
            return _nest(results, function.type_signature.result)
        if function.uri.startswith("sequence_"):
            return (yield self._on_sequence(function, argument, site))
        if site.is_local:
            raise plan.CannotStage(
                f"`{function.uri}` is used inside local code, at {site.source_line}. "
                "Move it out to the enclosing federated computation."
            )
        return (yield self._federated(function, argument, site))

    def _federated(
        self, intrinsic: blocks.Intrinsic, argument: _Value, site: _Site
    ) -> trampoline.Steps[_Value]:
        uri = intrinsic.uri
        parameter: Any = intrinsic.type_signature.parameter
        result: Any = intrinsic.type_signature.result
        if uri in _RELABELLINGS:
            return argument
        if uri == "federated_broadcast":
            self.downloads.append(plan.Use(uri, _flatten(argument), site.source_line))
            return argument
        if uri in _MAPS:
            return (yield self.call(argument[0], argument[1], site.inside(result)))
        if uri in _EVALS:
            return (yield self.call(argument, None, site.inside(result)))
        if uri in SELECTS:
            keys, _, source, pick = argument
            self.downloads.append(plan.Use(uri, _flatten(source), site.source_line))
            function = yield self._function(pick, parameter[3], site.inside(result))
            return sequence_steps.select(function, keys, _flatten(source))

        kind = intrinsic.intrinsic_def().aggregation_kind
        if kind is None:
            raise plan.CannotStage(f"The operator `{uri}` cannot be compiled.")
        settings: Sequence[plan.Var] = ()
        functions = []
        if intrinsic.intrinsic_def() is intrinsics.FEDERATED_AGGREGATE:
            values, settings = _flatten(argument[0]), _flatten(argument[1])
            inner = site.inside(result)
            for index in (2, 3, 4):
                functions.append((yield self._function(argument[index], parameter[index], inner)))
        elif kind is intrinsics.Channel.SECURE:
            values, settings = _flatten(argument[0]), _bound_for_each(argument[1], argument[0])
        else:
            values = _flatten(argument)
        is_custom = bool(functions) and not site.is_regroupable
        step = plan.Aggregate(intrinsic, values, settings, functions, is_custom, site.source_line)
        return _nest(step.outputs, result)

    def _on_sequence(
        self, intrinsic: blocks.Intrinsic, argument: _Value, site: _Site
    ) -> trampoline.Steps[_Value]:
        parameter: Any = intrinsic.type_signature.parameter
        result = intrinsic.type_signature.result
        site = site.inside(result)
        if intrinsic.uri == "sequence_map":
            function = yield self._function(argument[0], parameter[0], site)
            return sequence_steps.map_elements(function, argument[1], site.placement)
        if intrinsic.uri == "sequence_reduce":
            sequence, zero, operator = argument
            function = yield self._function(operator, parameter[2], site)
            state = sequence_steps.reduce_elements(
                function, sequence, _flatten(zero), site.placement
            )
            return _nest(state, result)
        return _nest(sequence_steps.sum_elements(argument, site.placement), result)

    def _function(
        self, function: _Value, signature: Any, site: _Site
    ) -> trampoline.Steps[plan.Function]:
        """Compiles an operator's function on its own, with what it closes over as arguments."""
        first_serial = plan.next_serial()
        own = [
            plan.Var(leaf, site.placement) for leaf, _ in plan.placed_leaves(signature.parameter)
        ]
        results = _flatten((yield self.call(function, _nest(own, signature.parameter), site)))
        captured = _captured(results, set(own), first_serial)
        parameter = types.StructType([local_steps.flat_type(captured), signature.parameter])
        fused_type = types.FunctionType(parameter, signature.result)
        return plan.Function(fuse.fuse([*captured, *own], results, fused_type), captured)


def _captured(
    results: Sequence[plan.Var], own: set[plan.Var], first_serial: int
) -> tuple[plan.Var, ...]:
    """The variables behind `results` that were there before the function was called."""
    captured: dict[plan.Var, None] = {}
    seen, pending = set(own), list(results)
    while pending:
        var = pending.pop()
        if var in seen or isinstance(var.step, plan.Constant):
            continue
        seen.add(var)
        if var.step is None or var.step.serial < first_serial:
            captured[var] = None
        else:
            pending.extend(var.step.inputs)
    return tuple(captured)


def _bound_for_each(bound: _Value, value: _Value) -> tuple[plan.Var, ...]:
    """A secure sum takes one bound for a whole struct, or a struct of bounds."""
    if isinstance(bound, plan.Var):
        return (bound,) * len(_flatten(value))
    return tuple(var for pair in zip(bound, value, strict=True) for var in _bound_for_each(*pair))


def _flatten(value: _Value) -> tuple[plan.Var, ...]:
    variables, pending = [], [value]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending.extend(reversed(item))
        elif isinstance(item, plan.Var):
            variables.append(item)
        else:
            raise plan.CannotStage("A function is used as data, which cannot be compiled.")
    return tuple(variables)


def _nest(variables: Sequence[plan.Var], value_type: types.Type) -> _Value:
    def as_tuples(parts: Sequence[_Value], part_type: types.Type) -> _Value:
        return leaves.fold(parts, part_type, lambda _, fields: tuple(v for _, v in fields))

    remaining = iter(variables)
    members = map(types.member_of, leaves.leaf_types(value_type))
    nested = [as_tuples([next(remaining) for _ in leaves.leaf_types(m)], m) for m in members]
    return as_tuples(nested, value_type)
