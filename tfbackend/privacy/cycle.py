"""Cohorts that take turns, and how far one client can then move the nodes of a tree.

Each client has a fixed place on a circle of length 1. A round takes the clients on the next arc,
whose length is its share of the population. So a client comes once in each turn of the circle,
whoever else is in the data, and rounds that cover a length `x` hold it at most `ceil(x)` times.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

from tfbackend.privacy.claim import Tree


@dataclasses.dataclass(frozen=True)
class Cycle:
    """The arcs of a run's rounds.

    Attributes:
        shares: For each set of data in order, its first round and the length of its rounds' arcs.
    """

    shares: tuple[tuple[int, Fraction], ...]

    def position(self, rounds: int) -> Fraction:
        """The length that the first so many rounds cover together."""
        ends = [*(first for first, _ in self.shares[1:]), rounds + 1]
        spans = zip(self.shares, ends, strict=True)
        lengths = (max(min(end, rounds + 1) - first, 0) * share for (first, share), end in spans)
        return sum(lengths, Fraction(0))


def squared_sensitivity(
    tree: Tree | None, cycle: Cycle, rounds: int, widest: Fraction, undone: Iterable[int] = ()
) -> int:
    """A bound on the sum, over the nodes that have got noise, of a client's squared count in each.

    See Kairouz et al. (2021), "Practical and Private (Deep) Learning without Sampling or
    Shuffling", appendix D.

    Args:
        tree: None if only the rounds themselves get noise.
        cycle: The rounds' arcs.
        rounds: How many rounds stand.
        widest: The longest arc of any round, undone ones too.
        undone: The number of each round that was undone. Its nodes got noise once more.
    """
    total, levels = 0, range(1 if tree is None else rounds.bit_length())
    trees = list(_trees(tree or Tree(), rounds))
    for width in (2**level for level in levels):
        whole = [(start, size - size % width) for start, size in trees if size >= width]
        if whole:
            in_one = math.ceil(width * widest)
            nodes = sum(size for _, size in whole) // width
            in_all = min(math.ceil(cycle.position(sum(whole[-1]))), nodes * in_one)
            full, rest = divmod(in_all, in_one)
            total += full * in_one**2 + rest**2
    for number in undone:
        *_, (_, place) = _trees(tree or Tree(), number)
        ending = 1 if tree is None else (place & -place).bit_length()
        total += sum(math.ceil(2**level * widest) ** 2 for level in range(ending))
    return total


def _trees(tree: Tree, rounds: int) -> Iterator[tuple[int, int]]:
    """For each tree so far, how many rounds came before it, and how many it has."""
    start, size = 0, tree.warmup or tree.period or rounds
    while start < rounds:
        yield start, min(size, rounds - start)
        start, size = start + size, tree.period or rounds
