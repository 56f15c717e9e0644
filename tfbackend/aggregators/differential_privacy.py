"""The differentially private mean: clip each update, sum, add Gaussian noise once, divide.

Fixed clipping is from McMahan et al. (2018), "Learning Differentially Private Recurrent Language
Models"; for adaptive clipping, see `quantile`.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, tensors
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.aggregators.privacy import Privacy
from tfbackend.aggregators.quantile import QuantileQuery, QuantileState
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


class DPAggregatorState(NamedTuple):
    """The state of a private mean: `query_state` is an adaptive clipping norm, or empty.

    The amount of noise is in the graph and not here, so that a state taken from another run can
    never change the mechanism that is being accounted for.
    """

    query_state: Any
    agg_state: Any


@dataclasses.dataclass(frozen=True)
class _FixedClip:
    """A clipping norm that stays as it is."""

    norm: float

    def start(self) -> Any:
        return operators.federated_value((), SERVER)

    def report(self, state: Any) -> Any:
        return operators.federated_value(self.norm, SERVER)

    def advance(self, state: Any, client_norms: Any) -> tuple[Any, Any]:
        return state, operators.federated_value(OrderedDict(), SERVER)


@dataclasses.dataclass(frozen=True)
class _AdaptiveClip:
    """A clipping norm that follows a quantile of the clients' norms, from a noisy count."""

    quantile: QuantileQuery
    count_stddev: float
    clients_per_round: float

    def start(self) -> Any:
        return self.quantile.start()

    def report(self, state: Any) -> Any:
        return state.current_estimate

    def advance(self, state: Any, client_norms: Any) -> tuple[Any, Any]:
        vote = tensorflow_computation(self.quantile.vote, np.float32, np.float32)

        @tensorflow_computation(np.float32, np.float32)
        def move(norm: tf.Tensor, votes: tf.Tensor) -> tuple[Any, Any]:
            mean_vote = tensors.noisy_mean(votes, self.count_stddev, self.clients_per_round)
            moved = self.quantile.moved(norm, mean_vote)
            return QuantileState(moved), OrderedDict(clip=moved)

        norm = self.report(state)
        votes = operators.federated_map(vote, (client_norms, operators.federated_broadcast(norm)))
        new_state, metrics = operators.federated_map(move, (norm, operators.federated_sum(votes)))
        return new_state, metrics


@dataclasses.dataclass(frozen=True)
class _GaussianQuery:
    """A clipping rule and the noise on the sum, as a multiple of the clipping norm."""

    clip: _FixedClip | _AdaptiveClip
    noise_multiplier: float
    privacy: Privacy


