"""A `ReconstructionModel`, with its loss and metrics, as an ordinary model of all its weights."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import private
from tfbackend.learning import keras_tree
from tfbackend.learning.metrics import keras_metrics
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.keras_loss import KerasLoss
from tfbackend.learning.models.keras_measures import Measures
from tfbackend.learning.models.keras_model import KerasModel
from tfbackend.learning.models.keras_task import KerasTask
from tfbackend.learning.models.measured_model import ModelWithKerasMetrics
from tfbackend.learning.models.variable import BatchOutput
from tfbackend.learning.models.variable_core import VariableCore
from tfbackend.learning.models.weights import ModelWeights, snapshot
from tfbackend.learning.reconstruction.model import (
    KerasReconstructionModel,
    ReconstructionBatchOutput,
    ReconstructionModel,
)
from tfbackend.learning.reconstruction.partition import Partition
from tfbackend.learning.weight_tree import Node


class Whole:
    """Takes the arguments of `build_fed_recon`.

    Attributes:
        core: The model, whose weights are the global and the local ones.
        positions: Where each group lies among the leaves of those.
        first_globals: The values that the server starts with.
        first_locals: The values that each client starts with, the trainable ones first.
        measures: The metrics, of which `loss` is the last.
    """

    def __init__(self, model_fn: Any, loss_fn: Any, metrics_fn: Any) -> None:
        self._model = model = _called(model_fn, "model_fn", "a ReconstructionModel")
        self._variables = _partition(model)
        loss = _called(loss_fn, "loss_fn", "a Keras loss")
        metrics = None if metrics_fn is None else _called(metrics_fn, "metrics_fn", "a list")
        whole: KerasModel | _WithLoss
        if isinstance(model, KerasReconstructionModel):
            task = KerasTask(model.keras_model, loss, model.input_spec)
            self.measures = _filled(task.measures, metrics)
            whole = KerasModel(task, self.measures)
            self.core = whole.to_core()
        else:
            whole = _WithLoss(model, self._variables, loss, metrics)
            self.measures, self.core = whole.measures, VariableCore(whole)
        self.positions = self._variables.positions_in(ModelWeights.from_model(whole))
        trained = (*self.positions.global_trainable, *self.positions.local_trainable)
        if max(trained, default=-1) >= len(whole.trainable_variables):
            raise ValueError(
                "A weight that the Keras model does not train is listed as trainable. List it as "
                "non-trainable, or set its layer's `trainable`."
            )
        self.first_globals = _first_globals(model, self._variables)
        self.first_locals = _first_locals(model_fn, self._variables)

    def weight_tree(self) -> Node | None:
        """The tree of the global weights alone."""
        variables = [*self._variables.global_trainable, *self._variables.global_non_trainable]
        if not isinstance(self._model, KerasReconstructionModel):
            return keras_tree.of_variables([variable.name for variable in variables])
        weights = {weight.value.ref(): weight for weight in self._model.keras_model.weights}
        return keras_tree.of_model(self._model.keras_model, [weights[v.ref()] for v in variables])


class _WithLoss(ModelWithKerasMetrics):
    """A user's own subclass, as a `VariableModel`."""

    def __init__(
        self, model: ReconstructionModel, variables: Partition, loss: Any, metrics: Any
    ) -> None:
        self._model, self._loss = model, KerasLoss(None, loss)
        traced = core.trace(self._output, batches.as_specs(model.input_spec))
        predictions, labels, _ = core.specs_of(traced.structured_outputs)
        measures = Measures(None, self._loss, batches.Batch(None, labels), lambda: predictions)
        self.measures = _filled(measures, metrics)
        weights = ModelWeights(
            variables.global_trainable + variables.local_trainable,
            variables.global_non_trainable + variables.local_non_trainable,
        )
        super().__init__(weights, measures.named, model.input_spec)

    def forward_pass(self, batch_input: Any, training: bool = True) -> BatchOutput:
        predictions, labels, count = self._output(batch_input, training)
        batch = batches.Batch(None, labels)
        loss = self._loss(batch, predictions)
        output = BatchOutput(loss.reported, predictions, count)
        for metric in self._metrics.values():
            for update in self.measures.updates(metric, batch, output):
                update.apply(metric)
        return output._replace(loss=loss.minimised)

    def predict_on_batch(self, batch_input: Any, training: bool = True) -> Any:
        raise TypeError("A ReconstructionModel makes predictions only from labelled batches.")

    def _output(self, batch: Any, training: bool = False) -> ReconstructionBatchOutput:
        output = self._model.forward_pass(batch, training=training)
        predictions, labels, count = (
            getattr(output, name, None) for name in ReconstructionBatchOutput._fields
        )
        if predictions is None or labels is None:
            raise TypeError(
                "A ReconstructionModel's `forward_pass` must return a named tuple of "
                f"`predictions`, `labels` and `num_examples`; got {output!r}."
            )
        count = batches.batch_size(labels) if count is None else count
        return core.as_tensors(ReconstructionBatchOutput(predictions, labels, count))


def _called(fn: Callable[[], Any], argument: str, result: str) -> Any:
    # A loss, a metric and a model are callable too, and would fail with a puzzling message.
    if not callable(fn) or (hasattr(fn, "get_config") and not isinstance(fn, type)):
        raise TypeError(
            f"`{argument}` must be a function of no arguments that returns {result}; got {fn!r}."
        )
    return fn()


def _partition(model: Any) -> Partition:
    if not isinstance(model, ReconstructionModel):
        raise TypeError(
            f"`model_fn` must return a ReconstructionModel; got {type(model).__name__}. "
            "`ReconstructionModel.from_keras_model_and_layers` makes one of a Keras model."
        )
    return Partition.of(*model.get_global_variables(model), *model.get_local_variables(model))


def _filled(measures: Measures, metrics: Any) -> Measures:
    measures.add(metrics)
    measures.add_as("loss", keras_metrics.MeanLoss())
    return measures


def _first_globals(model: ReconstructionModel, variables: Partition) -> ModelWeights:
    """In the model's own containers, unless those hold more than its weights."""

    def packed(given: Any, flat: list[Any]) -> Any:
        is_whole = tf.nest.is_nested(given) and len(tf.nest.flatten(given)) == len(flat)
        # A `tf.Module` wraps its lists, and users should get plain ones.
        is_plain_list = isinstance(given, list) and not any(map(tf.nest.is_nested, given))
        return tf.nest.pack_sequence_as(given, flat) if is_whole and not is_plain_list else flat

    return snapshot(ModelWeights(*map(packed, model.get_global_variables(model), variables)))


def _first_locals(model_fn: Callable[[], Any], variables: Partition) -> list[np.ndarray]:
    """These become constants of the clients' graph.

    So they are drawn again, from a fixed seed: a run resumes only with the same graphs, and an
    evaluation should start where training did.
    """
    if not (variables.local_trainable or variables.local_non_trainable):
        return []
    with _fixed_seeds():
        again = _partition(model_fn())
    return [each.numpy() for each in (*again.local_trainable, *again.local_non_trainable)]


@contextlib.contextmanager
def _fixed_seeds() -> Iterator[None]:
    """Keras's initializers take their seeds from Python's generator."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    # A user's seed for TensorFlow cannot be put back, and makes its draws repeat anyway.
    is_unseeded = private.context.global_seed() is None
    random.seed(0)
    np.random.seed(0)
    if is_unseeded:
        tf.random.set_seed(0)
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        if is_unseeded:
            tf.random.set_seed(None)
