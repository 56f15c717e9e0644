"""Federated CIFAR-100: small photographs, dealt to clients so that each has few kinds of them.

The clients are those of Reddi et al., "Adaptive Federated Optimization",
https://arxiv.org/abs/2003.00295.
"""

import collections

import numpy as np
import tensorflow as tf

from tfbackend import namespaces, storage
from tfbackend.simulation.datasets import client_data, downloads, drawings, in_memory, published

_ELEMENT = {
    "coarse_label": tf.TensorSpec([], tf.int64),
    "image": tf.TensorSpec([32, 32, 3], tf.uint8),
    "label": tf.TensorSpec([], tf.int64),
}
# What is drawn, with CIFAR-100's coarse and fine labels for it.
_SUBJECTS = [
    (drawings.apple, 4, 0),
    (drawings.mushroom, 4, 51),
    (drawings.mushroom, 4, 51),
    (drawings.tiger, 8, 88),
    (drawings.sea, 10, 71),
]


def load_data(
    cache_dir: storage.Path | None = None,
) -> tuple[client_data.ClientData, client_data.ClientData]:
    """Returns 500 training clients and 100 test clients, of 100 images each. Downloads them once.

    An element has `coarse_label` (an int64 below 20), `image` (32 by 32 by 3 uint8s) and `label`
    (an int64 below 100).

    Args:
      cache_dir: The folder for `cifar100.sqlite`. By default `~/.tff`.
    """
    path = downloads.database("cifar100.sqlite", cache_dir)
    return published.split(path, "train", _ELEMENT), published.split(path, "test", _ELEMENT)


def get_synthetic() -> client_data.ClientData:
    """Returns two made-up clients, each with five drawings. It needs no download."""
    painters, coarse_labels, labels = zip(*_SUBJECTS, strict=True)
    random = np.random.RandomState(0)
    return in_memory.TestClientData(
        {
            client_id: collections.OrderedDict(
                coarse_label=np.array(coarse_labels, np.int64),
                image=np.stack([drawings.picture(painter, random) for painter in painters]),
                label=np.array(labels, np.int64),
            )
            for client_id in ("synthetic1", "synthetic2")
        }
    )


namespaces.publish(__name__)
