"""Pairs the weights of two models.

Parts with the same name belong together. Those with none are lined up by kind, like the lines of
two texts, and each branch that an input or output names by itself. If several line-ups are equally
good, the pairs on which they differ are in doubt.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence

from tfbackend.learning import weight_branches
from tfbackend.learning.weight_tree import CONTAINERS, Node

_Pairs = frozenset[tuple[int, int]]
_Nodes = Sequence[Node]


@dataclasses.dataclass(frozen=True)
class Matching:
    """Pairs of positions, each a source's and a target's.

    Attributes:
        sure: The pairs that every best line-up has.
        possible: Those that any has.
        score: How many weights a best line-up pairs; then, to break ties, how many layers.
    """

    sure: _Pairs = frozenset()
    possible: _Pairs = frozenset()
    score: tuple[int, int] = (0, 0)

    def __add__(self, other: Matching) -> Matching:
        score = self.score[0] + other.score[0], self.score[1] + other.score[1]
        return Matching(self.sure | other.sure, self.possible | other.possible, score)

    @property
    def doubtful(self) -> list[int]:
        """The target's weights that have no one source. A shared layer may have two."""
        counts = collections.Counter(target for _, target in self.sure)
        twice = {target for target, count in counts.items() if count > 1}
        return sorted(twice | {target for _, target in self.possible - self.sure})


def match(
    source: Node, target: Node, fits: Callable[[int, int], bool], ends_renamed: bool = False
) -> Matching:
    """Pairs the weights of two trees.

    Args:
        source: The model that gives weights.
        target: The model that takes them.
        fits: Whether the source's weight at one position could be the target's at another.
        ends_renamed: Whether one of several inputs or outputs has given way to another.
    """
    matcher = _Matcher(fits, ends_renamed)
    direct = matcher.parts(source, target)
    if direct.sure == direct.possible and _covers(direct, source) and _covers(direct, target):
        return direct
    # One model may be a part of the other, as a base is under a new head.
    inside = [(source, inner) for inner in _inner_models(target)]
    inside += [(inner, target) for inner in _inner_models(source)]
    options = [direct]
    for one, other in inside:
        found = matcher.parts(one, other)
        is_whole = _covers(found, one) and _covers(found, other)
        if found.score[0] > direct.score[0] or (is_whole and direct.doubtful):
            options.append(dataclasses.replace(found, score=(found.score[0], is_whole)))
    options[0] = dataclasses.replace(direct, score=(direct.score[0], 0))
    return _best(options)


class _Matcher:
    def __init__(self, fits: Callable[[int, int], bool], ends_renamed: bool) -> None:
        self._fits = fits
        self._ends_renamed = ends_renamed

    def parts(self, source: Node, target: Node) -> Matching:
        ones, others = _levelled(source, target)
        is_chain = _is_chain(source) and _is_chain(target)
        if all(node.name for node in (*ones, *others)):
            return self._by_key(ones, others, is_chain)
        labels = weight_branches.labels(ones, others)
        ones, others = map(_labelled, (ones, others), labels)
        found = None
        if _only_one_has_names(ones, others) and all(map(_could_be_one_branch, *labels)):
            found = self._in_order(ones, others)
        found = found or self._by_key(ones, others, is_chain)
        doubt = weight_branches.in_doubt(ones, others, found.sure, self._fits, self._ends_renamed)
        sure = frozenset(pair for pair in found.sure if pair[1] not in doubt)
        return dataclasses.replace(found, sure=sure)

    def _by_key(self, ones: _Nodes, others: _Nodes, is_chain: bool) -> Matching:
        anchors = {node.name for node in ones} & {node.name for node in others} - {""}
        total = Matching()
        for key in set(map(_key, ones)) & set(map(_key, others)):
            kept = {key} if key[0] else {key, *((name, "") for name in anchors)}
            rows, columns = ([n for n in side if _key(n) in kept] for side in (ones, others))
            orders = [(rows, columns)]
            # Keras lists branches' layers by depth, which a Dropout in one of them changes.
            if not is_chain and (as_made := (_as_made(rows), _as_made(columns))) not in orders:
                orders.append(as_made)
            total += _best(self._line_up(key, *order) for order in orders)
        return total

    def _pair(self, source: Node, target: Node) -> Matching:
        if source.position is not None and target.position is not None:
            if not self._fits(source.position, target.position):
                return Matching(score=(0, 1))
            pairs = frozenset({(source.position, target.position)})
            return Matching(pairs, pairs, (1, 1))
        ones, others = _own_weights(source), _own_weights(target)
        if not all(self._fits(ones[name], others[name]) for name in ones.keys() & others.keys()):
            # A bias is of no use without its kernel.
            source = source.without(ones.values())
        found = self.parts(source, target)
        return dataclasses.replace(found, score=(found.score[0], 1))

    def _in_order(self, ones: _Nodes, others: _Nodes) -> Matching | None:
        """The first with the first and so on, if that pairs every weight of both."""
        if len(ones) != len(others):
            return None
        total = Matching()
        for one, other in zip(ones, others, strict=True):
            found = self._pair(one, other)
            if not (_covers(found, one) and _covers(found, other)):
                return None
            total += found
        return total

    def _line_up(self, key: tuple[str, str], rows: _Nodes, columns: _Nodes) -> Matching:
        """The best line-ups of the nodes with this key. The other nodes only break ties."""
        ones, others = ([node for node in side if _key(node) == key] for side in (rows, columns))
        if found := self._in_order(ones, others):
            return dataclasses.replace(found, score=(found.score[0], len(rows)))
        above = [Matching()] * (len(columns) + 1)
        for one in rows:
            row = [Matching()]
            for index, other in enumerate(columns):
                options = [row[index], above[index + 1]]
                if _key(one) == _key(other):
                    found = self._pair(one, other) if _key(one) == key else Matching(score=(0, 1))
                    options.append(above[index] + found)
                row.append(_best(options))
            above = row
        return above[-1]


