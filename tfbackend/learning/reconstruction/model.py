"""The interface of a model whose variables are partly global and partly local."""

import abc
import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfbackend.learning.metrics import totals
from tfbackend.learning.models import batches, keras_forward, keras_task
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.reconstruction import splits
from tfbackend.learning.reconstruction.partition import Partition


class ReconstructionBatchOutput(NamedTuple):
    """What a model made of one batch. The algorithm applies the loss and the metrics."""

    predictions: Any
    labels: Any
    num_examples: Any


class ReconstructionModel(abc.ABC):
    """A model for `build_fed_recon`, all of whose variables are created in its constructor.

    The server holds the global variables. The local ones start afresh at each client in each
    round, are trained there, and are then dropped.
    """

    @property
    @abc.abstractmethod
    def global_trainable_variables(self) -> Any:
        """What clients train after reconstruction, and the server averages."""

    @property
    @abc.abstractmethod
    def global_non_trainable_variables(self) -> Any:
        """The server's other weights."""

    @property
    @abc.abstractmethod
    def local_trainable_variables(self) -> Any:
        """What reconstruction trains."""

    @property
    @abc.abstractmethod
    def local_non_trainable_variables(self) -> Any:
        """A client's other weights."""

    @property
    @abc.abstractmethod
    def input_spec(self) -> Any:
        """A structure of `tf.TensorSpec` that describes one batch."""

    @abc.abstractmethod
    def forward_pass(self, batch_input: Any, training: bool = True) -> Any:
        """Returns a named tuple of the batch's `predictions`, `labels` and `num_examples`."""

    @classmethod
    def get_global_variables(cls, model: "ReconstructionModel") -> ModelWeights:
        """The variables that a process's `get_model_weights` gives the values of."""
        return ModelWeights(model.global_trainable_variables, model.global_non_trainable_variables)

    @classmethod
    def get_local_variables(cls, model: "ReconstructionModel") -> ModelWeights:
        """The variables that stay at a client."""
        return ModelWeights(model.local_trainable_variables, model.local_non_trainable_variables)

    @classmethod
    def has_only_global_variables(cls, model: "ReconstructionModel") -> bool:
        """Whether there is nothing to reconstruct."""
        return not tf.nest.flatten(cls.get_local_variables(model))

    @classmethod
    def simple_dataset_split_fn(cls, client_dataset: tf.data.Dataset) -> tuple[Any, Any]:
        """The `dataset_split_fn` that gives both phases all of the data."""
        return client_dataset, client_dataset

    @classmethod
    def build_dataset_split_fn(
        cls,
        recon_epochs: int = 1,
        recon_steps_max: int | None = None,
        post_recon_epochs: int = 1,
        post_recon_steps_max: int | None = None,
        split_dataset: bool = False,
    ) -> splits.ReconstructionDatasetSplitFn:
        """Returns a `dataset_split_fn`: from a client's batches to those of each phase.

        Args:
            recon_epochs: How many passes reconstruction makes.
            recon_steps_max: The most batches that it takes, over all of its passes.
            post_recon_epochs: How many passes training, or evaluation, then makes.
            post_recon_steps_max: The most batches that this takes.
            split_dataset: Whether the phases get alternate batches, from the first and from the
                second, rather than all of them. The data is then read once, so that the two never
                overlap, and a shuffle in it gives every epoch the same order.
        """
        return splits.build(
            recon_epochs, recon_steps_max, post_recon_epochs, post_recon_steps_max, split_dataset
        )

    @classmethod
    def read_metric_variables(
        cls, metrics: list[keras.metrics.Metric]
    ) -> collections.OrderedDict[str, list[tf.Tensor]]:
        """The present totals of Keras metrics, by name."""
        values = collections.OrderedDict[str, list[tf.Tensor]]()
        for metric in metrics:
            if metric.name in values:
                raise ValueError(f"Two metrics are called {metric.name!r}. Give each its own name.")
            values[metric.name] = [variable.read_value() for variable in totals.variables(metric)]
        return values

    @classmethod
    def from_keras_model_and_layers(
        cls,
        keras_model: keras.Model,
        *,
        global_layers: Iterable[keras.Layer],
        local_layers: Iterable[keras.Layer],
        input_spec: Any,
    ) -> "ReconstructionModel":
        """Wraps a Keras model, which is built now if it is not yet.

        Args:
            keras_model: A model that is not compiled.
            global_layers: The layers whose weights the server holds.
            local_layers: All the other layers that have weights.
            input_spec: The specs of one batch, as for `from_keras_model`.
        """
        _check_keras(keras_model)
        if not all(layer.built for layer in keras_model._flatten_layers()):
            keras_task.output_specs(keras_model, batches.features(batches.as_specs(input_spec)))
        partition = Partition.of(
            *_weights_of(global_layers, "global_layers"), *_weights_of(local_layers, "local_layers")
        )
        return KerasReconstructionModel(keras_model, partition, input_spec)

    @classmethod
    def from_keras_model_and_variables(
        cls,
        keras_model: keras.Model,
        *,
        global_trainable_variables: Iterable[Any],
        global_non_trainable_variables: Iterable[Any],
        local_trainable_variables: Iterable[Any],
        local_non_trainable_variables: Iterable[Any],
        input_spec: Any,
    ) -> "ReconstructionModel":
        """As `from_keras_model_and_layers`, for a built model in which a layer has both kinds."""
        _check_keras(keras_model)
        if not keras_model.built:
            raise ValueError("`keras_model` has no variables yet. Build it, or give it an `Input`.")
        partition = Partition.of(
            global_trainable_variables,
            global_non_trainable_variables,
            local_trainable_variables,
            local_non_trainable_variables,
        )
        return KerasReconstructionModel(keras_model, partition, input_spec)


