"""The built-in optimizers."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfbackend.learning.optimizers.base import Optimizer
from tfbackend.learning.optimizers.elementwise import (
    STEP,
    ElementwiseOptimizer,
    Slot,
    Update,
    checked_hparam,
)


def build_sgdm(learning_rate: Any = 0.01, momentum: Any = None) -> Optimizer:
    """Gradient descent, with heavy-ball momentum unless `momentum` is None or 0."""
    if momentum is None or (not tf.is_symbolic_tensor(momentum) and momentum == 0):
        return ElementwiseOptimizer({"learning_rate": learning_rate}, _sgd, takes_slices=True)
    layout = {"learning_rate": learning_rate, "momentum": momentum, "accumulator": Slot()}
    return ElementwiseOptimizer(layout, _momentum)


def is_plain_sgd(optimizer: Optimizer) -> bool:
    """Whether it is `build_sgdm` with no momentum."""
    return isinstance(optimizer, ElementwiseOptimizer) and optimizer.rule is _sgd


def build_adam(
    learning_rate: Any, beta_1: Any = 0.9, beta_2: Any = 0.999, epsilon: Any = 1e-7
) -> Optimizer:
    """Adam (Kingma and Ba, 2015)."""
    return ElementwiseOptimizer(_moments_layout(learning_rate, beta_1, beta_2, epsilon), _adam)


def build_adamw(
    learning_rate: Any,
    beta_1: Any = 0.9,
    beta_2: Any = 0.999,
    epsilon: Any = 1e-7,
    weight_decay: Any = 0.004,
) -> Optimizer:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""
    layout = _moments_layout(learning_rate, beta_1, beta_2, epsilon)
    return ElementwiseOptimizer({**layout, "weight_decay": weight_decay}, _adamw)


def build_yogi(
    learning_rate: Any,
    beta_1: Any = 0.9,
    beta_2: Any = 0.999,
    epsilon: Any = 1e-3,
    initial_preconditioner_value: Any = 1e-6,
) -> Optimizer:
    """Yogi (Zaheer et al., 2018): Adam whose second moment moves by bounded steps."""
    layout = _moments_layout(learning_rate, beta_1, beta_2, epsilon)
    layout["preconditioner"] = _preconditioner(initial_preconditioner_value)
    return ElementwiseOptimizer(layout, _yogi)


def build_adagrad(
    learning_rate: Any, initial_preconditioner_value: Any = 0.1, epsilon: Any = 1e-7
) -> Optimizer:
    """Adagrad (Duchi, Hazan and Singer, 2011)."""
    layout = {
        "learning_rate": learning_rate,
        "epsilon": epsilon,
        "preconditioner": _preconditioner(initial_preconditioner_value),
    }
    return ElementwiseOptimizer(layout, _adagrad)


def build_rmsprop(learning_rate: Any, decay: Any = 0.9, epsilon: Any = 1e-7) -> Optimizer:
    """RMSprop (Tieleman and Hinton, 2012)."""
    layout = {
        "learning_rate": learning_rate,
        "decay": decay,
        "epsilon": epsilon,
        "preconditioner": Slot(),
    }
    return ElementwiseOptimizer(layout, _rmsprop)


def _preconditioner(initial_value: Any) -> Slot:
    return Slot(checked_hparam("initial_preconditioner_value", initial_value))


def _moments_layout(learning_rate: Any, beta_1: Any, beta_2: Any, epsilon: Any) -> dict[str, Any]:
    return {
        "learning_rate": learning_rate,
        "beta_1": beta_1,
        "beta_2": beta_2,
        "epsilon": epsilon,
        STEP: 0,
        "accumulator": Slot(),
        "preconditioner": Slot(),
    }


def _sgd(learning_rate: Tensor) -> Update:
    def update(weight: Tensor, gradient: Any) -> tuple[Tensor, ...]:
        if isinstance(gradient, tf.IndexedSlices):
            # A batch touches few rows of an embedding, so only those are written.
            rows = tf.expand_dims(gradient.indices, 1)
            return (tf.tensor_scatter_nd_sub(weight, rows, learning_rate * gradient.values),)
        return (weight - learning_rate * gradient,)

    return update


def _momentum(learning_rate: Tensor, momentum: Tensor) -> Update:
    def update(weight: Tensor, gradient: Tensor, velocity: Tensor) -> tuple[Tensor, ...]:
        velocity = momentum * velocity + gradient
        return weight - learning_rate * velocity, velocity

    return update


def _unbiased_rate(learning_rate: Tensor, beta_1: Tensor, beta_2: Tensor, step: Tensor) -> Tensor:
    """Folds both moments' corrections for their start at zero into the learning rate."""
    return learning_rate * tf.sqrt(1 - beta_2**step) / (1 - beta_1**step)


def _adam(
    learning_rate: Tensor, beta_1: Tensor, beta_2: Tensor, epsilon: Tensor, step: Tensor
) -> Update:
    rate = _unbiased_rate(learning_rate, beta_1, beta_2, step)

    def update(
        weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor
    ) -> tuple[Tensor, ...]:
        mean += (1 - beta_1) * (gradient - mean)
        square += (1 - beta_2) * (tf.square(gradient) - square)
        return weight - rate * mean / (tf.sqrt(square) + epsilon), mean, square

    return update


def _adamw(learning_rate: Tensor, weight_decay: Tensor, **moments: Tensor) -> Update:
    adam = _adam(learning_rate, **moments)
    kept = 1 - learning_rate * weight_decay
    return lambda weight, *others: adam(kept * weight, *others)


def _yogi(
    learning_rate: Tensor, beta_1: Tensor, beta_2: Tensor, epsilon: Tensor, step: Tensor
) -> Update:
    rate = _unbiased_rate(learning_rate, beta_1, beta_2, step)

    def update(
        weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor
    ) -> tuple[Tensor, ...]:
        mean += (1 - beta_1) * (gradient - mean)
        squared_gradient = tf.square(gradient)
        square -= (1 - beta_2) * tf.sign(square - squared_gradient) * squared_gradient
        return weight - rate * mean / (tf.sqrt(square) + epsilon), mean, square

    return update


def _adagrad(learning_rate: Tensor, epsilon: Tensor) -> Update:
    def update(weight: Tensor, gradient: Tensor, total: Tensor) -> tuple[Tensor, ...]:
        total += tf.square(gradient)
        return weight - learning_rate * gradient / tf.sqrt(total + epsilon), total

    return update


def _rmsprop(learning_rate: Tensor, decay: Tensor, epsilon: Tensor) -> Update:
    def update(weight: Tensor, gradient: Tensor, square: Tensor) -> tuple[Tensor, ...]:
        square += (1 - decay) * (tf.square(gradient) - square)
        return weight - learning_rate * gradient / (tf.sqrt(square) + epsilon), square

    return update
