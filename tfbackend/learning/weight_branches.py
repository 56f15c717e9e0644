"""Tells apart nameless layers on a model's branches, or finds that nothing does.

The functions take the layers that lie side by side in a source model and in a target.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

from tfbackend.learning.weight_tree import Node

_Nodes = Sequence[Node]
_Names = list[frozenset[str]]


def lifted(model: Node) -> list[Node]:
    """An inner model's parts, as they lie in the model around it."""

    def ends(outer: tuple[str, ...], inner: tuple[str, ...]) -> tuple[str, ...]:
        return (*outer, *filter(None, inner)) if outer else inner

    return [
        dataclasses.replace(
            part,
            inputs=ends(model.inputs, part.inputs),
            outputs=ends(model.outputs, part.outputs),
            follows=model.follows + part.follows,
        )
        for part in model.parts
    ]


def labels(ones: _Nodes, others: _Nodes) -> tuple[list[str], list[str]]:
    """For each layer, the named inputs and outputs that mark its branch. Equal labels may pair."""
    sides = ones, others
    inputs = [[frozenset(node.inputs) for node in side] for side in sides]
    outputs = [[frozenset(node.outputs) for node in side] for side in sides]
    # In models of one length, the last layer belongs to its output even if there is no other.
    heads = [_last(side) if len(ones) == len(others) else set() for side in sides]

    def of(ours: int, theirs: int) -> list[str]:
        reads = _marks(inputs[ours], inputs[theirs], set())
        feeds = _marks(outputs[ours], outputs[theirs], heads[ours])
        return [repr(marks) if any(marks) else "" for marks in zip(reads, feeds, strict=True)]

    return of(0, 1), of(1, 0)


def _marks(ours: _Names, theirs: _Names, heads: set[int]) -> Iterator[list[str]]:
    """The names that both models have; failing those, a branch's own. A trunk has none."""
    known, distinct = frozenset().union(*theirs) - {""}, set(filter(None, ours))
    for index, names in enumerate(ours):
        is_on_a_branch = index in heads or any(map(names.isdisjoint, distinct))
        yield sorted(names & known or (names - {""} if known and is_on_a_branch else ()))


def _last(nodes: _Nodes) -> set[int]:
    followed = {position for node in nodes for position in node.follows}
    return {index for index, node in enumerate(nodes) if followed.isdisjoint(node.positions)}


def in_doubt(
    ones: _Nodes,
    others: _Nodes,
    pairs: Iterable[tuple[int, int]],
    fits: Callable[[int, int], bool],
    ends_renamed: bool,
) -> set[int]:
    """The target's weights, among `pairs`, whose layers only their order paired, and it misleads.

    A layer's twins have its kind and shape, and run beside it. Order tells it from them only if
    both models have as many, with the same layers before and after it.
    """
    source, target = _Side(ones), _Side(others)
    layers = {(source.owner[one], target.owner[other]) for one, other in pairs}
    # A layer that is left over on both sides may have moved, and its branch with it.
    moved = {
        (i, j)
        for i in source.nameless - {i for i, _ in layers}
        for j in target.nameless - {j for _, j in layers}
        if ones[i].kind == others[j].kind and _are_alike(ones[i], others[j], fits)
    }
    doubtful: set[int] = set()
    for i, j in layers:
        one, other = ones[i], others[j]
        if (one.name and other.name) or not (ends_renamed or (one.inputs and other.inputs)):
            continue
        twins = (
            sum(_are_alike(twin, other, fits) for twin in source.beside(i)),
            sum(_are_alike(one, twin, fits) for twin in target.beside(j)),
        )
        if any(twins) and (
            ends_renamed
            or twins[0] != twins[1]
            or any(source.order(i, k) != target.order(j, m) for k, m in layers | moved)
        ):
            doubtful |= other.positions
    return doubtful


def _are_alike(one: Node, other: Node, fits: Callable[[int, int], bool]) -> bool:
    ones, others = (
        [each.position for each in node.walk() if each.position is not None]
        for node in (one, other)
    )
    return len(ones) == len(others) and all(map(fits, ones, others))


class _Side:
    """Which of one model's layers come before which. They are known by their index."""

    def __init__(self, nodes: _Nodes) -> None:
        self._nodes = nodes
        self.nameless = {i for i, node in enumerate(nodes) if not node.name}
        self.owner = {position: i for i, node in enumerate(nodes) for position in node.positions}
        self._before: list[set[int]] = [set() for _ in nodes]
        for before, node in zip(self._before, nodes, strict=True):  # Keras lists them by depth.
            for parent in {self.owner[each] for each in node.follows if each in self.owner}:
                before |= {parent, *self._before[parent]}

    def order(self, one: int, other: int) -> tuple[bool, bool]:
        return one in self._before[other], other in self._before[one]

    def beside(self, index: int) -> list[Node]:
        """The other layers of its kind that are not known to come before it or after it."""
        kind = self._nodes[index].kind
        return [
            node
            for i, node in enumerate(self._nodes)
            if i != index and node.kind == kind and not any(self.order(index, i))
        ]
