"""Moving statistics, such as BatchNorm's, as a part of the model update.

Their changes pass through the model aggregator with the trainable weights' changes, so that
clipping, zeroing, noise and secure sums cover them. They never reach the server's optimizer.
"""

import collections
import dataclasses
from typing import Any

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types
from tfbackend.learning.models.weights import ModelWeights


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Which of the non-trainable leaves are averaged, and which of those are variances.

    With none, an update is simply shaped like the trainable weights.
    """

    positions: tuple[int, ...] = ()
    variances: frozenset[int] = frozenset()

    def update_type(self, weights_type: Any) -> types.Type:
        trainable, non_trainable = specs.type_to_tf_tensor_specs(weights_type)
        held = tf.nest.flatten(non_trainable)
        return specs.tensorflow_to_type(self._pack(trainable, [held[i] for i in self.positions]))

    def join(self, trainable_update: Any, before: ModelWeights, after: ModelWeights) -> Any:
        """A client's whole update."""
        old, new = tf.nest.flatten(before.non_trainable), tf.nest.flatten(after.non_trainable)
        return self._pack(trainable_update, [old[i] - new[i] for i in self.positions])

    def split(self, update: Any, non_trainable: Any) -> tuple[Any, Any]:
        """Returns the trainable part of an update, and the new non-trainable weights."""
        if not self.positions:
            return update, non_trainable
        values = tf.nest.flatten(non_trainable)
        for position, change in zip(self.positions, update["statistics"], strict=True):
            values[position] -= change
            if position in self.variances:  # Noise could take it below zero.
                values[position] = tf.nn.relu(values[position])
        return update["trainable"], tf.nest.pack_sequence_as(non_trainable, values)

    def trainable_part(self, update: Any) -> Any:
        return update["trainable"] if self.positions else update

    def _pack(self, trainable: Any, statistics: list[Any]) -> Any:
        if not statistics:
            return trainable
        return collections.OrderedDict(trainable=trainable, statistics=statistics)
