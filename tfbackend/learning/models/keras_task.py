"""A Keras model with its loss and metrics: what `compile` makes, checked against a batch's spec."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfbackend.learning import keras_config, keras_tree
from tfbackend.learning.models import batches, core, keras_forward
from tfbackend.learning.models.keras_loss import KerasLoss
from tfbackend.learning.models.keras_measures import Measures
from tfbackend.learning.models.keras_outputs import is_nested
from tfbackend.learning.weight_tree import Node

# What `fit` and `evaluate` call and we do not, and where its code can go.
_HOOKS = {
    "train_step": "Write that step in a `learning.models.VariableModel`",
    "test_step": "Write that step in a `learning.models.VariableModel`",
    "compute_loss": "Move that code into `loss`, or into `add_loss` calls in `call`",
    "compute_metrics": "Move that code into a Keras metric in `metrics`",
}


class KerasTask:
    """Builds the model if it is not built, and refuses what `fit` would do and we cannot.

    Attributes:
        model: The model.
        input_spec: Describes one batch.
        loss: The loss, without the model's regularisers.
        measures: The metrics. There are none until some are added.
        new_measures: Returns another, empty set of metrics for the same model.
    """

    def __init__(
        self, model: keras.Model, loss: Any, input_spec: Any, loss_weights: Any = None
    ) -> None:
        if not isinstance(model, keras.Model):
            raise TypeError(f"`keras_model` must be a Keras 3 model; got {type(model).__name__}.")
        _check_hooks(model)
        self.model = model
        self.input_spec = input_spec
        self.loss = KerasLoss(model, loss, loss_weights)
        specs = batches.split_batch(batches.as_specs(input_spec))

        symbolic_output = functools.cache(lambda: output_specs(model, specs.x))
        if not all(layer.built for layer in model._flatten_layers()):
            symbolic_output()
        _check_state(model)
        if self.loss.is_per_output or is_nested(specs.y) or is_nested(specs.sample_weight):
            self.loss.terms(_as_written(input_spec, specs), symbolic_output())
        self.new_measures = functools.partial(Measures, model, self.loss, specs, symbolic_output)
        self.measures = self.new_measures()

    @property
    def constraints(self) -> dict[int, Any]:
        """The constraints, by position among the trainable weights."""
        weights = enumerate(self.model.trainable_weights)
        return {i: weight.constraint for i, weight in weights if weight.constraint is not None}

    @property
    def scales_loss(self) -> bool:
        """Whether `fit` would scale the loss, to keep small gradients from rounding to zero."""
        return self.model.dtype_policy.name == "mixed_float16"

    @property
    def is_stateful(self) -> bool:
        """Whether a recurrent layer keeps a state for each row of a batch."""
        return any(getattr(layer, "stateful", False) for layer in self.model._flatten_layers())

    @property
    def hides_variables(self) -> bool:
        """Whether some layer reaches variables in a way that a `WeightScope` cannot redirect.

        A `tf.function` remembers the variables of its first call, and a layer's own metrics are
        not among the weights.
        """
        return any(
            isinstance(layer.call, tf.types.experimental.PolymorphicFunction)
            or (not isinstance(layer, keras.Model) and layer.metrics)
            for layer in self.model._flatten_layers()
        )

    def architecture(self) -> tuple[str | None, tuple[int, ...]]:
        """`ModelExport`'s `keras_config` and `keras_weight_order`."""
        config = keras_config.portable_config(self.model)
        if config is None:
            return None, ()
        leaves = self.model.trainable_weights + self.model.non_trainable_weights
        positions = {id(weight): position for position, weight in enumerate(leaves)}
        rebuilt = keras_config.rebuilt_weights(self.model)
        return config, tuple(positions[id(weight)] for weight in rebuilt)

    def weight_tree(self) -> Node:
        """`ModelExport`'s `weight_tree`."""
        model = self.model
        return keras_tree.of_model(model, model.trainable_weights + model.non_trainable_weights)


def output_specs(model: keras.Model, x_spec: Any) -> Any:
    """Builds the model, and gives the shape and dtype of each output, in its own containers."""
    symbolic = tf.nest.map_structure(_symbolic, x_spec)
    if isinstance(model, keras.Sequential) or hasattr(model, "output_names"):
        return keras_forward.call(model, symbolic, training=True)
    # Keras runs a subclass's code without variables, and a write in a branch needs them.
    if not all(layer.built for layer in model._flatten_layers()):
        with contextlib.suppress(Exception):  # Any other fault comes up again in the trace.
            return keras_forward.call(model, symbolic, training=True)
    traced = core.trace(lambda x: keras_forward.call(model, x, training=True), x_spec)
    return core.specs_of(traced.structured_outputs)


def _symbolic(spec: Any) -> keras.KerasTensor:
    sparse = isinstance(spec, tf.SparseTensorSpec)
    return keras.KerasTensor(tuple(spec.shape), spec.dtype.name, sparse=sparse)


def _as_written(input_spec: Any, specs: batches.Batch) -> batches.Batch:
    """Our types sort a plain dict, and the order in which the user wrote it can matter."""
    is_container = isinstance(input_spec, Mapping | list | tuple)
    written = batches.split_batch(input_spec).y if is_container else None
    if isinstance(written, Mapping):
        return specs._replace(y={key: specs.y[key] for key in written})
    return specs


def _check_hooks(model: keras.Model) -> None:
    for name, advice in _HOOKS.items():
        if name in vars(model) or getattr(type(model), name) is not getattr(keras.Model, name):
            raise ValueError(
                f"The model {model.name!r} has its own `{name}`, which only Keras's `fit` and "
                f"`evaluate` can call. {advice}. Or, to do without it, give a model that calls "
                "this one, such as `keras.Sequential([model])`."
            )


def _check_state(model: keras.Model) -> None:
    for weight in model.trainable_weights:
        if weight.overwrite_with_gradient:
            raise ValueError(
                f"The weight {weight.path!r} has `overwrite_with_gradient`, as in float8 training, "
                "which our optimizers do not follow. Use a dtype policy without it."
            )
    for layer in model._flatten_layers():
        if (
            keras_config.is_lookup(layer)
            and tf.executing_eagerly()
            and not layer.lookup_table.size()
        ):
            raise ValueError(
                f"The layer {layer.name!r} has no vocabulary. Call `adapt` on it (or on its "
                "TextVectorization), or give it a `vocabulary`, before the model is wrapped."
            )
