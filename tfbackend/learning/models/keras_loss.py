"""A model's losses and their weights, combined as `keras.Model.fit` combines them."""

import functools
import inspect
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfbackend.learning.metrics.totals import Update
from tfbackend.learning.models import keras_outputs
from tfbackend.learning.models.batches import Batch
from tfbackend.learning.models.keras_outputs import Outputs, is_nested


class Loss(NamedTuple):
    """A batch's loss. The two differ for a Keras loss with no reduction, which `fit` sums."""

    reported: tf.Tensor
    minimised: tf.Tensor


class _Term(NamedTuple):
    loss: Any
    factor: float
    arguments: Update


class KerasLoss:
    """The arguments `loss` and `loss_weights` of `from_keras_model`."""

    def __init__(self, model: keras.Model, loss: Any, loss_weights: Any = None) -> None:
        given = [each for each in keras.tree.flatten(loss) if each is not None]
        for each in given or [loss]:
            if isinstance(each, type) or not callable(each):
                raise TypeError(
                    "A loss must be an instance of a Keras loss, such as "
                    f"`keras.losses.MeanSquaredError()`; got {each!r}."
                )
        self._model = model
        self._loss = loss
        is_vector = len(getattr(loss_weights, "shape", ())) == 1
        self._weights = list(loss_weights) if is_vector else loss_weights
        self._takes_structures: bool | None = None

    @property
    def is_per_output(self) -> bool:
        """Whether the losses, or their weights, were given output by output."""
        return is_nested(self._loss) or is_nested(self._weights)

    def __call__(self, batch: Batch, predictions: Any) -> Loss:
        reported, minimised = [], []
        for loss, factor, arguments in self.terms(batch, predictions):
            value = _value(loss, *arguments)
            value = value if factor == 1 else factor * value
            is_reduced = value.shape.rank == 0
            reported.append(value if is_reduced else tf.reduce_mean(value))
            minimised.append(value if is_reduced else tf.reduce_sum(value))
        total = added(reported[0], reported[1:])
        if all(left is right for left, right in zip(reported, minimised, strict=True)):
            return Loss(total, total)
        return Loss(total, added(minimised[0], minimised[1:]))

    def terms(self, batch: Batch, predictions: Any) -> list[_Term]:
        """Each loss with what it is given. Raises ValueError for anything that has no match."""
        if self._is_one_term(batch, predictions):
            whole = Update(batch.y, predictions, batch.sample_weight)
            return [_Term(self._loss, _factor(self._weights), whole)]
        outputs = Outputs(self._model, predictions)
        if len(outputs.values) == 1 and is_nested(self._weights) and not is_nested(self._loss):
            raise ValueError("`loss_weights` needs a list of losses, one for each output.")
        rows = zip(
            outputs.spread(self._loss, "losses"),
            outputs.spread(self._weights, "`loss_weights`"),
            self.by_output(batch, outputs),
            strict=True,
        )
        terms = []
        for position, (loss, weight, arguments) in enumerate(rows):
            if loss is None:
                continue
            if is_nested(loss) or arguments.labels is None:
                problem = "are several losses" if is_nested(loss) else "is a loss but no labels"
                raise ValueError(
                    f"For {outputs.describe(position)} there {problem}. Give each output one loss "
                    "and its labels, or None as its loss."
                )
            terms.append(_Term(loss, _factor(weight), arguments))
        return terms

    def by_output(self, batch: Batch, outputs: Outputs) -> list[Update]:
        """Each output's labels, predictions and sample weights."""
        labels = batch.y if is_nested(batch.y) else [batch.y]
        rows = zip(
            self._spread(labels, outputs, "labels"),
            outputs.values,
            self._spread(batch.sample_weight, outputs, "sample weights"),
            strict=True,
        )
        return [Update(*row) for row in rows]

    def _spread(self, given: Any, outputs: Outputs, what: str) -> list[Any]:
        """Also takes a part for just the outputs that have a loss, or under other names."""
        is_renamed = isinstance(given, Mapping) and not outputs.are_named_in(given)
        # `fit` then goes by position, which is in doubt unless the keys are written in order.
        if is_renamed and list(given) == sorted(given) and len(given) == len(outputs.values):
            given = list(given.values())
        losses = outputs.spread(self._loss, "losses")
        if isinstance(given, list | tuple) and len(given) == len(losses) - losses.count(None):
            parts = iter(given)
            if not any(map(is_nested, given)):
                return [None if loss is None else next(parts) for loss in losses]
        return outputs.spread(given, what)

    def _is_one_term(self, batch: Batch, predictions: Any) -> bool:
        if self.is_per_output or is_nested(batch.sample_weight):
            return False
        if not is_nested(batch.y) and not is_nested(predictions):
            return True
        if self._takes_structures is None:
            self._takes_structures = keras_outputs.takes_structures(
                self._loss, batch.y, predictions
            )
        return self._takes_structures


