"""Which of a model's trainable weights a user means by its head."""

import operator
import posixpath
from collections.abc import Sequence

import tensorflow as tf

from tfbackend.learning.models.core import ModelCore

HeadChoice = str | Sequence[str | int] | None


def positions(model: ModelCore, choice: HeadChoice) -> list[int]:
    """Their positions, for names of layers or for positions. None is the last layer with any."""
    count, tree = len(tf.nest.flatten(model.initial_weights.trainable)), model.weight_tree()
    paths = {} if tree is None else tree.paths()
    layers = [posixpath.dirname(paths.get(n, "")) for n in range(count)]
    if choice is None and count and layers[-1]:
        return [n for n in range(count) if layers[n] == layers[-1]]

    def find(wanted: str | int) -> list[int]:
        if isinstance(wanted, str):
            return [n for n in range(count) if wanted and f"/{wanted}/" in f"/{layers[n]}/"]
        return [operator.index(wanted) % count] if -count <= wanted < count else []

    found = list(map(find, [choice] if isinstance(choice, str) else choice or []))
    if not (found and all(found)):
        names = ", ".join(dict.fromkeys(filter(None, layers))) or "this model's have no names"
        raise ValueError(
            f"`head` must name layers that have trainable weights ({names}), or list positions "
            f"among the {count} trainable weights, such as [-2, -1]; got {choice!r}."
        )
    return sorted(set().union(*found))
