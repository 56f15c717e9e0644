"""Tracks a quantile of one number from each client, over rounds.

The method is from Andrew et al. (2021), "Differentially Private Learning with Adaptive Clipping".
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.distributed.votes import mean_of_votes
from tfbackend.aggregators.factory import UnweightedAggregationFactory
from tfbackend.aggregators.noisy_mean import Mechanism
from tfbackend.aggregators.secure import SecureSumFactory
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.language import types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation


class QuantileState(NamedTuple):
    """All that a quantile estimator remembers."""

    current_estimate: Any


@dataclasses.dataclass(frozen=True)
class QuantileQuery:
    """The rule by which an estimate follows a quantile.

    Each client votes 1/2 if its number is within the estimate and -1/2 if not. Centring the
    votes halves what one client can change, and so the noise that hides it.
    """

    initial_estimate: float
    target_quantile: float
    learning_rate: float

    def start(self) -> Any:
        """The first state, at the server."""
        return operators.federated_value(QuantileState(np.float32(self.initial_estimate)), SERVER)

    @staticmethod
    def vote(number: tf.Tensor, estimate: tf.Tensor) -> tf.Tensor:
        """One client's vote. NaN counts as beyond the estimate."""
        return tf.where(number <= estimate, 0.5, -0.5)

    def moved(self, estimate: tf.Tensor, mean_vote: tf.Tensor) -> tf.Tensor:
        """The estimate after one geometric step."""
        # A noisy share may lie outside 0 to 1. Cutting it off there would bias the estimate.
        widest = max(self.target_quantile, 1 - self.target_quantile)
        miss = tf.clip_by_value(self.target_quantile - (mean_vote + 0.5), -widest, widest)
        stepped = estimate * tf.exp(self.learning_rate * miss)
        # Multiplying could never bring an estimate back from zero or infinity.
        limits = np.finfo(np.float32)
        return tf.clip_by_value(stepped, limits.tiny, limits.max)


# The bound for zeroing sits well above nearly every client, and can grow tenfold in a round.
ZEROING = QuantileQuery(initial_estimate=10.0, target_quantile=0.98, learning_rate=math.log(10))


class NoisyQuantile:
    """A query whose votes get noise. Its methods are traced in federated computations."""

    def __init__(self, query: QuantileQuery, mechanism: Mechanism, secure: bool = False) -> None:
        self.query = query
        self._votes = mean_of_votes(mechanism, secure)
        self.first_memory = self._votes.first_memory

    def advance(self, state: Any, numbers: Any, memory: Any = None) -> tuple[Any, Any]:
        """The next `QuantileState`, and the next memory of the mechanism."""
        vote = tensorflow_computation(self.query.vote, np.float32, np.float32)
        move = tensorflow_computation(
            lambda estimate, mean_vote: QuantileState(self.query.moved(estimate, mean_vote)),
            np.float32,
            np.float32,
        )
        estimate = state.current_estimate
        votes = operators.federated_map(vote, (numbers, operators.federated_broadcast(estimate)))
        counted = self._votes(votes, operators.federated_value(0.5, SERVER), memory)
        return operators.federated_map(move, (estimate, counted.mean)), counted.memory

    def process(self) -> EstimationProcess:
        """An estimator with the state of `PrivateQuantileEstimationProcess`, but with no tree."""

        @federated_computation
        def initialize() -> Any:
            nothing = operators.federated_value((), SERVER)
            return operators.federated_zip((self.query.start(), nothing))

        state_type = initialize.type_signature.result

        @federated_computation(state_type, types.FederatedType(np.float32, CLIENTS))
        def next_fn(state: Any, value: Any) -> Any:
            return operators.federated_zip((self.advance(state[0], value)[0], state[1]))

        report = federated_computation(lambda state: state[0].current_estimate, state_type)
        return EstimationProcess(initialize, next_fn, report)


