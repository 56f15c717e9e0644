"""Finds the leaves of a state that are still as they were before round 1, such as frozen weights.

A checkpoint leaves those out. They are found by value, so the program's form does not matter.
"""

from __future__ import annotations

import hashlib

import numpy as np

from tfbackend.graphs import sizes
from tfbackend.rounds import npz
from tfbackend.rounds.values import Leaves

_MIN_LEAF_BYTES = 1 << 10
# Below this, a checkpoint that stands alone is worth more than the space.
_MIN_SAVING_BYTES = 64 << 10
_SAMPLE_SIZE = 64


class Baseline:
    """The hashes of a state's large leaves. It holds none of the arrays."""

    def __init__(self, state: Leaves) -> None:
        self._hashes = {
            position: (_hash(_sample(leaf)), _hash(leaf))
            for position, leaf in enumerate(state)
            if sizes.of_value(leaf) >= _MIN_LEAF_BYTES
        }

    def changes(self, state: Leaves) -> list[np.ndarray | None]:
        """The state with None for each leaf that is unchanged, if that saves enough."""
        same = {
            position
            for position, (of_sample, of_leaf) in self._hashes.items()
            # A sample tells most trained leaves at once.
            if _hash(_sample(state[position])) == of_sample and _hash(state[position]) == of_leaf
        }
        if sizes.of_value([state[position] for position in same]) < _MIN_SAVING_BYTES:
            return list(state)
        return [None if position in same else leaf for position, leaf in enumerate(state)]


def _sample(leaf: np.ndarray) -> np.ndarray:
    array = np.asarray(leaf)
    return array.flat[:: array.size // _SAMPLE_SIZE + 1]


def _hash(leaf: np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for piece in npz.pieces([leaf]):
        digest.update(piece)
    return digest.digest()
