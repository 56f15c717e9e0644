"""What a trained model needs in order to serve predictions without the user's Python."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import keras

from tfbackend.language.computation import Computation
from tfbackend.learning import keras_config
from tfbackend.learning.weight_tree import Node


@dataclasses.dataclass(frozen=True)
class ModelExport:
    """A model's prediction graph and, for a Keras model, its architecture.

    Attributes:
        predict: A TensorFlow computation `<weights, x> -> predictions`, in inference mode.
            `weights` has the type that the process's `get_model_weights` returns.
        keras_config: The result of `keras.Model.to_json`, with adapted vocabularies and the like
            added; or None where there is no such model.
        keras_weight_order: For each of the Keras model's `weights`, its position among the
            leaves of the process's model weights (the trainable ones, then the others).
        weight_tree: The layer and the name of each of those leaves, where they have names.
    """

    predict: Computation
    keras_config: str | None = None
    keras_weight_order: tuple[int, ...] = ()
    weight_tree: Node | None = None

    def to_keras(self, weight_leaves: Sequence[Any]) -> Any:
        """Rebuilds the Keras model, holding the given leaves of the process's model weights."""
        if self.keras_config is None:
            raise ValueError("This model did not come from a Keras model that has a config.")
        model = keras_config.rebuild(self.keras_config)
        model.set_weights([weight_leaves[position] for position in self.keras_weight_order])
        reread_normalization(model)
        return model

    def save_keras(self, weight_leaves: Sequence[Any], path: str) -> None:
        """Writes a `.keras` file, or raises and leaves none if it would not hold the model."""
        model = self.to_keras(weight_leaves)
        model.save(path)
        if any(map(keras_config.is_adapted, model._flatten_layers())):
            try:
                keras_config.check_same_adaptation(keras.models.load_model(path), model)
            except Exception:
                os.remove(path)
                raise


def reread_normalization(model: keras.Model) -> None:
    """A `Normalization` layer computes with copies of its weights, which assigning leaves stale."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