def _best(options: Iterable[Matching]) -> Matching:
    best, *others = sorted(options, key=lambda option: option.score, reverse=True)
    for other in others:
        if other.score == best.score and other is not best:
            best = Matching(best.sure & other.sure, best.possible | other.possible, best.score)
    return best


def _levelled(source: Node, target: Node) -> tuple[list[Node], list[Node]]:
    """The parts of both. A model that only one has gives way to layers that the other names."""
    sides = _opened(source.parts), _opened(target.parts)
    while True:
        names = [{node.name for node in side} for side in sides]
        wrappers = [
            (side, index)
            for side, ours, theirs in zip(sides, names, names[::-1], strict=True)
            for index, node in enumerate(side)
            if node.name and node.name not in theirs
            if {inner.name for inner in node.walk() if inner.parts} & (theirs - ours - {""})
        ]
        if not wrappers:
            return sides
        side, index = wrappers[0]
        side[index : index + 1] = _opened(weight_branches.lifted(side[index]))


def _opened(nodes: _Nodes) -> list[Node]:
    """A model with no name only groups its layers."""
    opened = (_opened(weight_branches.lifted(n)) if _is_group(n) else [n] for n in nodes)
    return [part for parts in opened for part in parts]


def _is_group(node: Node) -> bool:
    return not node.name and node.kind in CONTAINERS


def _is_chain(node: Node) -> bool:
    return node.kind == "sequential" and all(map(_is_chain, filter(_is_group, node.parts)))


def _inner_models(root: Node) -> list[Node]:
    return [node for node in root.walk() if node is not root and any(p.parts for p in node.parts)]


def _only_one_has_names(ones: _Nodes, others: _Nodes) -> bool:
    named = [{bool(node.name) for node in side} for side in (ones, others)]
    return named in ([{True}, {False}], [{False}, {True}])


def _labelled(nodes: _Nodes, labels: Sequence[str]) -> list[Node]:
    """Layers on different branches count as different kinds."""
    pairs = zip(nodes, labels, strict=True)
    return [dataclasses.replace(node, kind=node.kind + label) for node, label in pairs]


def _could_be_one_branch(label: str, other: str) -> bool:
    return label == other or not (label and other)


def _key(node: Node) -> tuple[str, str]:
    return (node.name, "") if node.name else ("", node.kind)


def _as_made(nodes: _Nodes) -> list[Node]:
    made = iter(sorted((node for node in nodes if not node.name), key=lambda node: node.number))
    return [node if node.name else next(made) for node in nodes]


def _own_weights(layer: Node) -> dict[str, int]:
    return {p.name: p.position for p in layer.parts if p.name and p.position is not None}


def _covers(found: Matching, node: Node) -> bool:
    return found.score[0] >= sum(each.position is not None for each in node.walk())
