"""What a round's plan shows about its privacy: the noise that it adds, and what goes round it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Tree:
    """Tree aggregation: each node of a binary tree over the rounds gets noise of its own.

    Attributes:
        warmup: How many rounds the first tree has; 0 for as many as the others.
        period: How many rounds each later tree has; 0 if there is only ever one tree.
    """

    warmup: int = 0
    period: int = 0


@dataclasses.dataclass(frozen=True)
class Noise:
    """One Gaussian mechanism over a round's cohort, or a mechanism that reveals no more than it.

    Attributes:
        multiplier: The deviation of its noise, over the most that one client can move its sum.
        clients_per_round: What it divides the sum by; 0 for a sum, which suits any cohort.
        tree: None if each round's noise is independent.
    """

    multiplier: float
    clients_per_round: float
    tree: Tree | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Noise:
        """The inverse of `dataclasses.asdict`."""
        tree = None if fields["tree"] is None else Tree(**fields["tree"])
        return cls(fields["multiplier"], fields["clients_per_round"], tree)


@dataclasses.dataclass(frozen=True)
class Privacy:
    """The privacy of one round of a program that uses the library's noise.

    Attributes:
        noises: The mechanisms that see the round's cohort.
        not_private: The outputs that depend on the clients, and get no noise.
        leaks: The paths on which the state does. If there is one, there is no epsilon.
        tree_state: The positions of the state's leaves in which trees keep their noise and count.
        has_short_tails: Whether the noise ends at 5.7 deviations, as in packages before version 3.
    """

    noises: tuple[Noise, ...]
    not_private: tuple[str, ...] = ()
    leaks: tuple[str, ...] = ()
    tree_state: tuple[int, ...] = ()
    has_short_tails: bool = False

    @property
    def noise_multipliers(self) -> tuple[float, ...]:
        return tuple(noise.multiplier for noise in self.noises)

    @property
    def noise_multiplier(self) -> float:
        """The multiplier of the one Gaussian mechanism that spends as much as all of these."""
        return combined_multiplier(self.noise_multipliers)

    @property
    def cohort_sizes(self) -> list[int]:
        """The numbers of clients that the mechanisms were set up for. Sums have none."""
        divisors = filter(None, (noise.clients_per_round for noise in self.noises))
        return sorted({max(round(divisor), 1) for divisor in divisors})

    @property
    def has_tree(self) -> bool:
        return any(noise.tree is not None for noise in self.noises)

    def with_new_trees(self, state: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The state with each tree as before its first round. A tree's noise is a secret."""
        return [
            np.zeros_like(leaf[:0] if np.ndim(leaf) else leaf) if n in self.tree_state else leaf
            for n, leaf in enumerate(state)
        ]

    def to_json(self) -> dict[str, Any]:
        """What `tfbackend describe` shows."""
        return {
            "noise_multipliers": list(self.noise_multipliers),
            "clients_per_round": max(noise.clients_per_round for noise in self.noises) or None,
            "has_tree": self.has_tree,
            "not_private": list(self.not_private),
            "leaks": list(self.leaks),
        }


def combined_multiplier(multipliers: Sequence[float]) -> float:
    """The multiplier of one Gaussian mechanism that equals several over the same clients."""
    if min(multipliers) == 0:
        return 0.0
    # Shares of one multiplier add up to just that, and not to a neighbouring float.
    return float(f"{1 / math.hypot(*(1 / multiplier for multiplier in multipliers)):.14g}")
