"""Optimizers as pure functions, for clients and for the server."""

from tfbackend import namespaces
from tfbackend.learning.optimizers.adafactor import build_adafactor as build_adafactor
from tfbackend.learning.optimizers.base import (
    LEARNING_RATE_KEY as LEARNING_RATE_KEY,
    Optimizer as Optimizer,
    check_weights_gradients_match as check_weights_gradients_match,
    handle_indexed_slices_gradients as handle_indexed_slices_gradients,
)
from tfbackend.learning.optimizers.rules import (
    build_adagrad as build_adagrad,
    build_adam as build_adam,
    build_adamw as build_adamw,
    build_rmsprop as build_rmsprop,
    build_sgdm as build_sgdm,
    build_yogi as build_yogi,
)
from tfbackend.learning.optimizers.scheduling import (
    schedule_learning_rate as schedule_learning_rate,
)

namespaces.publish(__name__)
