"""`save` and `load`. The names of the stored attributes are TFF's, so each reads the other's."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend import errors, storage
from tfbackend.language import types
from tfbackend.learning import callbacks
from tfbackend.learning.models import batches, conversion, core
from tfbackend.learning.models.saved import flat_functions, layouts, traits
from tfbackend.learning.models.saved.archive import Reader, Writer
from tfbackend.learning.models.saved.flat_functions import Flattened
from tfbackend.learning.models.variable import BatchOutput, VariableModel
from tfbackend.learning.models.variable_core import VariableCore
from tfbackend.learning.models.weights import tf_variable
from tfbackend.tracing.tensorflow import tensorflow_computation

MODES = {"training": True, "inference": False}
_KINDS = ("trainable", "non_trainable", "local")


def save(model: VariableModel, path: storage.Path, input_type: Any = None) -> None:
    """Writes a model as a SavedModel, which `load` reads without the model's Python code.

    Args:
        model: The model, whose present weights are saved.
        path: A folder that is new, is empty, or holds a model that this saved.
        input_type: The specs of what `predict_on_batch` takes. By default those of a batch's `x`.
    """
    if not isinstance(model, VariableModel):
        raise TypeError(
            f"`model` must be a VariableModel; got {type(model).__name__}. Wrap a Keras model with "
            "`from_keras_model`, and give a FunctionalModel to `save_functional_model`."
        )
    writer = Writer(path)
    x_type = batches.as_type(_features(model) if input_type is None else input_type)
    for mode, training in MODES.items():
        _add_prediction(writer, model, x_type, mode, training)
    writer.add_type("serialized_input_spec", batches.as_type(model.input_spec))
    add_passes(writer, model, conversion.core_of(model))
    writer.save()


def load(path: storage.Path) -> VariableModel:
    """Reads a model that `save` wrote, here or in TFF. Each call makes new variables."""
    with tf.init_scope():
        reader = Reader(path)
        if reader.has("loss_type_spec"):
            raise errors.InputError(f"{path} holds a FunctionalModel. Use `load_functional_model`.")
        if not reader.has("flat_forward_pass_training"):
            raise errors.InputError(
                f"{path} is a SavedModel that `learning.models.save` did not write, so it has no "
                "loss to train on. Read it with `tf.saved_model.load`."
            )
        predictions = {
            training: flat_functions.restored(reader, f"predict_on_batch_{mode}")
            for mode, training in MODES.items()
        }
        return LoadedModel(reader, lambda x, training: predictions[bool(training)](x))


def add_passes(writer: Writer, model: VariableModel, known: core.ModelCore) -> None:
    """Adds all that training and evaluation need, but for the type of a batch."""
    for kind in _KINDS:
        variables = tf.nest.map_structure(tf_variable, getattr(model, f"{kind}_variables"))
        held_as = layouts.type_of(tf.nest.map_structure(tf.convert_to_tensor, variables))
        writer.add_type(f"{kind}_type", held_as)
        setattr(writer.module, f"tff_{kind}_variables", tf.nest.flatten(_plain(variables, held_as)))
    for mode, training in MODES.items():
        _add_forward_pass(writer, model, mode, training)
    _add_metrics(writer, model)
    traits.write(writer, known)


class LoadedModel(VariableModel, core.HasCore):
    """What `load` returns."""

    def __init__(self, reader: Reader, predict: Callable[[Any, bool], Any]) -> None:
        self._reader, self._predict = reader, predict
        self._variables = {kind: _variables(reader, kind) for kind in _KINDS}
        self._input_spec = batches.as_specs(reader.type("serialized_input_spec"))
        self._passes = {
            training: flat_functions.restored(
                reader, f"flat_forward_pass_{mode}", f"forward_pass_{mode}_type_spec", True
            )
            for mode, training in MODES.items()
        }
        stored = reader.module.serialized_metric_finalizers
        self._finalizers = collections.OrderedDict(
            (name, reader.computation(f"finalizer of {name}", stored[name]))
            for name in reader.notes.get("metrics", stored)
        )
        self._totals_type = reader.type("totals_type") if reader.has("totals_type") else None

    @property
    def trainable_variables(self) -> Any:
        return self._variables["trainable"]

    @property
    def non_trainable_variables(self) -> Any:
        return self._variables["non_trainable"]

    @property
    def local_variables(self) -> Any:
        return self._variables["local"]

    @property
    def input_spec(self) -> Any:
        return self._input_spec

    def forward_pass(self, batch_input: Any, training: bool = True) -> BatchOutput:
        return BatchOutput(**self._passes[bool(training)](batch_input))

    def predict_on_batch(self, x: Any, training: bool = True) -> Any:
        return self._predict(x, training)

    def report_local_unfinalized_metrics(self) -> collections.OrderedDict[str, Any]:
        totals = self._reader.module.report_local_unfinalized_metrics()
        if self._totals_type is not None:
            return layouts.repacked(totals, self._totals_type)
        return collections.OrderedDict((name, totals[name]) for name in self._finalizers)

    def metric_finalizers(self) -> collections.OrderedDict[str, Callable[[Any], Any]]:
        return self._finalizers.copy()

    def reset_metrics(self) -> None:
        if not self._reader.has("reset_metrics"):
            raise NotImplementedError("The model that was saved had no `reset_metrics`.")
        self._reader.module.reset_metrics()

    def to_core(self) -> core.ModelCore:
        if "traits" in self._reader.notes:
            return traits.LoadedCore(self, self._reader)
        return VariableCore(self)


def _features(model: VariableModel) -> Any:
    batch = batches.as_specs(model.input_spec)
    with contextlib.suppress(ValueError):
        return batches.features(batch)
    if isinstance(batch, Sequence) and batch:
        return batch[0]
    if isinstance(batch, dict) and "x" in batch:
        return batch["x"]
    raise ValueError(
        "The model's `input_spec` has no 'x' to say what `predict_on_batch` takes. Give its specs "
        "as `input_type`."
    )


def _add_prediction(
    writer: Writer, model: VariableModel, x_type: types.Type, mode: str, training: bool
) -> None:
    flat = Flattened(lambda x: model.predict_on_batch(x, training=training), x_type)
    writer.add_function(f"predict_on_batch_{mode}", lambda x: flat.call(x), *flat.specs)
    writer.add_type(f"predict_on_batch_{mode}_type_spec", flat.result_type)


def _add_forward_pass(writer: Writer, model: VariableModel, mode: str, training: bool) -> None:
    def forward_pass(batch: Any) -> Any:
        output = model.forward_pass(batch, training=training)
        fields = ((name, getattr(output, name)) for name in BatchOutput._fields)
        return collections.OrderedDict((name, each) for name, each in fields if each is not None)

    flat = Flattened(forward_pass, batches.as_type(model.input_spec), is_record=True)
    writer.add_function(f"flat_forward_pass_{mode}", lambda batch: flat.call(batch), *flat.specs)
    writer.add_type(f"forward_pass_{mode}_type_spec", flat.result_type)


def _add_metrics(writer: Writer, model: VariableModel) -> None:
    report = core.trace(lambda: core.as_tensors(model.report_local_unfinalized_metrics()))
    totals_type: Any = layouts.type_of(report.structured_outputs)
    writer.add_function("report_local_unfinalized_metrics", lambda: _plain(report(), totals_type))
    writer.add_type("totals_type", totals_type)

    def stored(name: str, finalizer: Any) -> tf.Variable:
        graph = tensorflow_computation(lambda x: callbacks.call(finalizer, x), totals_type[name])
        return writer.stored(f"finalizer of {name}", graph)

    finalizers = model.metric_finalizers()
    reported = [name for name, _ in totals_type.items()]
    if set(reported) != set(finalizers):
        raise ValueError(
            f"There are finalizers for {list(finalizers)}, but the model reports {reported}."
        )
    writer.module.serialized_metric_finalizers = {n: stored(n, f) for n, f in finalizers.items()}
    writer.notes["metrics"] = list(finalizers)
    with contextlib.suppress(NotImplementedError):
        reset = core.trace(model.reset_metrics)
        writer.add_function("reset_metrics", lambda: reset())


def _plain(value: Any, value_type: types.Type) -> Any:
    return layouts.repacked(value, layouts.plain(value_type))


def _variables(reader: Reader, kind: str) -> Any:
    flat = tf.nest.flatten(getattr(reader.module, f"tff_{kind}_variables"))
    if not reader.has(f"{kind}_type"):
        return flat
    return tf.nest.pack_sequence_as(batches.as_specs(reader.type(f"{kind}_type")), flat)
