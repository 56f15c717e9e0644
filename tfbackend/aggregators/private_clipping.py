"""The clipping norm of a private mean: fixed, or following a quantile of the clients' norms."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tfbackend.aggregators.noise import TreeNoise
from tfbackend.aggregators.quantile import NoisyQuantile
from tfbackend.language.placements import SERVER
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


class Clipping(Protocol):
    """A rule for the norm. Its methods are traced in federated computations."""

    def start(self) -> Any:
        """The first state."""

    def report(self, state: Any) -> Any:
        """This round's norm."""

    def advance(self, state: Any, client_norms: Any) -> tuple[Any, Any]:
        """The next state, and the measurements."""


class FixedClipping:
    """A norm that stays as it is."""

    def __init__(self, norm: float) -> None:
        self._norm = norm

    def start(self) -> Any:
        return operators.federated_value((), SERVER)

    def report(self, state: Any) -> Any:
        return operators.federated_value(self._norm, SERVER)

    def advance(self, state: Any, client_norms: Any) -> tuple[Any, Any]:
        return state, operators.federated_value(OrderedDict(), SERVER)


class AdaptiveClipping:
    """A norm that is the quantile's newest estimate."""

    def __init__(self, quantile: NoisyQuantile) -> None:
        self._quantile = quantile

    def start(self) -> Any:
        return self._quantile.query.start()

    def report(self, state: Any) -> Any:
        return state.current_estimate

    def advance(self, state: Any, client_norms: Any) -> tuple[Any, Any]:
        state, _ = self._quantile.advance(state, client_norms)
        return state, operators.federated_zip(OrderedDict(clip=state.current_estimate))


class TreeClippingState(NamedTuple):
    """The norm in force, the quantile's estimate, and the tree of the votes on it."""

    clip: Any
    quantile: Any
    votes: Any


class TreeClipping:
    """A norm that takes the quantile's estimate only when a new tree starts.

    A tree's noise cancels from round to round only while its scale stays the same.
    """

    def __init__(self, quantile: NoisyQuantile, noise: TreeNoise) -> None:
        self._quantile, self._noise = quantile, noise

    def start(self) -> Any:
        quantile = self._quantile.query.start()
        return operators.federated_zip(
            TreeClippingState(quantile.current_estimate, quantile, self._quantile.first_memory())
        )

    def report(self, state: Any) -> Any:
        return state.clip

    def advance(self, state: Any, client_norms: Any) -> tuple[Any, Any]:
        @tensorflow_computation(np.float32, np.float32, np.int64)
        def adopt(clip: tf.Tensor, estimate: tf.Tensor, rounds: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.equal(self._noise.place(rounds), 1), estimate, clip)

        quantile, votes = self._quantile.advance(state.quantile, client_norms, state.votes)
        estimate = quantile.current_estimate
        clip = operators.federated_map(adopt, (state.clip, estimate, votes.rounds))
        return (
            operators.federated_zip(TreeClippingState(clip, quantile, votes)),
            operators.federated_zip(OrderedDict(current_clip=clip, estimate_clip=estimate)),
        )
