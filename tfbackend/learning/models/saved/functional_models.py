"""`save_functional_model` and `load_functional_model`.

Predictions and the loss are stored under TFF's names, and the metrics beside them. A Keras model's
two functions would lose its regularisers and moving statistics, so its passes are stored too.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors, storage
from tfbackend.language import leaves, types
from tfbackend.learning import callbacks
from tfbackend.learning.models import batches, core, functional
from tfbackend.learning.models.functional import FunctionalModel
from tfbackend.learning.models.keras_model import KerasModel
from tfbackend.learning.models.saved import flat_functions, layouts, traits, variable_models
from tfbackend.learning.models.saved.archive import Reader, Writer
from tfbackend.learning.models.saved.flat_functions import Flattened
from tfbackend.learning.models.saved.variable_models import MODES, LoadedModel
from tfbackend.learning.models.variable import BatchOutput, VariableModel
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.tracing.tensorflow import tensorflow_computation

_WEIGHTED = "weighted_"


def save_functional_model(functional_model: FunctionalModel, path: storage.Path) -> None:
    """Writes a model, with its metrics, as a SavedModel. `path` is as for `save`."""
    model = functional_model
    if not isinstance(model, FunctionalModel):
        raise TypeError(
            f"`functional_model` must be a FunctionalModel; got {type(model).__name__}. Give a "
            "VariableModel to `save`."
        )
    writer, known = Writer(path), functional.functional_core(model)
    with_variables = _with_variables(model)
    if isinstance(model, functional.FromKeras):
        model = model.untraced()
    weights_type = layouts.type_of(core.as_tensors(known.initial_weights))
    _add_weights(writer, known.initial_weights, with_variables)
    writer.add_type("serialized_input_spec", batches.as_type(model.input_spec))
    x, y, sample_weight = batches.split_batch(batches.as_specs(model.input_spec))
    outputs = [
        _add_prediction(writer, model, mode, weights_type, batches.as_type(x)) for mode in MODES
    ]
    labelled = (_either(*outputs), batches.as_type(y))
    _add_loss_and_update(writer, model, "", *labelled, is_optional=sample_weight is not None)
    if sample_weight is not None:
        _add_loss_and_update(writer, model, _WEIGHTED, *labelled, batches.as_type(sample_weight))
    if with_variables is not None:
        variable_models.add_passes(writer, with_variables, known)
    writer.save()


def load_functional_model(path: storage.Path) -> FunctionalModel:
    """Reads a model that `save_functional_model` wrote. One that TFF wrote has no metrics."""
    with tf.init_scope():
        reader = Reader(path)
        if not reader.has("loss_type_spec"):
            is_ours = reader.has("flat_forward_pass_training")
            raise errors.InputError(
                f"{path} is a SavedModel that `save_functional_model` did not write. Read it with "
                f"`{'learning.models.load' if is_ours else 'tf.saved_model.load'}`."
            )
        return (_LoadedFromKeras if "traits" in reader.notes else _Loaded)(reader)


def _with_variables(model: FunctionalModel) -> VariableModel | None:
    if isinstance(model, functional.FromKeras):
        return KerasModel(model.task, model.task.measures)
    return model.with_variables if isinstance(model, _LoadedFromKeras) else None


def _add_weights(writer: Writer, arrays: ModelWeights, model: VariableModel | None) -> None:
    """A weight that the model's own variable still holds is stored only once."""
    plain = layouts.plain(layouts.type_of(core.as_tensors(tuple(arrays))))
    values = leaves.flatten_value(tuple(arrays), plain)
    own = tf.nest.flatten(ModelWeights.from_model(model)) if model else [None] * len(values)
    variables = [
        held if held is not None and np.array_equal(held.numpy(), value) else tf.Variable(value)
        for held, value in zip(own, values, strict=True)
    ]
    writer.add_function("__call__", lambda: leaves.pack_value(core.as_tensors(variables), plain))
    writer.add_type("weights_type", plain)


def _add_prediction(
    writer: Writer, model: FunctionalModel, mode: str, weights_type: Any, x_type: types.Type
) -> types.Type:
    try:
        flat = Flattened(
            lambda w, x: model.predict_on_batch(w, x, MODES[mode]), weights_type, x_type
        )
    except AttributeError as error:
        if not isinstance(model, functional.FromKeras):
            raise
        raise ValueError(
            "A layer of this model calls a method that only a variable has, so it cannot be saved "
            "as pure functions. Use `from_keras_model` and `save`."
        ) from error
    weights, x = flat.specs

    def predict(model_weights: Any, x: Any, training: bool) -> Any:
        return flat.call(type(weights)(*model_weights), x)

    name = f"predict_on_batch_{mode}"
    writer.add_function(name, predict, tuple(weights), x, MODES[mode])
    writer.add_type(f"{name}_type_spec", flat.result_type)
    return flat.result_type


def _either(training: types.Type, inference: types.Type) -> types.Type:
    """The type of the predictions of both modes."""
    first, second = (
        list(map(batches.as_specs, leaves.leaf_types(t))) for t in (training, inference)
    )
    if leaves.leaf_paths(training) == leaves.leaf_paths(inference):
        common = [a.most_specific_common_supertype([b]) for a, b in zip(first, second, strict=True)]
        if None not in common:
            remaining = iter(common)
            return leaves.map_types(lambda _: batches.as_type(next(remaining)), training)
    raise ValueError(
        f"The model cannot be saved, because it predicts {types.brief(training)} in training and "
        f"{types.brief(inference)} otherwise. Give both the same structure and dtypes."
    )


