"""Calls a user's TensorFlow function that TFF would call under AutoGraph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def call(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `fn`, through AutoGraph, which is slow, only if it branches or loops on a tensor."""
    try:
        return fn(*arguments)
    except tf.errors.OperatorNotAllowedInGraphError:
        pass  # Outside this handler, a fault of the user's is not shown as following from it.
    return tf.function(fn)(*arguments)
