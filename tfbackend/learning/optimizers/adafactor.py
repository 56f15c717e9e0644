"""Adafactor, which keeps a matrix's second moments as one mean for each row and each column."""

import collections
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators.tensors import widened
from tfbackend.learning.optimizers import base
from tfbackend.learning.optimizers.elementwise import STEP, as_dtype, checked_hparam

_MOMENTS = "moments"


def build_adafactor(
    learning_rate: Any,
    *,
    beta_2_decay: Any = -0.8,
    epsilon_1: Any = 1e-30,
    epsilon_2: Any = 1e-3,
    clip_threshold: Any = 1.0,
    relative_step: bool = True,
) -> base.Optimizer:
    """Adafactor (Shazeer and Stern, 2018). A weight is factored along its last two axes.

    Args:
        learning_rate: The size of a step, relative to the root mean square of the weight.
        beta_2_decay: Step `t`, from 1, has the share `t ** beta_2_decay` in the second moments.
        epsilon_1: Is added to each squared gradient.
        epsilon_2: The least root mean square that a weight is taken to have.
        clip_threshold: The largest root mean square of a step, before it is scaled.
        relative_step: Whether the rate is at most `1 / sqrt(t)`.
    """
    if not (tf.is_tensor(relative_step) or isinstance(relative_step, bool | np.bool_)):
        raise TypeError(f"`relative_step` must be True or False; got {relative_step!r}.")
    return _Adafactor(
        collections.OrderedDict(
            learning_rate=checked_hparam("learning_rate", learning_rate),
            beta_2_decay=_within("beta_2_decay", beta_2_decay, -math.inf, 0, "0 or negative"),
            epsilon_1=checked_hparam("epsilon_1", epsilon_1),
            epsilon_2=checked_hparam("epsilon_2", epsilon_2),
            clip_threshold=_within("clip_threshold", clip_threshold, 0, math.inf, "positive"),
            relative_step=relative_step,
        )
    )


class _Adafactor(base.Optimizer):
    """The state holds the hyperparameters, the step and, for each leaf, a tuple of moments."""

    def __init__(self, hparams: collections.OrderedDict[str, Any]) -> None:
        self._hparams = hparams

    def initialize(self, specs: Any) -> collections.OrderedDict[str, Any]:
        moments = tuple(
            tuple(widened(tf.zeros(shape, spec.dtype)) for shape in _moment_shapes(spec))
            for spec in tf.nest.flatten(specs)
        )
        return collections.OrderedDict({**self._hparams, STEP: 0, _MOMENTS: moments})

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        base.check_weights_gradients_match(weights, gradients)
        flat = list(map(tf.convert_to_tensor, tf.nest.flatten(weights)))
        moments = [tuple(each) for each in state[_MOMENTS]]
        if [[list(m.shape) for m in each] for each in moments] != list(map(_moment_shapes, flat)):
            raise ValueError(
                "The optimizer's `moments` are not those of these weights. "
                "Call `initialize` with the specs of the weights that you pass to `next`."
            )
        hparams, step = self.get_hparams(state), state[STEP] + 1
        for n, gradient in enumerate(tf.nest.flatten(gradients)):
            if gradient is not None:
                weight, dense = widened(flat[n]), widened(tf.convert_to_tensor(gradient))
                scalars = {name: as_dtype(weight.dtype, x) for name, x in hparams.items()}
                weight, moments[n] = _update(
                    weight, dense, moments[n], as_dtype(weight.dtype, step), **scalars
                )
                flat[n] = tf.cast(weight, flat[n].dtype)
        state = collections.OrderedDict({**hparams, STEP: step, _MOMENTS: tuple(moments)})
        return state, tf.nest.pack_sequence_as(weights, flat)

    def get_hparams(self, state: Any) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict((name, state[name]) for name in self._hparams)

    def set_hparams(self, state: Any, hparams: Any) -> collections.OrderedDict[str, Any]:
        return base.with_hparams(state, hparams, list(self._hparams))


def _moment_shapes(weight: Any) -> list[list[int]]:
    shape = list(weight.shape)
    return [shape] if len(shape) < 2 else [shape[:-1], shape[:-2] + shape[-1:]]


def _update(
    weight: tf.Tensor,
    gradient: tf.Tensor,
    moments: tuple[Any, ...],
    step: tf.Tensor,
    *,
    learning_rate: tf.Tensor,
    beta_2_decay: tf.Tensor,
    epsilon_1: tf.Tensor,
    epsilon_2: tf.Tensor,
    clip_threshold: tf.Tensor,
    relative_step: tf.Tensor,
) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
    squares, share = tf.square(gradient) + epsilon_1, step**beta_2_decay
    seen = [squares] if len(moments) == 1 else [tf.reduce_mean(squares, axis) for axis in (-1, -2)]
    moments = tuple((1 - share) * old + share * new for old, new in zip(moments, seen, strict=True))
    direction = _preconditioned(gradient, *moments)
    rate = tf.where(relative_step > 0, tf.minimum(learning_rate, 1 / tf.sqrt(step)), learning_rate)
    size = rate * tf.maximum(epsilon_2, _root_mean_square(weight))
    excess = tf.maximum(_root_mean_square(direction) / clip_threshold, 1)
    return weight - size / excess * direction, moments


def _preconditioned(gradient: tf.Tensor, rows: tf.Tensor, columns: Any = None) -> tf.Tensor:
    """The factors apply in turn: where a row and a column are idle, their product underflows."""

    def inverse_root(moment: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.equal(moment, 0), tf.zeros_like(moment), 1 / tf.sqrt(moment))

    if columns is None:
        return gradient * inverse_root(rows)
    by_row = inverse_root(rows) * tf.sqrt(tf.reduce_mean(rows, -1, keepdims=True))
    return gradient * tf.expand_dims(by_row, -1) * tf.expand_dims(inverse_root(columns), -2)


def _root_mean_square(tensor: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_mean(tf.square(tensor)))


def _within(name: str, value: Any, above: float, up_to: float, wanted: str) -> Any:
    if tf.is_symbolic_tensor(value):
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(f"`{name}` must be a number; got {value!r}.") from None
    if not above < number <= up_to:
        raise ValueError(f"`{name}` must be {wanted}; got {value}.")
    return number
