"""One Keras metric as pure functions of the totals that it keeps."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

# Ratios whose totals are all zero only when nothing was counted. Precision's can be on any data.
_RATIOS = (
    keras.metrics.Mean,
    keras.metrics.AUC,
    keras.metrics.IoU,
    keras.metrics.R2Score,
    keras.metrics.PrecisionAtRecall,
    keras.metrics.RecallAtPrecision,
    keras.metrics.SensitivityAtSpecificity,
    keras.metrics.SpecificityAtSensitivity,
)
_FAR = 100  # Beyond what the trial batch of `why_not_summable` gives a maximum or a minimum.


class Update(NamedTuple):
    """The arguments of one call of `update_state`."""

    labels: Any
    predictions: Any
    sample_weight: Any = None

    def apply(self, metric: keras.metrics.Metric) -> None:
        weighting = {} if self.sample_weight is None else {"sample_weight": self.sample_weight}
        metric.update_state(self.labels, self.predictions, **weighting)


def is_custom(metric: keras.metrics.Metric) -> bool:
    """Whether the metric's class is the user's, which may do anything with its variables."""
    return not type(metric).__module__.startswith(("keras.", "tfbackend."))


def variables(metric: keras.metrics.Metric) -> list[tf.Variable]:
    """The variables that Keras tracks, and then any others among the metric's attributes."""
    found = [variable.value for variable in metric.variables]
    if is_custom(metric):
        found += _variables_in(metric, set())
    return list({id(variable): variable for variable in found}.values())


def initial(metric: keras.metrics.Metric) -> list[Any]:
    """The totals before any batch."""
    if not is_custom(metric):
        return metric.stateless_reset_state()
    with tf.init_scope(), _holding(metric, None):
        metric.reset_state()
        return [variable.numpy() for variable in variables(metric)]


def updated(metric: keras.metrics.Metric, totals: Any, updates: Sequence[Update]) -> list[Any]:
    """The totals after the updates."""
    with _holding(metric, totals):
        for update in updates:
            update.apply(metric)
        return [tf.convert_to_tensor(value) for value in variables(metric)]


def result(metric: keras.metrics.Metric, totals: Any) -> Any:
    """The metric's value. A mean of nothing is NaN, where Keras's 0 would look like a result."""
    with _holding(metric, totals):
        # A metric may return one of its variables, which has the right value only in here.
        value = tf.nest.map_structure(tf.convert_to_tensor, metric.result())
    if not _is_ratio(metric):
        return value
    is_empty = tf.reduce_all([tf.reduce_all(tf.equal(total, 0)) for total in totals])

    def blanked(figure: tf.Tensor) -> tf.Tensor:
        if not figure.dtype.is_floating:
            return figure
        return tf.where(is_empty, tf.constant(np.nan, figure.dtype), figure)

    return tf.nest.map_structure(blanked, value)


def why_not_summable(metric: keras.metrics.Metric, updates: Sequence[Update]) -> str | None:
    """Why a sum of clients' totals would not be the totals of all their batches, if so."""
    start = [np.asarray(total) for total in initial(metric)]
    if not start:
        return "it keeps no variables"
    if not all(variable.shape.is_fully_defined() for variable in variables(metric)):
        return "it has a variable whose shape can change"
    if any(total.dtype.kind not in "iuf" for total in start):
        return "it keeps a variable that is not a number"
    gains = []
    for level in (0, _FAR, -_FAR):
        before = [np.full(total.shape, level).astype(total.dtype) for total in start]
        after = updated(metric, before, updates)
        gains.append([(new - old).numpy() for new, old in zip(after, before, strict=True)])
    for first, *others in zip(*gains, strict=True):
        if not np.allclose(others, first, rtol=1e-2, atol=0.1, equal_nan=True):
            return "`update_state` does something other than add to its variables"
    # A tiny start guards a division, and does no harm many times over.
    if not all(np.allclose(total, 0, atol=1e-6) for total in start):
        return "it has a variable that does not start at zero"
    return None


@contextlib.contextmanager
def _holding(metric: keras.metrics.Metric, totals: Any) -> Iterator[None]:
    """Makes the metric's variables hold `totals` (if not None), and leaves them as they were."""
    own = variables(metric)
    if totals is not None and len(totals) != len(own):
        raise ValueError(f"The metric {metric.name!r} keeps {len(own)} totals; got {len(totals)}.")
    if not is_custom(metric):
        with keras.StatelessScope(list(zip(metric.variables, totals, strict=True))):
            yield
        return
    # Keras's scope misses plain variables, and writes inside a `tf.cond` or a `tf.function`.
    before = [variable.read_value() for variable in own]
    try:
        _assign(own, before if totals is None else totals)
        yield
    finally:
        _assign(own, before)


def _assign(targets: Sequence[tf.Variable], values: Any) -> None:
    for target, value in zip(targets, values, strict=True):
        target.assign(value)


def _variables_in(value: Any, seen: set[int]) -> Iterator[tf.Variable]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, keras.Variable):
        yield value.value
    elif isinstance(value, tf.Variable):
        yield value
    elif isinstance(value, keras.metrics.Metric):
        yield from _variables_in(vars(value), seen)
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _variables_in(member, seen)


def _is_ratio(metric: keras.metrics.Metric) -> bool:
    """Whether it is one of Keras's ratios, or keeps all its totals in them."""
    if isinstance(metric, _RATIOS):
        return True
    parts = [part for part in metric._metrics if _is_ratio(part)]
    return bool(parts) and sum(len(variables(part)) for part in parts) == len(variables(metric))