class PrivateQuantileEstimationProcess(EstimationProcess):
    """Estimates a quantile of the clients' numbers, without seeing them. Make one with `no_noise`.

    Its `next` takes the state and `{float32}@CLIENTS`; a round with no clients changes nothing.
    """

    def __init__(
        self,
        quantile_estimator_query: QuantileQuery,
        record_aggregation_factory: UnweightedAggregationFactory | None = None,
    ) -> None:
        query = quantile_estimator_query
        if not isinstance(query, QuantileQuery):
            raise TypeError(
                "TensorFlow Privacy's queries are not supported. Use "
                "PrivateQuantileEstimationProcess.no_noise(...), or, for a noisy quantile, "
                "DifferentiallyPrivateFactory.gaussian_adaptive(...)."
            )
        ballot = tensorflow_computation(
            lambda number, estimate: (query.vote(number, estimate), tf.constant(1.0)),
            np.float32,
            np.float32,
        )
        summing = sum_by_default(record_aggregation_factory, "record_aggregation_factory")
        tally = summing.create(ballot.type_signature.result)

        @tensorflow_computation(np.float32, ballot.type_signature.result)
        def advance(estimate: tf.Tensor, totals: Any) -> QuantileState:
            votes, voters = totals
            moved = query.moved(estimate, tf.math.divide_no_nan(votes, voters))
            return QuantileState(tf.where(voters > 0, moved, estimate))

        @federated_computation
        def initialize() -> Any:
            return operators.federated_zip((query.start(), tally.initialize()))

        state_type = initialize.type_signature.result
        report = federated_computation(lambda state: state[0].current_estimate, state_type)

        @federated_computation(state_type, types.FederatedType(np.float32, CLIENTS))
        def next_fn(state: Any, value: Any) -> Any:
            estimate = report(state)
            ballots = operators.federated_map(
                ballot, (value, operators.federated_broadcast(estimate))
            )
            tallied = tally.next(state[1], ballots)
            advanced = operators.federated_map(advance, (estimate, tallied.result))
            return operators.federated_zip((advanced, tallied.state))

        super().__init__(initialize, next_fn, report)

    @classmethod
    def no_noise(
        cls,
        initial_estimate: float,
        target_quantile: float,
        learning_rate: float,
        multiplier: float = 1.0,
        increment: float = 0.0,
        secure_estimation: bool = False,
    ) -> EstimationProcess:
        """Returns an estimator that adds no noise, and so gives no differential privacy.

        Args:
          initial_estimate: The estimate before the first round.
          target_quantile: The share of clients that should lie within the estimate.
          learning_rate: A round multiplies the estimate by
            `exp(learning_rate * (target_quantile - share within it))`.
          multiplier: The process reports `multiplier * estimate + increment`.
          increment: See `multiplier`.
          secure_estimation: Whether the clients' votes go through a secure sum.
        """
        query = QuantileQuery(
            checks.positive(initial_estimate, "initial_estimate"),
            checks.probability(target_quantile, "target_quantile"),
            checks.positive(learning_rate, "learning_rate"),
        )
        multiplier = checks.positive(multiplier, "multiplier")
        increment = checks.not_negative(increment, "increment")
        process = cls(query, SecureSumFactory(1.0) if secure_estimation else None)
        is_plain = (multiplier, increment) == (1, 0)
        return process if is_plain else _scaled(process, multiplier, increment)


def zeroing_bound(estimator: EstimationProcess) -> EstimationProcess:
    """The bound for zeroing, from an estimator that follows `ZEROING`."""
    return _scaled(estimator, 2.0, 1.0)


def _scaled(process: EstimationProcess, multiplier: float, increment: float) -> EstimationProcess:
    affine = tensorflow_computation(lambda x: multiplier * x + increment, np.float32)
    return process.map(
        federated_computation(
            lambda estimate: operators.federated_map(affine, estimate),
            types.FederatedType(np.float32, SERVER),
        )
    )
