"""Which leaves of a round's result depend on a given leaf of one of its graphs."""

from __future__ import annotations

from collections.abc import Callable

from tfbackend.compiler import plan
from tfbackend.compiler.dependence import output_sources
from tfbackend.compiler.staged import Piece, StagedComputation, split_pair
from tfbackend.language import placements

# Takes a graph and the position of a leaf in its result.
_Marker = Callable[[Piece, int], bool]


class RoundDependence:
    """Follows marks on leaves through the graphs of a round."""

    def __init__(self, staged: StagedComputation) -> None:
        self._staged = staged
        self._sources = {piece: output_sources(graph) for piece, graph in staged.pieces().items()}

    def is_drawn(self, piece: Piece, leaf: int) -> bool:
        """Whether a leaf of a graph's result may differ between two calls on one argument."""
        return bool(self._sources[piece][leaf].draws)

    def random_reports(self, stage: int) -> list[bool]:
        """Which leaves of a stage's report may differ between two folds of the same uploads."""
        graphs = self._staged.stages[stage]
        _, message = split_pair(
            [False] * len(self._sources[Piece("prepare", stage)]), graphs.prepare
        )
        upload, _ = split_pair([False] * len(self._sources[Piece("work", stage)]), graphs.work)
        return self._fold(self.is_drawn, stage, message, upload)

    def reach(self, is_marked: _Marker) -> list[bool]:
        """Which leaves of the result, the server's and then the clients', depend on a mark."""
        placed = plan.placed_leaves(self._staged.type_signature.parameter)
        at_server = [False for _, placement in placed if placement is placements.SERVER]
        data = [False] * (len(placed) - len(at_server))
        carried: list[bool] = []
        for index, stage in enumerate(self._staged.stages):
            prepared = self._through(is_marked, Piece("prepare", index), at_server)
            kept, message = split_pair(prepared, stage.prepare)
            worked = self._through(is_marked, Piece("work", index), data + carried + message)
            upload, carried = split_pair(worked, stage.work)
            at_server = kept + self._fold(is_marked, index, message, upload)
        return self._through(is_marked, Piece("update"), at_server) + carried

    def _fold(
        self, is_marked: _Marker, stage: int, message: list[bool], upload: list[bool]
    ) -> list[bool]:
        total, before = self._through(is_marked, Piece("zero", stage), message), None
        while total != before:
            before = total
            added = self._through(is_marked, Piece("accumulate", stage), total + upload)
            merged = self._through(is_marked, Piece("merge", stage), total + total)
            total = list(map(any, zip(total, added, merged, strict=True)))
        return self._through(is_marked, Piece("report", stage), total)

    def _through(self, is_marked: _Marker, piece: Piece, marks: list[bool]) -> list[bool]:
        return [
            is_marked(piece, leaf) or any(marks[index] for index in sources.inputs)
            for leaf, sources in enumerate(self._sources[piece])
        ]
