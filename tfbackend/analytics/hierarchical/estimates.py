"""Better counts for a noisy tree's nodes, from the fact that each is the sum of its children.

Layers are arrays, from the root down.
"""

import itertools

import numpy as np

Layers = list[np.ndarray]

_WIDEST_THAT_GAINS = 3


def is_consistent(layers: Layers, *, exactly: bool = False) -> bool:
    """Whether every node is the sum of its children; unless `exactly`, but for rounding."""
    agree = np.array_equal if exactly else np.allclose
    pairs = itertools.pairwise(layers)
    return all(agree(upper, _sums(lower, len(upper))) for upper, lower in pairs)


def least_squares(layers: Layers) -> Layers:
    """The nearest consistent tree, in one pass up and one down.

    See Hay et al. (2010), "Boosting the Accuracy of Differentially Private Histograms Through
    Consistency".
    """
    below, variance = [layers[-1]], 1.0
    for layer in reversed(layers[:-1]):
        of_children = variance * len(below[0]) / len(layer)
        variance = of_children / (of_children + 1)
        below.insert(0, _mixed(variance, layer, _sums(below[0], len(layer))))
    leaves = below[0]
    for layer in below[1:]:
        arity = len(layer) // len(leaves)
        leaves = layer + np.repeat(leaves - _sums(layer, len(leaves)), arity) / arity
    return [_sums(leaves, len(layer)) for layer in layers]


def from_both_sides(layers: Layers) -> Layers:
    """Each node mixed from its subtree, and from its parent less its siblings.

    See Honaker (2015), "Efficient Use of Differentially Private Binary Trees". The weights are
    those that give TFF's answers. They are unbiased, but noisier than `least_squares`, which
    takes their place where they would add noise to the leaves.
    """
    arity = len(layers[1]) if len(layers) > 1 else 2
    if arity > _WIDEST_THAT_GAINS:
        return least_squares(layers)
    below = [layers[-1]]
    for layer in reversed(layers[:-1]):
        below.insert(0, _mixed(arity / (arity + 1), layer, _sums(below[0], len(layer))))
    estimates, above = [below[0]], layers[0]
    for own, subtree in zip(layers[1:], below[1:], strict=True):
        outside = subtree + np.repeat(above - _sums(subtree, len(above)), arity)
        share = len(own) / len(layers[-1])
        variance_below, variance_above = 1 / (2 - share), 1 / (3 - share)
        variance_outside = variance_below + variance_above
        weight = variance_outside / (variance_outside + variance_below)
        estimates.append(_mixed(weight, subtree, outside))
        above = _mixed(variance_above, own, outside)
    return estimates


def _sums(layer: np.ndarray, width: int) -> np.ndarray:
    return layer.reshape(width, -1).sum(1)


def _mixed(weight: float, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return second + weight * (first - second)
