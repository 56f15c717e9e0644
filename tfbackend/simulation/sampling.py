"""Choosing each round's clients, for a loop in Python."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfbackend import plurals

# A round's seed is a step of the Park-Miller generator, so that a seed picks the same cohorts as
# it does in TensorFlow Federated.
_MODULUS = 2**31 - 1
_MULTIPLIER = 7**5


def build_uniform_sampling_fn(
    sample_range: Iterable[Any] | int, replace: bool = False, random_seed: int | None = None
) -> Callable[[int, int], list[Any]]:
    """Returns a function of `(round_num, size)` that draws `size` items uniformly.

    Args:
      sample_range: The items, such as client ids, or how many there are.
      replace: Whether an item may be drawn more than once in a round.
      random_seed: With a seed, a draw depends only on it and the round. Without, each is new.
    """
    items: Any = sample_range
    if isinstance(items, int | np.integer):
        items = range(items)
    elif not isinstance(items, range):
        items = items.tolist() if isinstance(items, np.ndarray) else list(items)
    first_seed = None
    if random_seed is not None:
        first_seed = int(np.random.RandomState(random_seed).randint(1, _MODULUS - 1))

    def sample(round_num: int, size: int) -> list[Any]:
        if size < 0 or (size > len(items) and not (replace and items)):
            raise ValueError(
                f"Cannot draw {size} of {plurals.count(len(items), 'client')}. "
                f"Ask for a number from 0 to {len(items)}, or pass replace=True."
            )
        seed = None
        if first_seed is not None:
            seed = first_seed * pow(_MULTIPLIER, operator.index(round_num), _MODULUS) % _MODULUS
        chosen = np.random.RandomState(seed).choice(len(items), size, replace)
        return [items[index] for index in chosen]

    return sample
