"""A round as subrounds: each aggregates some of the clients, and their totals are merged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfbackend.compiler import fuse, local_steps, normalise, plan, schedule, staging
from tfbackend.graphs import inspection
from tfbackend.language import blocks, computation, intrinsics, leaves, type_checks, types, walks
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.tracing import federated, operators
from tfbackend.tracing.value import leaf_values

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
    """The form of a computation. Raises ValueError if it would not give the same results."""
    computation.check_concrete(comp, "comp")
    program = normalise.normalise(comp.to_building_block())
    first, *later = [cut.folds for cut in schedule.schedule(program)] or [()]
    for fold in (fold for folds in later for fold in folds):
        raise ValueError(
            f"The aggregation at {fold.step.source_line} depends on an earlier one, so the round "
            "cannot be split into subrounds. Run it in a context that is not mergeable."
        )
    signature, writer = comp.type_signature, _Writer(program)
    zero, accumulate, merge, report = map(_runnable, staging.fuse_folds(first, writer.unplaced))
    total_type = merge.type_signature.result
    reported = [var for fold in first for var in fold.step.outputs]
    uploads = [var for fold in first for var in fold.upload]
    writer.note_draws([var for fold in first for var in fold.step.settings], writer.unplaced)

    def up_to_merge(argument: Any) -> Any:
        writer.start(argument)
        values = writer.at_clients(uploads, local_steps.flat_type(uploads))
        same = federated.federated_computation(lambda total: total, total_type)
        return operators.federated_aggregate(
            values, zero(writer.unplaced_values), accumulate, merge, same
        )

    def after_merge(argument: Any, total: Any) -> Any:
        writer.start(argument)
        writer.add_server_value(operators.federated_map(report, total), reported)
        return writer.result(signature.result)

    placed_total = intrinsics.at_server(total_type)
    trace = federated.federated_computation
    if signature.parameter is None:
        before = trace(lambda: up_to_merge(None))
        after = trace(lambda total: after_merge(None, total), placed_total)
    else:
        before = trace(up_to_merge, signature.parameter)
        after = trace(after_merge, signature.parameter, placed_total)
    return MergeableCompForm(up_to_merge=before, merge=merge, after_merge=after)


class _Writer:
    """Traces the federated calls that compute a plan's variables, a fused graph at a time."""

    def __init__(self, program: plan.Plan) -> None:
        self._program = program
        parameter = program.type_signature.parameter
        self._parts = [] if parameter is None else _by_part(program.parameters, parameter)
        self.unplaced = [var for part, own in self._parts if _place(part) is None for var in own]
        self._drawn: set[plan.Step] = set()

    def start(self, argument: Any) -> None:
        """Begins a computation whose parameter is the plan's."""
        values = [] if argument is None else leaf_values(argument)
        self._values: dict[Any, list[Any]] = {None: [], SERVER: [], CLIENTS: []}
        self._vars: dict[Any, list[plan.Var]] = {None: [], SERVER: [], CLIENTS: []}
        for value, (part, own) in zip(values, self._parts, strict=True):
            self._values[_place(part)].append(value)
            self._vars[_place(part)].extend(own)
        self.unplaced_values = tuple(self._values[None])
        self.add_server_value(
            operators.federated_value(self.unplaced_values, SERVER), self.unplaced
        )

    def add_server_value(self, value: Any, variables: Sequence[plan.Var]) -> None:
        self._values[SERVER].append(value)
        self._vars[SERVER].extend(variables)

    def at_clients(self, outputs: Sequence[plan.Var], result_type: types.Type) -> Any:
        message = self._message(outputs)
        self.note_draws(message, self._vars[SERVER])
        sent = self._map(self._values[SERVER], self._vars[SERVER], message, None)
        values = [*self._values[CLIENTS], operators.federated_broadcast(sent)]
        inputs = [*self._vars[CLIENTS], *message]
        self.note_draws(outputs, inputs)
        return self._map(values, inputs, outputs, result_type)

    def result(self, result_type: types.Type) -> Any:
        """The plan's result. Each placement's share comes from one graph."""
        parts = _by_part(self._program.results, result_type)
        groups: dict[Any, list[int]] = {}
        for index, (part, _) in enumerate(parts):
            groups.setdefault((_place(part), plan.placement_of(part)), []).append(index)
        values = {}
        for (place, kept_at), indices in groups.items():
            outputs = [var for index in indices for var in parts[index][1]]
            members = types.StructType([types.member_of(parts[index][0]) for index in indices])
            together = self._results_at(place, kept_at, outputs, members)
            values.update({index: together[i] for i, index in enumerate(indices)})
        return leaves.pack_value([values[index] for index in sorted(values)], result_type)

    def _results_at(
        self, place: Any, kept_at: Any, outputs: Sequence[plan.Var], members: types.Type
    ) -> Any:
        if kept_at is CLIENTS:
            return self.at_clients(outputs, members)
        self.note_draws(outputs, self._vars[SERVER], runs_once=place is not CLIENTS)
        if place is None:
            signature = types.FunctionType(local_steps.flat_type(self.unplaced), members)
            return _runnable(fuse.fuse(self.unplaced, outputs, signature))(self.unplaced_values)
        value = self._map(self._values[SERVER], self._vars[SERVER], outputs, members)
        return value if place is SERVER else operators.federated_broadcast(value)

    def _map(
        self,
        values: Sequence[Any],
        inputs: Sequence[plan.Var],
        outputs: Sequence[plan.Var],
        result_type: types.Type | None,
    ) -> Any:
        zipped: Any = operators.federated_zip(tuple(values))
        result_type = local_steps.flat_type(outputs) if result_type is None else result_type
        signature = types.FunctionType(zipped.type_signature.member, result_type)
        return operators.federated_map(_runnable(fuse.fuse(inputs, outputs, signature)), zipped)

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
