"""The optimizer interface, and checks for those who implement it."""

import abc
import collections
from typing import Any, Generic, TypeVar

import tensorflow as tf

LEARNING_RATE_KEY = "learning_rate"

State = TypeVar("State")
Weights = TypeVar("Weights")
Hparams = TypeVar("Hparams")


class Optimizer(abc.ABC, Generic[State, Weights, Hparams]):
    """An optimizer as pure TensorFlow functions: its state is passed in and out."""

    @abc.abstractmethod
    def initialize(self, specs: Any) -> State:
        """Returns the first state for weights described by a structure of `tf.TensorSpec`."""

    @abc.abstractmethod
    def next(self, state: State, weights: Weights, gradients: Any) -> tuple[State, Weights]:
        """Takes one step. A gradient may be `tf.IndexedSlices`, or None to leave a weight alone."""

    def get_hparams(self, state: State) -> Any:
        """Returns the hyperparameters held in `state`, by name."""
        return collections.OrderedDict()

    def set_hparams(self, state: State, hparams: Hparams) -> State:
        """Returns `state` with other hyperparameters."""
        return state


def check_optimizer(optimizer: Any, argument: str) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(
            f"`{argument}` must be a `learning.optimizers.Optimizer`, such as "
            f"`learning.optimizers.build_sgdm(0.1)`; got {type(optimizer).__name__}. "
            "Keras optimizers keep their state in variables and cannot be used here."
        )


def with_hparams(state: Any, hparams: Any, names: list[str]) -> collections.OrderedDict[str, Any]:
    """`set_hparams` for a state that holds the hyperparameters `names` among its fields."""
    unknown = [name for name in hparams if name not in names]
    if unknown:
        raise ValueError(f"Unknown hyperparameters {unknown}; there are {names}.")
    return collections.OrderedDict({**state, **hparams})


def check_weights_gradients_match(weights: Any, gradients: Any) -> None:
    """Raises ValueError unless the two have one structure, and pairwise one shape and dtype."""
    try:
        tf.nest.assert_same_structure(weights, gradients, check_types=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The weights and their gradients differ in structure: {error}") from None
    pairs = zip(tf.nest.flatten(weights), tf.nest.flatten(gradients), strict=True)
    for index, (weight, gradient) in enumerate(pairs):
        if gradient is None:
            continue
        expected, actual = _spec(weight), _spec(gradient)
        if not expected.is_compatible_with(actual):
            raise ValueError(f"Weight {index} is a {expected}, but its gradient is a {actual}.")


def handle_indexed_slices_gradients(gradients: Any) -> Any:
    """Makes every `tf.IndexedSlices` (the gradient of an embedding) a dense tensor."""
    return tf.nest.map_structure(
        lambda g: tf.convert_to_tensor(g) if isinstance(g, tf.IndexedSlices) else g, gradients
    )


def _spec(value: Any) -> tf.TensorSpec:
    if isinstance(value, tf.IndexedSlices):
        return tf.TensorSpec([None, *value.values.shape[1:]], value.dtype)
    if not tf.is_tensor(value):
        value = tf.convert_to_tensor(value)
    return tf.TensorSpec(value.shape, value.dtype)