def added(loss: tf.Tensor, others: list[tf.Tensor]) -> tf.Tensor:
    """Adds further terms, such as what regularisers and `add_loss` calls came to."""
    for term in others:
        loss += tf.cast(term if term.shape.rank == 0 else tf.reduce_sum(term), loss.dtype)
    return loss


def _factor(weight: Any) -> float:
    if weight is None:
        return 1.0
    if not isinstance(weight, numbers.Real) and getattr(weight, "shape", None) != ():
        raise TypeError(f"Each of the `loss_weights` must be a number; got {weight!r}.")
    return float(weight)


def _value(loss: Any, labels: Any, predictions: Any, sample_weight: Any) -> tf.Tensor:
    if isinstance(loss, keras.losses.Loss):
        if sample_weight is None:
            return loss(labels, predictions)
        return loss(labels, predictions, sample_weight=sample_weight)
    if sample_weight is not None and "sample_weight" in inspect.signature(loss).parameters:
        loss, sample_weight = functools.partial(loss, sample_weight=sample_weight), None
    values = _call_function(loss, labels, predictions)
    mask = getattr(predictions, "_keras_mask", None)
    if sample_weight is None and mask is None:
        return values if values.shape.rank == 0 else tf.reduce_mean(values)
    values = tf.identity(values)
    values._keras_mask = mask
    return _Reduced("reduced", dtype=values.dtype.name)(values, values, sample_weight)


class _Reduced(keras.losses.Loss):
    """Keras's masking, weighting and mean, of values that are already computed."""

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return y_pred


def _call_function(loss: Any, labels: Any, predictions: Any) -> tf.Tensor:
    """`fit` gives a plain function floats, and a column where the other side has one."""
    if is_nested(labels) or is_nested(predictions):
        return loss(labels, predictions)
    if not tf.is_tensor(labels):
        labels = tf.convert_to_tensor(labels)
    if predictions.dtype in (tf.float16, tf.bfloat16):
        predictions = tf.cast(predictions, tf.float32)
    if _has_extra_axis(predictions, labels):
        predictions, labels = _aligned(predictions, labels)
    elif _has_extra_axis(labels, predictions):
        labels, predictions = _aligned(labels, predictions)
    if labels.dtype in (predictions.dtype, tf.string):
        return loss(labels, predictions)
    try:
        return loss(tf.cast(labels, predictions.dtype), predictions)
    except (TypeError, ValueError, tf.errors.InvalidArgumentError):
        return loss(labels, predictions)  # It was written for labels that are integers.


def _has_extra_axis(longer: tf.Tensor, shorter: tf.Tensor) -> bool:
    rank = shorter.shape.rank
    return rank is not None and longer.shape.rank == rank + 1 and longer.shape[-1] == 1


def _aligned(longer: tf.Tensor, shorter: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    if shorter.shape.rank == 1:
        return longer, tf.expand_dims(shorter, -1)
    return tf.squeeze(longer, -1), shorter
