"""A noisy mean of votes that reach the server only through a secure sum."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import noise
from tfbackend.aggregators.distributed.noised_sum import NoisedSum
from tfbackend.aggregators.noisy_mean import Mechanism, NoisyMean, Step
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.privacy.claim import Noise
from tfbackend.tracing import operators

_VOTE = types.TensorType(np.float32)


class SecureVotes:
    """As `NoisyMean` with no tree, for numbers that are the bound, its negative, or zero."""

    def __init__(self, mechanism: Mechanism) -> None:
        def ballot(vote: tf.Tensor, bound: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.cast(tf.stack([vote > 0, vote < 0]), tf.int64), tf.abs(vote)

        def draw(bound: tf.Tensor) -> tf.Tensor:
            # Only the difference of the two counts is reported, so one draw hides it.
            return tf.pad(mechanism.multiplier * noise.standard_normal([1]), [[0, 1]])

        def report(counts: tf.Tensor, bound: tf.Tensor) -> tf.Tensor:
            lead = tf.cast(counts[0] - counts[1], tf.float32)
            return lead * bound / mechanism.clients_per_round

        claim = Noise(mechanism.multiplier, mechanism.clients_per_round)
        self._sum = NoisedSum(claim, _VOTE, ballot, draw, report, max_input=1)

    def first_memory(self) -> Any:
        return operators.federated_value((), SERVER)

    def __call__(self, value: Any, bound: Any, memory: Any = None) -> Step:
        return Step(*self._sum(value, bound), memory, None)


def mean_of_votes(mechanism: Mechanism, secure: bool) -> NoisyMean | SecureVotes:
    """The noisy mean of one float32 vote from each client."""
    return SecureVotes(mechanism) if secure else NoisyMean(mechanism, _VOTE)
