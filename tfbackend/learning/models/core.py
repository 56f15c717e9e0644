"""The one functional form that every kind of model takes inside the algorithms."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types
from tfbackend.learning import finite
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.weight_tree import Node

_LOSS_SCALE = 2.0**15  # Where Keras starts.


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
        rewritten: As `changed`, for trainable weights. Spectral normalisation writes its kernel.
        loss: The batch's mean loss, where the kind of model tells it.
    """

    gradients: Any
    changed: dict[int, tf.Tensor]
    local: Any
    num_examples: tf.Tensor
    rewritten: dict[int, tf.Tensor]
    loss: tf.Tensor | None = None


class ModelCore(abc.ABC):
    """A model as pure functions of its weights and of a client's local state (its metrics).

    Attributes:
        initial_weights: NumPy arrays, in the containers that users see.
        input_spec: Describes one batch.
        metric_finalizers: What a metrics aggregator takes: one function, or one for each metric.
        constraints: What to apply to a trainable leaf after each step, by position.
        non_trainable_names: The name of each non-trainable leaf, where they have names.
        needs_batch_size: Whether the model can predict only at the batch size of its spec.
        scales_loss: Whether gradients are taken with a `Tape` that scales the loss.
        resets_metrics: Whether clients start with empty metrics, whatever the model's own hold.
        can_predict: Whether the weights are all that a prediction needs.
    """

    initial_weights: ModelWeights
    input_spec: Any
    metric_finalizers: Any
    constraints: Mapping[int, Callable[[Any], Any]] = {}
    non_trainable_names: Sequence[str] = ()
    needs_batch_size = False
    scales_loss = False
    resets_metrics = False
    can_predict = True

    @property
    def variances(self) -> frozenset[int]:
        """The positions of the non-trainable leaves that must not become negative."""
        names = enumerate(self.non_trainable_names)
        return frozenset(position for position, name in names if "moving_variance" in name)

    @property
    def weights_type(self) -> types.Type:
        return specs.tensorflow_to_type(specs_of(self.initial_weights))

    @abc.abstractmethod
    def initial_local(self) -> Any:
        """The local state of a client that has seen nothing."""

    def begin(self, weights: ModelWeights, dataset: Any) -> tuple[Any, Any]:
        """The local state that a client's loop starts with, and the batches that it goes over."""
        return self.initial_local(), dataset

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

    def stand_by(self, traced: Any) -> "ModelCore | None":
        """The form to use instead, if a trace of `run` shows that this one would be wrong."""
        return None

    def check_summable(self) -> None:  # noqa: B027
        """Raises ValueError if a metric is known to go wrong when its totals are summed."""

    def keras_architecture(self) -> tuple[str | None, tuple[int, ...]]:
        """`ModelExport`'s `keras_config` and `keras_weight_order`."""
        return None, ()

    def weight_tree(self) -> Node | None:
        """`ModelExport`'s `weight_tree`."""
        return None


class HasCore(abc.ABC):
    """A model that has a better core than its public methods would give."""

    @abc.abstractmethod
    def to_core(self) -> ModelCore:
        """The form that the algorithms use."""


class Tape(tf.GradientTape):
    """A gradient tape that can scale the loss, so that float16 keeps small gradients."""

    def __init__(self, scales_loss: bool) -> None:
        super().__init__(persistent=scales_loss)
        self._scales_loss = scales_loss

    def gradients(self, loss: tf.Tensor, weights: Any) -> Any:
        """Where Keras skips a step whose scaled gradients overflow, this takes unscaled ones."""
        plain = self.gradient(loss, weights)
        if not self._scales_loss:
            return plain
        scaled = self.gradient(loss, weights, tf.ones_like(loss) * _LOSS_SCALE)

        def better(plain: Any, scaled: Any) -> Any:
            if plain is None:
                return None
            plain, scaled = tf.convert_to_tensor(plain), tf.convert_to_tensor(scaled)
            return finite.select(finite.all_finite(scaled), scaled / _LOSS_SCALE, plain)

        return tf.nest.map_structure(better, plain, scaled)


class Retrace(Exception):
    """Raised by a function that has changed its plan, and whose trace so far is of no use."""


def local_variable(value: tf.Tensor) -> tf.Variable:
    """A variable that is made anew each time that the graph being traced runs."""
    return tf.Variable(lambda: value, trainable=False, experimental_enable_variable_lifting=False)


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
        try:
            return tf.function(unseeded, autograph=False).get_concrete_function(*argument_specs)
        except tf.errors.OperatorNotAllowedInGraphError:
            return tf.function(unseeded).get_concrete_function(*argument_specs)
    except Retrace:
        pass  # Outside this handler, a fault of the user's is not shown as following from it.
    return trace(fn, *argument_specs)
