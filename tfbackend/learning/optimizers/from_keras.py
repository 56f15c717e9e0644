"""A Keras optimizer as pure functions, for the builders that take one in TFF."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfbackend.learning.models import core
from tfbackend.learning.models.variable_core import Method
from tfbackend.learning.optimizers.base import Optimizer


def as_optimizer(optimizer_fn: Any, argument: str) -> Optimizer:
    """Takes an `Optimizer`, or a function of no arguments that returns a Keras optimizer."""
    if isinstance(optimizer_fn, Optimizer):
        return optimizer_fn
    if callable(optimizer_fn) and isinstance(optimizer_fn(), keras.optimizers.Optimizer):
        return _FromKeras(optimizer_fn)
    raise TypeError(
        f"`{argument}` must be a `learning.optimizers.Optimizer`, such as "
        "`learning.optimizers.build_sgdm(0.1)`, or a function of no arguments that returns a Keras "
        f"optimizer; got {optimizer_fn!r}."
    )


class _FromKeras(Optimizer):
    """Its state is the values of the Keras optimizer's variables."""

    def __init__(self, optimizer_fn: Callable[[], keras.optimizers.Optimizer]) -> None:
        self._optimizer_fn = optimizer_fn

    def initialize(self, specs: Any) -> list[tf.Tensor]:
        with tf.init_scope():
            values = [variable.numpy() for variable in self._built(specs)[0].variables]
        return core.as_tensors(values)

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        optimizer, variables = self._built(weights)
        given = {i: each for i, each in enumerate(tf.nest.flatten(gradients)) if each is not None}
        if not given:
            return state, weights

        def step(by_position: dict[int, Any]) -> None:
            optimizer.apply(list(by_position.values()), [variables[i] for i in by_position])

        method = Method(step, tf.nest.map_structure(tf.type_spec_from_value, given))
        refs = [variable.value.ref() for variable in (*optimizer.variables, *variables)]
        values = dict(zip(refs, tf.nest.flatten((state, weights)), strict=True))
        values |= method(values, core.Seeds(), given)[1]
        return tf.nest.pack_sequence_as((state, weights), [values[ref] for ref in refs])

    def _built(self, specs: Any) -> tuple[Any, list[keras.Variable]]:
        with tf.init_scope():
            variables = [
                keras.Variable("zeros", tuple(spec.shape), spec.dtype.name)
                for spec in tf.nest.flatten(specs)
            ]
            optimizer = self._optimizer_fn()
            optimizer.build(variables)
        return optimizer, variables
