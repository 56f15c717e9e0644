"""Learning rates that follow a schedule."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfbackend.learning.optimizers.base import LEARNING_RATE_KEY, Optimizer, check_optimizer


def schedule_learning_rate(optimizer: Optimizer, schedule_fn: Callable[[Any], Any]) -> Optimizer:
    """Returns `optimizer` with the rate `schedule_fn(n)` for its step number n, from 0.

    A server optimizer steps once a round. A client optimizer steps once a batch, and starts
    afresh each round. `schedule_fn` gets an int32 tensor; a Keras `LearningRateSchedule` serves.
    """
    check_optimizer(optimizer, "optimizer")
    if not callable(schedule_fn):
        raise TypeError(f"`schedule_fn` must be a function of the step; got {schedule_fn!r}.")
    return _ScheduledOptimizer(optimizer, as_tensor_schedule(schedule_fn))


def as_tensor_schedule(schedule_fn: Callable[[Any], Any]) -> Callable[[tf.Tensor], tf.Tensor]:
    """Makes a schedule return a float32 tensor, and lets it use Python's `if` on the step."""
    traced = tf.function(lambda step: schedule_fn(step))
    return lambda step: tf.cast(traced(tf.convert_to_tensor(step)), tf.float32)


class _ScheduledOptimizer(Optimizer):
    def __init__(self, optimizer: Optimizer, schedule: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self._optimizer = optimizer
        self._schedule = schedule

    def initialize(self, specs: Any) -> collections.OrderedDict[str, Any]:
        inner = self._optimizer.initialize(specs)
        if not isinstance(inner, Mapping) or LEARNING_RATE_KEY not in inner:
            raise KeyError(f"A scheduled optimizer needs {LEARNING_RATE_KEY!r} in its state.")
        return self._state_at(tf.constant(0), inner)

    def next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        inner, weights = self._optimizer.next(state["optimizer"], weights, gradients)
        return self._state_at(state["round_num"] + 1, inner), weights

    def _state_at(self, step: tf.Tensor, inner: Any) -> collections.OrderedDict[str, Any]:
        inner = collections.OrderedDict({**inner, LEARNING_RATE_KEY: self._schedule(step)})
        return collections.OrderedDict(round_num=step, optimizer=inner)