class DifferentiallyPrivateFactory(UnweightedAggregationFactory):
    """A mean with differential privacy. Make one with `gaussian_fixed` or `gaussian_adaptive`.

    Each client's whole value is clipped to one Euclidean norm; a value that is not finite counts
    as zeros. The server adds noise to the sum and divides by `clients_per_round`, however many
    clients took part. The measurements are `dp_query_metrics`, which holds the next round's
    `clip` if that adapts, and an empty `dp`.
    """

    def __init__(self, query: _GaussianQuery) -> None:
        if not isinstance(query, _GaussianQuery):
            raise TypeError(
                "TensorFlow Privacy's queries are not supported. Use "
                "DifferentiallyPrivateFactory.gaussian_fixed(...) or .gaussian_adaptive(...)."
            )
        self._query = query

    @classmethod
    def gaussian_fixed(
        cls, noise_multiplier: float, clients_per_round: float, clip: float
    ) -> DifferentiallyPrivateFactory:
        """Returns a private mean with a fixed clipping norm.

        Args:
          noise_multiplier: The deviation of the noise on the sum, over `clip`.
          clients_per_round: The expected size of a cohort, by which the sum is divided.
          clip: The largest norm that a client's value may have.
        """
        noise = checks.not_negative(noise_multiplier, "noise_multiplier")
        privacy = Privacy((noise,), checks.positive(clients_per_round, "clients_per_round"))
        return cls(_GaussianQuery(_FixedClip(checks.positive(clip, "clip")), noise, privacy))

    @classmethod
    def gaussian_adaptive(
        cls,
        noise_multiplier: float,
        clients_per_round: float,
        initial_l2_norm_clip: float = 0.1,
        target_unclipped_quantile: float = 0.5,
        learning_rate: float = 0.2,
        clipped_count_stddev: float | None = None,
    ) -> DifferentiallyPrivateFactory:
        """Returns a private mean whose clipping norm follows a quantile of the clients' norms.

        Args:
          noise_multiplier: What a round spends in all, as the multiplier of one Gaussian
            mechanism. The count takes a share, so the sum gets somewhat more noise than this.
          clients_per_round: The expected size of a cohort, by which the sum is divided.
          initial_l2_norm_clip: The clipping norm of the first round.
          target_unclipped_quantile: The share of clients that should be left unclipped.
          learning_rate: A round changes the norm by a factor of at most `exp(learning_rate)`.
          clipped_count_stddev: The deviation of the noise on the count of unclipped clients. By
            default a twentieth of `clients_per_round`, or none if `noise_multiplier` is 0.
        """
        noise = checks.not_negative(noise_multiplier, "noise_multiplier")
        cohort = checks.positive(clients_per_round, "clients_per_round")
        quantile = QuantileQuery(
            checks.positive(initial_l2_norm_clip, "initial_l2_norm_clip"),
            checks.probability(target_unclipped_quantile, "target_unclipped_quantile"),
            checks.not_negative(learning_rate, "learning_rate"),
        )
        if clipped_count_stddev is None:
            clipped_count_stddev = cohort / 20 if noise else 0.0
        count_stddev = checks.not_negative(clipped_count_stddev, "clipped_count_stddev")
        count_noise = 2 * count_stddev  # A client moves the centred count by at most 1/2.
        sum_noise = _noise_left_for_sum(noise, count_noise)
        clip = _AdaptiveClip(quantile, count_stddev, cohort)
        return cls(_GaussianQuery(clip, sum_noise, Privacy((sum_noise, count_noise), cohort)))

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_floats(value_type, "DifferentiallyPrivateFactory")
        query = self._query

        @tensorflow_computation(value_type, np.float32)
        def clip(value: Any, bound: tf.Tensor) -> tuple[Any, tf.Tensor]:
            return tensors.clip(value, value_type, bound)

        @tensorflow_computation(tensors.widened_type(value_type), np.float32)
        def release(total: Any, bound: tf.Tensor) -> Any:
            stddev, cohort = query.noise_multiplier * bound, query.privacy.clients_per_round
            mean = tensors.map_leaves(
                lambda x: tensors.noisy_mean(x, stddev, cohort), total, value_type
            )
            return tensors.narrowed(mean, value_type)

        def start() -> DPAggregatorState:
            return DPAggregatorState(query.clip.start(), operators.federated_value((), SERVER))

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            bound = query.clip.report(state.query_state)
            clipped, norms = operators.federated_map(
                clip, (value, operators.federated_broadcast(bound))
            )
            query_state, metrics = query.clip.advance(state.query_state, norms)
            total = operators.federated_sum(tensors.widened_at_clients(clipped))
            return (
                DPAggregatorState(query_state, state.agg_state),
                operators.federated_map(release, (total, bound)),
                OrderedDict(dp_query_metrics=metrics, dp=operators.federated_value((), SERVER)),
            )

        return build_process(start, step, value_type, privacy=query.privacy)


def _noise_left_for_sum(total: float, count_noise: float) -> float:
    """The sum's multiplier, such that the sum and the count together spend as `total` would."""
    if total == 0:
        return 0.0
    if count_noise <= total:
        raise ValueError(
            f"With clipped_count_stddev={count_noise / 2:g}, the count of clipped clients alone "
            f"would spend all that noise_multiplier={total:g} allows. Set it above {total / 2:g}; "
            f"its default gets there with more than {10 * total:g} clients_per_round. Or use "
            "DifferentiallyPrivateFactory.gaussian_fixed, which needs no count."
        )
    sum_noise = (total**-2 - count_noise**-2) ** -0.5
    if sum_noise >= 2 * total:
        warnings.warn(
            "The count of clipped clients takes most of the privacy budget, so the updates get "
            f"{sum_noise / total:.1f} times the noise. Raise clipped_count_stddev or "
            "clients_per_round.",
            stacklevel=3,
        )
    return sum_noise
