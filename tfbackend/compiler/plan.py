"""A computation as plain data flow: leaf variables, local steps and aggregations.

Structs, functions and most operators are gone. A zip only groups variables. A broadcast is any
read of a server variable by the clients. Unplaced and all-equal values live at the server.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container, Iterable, Sequence

from tfbackend.language import blocks, leaves, placements, types

next_serial = itertools.count().__next__


class CannotStage(ValueError):
    """The computation is valid, but it is not a chain of MapReduce stages."""


@dataclasses.dataclass(eq=False, repr=False)
class Var:
    """A tensor or a sequence: one at the server, or one at each client.

    Attributes:
        step: What computes it, or None for a parameter.
    """

    type: types.Type
    placement: placements.PlacementLiteral
    step: Step | None = None

    @property
    def at_clients(self) -> bool:
        return self.placement is placements.CLIENTS


class Step:
    """Computes `outputs` from `inputs`. Sorted by `serial`, steps follow those they depend on."""

    def __init__(
        self,
        inputs: Iterable[Var],
        output_types: Iterable[types.Type],
        placement: placements.PlacementLiteral,
        source_line: str | None,
    ) -> None:
        self.serial = next_serial()
        self.inputs = tuple(inputs)
        self.outputs = tuple(Var(leaf, placement, self) for leaf in output_types)
        self.placement = placement
        self.source_line = source_line


class Constant(Step):
    """A literal. Each graph that needs it has its own copy."""

    def __init__(self, literal: blocks.Literal) -> None:
        super().__init__((), [literal.type_signature], placements.SERVER, None)
        self.literal = literal


class Local(Step):
    """A TensorFlow computation, run once at the server or once at each client."""

    def __init__(
        self,
        computation: blocks.CompiledComputation,
        inputs: Iterable[Var],
        placement: placements.PlacementLiteral,
        source_line: str | None,
    ) -> None:
        result_types = leaves.leaf_types(computation.type_signature.result)
        super().__init__(inputs, result_types, placement, source_line)
        self.computation = computation


@dataclasses.dataclass(frozen=True)
class Function:
    """A local function that an operator takes, cut loose from the variables it closed over.

    Attributes:
        computation: Takes `<captured, the function's own parameter>`.
    """

    computation: blocks.CompiledComputation
    captured: tuple[Var, ...]


class Aggregate(Step):
    """An operator from the clients to the server.

    Attributes:
        intrinsic: The operator, with concrete types.
        values: The leaves of the value to aggregate, then the weight of a weighted mean.
        settings: Unplaced leaves: the zero of `federated_aggregate`, or a secure sum's bounds,
            one for each of `values`.
        functions: `accumulate`, `merge` and `report`, for `federated_aggregate`.
        is_custom: Whether those functions are a user's, and so may break the laws of a fold.
    """

    def __init__(
        self,
        intrinsic: blocks.Intrinsic,
        values: Sequence[Var],
        settings: Sequence[Var],
        functions: Sequence[Function],
        is_custom: bool,
        source_line: str | None,
    ) -> None:
        captured = [var for function in functions for var in function.captured]
        result_types = leaves.leaf_types(types.member_of(intrinsic.type_signature.result))
        super().__init__(
            [*values, *settings, *captured], result_types, placements.SERVER, source_line
        )
        self.intrinsic = intrinsic
        self.values = tuple(values)
        self.settings = tuple(settings)
        self.functions = tuple(functions)
        self.is_custom = is_custom


@dataclasses.dataclass(frozen=True)
class Use:
    """A broadcast or a `federated_select` as the user wrote it, for forms and messages."""

    uri: str
    sent: tuple[Var, ...]
    source_line: str | None


@dataclasses.dataclass(frozen=True)
class Plan:
    """A normalised computation. Its steps are those that `results` depend on.

    Attributes:
        parameters: A variable for each of `placed_leaves(type_signature.parameter)`.
        results: Likewise for the result. A leaf at the clients may be a server variable.
        downloads: Each operator that sent something to the clients.
    """

    type_signature: types.FunctionType
    parameters: tuple[Var, ...]
    results: tuple[Var, ...]
    downloads: tuple[Use, ...]

    def results_at(self, placement: placements.PlacementLiteral) -> list[tuple[Var, types.Type]]:
        """The result's leaves at that placement, each with its declared type."""
        declared = zip(self.results, placed_leaves(self.type_signature.result), strict=True)
        return [(var, leaf) for var, (leaf, where) in declared if where is placement]


def placement_of(leaf_type: types.Type) -> placements.PlacementLiteral:
    """Where a plan keeps a value. Only one that differs between clients is at the clients."""
    if not isinstance(leaf_type, types.FederatedType) or leaf_type.all_equal:
        return placements.SERVER
    if leaf_type.placement is placements.SERVER:
        raise CannotStage(f"There is one server, so {types.brief(leaf_type)} cannot be staged.")
    return placements.CLIENTS


def placed_leaves(
    value_type: types.Type | None,
) -> list[tuple[types.Type, placements.PlacementLiteral]]:
    """Every tensor and sequence of a type, inside placed values too, and where it is kept."""
    found: list[tuple[types.Type, placements.PlacementLiteral]] = []
    for outer in [] if value_type is None else leaves.leaf_types(value_type):
        for leaf in leaves.leaf_types(types.member_of(outer)):
            if not isinstance(leaf, types.TensorType | types.SequenceType):
                raise CannotStage(
                    f"A compiled computation takes and returns data, not {types.brief(leaf)}. "
                    "Call it from another federated computation that supplies that value."
                )
            found.append((leaf, placement_of(outer)))
    return found


def backward_slice(outputs: Iterable[Var], known: Container[Var] = ()) -> list[Step]:
    """In order, the steps needed to compute `outputs` from the `known` variables."""
    found: set[Step] = set()
    pending = list(outputs)
    while pending:
        var = pending.pop()
        if var.step is not None and var.step not in found and var not in known:
            found.add(var.step)
            pending.extend(var.step.inputs)
    return sorted(found, key=lambda step: step.serial)
