"""Queries on a hierarchical histogram."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.analytics.hierarchical import counting, estimates


class HierarchicalHistogramDecoder:
    """Answers queries on nodes, ranges of bins and quantiles.

    Args:
      hierarchical_histogram: A round's `aggregated_hierarchical_histogram`, as it is or as a
        `tf.RaggedTensor`.
      lower_bound: Where the first leaf starts.
      upper_bound: Where the last of `num_bins` leaves ends.
      use_efficient: Whether a node's count is estimated from the whole tree, for less noise.
      num_bins: The process's, which the tree does not show unless it is a power of `arity`.
    """

    def __init__(
        self,
        hierarchical_histogram: tf.RaggedTensor | Mapping[str, Any],
        lower_bound: float,
        upper_bound: float,
        use_efficient: bool = False,
        *,
        num_bins: int | None = None,
    ) -> None:
        self._lower, self._upper = counting.checked_range(lower_bound, upper_bound)
        self._layers = _checked_layers(hierarchical_histogram)
        self._arity = len(self._layers[1]) if len(self._layers) > 1 else 2
        leaves = len(self._layers[-1])
        self._bins = leaves if num_bins is None else checks.count(num_bins, "num_bins")
        if not leaves // self._arity < self._bins <= leaves:
            raise ValueError(f"A tree with {leaves} leaves cannot be of num_bins={num_bins}.")
        self._answers = estimates.from_both_sides(self._layers) if use_efficient else self._layers

    def enforce_consistency(self) -> None:
        """Takes the nearest tree whose nodes are the sums of their children.

        No unbiased estimate is less noisy, so this replaces `use_efficient`.
        """
        # Beside large counts, noise would pass for rounding.
        if not estimates.is_consistent(self._layers, exactly=True):
            self._layers = estimates.least_squares(self._layers)
        self._answers, self._is_consistent = self._layers, True

    def node_query(self, layer: int, index: int) -> float:
        """Returns the count of a node. The root is node 0 of layer 0."""
        _check_index(layer, "layer", len(self._answers))
        _check_index(index, "index", len(self._answers[layer]))
        return self._answers[layer][index].item()

    def range_query(self, left: int, right: int) -> float:
        """Returns the count of the bins from `left` to `right`, both included."""
        _check_index(left, "left", len(self._answers[-1]))
        _check_index(right, "right", len(self._answers[-1]))
        if left > right:
            raise ValueError(f"left must be at most right; got {left} and {right}.")
        total, start, stop = 0, left, right + 1
        for layer in reversed(self._answers):
            # Whole families are left to their parents, which have the noise of one node.
            first, last = -(-start // self._arity), stop // self._arity
            if first >= last:
                return total + layer[start:stop].sum().item()
            ends = layer[start : first * self._arity], layer[last * self._arity : stop]
            total += sum(end.sum().item() for end in ends)
            start, stop = first, last
        raise AssertionError("The root has no family.")

    def quantile_query(self, q: float) -> tuple[float, float]:
        """Returns the two ends of a bin by which the counts have reached the share `q` of all."""
        if not self._is_consistent:
            raise ValueError(
                "A quantile needs a tree whose nodes are the sums of their children, and this one "
                "has noise. Call enforce_consistency() first."
            )
        remaining, node = checks.probability(q, "q") * self._layers[0].item(), 0
        for layer in self._layers[1:]:
            children = layer[node * self._arity :][: self._arity]
            totals = np.cumsum(children)
            child = next(iter(np.flatnonzero(totals >= remaining)), self._arity - 1)
            node = node * self._arity + int(child)
            if totals[child] == remaining:
                node = (node + 1) * len(self._layers[-1]) // len(layer) - 1
                break
            remaining -= totals[child] - children[child]
        node, width = min(node, self._bins - 1), (self._upper - self._lower) / self._bins
        return self._lower + node * width, self._lower + (node + 1) * width

    @functools.cached_property
    def _is_consistent(self) -> bool:
        return estimates.is_consistent(self._layers)


def _checked_layers(histogram: Any) -> estimates.Layers:
    if isinstance(histogram, Mapping) and set(histogram) == {"flat_values", "nested_row_splits"}:
        histogram = tf.RaggedTensor.from_nested_row_splits(**histogram)
    if not isinstance(histogram, tf.RaggedTensor) or histogram.shape.rank != 2:
        raise TypeError(
            "hierarchical_histogram must be the state's aggregated_hierarchical_histogram, or a "
            f"tf.RaggedTensor with a row for each layer; got {type(histogram).__name__}."
        )
    widths = histogram.row_lengths().numpy().tolist()
    arity = max([*widths[1:2], 2])
    if not widths or widths != [arity**layer for layer in range(len(widths))]:
        raise ValueError(
            "A hierarchical histogram has one root, and each layer is the same multiple of the one "
            f"before. These layers have {widths} nodes."
        )
    nodes = histogram.flat_values.numpy().astype(np.int64 if histogram.dtype.is_integer else float)
    return np.split(nodes, np.cumsum(widths[:-1], dtype=int))


def _check_index(value: int, name: str, count: int) -> None:
    if not 0 <= operator.index(value) < count:
        raise ValueError(f"{name} must be from 0 to {count - 1}; got {value}.")
