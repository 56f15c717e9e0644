"""Fixes the initial weights of the programs that `run_rounds` builds, as `--seed` does."""

from __future__ import annotations

import contextlib
import numbers
import random
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfbackend.graphs import private


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seeds the global generators for the block alone, or a random search would repeat itself."""
    if not isinstance(seed, numbers.Integral):
        yield
        return
    import keras

    of_tensorflow, later = private.context.global_seed(), random.getrandbits(32)
    of_python, of_numpy = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(int(seed) % 2**32)
    try:
        yield
    finally:
        keras.utils.set_random_seed(later)  # Keras's own generator cannot be put back.
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        tf.random.set_seed(of_tensorflow)
