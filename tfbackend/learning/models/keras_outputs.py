"""Matches labels, losses, weights and metrics to a Keras model's outputs, by name or position."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfbackend import plurals
from tfbackend.learning import keras_names


def is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


class Outputs:
    """What a model returned for one batch, real or symbolic.

    Attributes:
        values: Each output, in Keras's order.
        names: The key of each output or else, unless the model is subclassed, its layer's name.
    """

    def __init__(self, model: keras.Model, predictions: Any) -> None:
        self._model = model
        self.structure = predictions
        self.values = keras.tree.flatten(predictions)
        self.names: list[Any] = [None] * len(self.values)
        layer_names = getattr(model, "output_names", None) or []
        if isinstance(model, keras.Sequential) and len(self.values) == 1:
            layer_names = [layer.name for layer in model.layers[-1:]]
        if isinstance(predictions, Mapping):
            paths = keras.tree.flatten_with_path(predictions)
            self.names = ["_".join(map(str, path)) for path, _ in paths]
        elif len(layer_names) == len(self.values):
            self.names = list(layer_names)

    def stable_name(self, position: int) -> str | None:
        """An output's name, as it is however many models were built before this one."""
        name = self.names[position]
        if name is None or isinstance(self.structure, Mapping):
            return name
        layers = ((op.name, type(op).__name__) for op in self._model.operations)
        return keras_names.renumbered(layers).get(name, name)

    def describe(self, position: int) -> str:
        return f"the output {self.names[position] or position!r}"

    def spread(self, given: Any, what: str) -> list[Any]:
        """The part of `given` for each output, or None. What is not nested goes to them all."""
        return self._spread(given, self.structure, what)

    def are_named_in(self, given: Mapping[Any, Any]) -> bool:
        keys = self.structure if isinstance(self.structure, Mapping) else self.names
        return any(key in given for key in keys)

    def _spread(self, given: Any, outputs: Any, what: str) -> list[Any]:
        count = len(keras.tree.flatten(outputs))
        is_whole = outputs is self.structure
        if not is_nested(given) or not (is_nested(outputs) or is_whole):
            return [given] * count
        children = _children(outputs)
        if isinstance(given, Mapping):
            if is_whole and not isinstance(outputs, Mapping):
                return self._by_layer_name(given, what)
            _check_keys(given, list(children), what)
            parts = [given.get(key) for key in children]
        elif len(given) == len(children):
            parts = list(given)
        elif len(given) == count:
            return list(given)
        else:
            raise ValueError(
                f"The model has {plurals.count(count, 'output')}, but the list of {what} has "
                f"{len(given)}. Give one for each output, or a mapping from outputs' names."
            )
        if not is_nested(outputs):
            return parts
        pairs = zip(parts, children.values(), strict=True)
        return [each for part, child in pairs for each in self._spread(part, child, what)]

    def _by_layer_name(self, given: Mapping[Any, Any], what: str) -> list[Any]:
        if None in self.names or len(set(self.names)) < len(self.names):
            raise ValueError(
                f"The {what} are named {list(given)}, but the model's outputs have no names of "
                "their own. Give a list in the outputs' order, or make the model return a dict."
            )
        _check_keys(given, self.names, what)
        return [given.get(name) for name in self.names]


def _children(outputs: Any) -> dict[Any, Any]:
    """In Keras's order, which sorts a plain dict and leaves an OrderedDict as it is."""
    if not isinstance(outputs, Mapping):
        return dict(enumerate(outputs if is_nested(outputs) else [outputs]))
    return {path[0]: outputs[path[0]] for path, _ in keras.tree.flatten_with_path(outputs)}


def _check_keys(given: Mapping[Any, Any], names: list[Any], what: str) -> None:
    unknown = [key for key in given if key not in names]
    if unknown:
        raise ValueError(
            f"The {what} {unknown} match none of the model's outputs, which are {names}. Use those "
            "names, or give a list in that order."
        )


def takes_structures(fn: Callable[[Any, Any], Any], labels: Any, predictions: Any) -> bool:
    """Whether a loss or a metric was written for all of a model's labels and outputs at once.

    One written for a single output fails on a container, or has it stacked into one tensor.
    """

    def call(labels: Any, predictions: Any) -> None:
        fn(labels, predictions)

    def spec(value: Any) -> tf.TensorSpec:
        return tf.TensorSpec(value.shape, value.dtype)

    try:
        specs = tf.nest.map_structure(spec, (labels, predictions))
        graph = tf.function(call).get_concrete_function(*specs).graph
    except Exception:  # A fault of another kind comes up again when it is given one output.
        return False
    # Shapes are packed too, from scalars, and `tf.stack` is asked for by name.
    return not any(
        op.type == "Pack" and op.inputs[0].shape.rank != 0 and "stack" not in op.name
        for op in graph.get_operations()
    )
