"""From each client's counts to the nodes of their sum: exact, or with noise on every node."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import noise
from tfbackend.aggregators.distributed import discrete_noise
from tfbackend.aggregators.distributed.noised_sum import NoisedSum
from tfbackend.analytics.hierarchical import counting
from tfbackend.analytics.hierarchical.tree import Tree
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.privacy.claim import Noise
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


@dataclasses.dataclass(frozen=True)
class Summing:
    """What all mechanisms share. Each is traced in a federated computation.

    Attributes:
        tree: The tree over the bins.
        limit: How many records a client may give.
        are_distinct: Whether it may give only one in each bin.
        is_secure: Whether the sum is a secure one.
    """

    tree: Tree
    limit: int
    are_distinct: bool
    is_secure: bool

    @property
    def sensitivity(self) -> float:
        return self.tree.sensitivity(self.limit, self.are_distinct)

    def exact(self, counts: Any) -> Any:
        """The int32 nodes."""
        kept = operators.federated_map(tensorflow_computation(self._sampled), counts)
        if self.is_secure:
            total = operators.federated_secure_sum(kept, np.int64(self.limit))
        else:
            total = operators.federated_sum(kept)

        @tensorflow_computation
        def as_nodes(total: tf.Tensor) -> tf.Tensor:
            nodes = self.tree.nodes(total)
            message = "The histogram's total overflows int32. Lower max_records_per_user."
            with tf.control_dependencies([tf.Assert(nodes[0] <= tf.int32.max, [message])]):
                return tf.cast(nodes, tf.int32)

        return operators.federated_map(as_nodes, total)

    def with_gaussian_noise(self, multiplier: float) -> Callable[[Any], Any]:
        """Gives float32 nodes."""
        deviation = multiplier * self.sensitivity
        return self._noised(
            multiplier,
            lambda: deviation * noise.standard_normal([self.tree.size]),
            tf.float32,
            max_input=self.limit if self.is_secure else None,
        )

    def with_discrete_noise(self, multiplier: float, bits: int) -> Callable[[Any], Any]:
        """Gives int32 nodes, which wrap around."""
        scale = multiplier * self.sensitivity
        return self._noised(
            discrete_noise.normal_part(scale) / self.sensitivity,
            functools.partial(discrete_noise.discrete_gaussian, self.tree.size, scale),
            tf.int32,
            modulus=2**bits - 1,
        )

    def _noised(
        self, multiplier: float, draw: Callable[[], tf.Tensor], dtype: tf.DType, **sum_options: Any
    ) -> Callable[[Any], Any]:
        noised = NoisedSum(
            Noise(multiplier, clients_per_round=0),
            types.TensorType(np.int64, [self.tree.bins]),
            lambda counts, bound: (self.tree.nodes(self._sampled(counts)), bound),
            lambda bound: draw(),
            lambda nodes, bound: tf.cast(nodes, dtype),
            **sum_options,
        )
        return lambda counts: noised(counts, operators.federated_value(self.sensitivity, SERVER))[0]

    def _sampled(self, counts: tf.Tensor) -> tf.Tensor:
        return counting.sampled(counts, self.limit, self.are_distinct)
