"""Ops whose XLA versions differ from TensorFlow's at NaN, infinity or zero, from simpler ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfbackend.graphs import private
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Value
from tfbackend.graphs.lowering.xla import constants

# Klambauer, Unterthiner, Mayr and Hochreiter, "Self-normalizing neural networks", 2017.
_SELU_SCALE = 1.0507009873554805
_SELU_SCALED_ALPHA = 1.7580993408473768


def _zero_where(condition: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    return tf.where(condition, tf.zeros([], tensor.dtype), tensor)


def _relu6(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x > 6, tf.constant(6, x.dtype), _zero_where(x <= 0, x))


def _masked(gradient: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """A product, so that a NaN in the gradient stays."""
    return gradient * tf.cast(mask, gradient.dtype)


_ELEMENTWISE: dict[str, Callable[..., tf.Tensor]] = {
    "Relu": lambda x: _zero_where(x <= 0, x),
    "Relu6": _relu6,
    "Sign": lambda x: _zero_where(x == 0, tf.sign(x)),
    "Elu": lambda x: tf.where(x < 0, tf.exp(x) - 1, x),
    "Selu": lambda x: tf.where(x < 0, _SELU_SCALED_ALPHA * (tf.exp(x) - 1), _SELU_SCALE * x),
    "ReluGrad": lambda dy, x: _masked(dy, x > 0),
    "Relu6Grad": lambda dy, x: _masked(dy, (x > 0) & (x < 6)),
    "EluGrad": lambda dy, y: tf.where(y < 0, (y + 1) * dy, dy),
    "SeluGrad": lambda dy, y: tf.where(y >= 0, dy * _SELU_SCALE, dy * (y + _SELU_SCALED_ALPHA)),
    "SigmoidGrad": lambda y, dy: dy * (y * (1 - y)),
    # These give 0 for no gradient, whatever the forward value was.
    "ReciprocalGrad": lambda y, dy: _zero_where(dy == 0, -dy * (y * y)),
    "RsqrtGrad": lambda y, dy: _zero_where(dy == 0, -0.5 * (dy * y) * (y * y)),
    "SqrtGrad": lambda y, dy: _zero_where(dy == 0, 0.5 / y * dy),
    # XLA's own gives ones in the padding too.
    "OnesLike": lambda x: tf.fill(tf.shape(x), tf.ones([], x.dtype)),
}


def _keeping_nan(call: Call) -> Sequence[Value] | None:
    x, y = call.tensors()
    if not x.dtype.is_floating:
        return None
    return [tf.where(tf.math.is_nan(x), x, tf.where(tf.math.is_nan(y), y, call.emit()[0]))]


def _mean(call: Call) -> Sequence[Value]:
    """XLA multiplies by a reciprocal, so that its mean of 41 ones is below 1."""
    tensor, axes = call.tensors()
    constants.check("Mean", [tensor, axes])
    total = tf.raw_ops.Sum(input=tensor, axis=axes, keep_dims=call.attr("keep_dims"))
    count = tf.size(tensor) // tf.maximum(tf.size(total), 1)
    return [total / tf.cast(count, total.dtype)]


def _add_all(call: Call) -> Sequence[Value]:
    """Beside an `AddN`, shape inference takes the shapes to be equal, and folds the check away."""
    first, *others = call.tensors()
    for tensor in others:
        if not (first.shape.is_fully_defined() and first.shape == tensor.shape):
            call.scope.check(tf.shape(tensor) == tf.shape(first))
    return [functools.reduce(tf.add, others, first)]


def _axis_from_the_start(call: Call) -> Sequence[Value] | None:
    """Gradients compute `axis % rank`, which other rules need to know."""
    axis, rank = map(static_value, call.inputs)
    if axis is None or rank is None or rank.shape or not call.attr("T").is_integer or rank <= 0:
        return None
    return [tf.constant(axis % rank, call.attr("T"))]


def _range(call: Call) -> Sequence[Value] | None:
    """Floats are stepped by TensorFlow's own kernel, whose rounding decides how many there are."""
    if not call.attr("Tidx").is_floating:
        return None
    start, limit, delta = bounds = [static_value(value) for value in call.inputs]
    if any(bound is None for bound in bounds) or delta * (limit - start) <= 0:
        raise CannotLower("Range, on floats that are not constants")
    with tf.init_scope(), private.context.eager_mode():
        values = tf.range(*(tf.constant(bound, call.attr("Tidx")) for bound in bounds)).numpy()
    return [tf.constant(values)]


def _rule(formula: Callable[..., tf.Tensor]) -> Rule:
    return lambda call: [formula(*call.tensors())]


RULES: dict[str, Rule] = {
    **{op: _rule(formula) for op, formula in _ELEMENTWISE.items()},
    "AddN": _add_all,
    "FloorMod": _axis_from_the_start,
    "Maximum": _keeping_nan,
    "Minimum": _keeping_nan,
    "Mean": _mean,
    "Range": _range,
}
