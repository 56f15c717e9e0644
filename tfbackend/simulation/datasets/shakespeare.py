"""Federated Shakespeare: the plays' speeches, with a client for each role.

From Caldas et al., "LEAF: A Benchmark for Federated Settings", https://arxiv.org/abs/1812.01097.
"""

import collections

import tensorflow as tf

from tfbackend import namespaces, storage
from tfbackend.simulation.datasets import client_data, downloads, in_memory, published

_ELEMENT = {"snippets": tf.TensorSpec([], tf.string)}
# The ids are those of TensorFlow Federated's synthetic data. The lines are from no play.
_MADE_UP_LINES = {
    "THE_TRAGEDY_OF_KING_LEAR_MACBETH": [
        "Stand!",
        "What hour?",
        "The crow is on the gate.",
        "The gate is cold, good sir.",
        "Who keeps the gate tonight?",
        "Then bring the lantern in.",
    ],
    "MUCH_ADO_ABOUT_NOTHING_EMILIA": [
        "Not I.",
        "Good sir, the letter.",
        "Who brought the letter in?",
        "The seal is broken, sir.",
        "Then read it by the lantern.",
        "[Aside.] I like not this hour",
    ],
    "THE_TAMING_OF_THE_SHREW_CUPID": ["Good morrow to the house, and all within"],
}


def load_data(
    cache_dir: storage.Path | None = None,
) -> tuple[client_data.ClientData, client_data.ClientData]:
    """Returns the training and the test data, which have the same 715 roles. Downloads them once.

    An element has `snippets`: one string, of lines that the role speaks in a row.

    Args:
      cache_dir: The folder for `shakespeare.sqlite`. By default `~/.tff`.
    """
    path = downloads.database("shakespeare.sqlite", cache_dir)
    return published.split(path, "train", _ELEMENT), published.split(path, "test", _ELEMENT)


def get_synthetic() -> client_data.ClientData:
    """Returns three roles with a few made-up lines. It needs no download."""
    return in_memory.TestClientData(
        {role: collections.OrderedDict(snippets=lines) for role, lines in _MADE_UP_LINES.items()}
    )


namespaces.publish(__name__)
