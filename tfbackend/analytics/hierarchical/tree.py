"""The tree over a histogram's bins."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Tree:
    """A complete tree, whose leaves are the bins and then as many empty ones as it takes."""

    bins: int
    arity: int

    @property
    def widths(self) -> list[int]:
        """The number of nodes in each layer, from the root down."""
        widths = [1]
        while widths[-1] < self.bins:
            widths.append(widths[-1] * self.arity)
        return widths

    @property
    def size(self) -> int:
        return sum(self.widths)

    def nodes(self, counts: tf.Tensor) -> tf.Tensor:
        """The counts of all nodes, layer after layer, from those of the bins."""
        layers = [tf.pad(counts, [[0, self.widths[-1] - self.bins]])]
        for width in reversed(self.widths[:-1]):
            layers.append(tf.reduce_sum(tf.reshape(layers[-1], [width, self.arity]), 1))
        return tf.concat(layers[::-1], 0)

    def ragged(self, nodes: tf.Tensor) -> dict[str, Any]:
        """The parts of a `tf.RaggedTensor` with a row for each layer."""
        splits = np.array([0, *itertools.accumulate(self.widths)], np.int64)
        return {"flat_values": nodes, "nested_row_splits": (tf.constant(splits),)}

    def sensitivity(self, records: int, are_distinct: bool) -> float:
        """A bound on the norm of the `nodes` of that many records.

        A layer's counts add up to `records`, so their squares add up to at most that times the
        largest. With distinct records, a node holds no more than it has leaves.
        """
        largest = (min(records, leaves) if are_distinct else records for leaves in self.widths)
        return math.sqrt(records * sum(largest))
