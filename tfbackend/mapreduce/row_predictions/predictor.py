"""Predicts for rows, in their order: the graph that does it, and a way to call that."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import boundary, flat_tracing, purify, specs
from tfbackend.graphs.columns import Column, Layout, Sequences
from tfbackend.language import blocks, leaves, types
from tfbackend.mapreduce.row_predictions import features
from tfbackend.mapreduce.row_predictions.features import Features, checked_size, tensor_types
from tfbackend.mapreduce.row_predictions.filters import Filters
from tfbackend.mapreduce.row_predictions.mixing import MixingCheck
from tfbackend.mapreduce.row_predictions.obstacles import Obstacle, refusal
from tfbackend.runtime.server_function import ServerFunction

if TYPE_CHECKING:
    from tfbackend.mapreduce.package import Package

_BATCH_SIZE = 128
_NOT_BY_ROW = "The model's output has no entry for each example of a batch."
_DROPS_ROWS = Obstacle(
    "adds or removes examples inside a batch, as `tf.boolean_mask` does",
    "Leave rows out with `Dataset.filter`, before they are batched.",
)
_COMPOSITES = ({"flat_values", "nested_row_splits"}, {"indices", "values", "dense_shape"})
_no_autograph = tf.autograph.experimental.do_not_convert


class RowPredictor:
    """A package's preprocessing and model, as a function of rows. Threads may share it.

    It keeps the dataset computation's maps, and none of its shuffles, repeats, filters and takes.
    Raises `InputError`, with the cause, where an example is not made of one row alone.

    Attributes:
        takes_batches: Whether the program's elements are batches of rows.
        fields: The positions, among the leaves of such an element, of those that the model needs.
        row_types: The type that each of those has in one row.
        prediction_type: The type of one row's prediction.
        element_type: The type of what `graph` gives: that, or a batch of such predictions.
        weight_types: Those of the leaves of the model's weights.
        filters: Training's, which may explain why the model fails on a row.
    """

    def __init__(self, package: Package) -> None:
        graphs = package.contents.graphs
        _check_graphs(package)
        self._model, self._features = graphs["predict"], Features(graphs["preprocess"])
        self.takes_batches = self._features.takes_batches
        self.fields, self.row_types = self._features.fields, self._features.row_types
        parameter: Any = self._model.type_signature.parameter
        self.weight_types, self._x_type = leaves.leaf_types(parameter[0]), parameter[1]
        output = self._model.type_signature.result
        if _has_composite(output) or any(leaf.shape == () for leaf in tensor_types(output)):
            raise errors.InputError(
                f"Cannot give each row its prediction: the model's output, {types.brief(output)}, "
                "is not made of plain tensors with an entry for each example."
            )
        self.prediction_type = leaves.map_types(features.row_type, output)
        # Batches join into one array, unless their rows differ in shape.
        self._is_batched = all(map(_is_even, tensor_types(self.prediction_type)))
        self.element_type = (
            leaves.map_types(_any_rows, output) if self._is_batched else self.prediction_type
        )
        self._config = package.grappler_config
        self.filters = Filters(self._features, self._config)
        self._mixing = None
        if self._features.could_mix and not _has_composite(self._x_type):
            self._mixing = MixingCheck(self._features, tensor_types(self._x_type), self._config)
            self._mixing.on_made_up_rows()

    def __call__(self, weights: Sequence[np.ndarray], columns: Sequence[Column]) -> list[Column]:
        """From a column for each of `fields` to one for each leaf of `prediction_type`."""
        if self._mixing is not None:
            self._mixing.on(columns)
        rows = Sequences(np.array([0, len(columns[0])], np.int64), tuple(columns))
        try:
            (predictions,) = self._function([*weights, rows])
        except errors.RunError as error:
            if features.LOST_ROW in str(error):
                raise refusal(_DROPS_ROWS) from None
            if _NOT_BY_ROW in str(error):
                raise errors.InputError(f"Cannot predict by row. {_NOT_BY_ROW}") from None
            raise
        return [Column(c.values) if self._is_batched else c for c in predictions.columns]

    @functools.cached_property
    def graph(self) -> blocks.CompiledComputation:
        """From the leaves of the weights and a sequence of rows, to one of `element_type`."""
        rows = types.SequenceType(types.StructType(self.row_types))
        result = types.SequenceType(types.StructType(tensor_types(self.element_type)))

        def predict_rows(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
            *weights, variant = inputs
            dataset = self._predictions(weights, boundary.components(variant, rows.element))
            if not self._is_batched:
                dataset = _map(dataset, lambda *batch: tuple(leaf[0] for leaf in batch))
            return [tf.data.experimental.to_variant(dataset)]

        arguments = [*self.weight_types, rows]
        return flat_tracing.trace_leaves(predict_rows, arguments, [result], self._features.graph)

    @functools.cached_property
    def _function(self) -> ServerFunction:
        return ServerFunction(self.graph, self._config)

    def _predictions(self, weights: list[tf.Tensor], rows: tf.data.Dataset) -> tf.data.Dataset:
        """A row is preprocessed among copies of itself, so no other row has a say in its result."""
        batch_of, x_types = self._features.emit(), tensor_types(self._x_type)

        def predict(x: Sequence[tf.Tensor], size: Any, kept: Any) -> tuple[tf.Tensor, ...]:
            outputs = purify.inline(self._model, [*weights, *map(_shaped, x, x_types)])
            outputs = list(map(_shaped, outputs, tensor_types(self._model.type_signature.result)))
            return tuple(checked_size(each, size, _NOT_BY_ROW)[:kept] for each in outputs)

        if _has_composite(self._x_type):  # Its leaves have no row for each example.
            return _map(rows, lambda *row: predict(*batch_of([row]), kept=1))

        def example(*row: tf.Tensor) -> tuple[tf.Tensor, ...]:
            x, size = batch_of([row])
            first = (checked_size(leaf, size)[0] for leaf in x)
            return tuple(map(_shaped, first, map(features.row_type, x_types)))

        fixed_size = x_types[0].shape[0] if x_types[0].shape else None

        def predict_batch(*x: tf.Tensor) -> tuple[tf.Tensor, ...]:
            count = tf.shape(x[0])[0]
            if fixed_size is None:
                return predict(x, count, count)
            filled = [tf.gather(leaf, tf.range(fixed_size) % count) for leaf in x]
            return predict(filled, fixed_size, count)

        size = (fixed_size or _BATCH_SIZE) if self._is_batched else 1
        if self._features.is_straight and all(map(_is_even, self.row_types)):
            # Many times as fast as a loop over rows. It raises for an op that it has no rule for.
            with contextlib.suppress(ValueError, TypeError, NotImplementedError):
                batches = _map(rows.batch(size), lambda *batch: _vectorised(example, batch))
                return _map(batches, predict_batch)
        examples = _map(rows, example)
        # Padding to a neighbour's length could change a prediction.
        is_even = all(spec.shape.is_fully_defined() for spec in examples.element_spec)
        return _map(examples.batch(size if is_even else 1), predict_batch)


def _map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    return dataset.map(_no_autograph(function))


def _vectorised(function: Callable[..., Any], batch: Sequence[tf.Tensor]) -> Any:
    return tf.vectorized_map(lambda row: function(*row), batch, fallback_to_while_loop=False)


def _any_rows(batch: types.TensorType) -> types.TensorType:
    return types.TensorType(batch.dtype, [None, *(batch.shape or ())[1:]])


def _is_even(tensor: types.TensorType) -> bool:
    return Layout.of(tensor) is Layout.STACKED


def _shaped(tensor: tf.Tensor, tensor_type: types.TensorType) -> tf.Tensor:
    """An emitted or imported op may show less of its shape than the type does."""
    return tf.ensure_shape(tensor, specs.leaf_spec(tensor_type).shape)


def _has_composite(value_type: types.Type) -> bool:
    """Whether it holds a ragged or a sparse tensor, which a package stores as a struct."""
    if not isinstance(value_type, types.StructType):
        return False
    names = {name for name, _ in value_type.items()}
    return names in _COMPOSITES or any(map(_has_composite, value_type.children()))


def _check_graphs(package: Package) -> None:
    graphs = package.contents.graphs
    if "predict" not in graphs and "preprocess" in graphs:
        raise errors.InputError(
            "This program's model cannot predict from the server's weights. Either it is a "
            "ReconstructionModel, which needs each client's local variables, or its predictions "
            "could not be traced, which a warning explained when it was packaged. Measure it with "
            "`tfbackend evaluate`. `run.package.get_model_weights(run.state())` gives its weights."
        )
    if "predict" not in graphs or package.get_model_weights is None:
        raise errors.InputError(
            "This program has no model to predict with. Train with one of the builders in "
            "`tff.learning.algorithms`, or with `compose_learning_process`."
        )
    if "preprocess" not in graphs:
        raise errors.InputError(
            "This package does not say how rows reach its model: release 0.1.0 made it, or its "
            "LearningProcess was written by hand. To make a run that has the same model and does "
            "say, repeat the training command with `--initial_state RUN --rounds 0 --out NEW`. Its "
            "program must come from a builder, with any preprocessing added by "
            "`tff.simulation.compose_dataset_computation_with_learning_process`."
        )
