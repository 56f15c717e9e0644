"""Federated EMNIST: handwritten characters, with a client for each writer.

From Caldas et al., "LEAF: A Benchmark for Federated Settings", https://arxiv.org/abs/1812.01097.
"""

import collections

import numpy as np
import tensorflow as tf

from tfbackend import namespaces, storage
from tfbackend.simulation.datasets import client_data, downloads, drawings, in_memory, published

_ELEMENT = {"label": tf.TensorSpec([], tf.int32), "pixels": tf.TensorSpec([28, 28], tf.float32)}


def load_data(
    only_digits: bool = True, cache_dir: storage.Path | None = None
) -> tuple[client_data.ClientData, client_data.ClientData]:
    """Returns the training and the test data, which have the same writers. Downloads them once.

    An element has `label`, an int32, and `pixels`, 28 by 28 float32s from 0 (ink) to 1 (paper).

    Args:
      only_digits: Whether to keep only labels 0 to 9, which leaves 3,383 of the 3,400 writers.
        Labels 10 to 35 are `A` to `Z`, and 36 to 61 are `a` to `z`.
      cache_dir: The folder for `emnist_all.sqlite`. By default `~/.tff`.
    """
    if only_digits not in (True, False):
        raise TypeError(
            f"only_digits must be True or False; got {only_digits!r}. Pass a folder as cache_dir."
        )
    path = downloads.database("emnist_all.sqlite", cache_dir)
    kind = "digits_only" if only_digits else "all"
    return (
        published.split(path, f"{kind}_train", _ELEMENT),
        published.split(path, f"{kind}_test", _ELEMENT),
    )


def get_synthetic() -> client_data.ClientData:
    """Returns two made-up writers, each with the digits 0 to 9 once. It needs no download."""
    styles = {"synthetic1": (0.0, 1.2), "synthetic2": (0.12, 1.5)}
    return in_memory.TestClientData(
        {
            writer: collections.OrderedDict(
                label=np.arange(10, dtype=np.int32), pixels=drawings.digits(slant, pen_radius)
            )
            for writer, (slant, pen_radius) in styles.items()
        }
    )


namespaces.publish(__name__)
