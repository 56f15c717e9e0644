"""A round as subrounds: each aggregates some of the clients, and their totals are merged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfbackend.compiler import fuse, local_steps, normalise, plan, rebuild, schedule, staging
from tfbackend.graphs import inspection
from tfbackend.language import blocks, computation, intrinsics, leaves, type_checks, types, walks
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.tracing import calls

_runnable = computation.ConcreteComputation.from_building_block


class MergeableCompForm:
    """A computation that can run on a part of the clients at a time.

    Attributes:
        up_to_merge: `argument -> partial@SERVER`. It is called on each part.
        merge: `<partial, partial> -> partial`, which must be associative.
        after_merge: `<argument, partial@SERVER> -> result`, given the total of all the parts, or
            that alone if there is no argument. It may not aggregate.
    """

    def __init__(self, *, up_to_merge: Any, merge: Any, after_merge: Any) -> None:
        computation.check_concrete(up_to_merge, "up_to_merge")
        computation.check_concrete(merge, "merge")
        computation.check_concrete(after_merge, "after_merge")
        partial = up_to_merge.type_signature.result
        if not types.is_placed_at(partial, SERVER):
            raise TypeError(
                f"up_to_merge must return one value at the server, not {types.brief(partial)}."
            )
        merged = merge.type_signature.result
        for operand in (partial.member, merged):
            _check_takes(merge, types.StructType([operand, operand]), "merge")
        parameter, total = up_to_merge.type_signature.parameter, intrinsics.at_server(merged)
        given = total if parameter is None else types.StructType([parameter, total])
        _check_takes(after_merge, given, "after_merge")
        for node in walks.nodes(after_merge.to_building_block()):
            if isinstance(node, blocks.Intrinsic) and node.intrinsic_def().aggregation_kind:
                raise ValueError(
                    f"after_merge sees only a part of the clients, so it cannot use {node.uri}. "
                    "Move that into up_to_merge."
                )
        self.up_to_merge, self.merge, self.after_merge = up_to_merge, merge, after_merge


def _check_takes(piece: computation.ConcreteComputation, given: types.Type, name: str) -> None:
    if piece.type_signature.parameter is None:
        raise TypeError(f"{name} must take {types.brief(given)}, but it takes nothing.")
    type_checks.check_assignable(piece.type_signature.parameter, given, f"The argument of {name}")


def compile_to_mergeable_comp_form(comp: computation.ConcreteComputation) -> MergeableCompForm:
    """Splits a computation at its merge. Raises ValueError if that would change its results."""
    computation.check_concrete(comp, "comp")
    program = normalise.normalise(comp.to_building_block())
    steps = plan.backward_slice(program.results)
    phases = schedule.earliest_phases(steps)
    first = [schedule.fold_for(step) for step in steps if isinstance(step, plan.Aggregate)]
    for step in (fold.step for fold in first if phases[fold.step] > 1):
        raise ValueError(
            f"The aggregation at {step.source_line} depends on an earlier one, so the round "
            "cannot be split into subrounds. Run it in a context that is not mergeable."
        )
    # Random steps that one half of the form runs, and so the other may not.
    drawn: set[plan.Step] = set()
    before = _PartBuilder("up_to_merge", program, None, drawn)
    zero, accumulate, merge, report = staging.fuse_folds(first, before.unplaced)
    total_type = merge.type_signature.result
    before.note_draws([var for fold in first for var in fold.step.settings], before.unplaced)
    uploads = [var for fold in first for var in fold.upload]
    operands = [
        before.at_clients(uploads, intrinsics.at_clients(local_steps.flat_type(uploads))),
        blocks.Call(zero, before.unplaced_values),
        accumulate,
        merge,
        calls.function(total_type, lambda total: total),
    ]
    total = calls.call_intrinsic(
        intrinsics.FEDERATED_AGGREGATE, blocks.Struct(operands), intrinsics.at_server(total_type)
    )
    if not any(fold.step.is_custom for fold in first):
        total = blocks.RegroupableCall(total.function, total.argument)

    after = _PartBuilder("after_merge", program, total.type_signature, drawn)
    reported = [var for fold in first for var in fold.step.outputs]
    after.add(calls.map_placed(report, after.total), reported)
    return MergeableCompForm(
        up_to_merge=_runnable(before.finish(total)),
        merge=_runnable(merge),
        after_merge=_runnable(after.finish(after.result())),
    )


class _PartBuilder(rebuild.FunctionBuilder):
    """Builds one half of the form: a function of the plan's argument, then of any merged total."""

    def __init__(
        self, name: str, program: plan.Plan, total_type: types.Type | None, drawn: set[plan.Step]
    ) -> None:
        argument_type = program.type_signature.parameter
        is_pair = argument_type is not None and total_type is not None
        alone = total_type if argument_type is None else argument_type
        pair = [("argument", argument_type), ("total", total_type)]
        super().__init__(name, types.StructType(pair) if is_pair else alone)
        self._program, self._drawn = program, drawn
        self._values: dict[Any, list[blocks.Node]] = {None: [], SERVER: [], CLIENTS: []}
        self._vars: dict[Any, list[plan.Var]] = {None: [], SERVER: [], CLIENTS: []}
        if argument_type is not None:
            argument = calls.select(self.parameter, 0) if is_pair else self.parameter
            parts = _by_part(program.parameters, argument_type)
            for value, (_, own) in zip(_leaf_nodes(argument), parts, strict=True):
                self.add(value, own)
        if total_type is not None:
            self.total = calls.select(self.parameter, 1) if is_pair else self.parameter
        self.unplaced, self.unplaced_values = self._vars[None], blocks.Struct(self._values[None])
        self.add(calls.place(self.unplaced_values, SERVER), self.unplaced)

    def add(self, value: blocks.Node, variables: Sequence[plan.Var]) -> None:
        """Makes `variables`, which are the leaves of `value`, known where the value is placed."""
        self._values[_place(value.type_signature)].append(self.bind(value))
        self._vars[_place(value.type_signature)].extend(variables)

    def at_clients(self, outputs: Sequence[plan.Var], result_type: types.Type) -> blocks.Node:
        """Computes `outputs` at the clients, after broadcasting what they need for it."""
        message = self._message(outputs)
        sent = self._at_server(message, intrinsics.at_server(local_steps.flat_type(message)))
        source = blocks.Struct([*self._values[CLIENTS], calls.broadcast(sent)])
        inputs = [*self._vars[CLIENTS], *message]
        self.note_draws(outputs, inputs)
        return self.compute(source, inputs, outputs, result_type, CLIENTS)

    def result(self) -> blocks.Node:
        """The plan's result. Each placement's share comes from one graph."""
        result_type = self._program.type_signature.result
        parts = _by_part(self._program.results, result_type)
        groups: dict[Any, list[int]] = {}
        for index, (part, _) in enumerate(parts):
            groups.setdefault((_place(part), plan.placement_of(part)), []).append(index)
        values: dict[int, blocks.Node] = {}
        for (place, kept_at), indices in groups.items():
            outputs = [var for index in indices for var in parts[index][1]]
            declared = types.StructType([parts[index][0] for index in indices])
            values.update(
                zip(indices, self._results(place, kept_at, outputs, declared), strict=True)
            )
        return leaves.fold(
            [values[index] for index in sorted(values)],
            result_type,
            lambda struct, fields: blocks.Struct(fields, struct.python_container),
        )

    def _results(
        self, place: Any, kept_at: Any, outputs: Sequence[plan.Var], declared: types.StructType
    ) -> list[blocks.Node]:
        if kept_at is CLIENTS:
            return _leaf_nodes(self.at_clients(outputs, declared))
        if place is None:
            self.note_draws(outputs, self._vars[SERVER], runs_once=True)
            signature = types.FunctionType(self.unplaced_values.type_signature, declared)
            graph = fuse.fuse(self.unplaced, outputs, signature)
            return _leaf_nodes(self.bind(blocks.Call(graph, self.unplaced_values)))
        at_server = leaves.map_types(lambda part: intrinsics.at_server(part.member), declared)
        values = _leaf_nodes(self._at_server(outputs, at_server, runs_once=place is SERVER))
        return values if place is SERVER else list(map(calls.broadcast, values))

    def _at_server(
        self, outputs: Sequence[plan.Var], result_type: types.Type, runs_once: bool = False
    ) -> blocks.Node:
        self.note_draws(outputs, self._vars[SERVER], runs_once)
        source = blocks.Struct(self._values[SERVER])
        return self.compute(source, self._vars[SERVER], outputs, result_type, SERVER)

    def _message(self, outputs: Sequence[plan.Var]) -> list[plan.Var]:
        """What the clients need from the server to compute `outputs`."""
        at_clients, read = set(self._vars[CLIENTS]), list(outputs)
        for step in plan.backward_slice(outputs, known=set(self._vars[SERVER])):
            if step.placement is CLIENTS or not at_clients.isdisjoint(step.inputs):
                at_clients.update(step.outputs)
                read.extend(step.inputs)
        return [var for var in dict.fromkeys(read) if var not in at_clients]

    def note_draws(
        self, outputs: Sequence[plan.Var], inputs: Sequence[plan.Var], runs_once: bool = False
    ) -> None:
        """Refuses a random step that the form would run more often than the computation does."""
        for step in plan.backward_slice(outputs, known=set(inputs)):
            if not isinstance(step, plan.Local) or not inspection.is_random(step.computation):
                continue
            if step in self._drawn or (step.placement is SERVER and not runs_once):
                raise ValueError(
                    f"The random values drawn at {step.source_line} would be drawn again for each "
                    "subround or after the merge. Draw them beforehand and pass them in, or use "
                    "stateless random ops."
                )
            self._drawn.add(step)


def _leaf_nodes(node: blocks.Node) -> list[blocks.Node]:
    """Selects each leaf of a value, depth first. A placed value is one leaf."""
    if not isinstance(node.type_signature, types.StructType):
        return [node]
    fields = range(len(node.type_signature))
    return [leaf for index in fields for leaf in _leaf_nodes(calls.select(node, index))]


def _place(part: types.Type) -> Any:
    return part.placement if isinstance(part, types.FederatedType) else None


def _by_part(
    variables: Sequence[plan.Var], value_type: types.Type
) -> list[tuple[types.Type, list[plan.Var]]]:
    """Each placed value and unplaced leaf of a type, with its share of the variables."""
    remaining = iter(variables)
    return [
        (part, [next(remaining) for _ in plan.placed_leaves(part)])
        for part in leaves.leaf_types(value_type)
    ]
