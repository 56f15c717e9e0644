"""A model's weights as a value."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfbackend.language import structure
from tfbackend.language.structure import Struct
from tfbackend.learning.model_export import reread_normalization


class ModelWeights(NamedTuple):
    """The weights that an optimizer changes, and the others (frozen ones, moving statistics)."""

    trainable: Any
    non_trainable: Any

    @classmethod
    def from_model(cls, model: Any) -> "ModelWeights":
        """Returns the variables of a Keras model or a `VariableModel`."""
        if isinstance(model, keras.Model):
            # Unlike `non_trainable_variables`, these leave out dropout's seeds.
            return cls(
                [weight.value for weight in model.trainable_weights],
                [weight.value for weight in model.non_trainable_weights],
            )
        if not hasattr(model, "trainable_variables"):
            raise TypeError(f"Expected a Keras model or a VariableModel; got {model!r}.")
        variables = cls(model.trainable_variables, model.non_trainable_variables)
        return tf.nest.map_structure(tf_variable, variables)

    @classmethod
    def from_tff_result(cls, struct: Struct) -> "ModelWeights":
        """Converts a `Struct` with the fields `trainable` and `non_trainable`."""
        return cls(list(struct.trainable), list(struct.non_trainable))

    def assign_weights_to(self, model: Any) -> None:
        """Writes these weights into a Keras model or a `VariableModel`; all of them or none."""
        assignments: list[tuple[Any, Any]] = []
        for kind, variables, values in zip(self._fields, self.from_model(model), self, strict=True):
            variables = tf.nest.flatten(variables)
            values = [leaf for part in tf.nest.flatten(values) for leaf in structure.flatten(part)]
            expected = [tuple(variable.shape) for variable in variables]
            actual = [tuple(np.shape(value)) for value in values]
            if expected != actual:
                raise ValueError(
                    f"The model's {kind} weights have the shapes {expected}, but these have "
                    f"{actual}. Build it as it was for training, with the same layers frozen."
                )
            assignments += zip(variables, values, strict=True)
        for variable, value in assignments:
            variable.assign(value)
        if isinstance(model, keras.Model):
            reread_normalization(model)

    def convert_variables_to_arrays(self) -> "ModelWeights":
        """Returns a copy that holds NumPy arrays."""
        if not tf.executing_eagerly():
            raise ValueError("Weights can be converted to arrays only outside a traced function.")
        return _arrays(self)


def snapshot(weights: ModelWeights) -> ModelWeights:
    """Variables' present values as read-only arrays, which take no memory of their own.

    TensorFlow gives a variable a new buffer before it writes to one that is shared.
    """
    if not tf.executing_eagerly():
        return weights.convert_variables_to_arrays()  # It says why that cannot be.
    return tf.nest.map_structure(lambda each: np.asarray(tf.convert_to_tensor(each)), weights)


def _arrays(weights: Any) -> Any:
    if isinstance(weights, Struct):  # To `tf.nest` it is a leaf.
        return Struct((name, _arrays(each)) for name, each in structure.iter_elements(weights))
    if tf.nest.is_nested(weights):
        return tf.nest.map_structure(_arrays, weights)
    return np.array(weights.numpy() if tf.is_tensor(weights) else weights)


def tf_variable(variable: Any) -> Any:
    """Unwraps a Keras variable, which a gradient tape cannot watch."""
    return variable.value if isinstance(variable, keras.Variable) else variable
