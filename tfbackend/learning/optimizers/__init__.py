"""Optimizers as pure functions, for clients and for the server."""

from tfbackend import namespaces
from tfbackend.learning.optimizers.base import (
    LEARNING_RATE_KEY,
    Optimizer,
    check_weights_gradients_match,
    handle_indexed_slices_gradients,
)
from tfbackend.learning.optimizers.rules import (
    build_adagrad,
    build_adam,
    build_adamw,
    build_rmsprop,
    build_sgdm,
    build_yogi,
)
from tfbackend.learning.optimizers.scheduling import schedule_learning_rate

__all__ = [
    "LEARNING_RATE_KEY",
    "Optimizer",
    "build_adagrad",
    "build_adam",
    "build_adamw",
    "build_rmsprop",
    "build_sgdm",
    "build_yogi",
    "check_weights_gradients_match",
    "handle_indexed_slices_gradients",
    "schedule_learning_rate",
]

__getattr__ = namespaces.missing_name(__name__)
