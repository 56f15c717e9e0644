"""Zeroing in front of a private mean, with noise on its bound and on its count."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import differential_privacy, quantile
from tfbackend.aggregators.distributed.votes import mean_of_votes
from tfbackend.aggregators.factory import (
    AggregationFactory,
    UnweightedAggregationFactory,
    build_process,
)
from tfbackend.aggregators.noisy_mean import Mechanism
from tfbackend.aggregators.robust import zeroing_factory
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_COUNTS = 3  # For the clipping norm, for the zeroing norm, and of the zeroed clients.
_SIGNIFICANT_DEVIATIONS = 4


def zeroing_private_mean(noise_multiplier: float, clients_per_round: float) -> AggregationFactory:
    """`gaussian_adaptive` behind adaptive zeroing, at the same cost in privacy."""
    whole = differential_privacy.checked_mechanism(noise_multiplier, clients_per_round)
    on_sum, on_counts = differential_privacy.split_noise(whole, None)
    on_each = shared_by_counts(on_counts)
    return behind_zeroing(differential_privacy.adaptive_mean(on_sum, on_each), on_each)


def shared_by_counts(on_count: Mechanism) -> Mechanism:
    """The mechanism of each of the three counts, which together spend what one did before."""
    return dataclasses.replace(on_count, multiplier=on_count.multiplier * math.sqrt(_COUNTS))


def behind_zeroing(
    inner: AggregationFactory, on_each: Mechanism, secure: bool = False
) -> AggregationFactory:
    """Puts adaptive zeroing in front of `inner`. That takes two of the three counts."""
    estimator = quantile.NoisyQuantile(quantile.ZEROING, on_each, secure).process()
    return zeroing_factory(
        quantile.zeroing_bound(estimator),
        inner,
        zeroed_count_sum_factory=_NoisyCount(on_each, secure),
    )


class _NoisyCount(UnweightedAggregationFactory):
    """Counts the clients that give 1. It reads 0 unless the count stands out from its noise."""

    def __init__(self, mechanism: Mechanism, secure: bool) -> None:
        self._mechanism, self._secure = mechanism, secure

    def create(self, value_type: types.Type) -> AggregationProcess:
        mechanism = self._mechanism
        mean = mean_of_votes(mechanism, self._secure)
        as_float = tensorflow_computation(lambda flag: tf.cast(flag, tf.float32), value_type)

        @tensorflow_computation(np.float32)
        def as_count(share: tf.Tensor) -> tf.Tensor:
            count = tf.round(share * mechanism.clients_per_round)
            stands_out = count > _SIGNIFICANT_DEVIATIONS * mechanism.multiplier
            return tf.cast(tf.where(stands_out, count, 0.0), tf.int32)

        def step(state: Any, flag: Any) -> tuple[Any, Any, Any]:
            one = operators.federated_value(1.0, SERVER)
            share = mean(operators.federated_map(as_float, flag), one).mean
            return state, operators.federated_map(as_count, share), ()

        return build_process(tuple, step, value_type)
