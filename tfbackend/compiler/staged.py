"""A computation as a chain of MapReduce stages: what packages hold and runners execute."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, TypeVar

from tfbackend.language import blocks, leaves, types

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Stage:
    """One trip to the clients and back. Each piece is one TensorFlow graph.

    Every group named below is a flat, unnamed struct of leaves, and may be empty.

    Attributes:
        prepare: `<kept, reported> -> <kept, message>`, at the server. The first stage's `kept` is
            the parameter's server and unplaced leaves, and its `reported` is empty.
        work: `<data, carried, message> -> <upload, carried>`, at each client. `data` is the
            parameter's client leaves. `carried` stays with the client until the next stage; after
            the last, it is the result's client leaves.
        zero: `message -> accumulator`.
        accumulate: `<accumulator, upload> -> accumulator`.
        merge: `<accumulator, accumulator> -> accumulator`.
        report: `accumulator -> reported`.
        has_custom_aggregate: Whether a user's own `zero` and `merge` take part, so that the result
            may depend on how clients are grouped.
    """

    prepare: blocks.CompiledComputation
    work: blocks.CompiledComputation
    zero: blocks.CompiledComputation
    accumulate: blocks.CompiledComputation
    merge: blocks.CompiledComputation
    report: blocks.CompiledComputation
    has_custom_aggregate: bool

    def pieces(self) -> dict[str, blocks.CompiledComputation]:
        """The graphs by name, in the order in which they run."""
        return {name: getattr(self, name) for name in STAGE_PIECES}


STAGE_PIECES = ("prepare", "work", "zero", "accumulate", "merge", "report")


class Piece(NamedTuple):
    """Names one graph of a computation: one of `STAGE_PIECES` with its stage, or `update`."""

    name: str
    stage: int = 0


@dataclasses.dataclass(frozen=True)
class StagedComputation:
    """Stages to run in order, then `update`.

    Attributes:
        type_signature: The type of the computation that was compiled.
        stages: Empty when clients have nothing to do.
        update: `<kept, reported> -> the result's server and unplaced leaves`.
        grappler_config: The merged `ConfigProto`. It holds at run time too.
    """

    type_signature: types.FunctionType
    stages: tuple[Stage, ...]
    update: blocks.CompiledComputation
    grappler_config: Any

    def pieces(self) -> dict[Piece, blocks.CompiledComputation]:
        """Every graph, in the order in which they run."""
        return {
            Piece(name, index): graph
            for index, stage in enumerate(self.stages)
            for name, graph in stage.pieces().items()
        } | {Piece("update"): self.update}


def split_pair(result: list[_T], graph: blocks.CompiledComputation) -> tuple[list[_T], list[_T]]:
    """Splits the leaves that `prepare` or `work` returns into its two groups."""
    size = len(leaves.leaf_types(next(graph.type_signature.result.children())))
    return result[:size], result[size:]
