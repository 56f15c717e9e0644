"""A Keras optimizer as pure functions, for the builders that take one in TFF."""

from typing import Any

import keras
import tensorflow as tf

from tfbackend.learning.models import core
from tfbackend.learning.models.variable_core import Method
from tfbackend.learning.optimizers.base import Optimizer

_EXCLUSIONS = ("_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern")


def as_optimizer(optimizer_fn: Any, argument: str, weights: Any) -> Optimizer:
    """Takes an `Optimizer`, or a function that returns a Keras optimizer, for arrays like these."""
    if isinstance(optimizer_fn, Optimizer):
        return optimizer_fn
    made = optimizer_fn() if callable(optimizer_fn) else None
    if not isinstance(made, keras.optimizers.Optimizer):
        raise TypeError(
            f"`{argument}` must be a `learning.optimizers.Optimizer`, such as "
            "`learning.optimizers.build_sgdm(0.1)`, or a function of no arguments that returns a "
            f"Keras optimizer; got {optimizer_fn!r}."
        )
    if made.built:
        raise ValueError(f"`{argument}` must return a new Keras optimizer each time it is called.")
    # The model scales its own loss, so these gradients must not be scaled back a second time.
    if isinstance(made, keras.optimizers.LossScaleOptimizer):
        made = made.inner_optimizer
    made.loss_scale_factor = None
    if any(getattr(made, name, None) for name in _EXCLUSIONS):
        raise ValueError(
            f"`{argument}` uses `exclude_from_weight_decay`, which would have no effect, because "
            "the optimizer sees only the weights' values. Give a regulariser to the layers that "
            "should decay instead."
        )
    return _FromKeras(made, weights)


class _FromKeras(Optimizer):
    """Its state is the values of the Keras optimizer's variables."""

    def __init__(self, optimizer: keras.optimizers.Optimizer, weights: Any) -> None:
        self._optimizer = optimizer
        self._weights = [keras.Variable(weight) for weight in tf.nest.flatten(weights)]
        optimizer.build(self._weights)

    def initialize(self, specs: Any) -> list[tf.Tensor]:
        with tf.init_scope():
            values = [variable.numpy() for variable in self._optimizer.variables]
        return core.as_tensors(values)

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        given = {i: each for i, each in enumerate(tf.nest.flatten(gradients)) if each is not None}
        if not given:
            return state, weights
        method = Method(self._step, tf.nest.map_structure(tf.type_spec_from_value, given))
        refs = [variable.value.ref() for variable in (*self._optimizer.variables, *self._weights)]
        values = dict(zip(refs, tf.nest.flatten((state, weights)), strict=True))
        values |= method(values, core.Seeds(), given)[1]
        return tf.nest.pack_sequence_as((state, weights), [values[ref] for ref in refs])

    def _step(self, gradients: dict[int, Any]) -> None:
        self._optimizer.apply(list(gradients.values()), [self._weights[i] for i in gradients])
