"""The functional form of a Keras 3 model."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfbackend.graphs import keras_seeds
from tfbackend.learning.keras_names import portable_config
from tfbackend.learning.metrics.keras_metrics import FunctionalMetrics
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.variable import BatchOutput
from tfbackend.learning.models.weights import ModelWeights


class Forward(NamedTuple):
    predictions: Any
    penalties: list[tf.Tensor]
    changed: dict[int, tf.Tensor]


class KerasCore(core.ModelCore):
    """A built Keras model, whose own variables are read once and never written.

    Args:
        model: The model.
        loss_fn: `(labels, predictions) -> loss`, without the model's regularisers.
        metrics: The functions that keep the metrics, whose state is the local state.
        input_spec: Describes one batch.
        container: What holds each of the two kinds of weights: list or tuple.
    """

    def __init__(
        self,
        model: keras.Model,
        loss_fn: Callable[[Any, Any], tf.Tensor],
        metrics: FunctionalMetrics,
        input_spec: Any,
        container: type,
    ) -> None:
        self._model = model
        self._loss_fn = loss_fn
        self._metrics = metrics
        self._trainable = list(model.trainable_weights)
        self._non_trainable = list(model.non_trainable_weights)
        self.input_spec = input_spec
        self.metric_finalizers = metrics.finalize
        arrays = ModelWeights.from_model(model).convert_variables_to_arrays()
        self.initial_weights = ModelWeights(*map(container, arrays))
        self.variances = frozenset(
            position
            for position, weight in enumerate(self._non_trainable)
            if weight.name == "moving_variance"
        )

    def initial_local(self) -> Any:
        return self._metrics.initialize()

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        x, y = batches.split_batch(batch)
        with tf.GradientTape() as tape:
            if training:
                tape.watch([weight for weight in weights.trainable if weight.dtype.is_floating])
            forward = self.forward(weights, x, seeds, training)
            loss = self._loss_fn(y, forward.predictions)
            objective = with_penalties(loss, forward.penalties)
        gradients = tape.gradient(objective, weights.trainable) if training else ()
        output = BatchOutput(loss, forward.predictions, batches.batch_size(forward.predictions))
        local = self._metrics.update(local, y, output)
        return core.BatchResult(gradients, forward.changed, local, output.num_examples)

    def predict(self, weights: ModelWeights, x: Any) -> Any:
        return self.forward(weights, x, core.Seeds(), training=False).predictions

    def forward(self, weights: Any, x: Any, seeds: core.Seeds, training: bool) -> Forward:
        """Calls the model with `weights`, a pair of lists, in place of its variables."""
        trainable, non_trainable = core.as_tensors(tuple(map(list, weights)))
        values = zip(self._trainable + self._non_trainable, trainable + non_trainable, strict=True)
        with _SeededScope(list(values), seeds) as scope:
            before = [scope.get_current_value(weight) for weight in self._non_trainable]
            predictions = self._model(keras_inputs(self._model, x), training=training)
            penalties = self._model.losses
        after = [scope.get_current_value(weight) for weight in self._non_trainable]
        changed = {i: new for i, new in enumerate(after) if new is not before[i]}
        return Forward(predictions, penalties, changed)

    def keras_architecture(self) -> tuple[str | None, tuple[int, ...]]:
        config = portable_config(self._model)
        if config is None:
            return None, ()
        leaves = self._trainable + self._non_trainable
        positions = {id(weight): position for position, weight in enumerate(leaves)}
        return config, tuple(positions[id(weight)] for weight in self._model.weights)


class _SeededScope(keras.StatelessScope):
    """Gives each generator of random numbers a seed of ours when the model first reads it."""

    def __init__(self, values: list[tuple[keras.Variable, tf.Tensor]], seeds: core.Seeds) -> None:
        super().__init__(state_mapping=values, collect_losses=True)
        self._seeds = seeds

    def get_current_value(self, variable: keras.Variable) -> tf.Tensor | None:
        if (
            variable.name == keras_seeds.VARIABLE_NAME
            and super().get_current_value(variable) is None
        ):
            self.add_update((variable, self._seeds.take()))
        return super().get_current_value(variable)


def with_penalties(loss: tf.Tensor, penalties: list[tf.Tensor]) -> tf.Tensor:
    """Adds what a model's regularisers and `add_loss` calls came to."""
    return sum((tf.cast(tf.reduce_sum(penalty), loss.dtype) for penalty in penalties), loss)


def keras_inputs(model: keras.Model, x: Any) -> Any:
    """Puts named features in the model's own order: Keras matches an OrderedDict by position."""
    if not isinstance(x, Mapping):
        return x
    expected = getattr(model, "input", None)
    if not isinstance(expected, Mapping):
        return dict(x)
    missing = [name for name in expected if name not in x]
    if missing:
        raise ValueError(f"The model's inputs {missing} are not among the features {list(x)}.")
    container = collections.OrderedDict if isinstance(expected, collections.OrderedDict) else dict
    return container((name, x[name]) for name in expected)


def hides_variables(model: keras.Model) -> bool:
    """Whether some layer reaches variables in a way that `KerasCore` cannot redirect.

    A `tf.function` remembers the variables of its first call, and a layer's own metrics are
    not among the weights.
    """
    return any(
        isinstance(layer.call, tf.types.experimental.PolymorphicFunction)
        or (not isinstance(layer, keras.Model) and layer.metrics)
        for layer in model._flatten_layers()
    )