def _add_loss_and_update(
    writer: Writer, model: FunctionalModel, prefix: str, *given: Any, is_optional: bool = False
) -> None:
    """`given` are the types of the predictions, the labels and any sample weights."""
    first = tensorflow_computation(lambda: model.initialize_metrics_state())
    state_type = first.type_signature.result

    def update(state: Any, loss: tf.Tensor, count: tf.Tensor, batch: Any) -> Any:
        predictions, labels, *weights = batch
        output = BatchOutput(loss, predictions, count)
        new = callbacks.call(model.update_metrics_state, state, labels, output, *weights)
        return layouts.repacked(new, state_type)

    try:
        flat = Flattened(model.loss, *given)
        updated = tensorflow_computation(update, state_type, flat.result_type, np.int32, given)
    except Exception:  # A model whose batches have sample weights may insist on them.
        if is_optional:
            return
        raise

    def loss(output: Any, label: Any, sample_weight: Any) -> Any:
        return flat.call(output, label, *[sample_weight][: len(given) - 2])

    writer.add_function(f"{prefix}loss", loss, *[*flat.specs, None][:3])
    writer.add_type("loss_type_spec", flat.result_type)
    writer.add_computation(f"{prefix}update_metrics", updated)
    writer.add_computation("initialize_metrics", first)
    writer.add_computation(
        "finalize_metrics",
        tensorflow_computation(lambda x: callbacks.call(model.finalize_metrics, x), state_type),
    )


class _Loaded(FunctionalModel):
    def __init__(self, reader: Reader) -> None:
        predictions = {
            training: flat_functions.restored(reader, f"predict_on_batch_{mode}")
            for mode, training in MODES.items()
        }
        loss = _by_weighting(
            reader, "loss", lambda name: flat_functions.restored(reader, name, "loss_type_spec")
        )
        weights = reader.module()
        if reader.has("weights_type"):
            weights = layouts.repacked(weights, reader.type("weights_type"))
        metrics = {"metrics_fns": _metrics_fns(reader)} if reader.has("finalize_metrics") else {}
        super().__init__(
            initial_weights=tuple(tf.nest.map_structure(np.array, weights)),
            predict_on_batch_fn=lambda w, x, mode: predictions[bool(mode)](w, x, bool(mode)),
            loss_fn=lambda output, label, weights: loss(weights)(output, label, weights),
            input_spec=batches.as_specs(reader.type("serialized_input_spec")),
            **metrics,
        )


def _metrics_fns(reader: Reader) -> tuple[Callable[..., Any], ...]:
    updates = _by_weighting(reader, "update_metrics", reader.computation)
    loss_spec = batches.as_specs(reader.type("loss_type_spec"))

    def update(state: Any, labels: Any, output: BatchOutput, sample_weight: Any) -> Any:
        loss, predictions, count = output.loss, output.predictions, output.num_examples
        count = batches.batch_size(predictions) if count is None else count
        loss = tf.cast(math.nan if loss is None else loss, loss_spec.dtype)
        batch = (predictions, labels) + (() if sample_weight is None else (sample_weight,))
        return updates(sample_weight)(state, loss, tf.cast(count, tf.int32), batch)

    return reader.computation("initialize_metrics"), update, reader.computation("finalize_metrics")


def _by_weighting(reader: Reader, name: str, restore: Callable[[str], Any]) -> Callable[[Any], Any]:
    """From a call's sample weights, which may be None, to the function that was saved for them."""
    saved = {each: restore(each) for each in (name, _WEIGHTED + name) if reader.has(each)}

    def choose(sample_weight: Any) -> Any:
        wanted = name if sample_weight is None else _WEIGHTED + name
        if wanted not in saved:
            raise ValueError(
                f"This model was saved for batches {'with' if sample_weight is None else 'without'}"
                " sample weights, as its `input_spec` says. Save one with another `input_spec`."
            )
        return saved[wanted]

    return choose


class _LoadedFromKeras(_Loaded, core.HasCore):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._reader = reader
        self.with_variables = LoadedModel(reader, self._predict_with_variables)

    def to_core(self) -> core.ModelCore:
        return _CoreFromKeras(self, self._reader)

    def _predict_with_variables(self, x: Any, training: bool) -> Any:
        return self.predict_on_batch(ModelWeights.from_model(self.with_variables), x, training)


class _CoreFromKeras(traits.LoadedCore):
    """The stored passes, with the containers of a functional model's weights and metrics."""

    def __init__(self, model: _LoadedFromKeras, reader: Reader) -> None:
        super().__init__(model.with_variables, reader)
        self._functional = model
        self._state_type = layouts.type_of(model.initialize_metrics_state())
        self.initial_weights = ModelWeights(*model.initial_weights)
        self.metric_finalizers = model.finalize_metrics

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        result = super().run(weights, local, batch, seeds, training)
        return result._replace(gradients=tuple(result.gradients))

    def predict(self, weights: ModelWeights, x: Any) -> Any:
        return self._functional.predict_on_batch(weights, x, training=False)

    def report(self, weights: ModelWeights, local: Any) -> Any:
        totals = tf.nest.flatten(super().report(weights, local))
        return tf.nest.pack_sequence_as(batches.as_specs(self._state_type), totals)
