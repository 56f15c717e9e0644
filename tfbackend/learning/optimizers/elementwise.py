"""The bookkeeping shared by optimizers that update each weight on its own."""

import collections
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.learning.optimizers import base

STEP = "step"
_FRACTIONS = frozenset({"momentum", "beta_1", "beta_2", "decay"})

# (weight, gradient, *slots) -> (weight, *slots)
Update = Callable[..., tuple[tf.Tensor, ...]]


class Slot(NamedTuple):
    """A part of the state that is shaped like the weights."""

    initial_value: float = 0.0


class ElementwiseOptimizer(base.Optimizer):
    """An optimizer given by the layout of its state and a rule for one weight.

    Args:
        layout: The state's fields in order: hyperparameters, `Slot`s and, optionally, `STEP`.
        rule: Takes the hyperparameters (and the step, from 1) by name; returns the `Update`.
        takes_slices: Whether the update can use a `tf.IndexedSlices` gradient as it is.
    """

    def __init__(
        self, layout: Mapping[str, Any], rule: Callable[..., Update], takes_slices: bool = False
    ) -> None:
        self._slots = [name for name, value in layout.items() if isinstance(value, Slot)]
        self._hparams = [name for name in layout if name != STEP and name not in self._slots]
        self._layout = {
            name: checked_hparam(name, value) if name in self._hparams else value
            for name, value in layout.items()
        }
        self.rule = rule
        self._takes_slices = takes_slices

    def initialize(self, specs: Any) -> collections.OrderedDict[str, Any]:
        state = collections.OrderedDict(self._layout)
        for name in self._slots:
            fill = functools.partial(_filled, self._layout[name].initial_value)
            state[name] = tf.nest.map_structure(fill, specs)
        return state

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        base.check_weights_gradients_match(weights, gradients)
        if not self._takes_slices:
            gradients = base.handle_indexed_slices_gradients(gradients)
        state = collections.OrderedDict((name, state[name]) for name in self._layout)
        if STEP in state:
            state[STEP] = state[STEP] + 1
        scalars = {name: value for name, value in state.items() if name not in self._slots}

        @functools.cache
        def update_for(dtype: tf.DType) -> Update:
            return self.rule(**{name: as_dtype(dtype, value) for name, value in scalars.items()})

        for name in self._slots:
            _check_slot(name, state[name], weights)
        columns = [weights, gradients, *(state[name] for name in self._slots)]
        rows = []
        for weight, gradient, *slots in zip(*map(tf.nest.flatten, columns), strict=True):
            weight = tf.convert_to_tensor(weight)
            if gradient is None:
                rows.append((weight, *slots))
            else:
                rows.append(update_for(weight.dtype)(weight, gradient, *slots))
        for column, name in enumerate(self._slots, start=1):
            state[name] = tf.nest.pack_sequence_as(state[name], [row[column] for row in rows])
        return state, tf.nest.pack_sequence_as(weights, [row[0] for row in rows])

    def get_hparams(self, state: Any) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict((name, state[name]) for name in self._hparams)

    def set_hparams(self, state: Any, hparams: Any) -> collections.OrderedDict[str, Any]:
        return base.with_hparams(state, hparams, self._hparams)


def checked_hparam(name: str, value: Any) -> Any:
    """Returns a hyperparameter as a float, or as it is if only a graph knows its value."""
    if tf.is_symbolic_tensor(value):
        return value
    try:
        number = float(value)
    except (TypeError, ValueError):
        hint = " For a schedule, use `schedule_learning_rate`." if callable(value) else ""
        raise TypeError(f"`{name}` must be a number; got {value!r}.{hint}") from None
    if name in _FRACTIONS and not 0 <= number <= 1:
        raise ValueError(f"`{name}` must be between 0 and 1; got {value}.")
    if not 0 <= number < math.inf:
        raise ValueError(f"`{name}` must be finite and not negative; got {value}.")
    return number


def _filled(value: Any, spec: tf.TensorSpec) -> tf.Tensor:
    return tf.fill(spec.shape, as_dtype(spec.dtype, value))


def as_dtype(dtype: tf.DType, value: Any) -> tf.Tensor:
    # A cast would round a Python float to float32 first.
    return tf.cast(value, dtype) if tf.is_tensor(value) else tf.constant(float(value), dtype)


def _check_slot(name: str, slot: Any, weights: Any) -> None:
    try:
        base.check_weights_gradients_match(weights, slot)
    except ValueError:
        raise ValueError(
            f"The optimizer's `{name}` is not shaped like the weights. "
            "Call `initialize` with the specs of the weights that you pass to `next`."
        ) from None
