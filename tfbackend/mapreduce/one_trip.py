"""A computation that goes to the clients and back at most once: what every form is a view of."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from tfbackend.compiler import normalise, plan, schedule
from tfbackend.language import blocks, placements, type_checks, types
from tfbackend.language.computation import ConcreteComputation, check_concrete
from tfbackend.mapreduce import form_checks, signature
from tfbackend.mapreduce.local_graphs import located

Preprocessing = Callable[[blocks.Node], blocks.Node]

_USE_A_PACKAGE = "A package can run it: see `mapreduce.Package`."
_NO_CLIENTS = schedule.StageBoundary(kept=(), message=(), folds=(), carried=())


@dataclasses.dataclass(frozen=True)
class OneTrip:
    """The plan of a computation that takes `<S@SERVER,{D}@CLIENTS>`, and its only boundary.

    Attributes:
        tree: What was compiled.
        type_signature: Its type, with Python containers.
        state_type: `S`.
        data_type: `D`.
    """

    tree: blocks.Node
    type_signature: types.FunctionType
    state_type: types.Type
    data_type: types.Type
    program: plan.Plan
    boundary: schedule.StageBoundary

    @property
    def state(self) -> list[plan.Var]:
        return [var for var in self.program.parameters if not var.at_clients]

    @property
    def data(self) -> list[plan.Var]:
        return [var for var in self.program.parameters if var.at_clients]

    def refuse_select(self, form: str) -> None:
        for use in self.program.downloads:
            if use.uri in normalise.SELECTS:
                raise ValueError(
                    f"A {form} sends the same message to every client, so it cannot hold "
                    f"{located(use.uri, use.source_line)}. {_USE_A_PACKAGE}"
                )


def of_round(
    computation: ConcreteComputation, preprocessing: Preprocessing | None, form: str
) -> OneTrip:
    """Reads `<S@SERVER,{D}@CLIENTS> -> <S@SERVER,X@SERVER>`."""
    tree, function_type = _tree(computation, preprocessing)
    state_type, data_type = form_checks.placed_pair(function_type, "comp")
    new_state, output = form_checks.results("comp", function_type, 2)
    form_checks.check_placed(new_state, placements.SERVER, "The first result of `comp`")
    form_checks.check_placed(output, placements.SERVER, "The second result of `comp`")
    type_checks.check_assignable(state_type, signature.member_type(new_state), "The new state")
    program = normalise.normalise(tree)
    _refuse_second_trip(program, form)
    _refuse_random_settings(program, form)
    (boundary,) = schedule.schedule(program) or [_NO_CLIENTS]
    return OneTrip(tree, function_type, state_type, data_type, program, boundary)


def of_broadcast(computation: ConcreteComputation, preprocessing: Preprocessing | None) -> OneTrip:
    """Reads `<S@SERVER,{D}@CLIENTS> -> {R}@CLIENTS`."""
    tree, function_type = _tree(computation, preprocessing)
    state_type, data_type = form_checks.placed_pair(function_type, "comp")
    if not types.is_placed_at(function_type.result, placements.CLIENTS):
        raise TypeError(
            "A BroadcastForm returns one value placed at CLIENTS, but `comp` returns "
            f"{types.brief(function_type.result)}."
        )
    program = normalise.normalise(tree)
    for step in _aggregates_behind(program.results):
        raise ValueError(
            f"A BroadcastForm sends nothing back to the server, so it cannot hold {_named(step)}."
        )
    # A result that is the same at every client is computed at the server, and is the message.
    all_equal = dataclasses.replace(_NO_CLIENTS, message=tuple(dict.fromkeys(program.results)))
    (boundary,) = schedule.schedule(program) or [all_equal]
    return OneTrip(tree, function_type, state_type, data_type, program, boundary)


def _tree(
    computation: ConcreteComputation, preprocessing: Preprocessing | None
) -> tuple[blocks.Node, types.FunctionType]:
    tree = check_concrete(computation, "`comp`").to_building_block()
    if preprocessing is not None:
        computation = ConcreteComputation.from_building_block(tree := preprocessing(tree))
    return tree, computation.type_signature


def _aggregates_behind(variables: Iterable[plan.Var]) -> list[plan.Aggregate]:
    return [step for step in plan.backward_slice(variables) if isinstance(step, plan.Aggregate)]


def _named(step: plan.Aggregate) -> str:
    return located(step.intrinsic.uri, step.source_line)


def _refuse_second_trip(program: plan.Plan, form: str) -> None:
    phases = schedule.earliest_phases(plan.backward_slice(program.results))
    for late in _aggregates_behind(program.results):
        if phases[late] < 2:
            continue
        needed = {var for step in plan.backward_slice(late.outputs) for var in step.inputs}
        culprit, sent = _named(late), list(late.inputs)
        for use in reversed(program.downloads):
            if aggregated := [var for var in use.sent if var in needed and phases[var.step]]:
                culprit, sent = located(use.uri, use.source_line), aggregated
        raise ValueError(
            f"A {form} goes to the clients once, but {culprit} depends on "
            f"{_named(_aggregates_behind(sent)[-1])}, which takes a second trip. {_USE_A_PACKAGE}"
        )


def _refuse_random_settings(program: plan.Plan, form: str) -> None:
    constant = schedule.constant_steps(plan.backward_slice(program.results))
    for step in _aggregates_behind(program.results):
        if any(var.step not in constant for var in step.inputs[len(step.values) :]):
            raise ValueError(
                f"A {form} needs an aggregation's zero, bounds and functions to be fixed, but "
                f"those of {_named(step)} are drawn at random or vary by round. {_USE_A_PACKAGE}"
            )
