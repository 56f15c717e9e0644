"""Weight constraints at the server, whose step can leave the set that the clients kept to."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfbackend.learning import finite
from tfbackend.learning.optimizers import rules
from tfbackend.learning.optimizers.base import LEARNING_RATE_KEY, Optimizer


@dataclasses.dataclass(frozen=True)
class Constraints:
    """The constraints to apply after the server's step.

    Attributes:
        by_position: Each constraint, by its weight's position among the trainable leaves.
        averages_models: Whether the aggregate leads to a mean of models that met them. It does not
            if it is a gradient, or has noise.
    """

    by_position: Mapping[int, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    averages_models: bool = True

    def after_step(self, trainable: Any, optimizer: Optimizer, state: Any) -> Any:
        """Leaves the clients' plain mean as it is, so that one client's round equals `fit`."""
        if not self.by_position:
            return trainable
        weights = tf.nest.flatten(trainable)
        may_be_mean = self.averages_models and rules.is_plain_sgd(optimizer)
        for position, constraint in self.by_position.items():
            constrained = tf.convert_to_tensor(constraint(weights[position]))
            # NonNeg changes a mean only where rounding took it below zero.
            if may_be_mean and not isinstance(constraint, keras.constraints.NonNeg):
                is_mean = tf.equal(state[LEARNING_RATE_KEY], 1)
                constrained = finite.select(is_mean, weights[position], constrained)
            weights[position] = constrained
        return tf.nest.pack_sequence_as(trainable, weights)
