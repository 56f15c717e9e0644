"""The one mechanism behind every private aggregator: clip, sum, add Gaussian noise, divide.

Its two graphs are marked, which is how a run finds it in any process (see `privacy/analysis.py`).
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import noise, tensors
from tfbackend.aggregators.factory import UnweightedAggregationFactory
from tfbackend.aggregators.sum import SumFactory
from tfbackend.language import leaves, types
from tfbackend.language.placements import SERVER
from tfbackend.privacy import marks
from tfbackend.privacy.claim import Noise
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

# More than the norm of all the entries whose squares are too small for float32, and escape a clip.
_UNSEEN_NORM = 1e-14


@dataclasses.dataclass(frozen=True)
class Mechanism:
    """The settings of a noisy mean.

    Attributes:
        multiplier: The deviation of the noise on the sum, over the clipping norm.
        clients_per_round: What the sum is divided by. No client can change it.
        tree: Where the noise comes from, unless it is new in each round.
    """

    multiplier: float
    clients_per_round: float
    tree: noise.TreeNoise | None = None


class Step(NamedTuple):
    """One round of a noisy mean. All but `norms` are at the server."""

    mean: Any
    norms: Any
    memory: Any
    summed: Any


class NoisyMean:
    """A mechanism for one type of value, to be used inside federated computations.

    Attributes:
        summing: The process that adds up the clipped values.
    """

    def __init__(
        self,
        mechanism: Mechanism,
        value_type: types.Type,
        sum_factory: UnweightedAggregationFactory | None = None,
    ) -> None:
        self._mechanism, self._value_type = mechanism, value_type
        # Rounding a clipped value or a sum to 16 bits could let a client move it too far.
        wide, tree = tensors.widened_type(value_type), mechanism.tree
        self.summing = (sum_factory or SumFactory()).create(wide)
        sizes = [] if tree is None else _sizes(value_type)
        self._first_memory = tensorflow_computation(lambda: tree.start(sizes) if tree else ())
        clip = tensorflow_computation(lambda x, to: tensors.clip(x, wide, to), wide, np.float32)
        memory_type = self._first_memory.type_signature.result
        release = tensorflow_computation(self._noised, wide, np.float32, memory_type)
        mark = marks.NoiseMark(
            Noise(mechanism.multiplier, mechanism.clients_per_round, tree.tree if tree else None),
            totals=len(leaves.leaf_types(wide)),
            is_seeded=tree is not None and tree.seed is not None,
        )
        self._clip = marks.marked(clip, marks.ClipMark())
        self._release = marks.marked(release, mark)

    def first_memory(self) -> Any:
        """A tree's first state, or nothing."""
        return operators.federated_eval(self._first_memory, SERVER)

    def __call__(self, value: Any, bound: Any, memory: Any = None, sum_state: Any = None) -> Step:
        """Runs a round on a value at the clients. By default nothing is kept between rounds."""
        clipped, norms = operators.federated_map(
            self._clip, (tensors.widened_at_clients(value), operators.federated_broadcast(bound))
        )
        summed = self.summing.next(
            self.summing.initialize() if sum_state is None else sum_state, clipped
        )
        mean, memory = operators.federated_map(
            self._release, (summed.result, bound, self.first_memory() if memory is None else memory)
        )
        return Step(mean, norms, memory, summed)

    def _noised(self, total: Any, bound: tf.Tensor, memory: Any) -> tuple[Any, Any]:
        mechanism, totals = self._mechanism, leaves.flatten_value(total, self._value_type)
        draws: Sequence[tf.Tensor]
        if mechanism.tree is None:
            draws = [noise.standard_normal(tf.shape(each)) for each in totals]
        else:
            flat, memory = mechanism.tree.next(memory)
            draws = [tf.reshape(draw, each.shape) for draw, each in zip(flat, totals, strict=True)]
        deviation = mechanism.multiplier * (tf.abs(tf.cast(bound, tf.float64)) + _UNSEEN_NORM)
        means = [
            tf.ensure_shape(tf.cast(each, tf.float64) + deviation * draw, each.shape)
            / mechanism.clients_per_round
            for each, draw in zip(totals, draws, strict=True)
        ]
        mean = tensors.narrowed(leaves.pack_value(means, self._value_type), self._value_type)
        return mean, memory


def _sizes(value_type: types.Type) -> list[int]:
    leaf_types: list[Any] = leaves.leaf_types(value_type)
    return [math.prod(leaf.shape) for leaf in leaf_types]