class KerasReconstructionModel(ReconstructionModel):
    """What the two `from_keras_model_*` methods return."""

    def __init__(self, keras_model: keras.Model, partition: Partition, input_spec: Any) -> None:
        batches.split_batch(batches.as_specs(input_spec))
        partition.check_covers(keras_model)
        self.keras_model = keras_model
        self._partition = partition
        self._input_spec = input_spec

    @property
    def global_trainable_variables(self) -> list[tf.Variable]:
        return self._partition.global_trainable

    @property
    def global_non_trainable_variables(self) -> list[tf.Variable]:
        return self._partition.global_non_trainable

    @property
    def local_trainable_variables(self) -> list[tf.Variable]:
        return self._partition.local_trainable

    @property
    def local_non_trainable_variables(self) -> list[tf.Variable]:
        return self._partition.local_non_trainable

    @property
    def input_spec(self) -> Any:
        return self._input_spec

    def forward_pass(self, batch_input: Any, training: bool = True) -> ReconstructionBatchOutput:
        batch = batches.split_batch(batch_input)
        predictions = keras_forward.call(self.keras_model, batch.x, training)
        return ReconstructionBatchOutput(predictions, batch.y, batches.batch_size(batch.x))


def _check_keras(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"`keras_model` must be a Keras 3 model; got {type(model).__name__}.")
    if model.compiled:
        raise ValueError(
            "`keras_model` must not be compiled. Give its loss, metrics and optimizers to "
            "`build_fed_recon` instead."
        )


def _weights_of(layers: Iterable[keras.Layer], argument: str) -> ModelWeights:
    listed = list(layers) if isinstance(layers, Iterable) else [None]
    if not all(isinstance(layer, keras.Layer) for layer in listed):
        raise TypeError(f"`{argument}` must be a list of Keras layers; got {layers!r}.")
    return ModelWeights(
        [weight for layer in listed for weight in layer.trainable_weights],
        [weight for layer in listed for weight in layer.non_trainable_weights],
    )
