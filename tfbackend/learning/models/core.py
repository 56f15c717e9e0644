"""The one functional form that every kind of model takes inside the algorithms."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types
from tfbackend.learning.models.weights import ModelWeights


def draw_key() -> tf.Tensor:
    """A new random key. In client work it follows from the run's seed, the round and the client."""
    return tf.random.uniform([2], 0, 2**62, tf.int64)


class Seeds:
    """Hands out distinct seeds for Keras's generators, which count up in the second element."""

    def __init__(self, key: tf.Tensor | None = None) -> None:
        self._key = key
        self.taken = 0

    def take(self) -> tf.Tensor:
        if self._key is None:
            self._key = draw_key()
        self.taken += 1
        return self.advance(self._key, self.taken - 1)

    @staticmethod
    def advance(key: tf.Tensor, count: int) -> tf.Tensor:
        """The key whose seeds follow the first `count` of this key's."""
        return key + tf.constant([count, 0], tf.int64)


class BatchResult(NamedTuple):
    """One pass over one batch.

    Attributes:
        gradients: Shaped like the trainable weights; empty outside training.
        changed: New values for the non-trainable weights that the pass wrote, by leaf position.
        local: The client's local state, with this batch counted.
        num_examples: The batch's size.
    """

    gradients: Any
    changed: dict[int, tf.Tensor]
    local: Any
    num_examples: tf.Tensor


class ModelCore(abc.ABC):
    """A model as pure functions of its weights and of a client's local state (its metrics).

    Attributes:
        initial_weights: NumPy arrays, in the containers that users see.
        input_spec: Describes one batch.
        metric_finalizers: What a metrics aggregator takes: one function, or one for each metric.
        variances: The positions of the non-trainable leaves that must not become negative.
    """

    initial_weights: ModelWeights
    input_spec: Any
    metric_finalizers: Any
    variances: frozenset[int] = frozenset()

    @property
    def weights_type(self) -> types.Type:
        return specs.tensorflow_to_type(specs_of(self.initial_weights))

    @abc.abstractmethod
    def initial_local(self) -> Any:
        """The local state of a client that has seen nothing."""

    @abc.abstractmethod
    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: Seeds, training: bool
    ) -> BatchResult:
        """The forward pass and, in training, the backward pass."""

    @abc.abstractmethod
    def predict(self, weights: ModelWeights, x: Any) -> Any:
        """The predictions for a batch of features, in inference mode."""

    def report(self, weights: ModelWeights, local: Any) -> Any:
        """The unfinalized metrics held in a local state."""
        return local

    def keras_architecture(self) -> tuple[str | None, tuple[int, ...]]:
        """`ModelExport`'s `keras_config` and `keras_weight_order`."""
        return None, ()


def specs_of(values: Any) -> Any:
    """The `tf.TensorSpec` of each array, tensor or variable."""
    return tf.nest.map_structure(lambda value: tf.TensorSpec(value.shape, value.dtype), values)


def as_tensors(values: Any) -> Any:
    return tf.nest.map_structure(tf.convert_to_tensor, values)


def trace(fn: Callable[..., Any], *argument_specs: Any) -> Any:
    """Returns a concrete function. AutoGraph is slow, so only code that needs it gets it."""

    def unseeded(*arguments: Any) -> Any:
        # A global seed would be baked in, and every client would draw the same numbers.
        tf.compat.v1.get_default_graph().seed = None
        return fn(*arguments)

    try:
        return tf.function(unseeded, autograph=False).get_concrete_function(*argument_specs)
    except tf.errors.OperatorNotAllowedInGraphError:
        return tf.function(unseeded).get_concrete_function(*argument_specs)
