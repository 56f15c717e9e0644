"""Gaussian noise of deviation 1 for privacy: new in each round, or from a tree over the rounds.

Tree aggregation is from Kairouz et al. (2021), "Practical and Private (Deep) Learning without
Sampling or Shuffling", and its efficient estimates from Honaker (2015), "Efficient Use of
Differentially Private Binary Trees".
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend.privacy.claim import Tree

_LEVELS = 40  # Enough for 10**12 rounds.
_UNIFORM_STEP = 2.0**-52


def standard_normal(shape: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
    """Draws float64 values by the Box-Muller method, with tails that reach 12 deviations.

    TensorFlow's own end at 5.7, beyond which an outcome would prove that a client took part. With
    no seed, the server keys the draw from the operating system's entropy.
    """
    size = tf.reduce_prod(shape)
    needed = [3, (size + 1) // 2]
    if seed is None:
        uniform = tf.random.uniform(needed, dtype=tf.float64)
    else:
        uniform = tf.random.stateless_uniform(needed, seed, dtype=tf.float64)
    return tf.reshape(box_muller(*tf.unstack(uniform, 3))[:size], shape)


def box_muller(coarse: tf.Tensor, fine: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    """Two normal values from each three uniform ones. `fine` fills the gaps of `coarse`."""
    chance = coarse + tf.maximum(fine, _UNIFORM_STEP / 2) * _UNIFORM_STEP
    radius, angle = tf.sqrt(-2 * tf.math.log(chance)), 2 * math.pi * turn
    return tf.concat([radius * tf.cos(angle), radius * tf.sin(angle)], 0)


class TreeState(NamedTuple):
    """What a tree remembers.

    Attributes:
        rounds: How many rounds there have been.
        noise: For each tensor, a row for each of the nodes that cover those rounds, oldest first.
            It is float64: the gaps between float32 values would show whether a sum had moved.
    """

    rounds: Any
    noise: Any


@dataclasses.dataclass(frozen=True)
class TreeNoise:
    """Noise whose total over the first rounds is that of the few nodes that cover them.

    Each node's noise is drawn when its last round comes. So a round that is run again, on other
    data perhaps, never shares a draw with its first attempt.
    """

    tree: Tree
    is_efficient: bool = True
    seed: int | None = None

    def start(self, sizes: Sequence[int]) -> TreeState:
        """The state before the first round, for tensors of these sizes."""
        empty = (
            tf.raw_ops.PlaceholderWithDefault(
                input=tf.zeros([0, size], tf.float64), shape=[None, size]
            )
            for size in sizes
        )
        return TreeState(tf.zeros([], tf.int64), tuple(empty))

    def place(self, rounds: tf.Tensor) -> tf.Tensor:
        """The next round's place in its tree, from 1."""
        warmup, period = self.tree.warmup, self.tree.period
        later = (rounds - warmup) % period if period else rounds - warmup
        return 1 + tf.where(rounds < warmup, rounds, later)

    def next(self, state: TreeState) -> tuple[list[tf.Tensor], TreeState]:
        """The flat float64 noise of each tensor in this round, and the new state."""
        place = self.place(state.rounds)
        # The round ends a node of this level, which takes the place of as many smaller ones.
        level, staying = _ones((place & -place) - 1), _ones(place) - 1
        all_weights, deviations = _estimates(self.is_efficient)
        weights = tf.reverse(tf.gather(all_weights, level)[:level], [0])[:, tf.newaxis]
        residuals, stacks = [], []
        for index, stack in enumerate(state.noise):
            replaced = stack[staying : staying + level]
            fresh = standard_normal(stack.shape[1:], self._seed(state, index))
            node = tf.gather(deviations, level) * fresh + tf.reduce_sum(weights * replaced, 0)
            residuals.append(node - tf.reduce_sum(replaced, 0))
            stacks.append(tf.concat([stack[:staying], node[tf.newaxis]], 0))
        return residuals, TreeState(state.rounds + 1, tuple(stacks))

    def _seed(self, state: TreeState, index: int) -> tf.Tensor | None:
        if self.seed is None:
            return None
        return tf.stack([tf.constant(self.seed, tf.int64), state.rounds * len(state.noise) + index])


def _ones(number: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=number), tf.int32)


def _estimates(is_efficient: bool) -> tuple[np.ndarray, np.ndarray]:
    """For a node of each level: the weights in it of the nodes that it replaces, and of a new draw.

    An efficient estimate is the least noisy mix of a node's own value and its children's estimates.
    Unrolled down the right edge, that is the stored left children, and draws that add up to one.
    """
    weights, levels = np.zeros((_LEVELS, _LEVELS)), np.arange(_LEVELS)
    if not is_efficient:
        return weights, np.ones(_LEVELS)
    variances = 1 / (2 - 0.5**levels)
    for level in levels[1:]:
        weights[level, :level] = 1 - variances[level]
        weights[level, : level - 1] *= weights[level - 1, : level - 1]
    return weights, np.sqrt(variances - weights**2 @ variances)
