"""From whatever the user gave as a model to its functional core."""

import warnings
from typing import Any

import keras
import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types
from tfbackend.learning.model_export import ModelExport
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.functional import FunctionalModel, functional_core
from tfbackend.learning.models.variable import VariableModel
from tfbackend.learning.models.variable_core import VariableCore
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.tracing.tensorflow import tensorflow_computation


def core_of(model_fn: Any) -> core.ModelCore:
    """Takes a `FunctionalModel`, or a function that returns a `VariableModel`, called once."""
    model = _model_of(model_fn)
    if isinstance(model, FunctionalModel):
        return functional_core(model)
    return model.to_core() if isinstance(model, core.HasCore) else VariableCore(model)


def weights_type_from_model(model: Any) -> types.Type:
    """The type of a model's `ModelWeights`. Takes a model, or a function that returns one."""
    with tf.init_scope():
        model = _model_of(model)
        if isinstance(model, FunctionalModel):
            return functional_core(model).weights_type
    return specs.tensorflow_to_type(core.specs_of(ModelWeights.from_model(model)))


def export_of(model: core.ModelCore) -> ModelExport | None:
    """The model's prediction graph, or None with a warning if it has none that we can trace."""
    if not model.can_predict:
        return None
    try:
        predict = _prediction(model)
    except Exception as error:  # Training never calls this code of the user's, and must go on.
        warnings.warn(f"This model cannot be exported for predictions: {error}", stacklevel=2)
        return None
    return ModelExport(predict, *model.keras_architecture(), model.weight_tree())


def _prediction(model: core.ModelCore) -> Any:
    """It takes batches of any size, even if training's have one, unless the model needs that."""

    def predict(weights: ModelWeights, x: Any) -> Any:
        return model.predict(weights, x)

    def any_batch_size(spec: Any) -> Any:
        if isinstance(spec, tf.TensorSpec) and spec.shape.rank and not model.needs_batch_size:
            return tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)
        return spec

    x_spec = batches.features(batches.as_specs(model.input_spec))
    try:
        any_size = batches.as_type(tf.nest.map_structure(any_batch_size, x_spec))
        return tensorflow_computation(predict, model.weights_type, any_size)
    except (TypeError, ValueError):
        return tensorflow_computation(predict, model.weights_type, batches.as_type(x_spec))


def _model_of(model_fn: Any) -> FunctionalModel | VariableModel:
    is_factory = callable(model_fn) and not isinstance(model_fn, keras.Layer | VariableModel)
    model = model_fn() if is_factory else model_fn
    if isinstance(model, FunctionalModel | VariableModel):
        return model
    hint = " Wrap it with `learning.models.from_keras_model`." * isinstance(model, keras.Layer)
    raise TypeError(
        "`model_fn` must be a FunctionalModel, or a function of no arguments that returns a "
        f"VariableModel; got {type(model).__name__}.{hint}"
    )
