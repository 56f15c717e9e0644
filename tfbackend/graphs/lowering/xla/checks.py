"""Checks for the errors that XLA would let pass, and for inputs on which it answers differently.

XLA ignores `Assert`, clamps indices, divides by zero, and pads tensors of a dynamic size without
comparing the sizes. A shard that fails a check is run again without XLA, which gives the real
result or raises the real error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfbackend.graphs.fences.hazards import names
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Value
from tfbackend.graphs.lowering.xla import broadcasts

_MAX_INTEGER_EXPONENT = 63  # XLA reads only the low six bits.

_OF_ONE_SHAPE = names(
    """EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad
    SoftplusGrad SqrtGrad TanhGrad"""
)


def check_inputs(call: Call, inputs: Sequence[tf.Tensor]) -> None:
    """Clears the program's flag for inputs that the op would mishandle."""
    op = call.node.op
    if not all(tensor.shape.is_fully_defined() for tensor in inputs):
        if op in broadcasts.BROADCASTING:
            broadcasts.check(call.scope, inputs)
        elif op in _OF_ONE_SHAPE:
            call.scope.check(tf.shape(inputs[0]) == tf.shape(inputs[1]))
    if op in _CHECKS:
        _CHECKS[op](call, *inputs)


def check_outputs(call: Call, inputs: Sequence[tf.Tensor], outputs: Sequence[tf.Tensor]) -> None:
    """Clears the program's flag if the op's result has the wrong shape."""
    if call.node.op in _SHAPES and not outputs[0].shape.is_fully_defined():
        expected = _SHAPES[call.node.op](call, *inputs)
        call.scope.check((tf.shape(outputs[0], expected.dtype) == expected) | (expected == -1))


def check_indices(call: Call, indices: tf.Tensor, size: tf.Tensor) -> None:
    """Clears the program's flag unless each index is at least 0 and below `size`."""
    indices = tf.cast(indices, tf.int64)
    call.scope.check((indices >= 0) & (indices < tf.cast(size, tf.int64)))


def _divisor(call: Call, _: tf.Tensor, divisor: tf.Tensor) -> None:
    if divisor.dtype.is_integer:
        call.scope.check(divisor != 0)


def _ordered(call: Call, tensor: tf.Tensor, _: tf.Tensor) -> None:
    if tensor.dtype.is_floating:  # XLA ranks NaN differently.
        call.scope.check(~tf.math.is_nan(tensor))


def _position_of_extreme(call: Call, tensor: tf.Tensor, axis: tf.Tensor) -> None:
    _ordered(call, tensor, axis)
    call.scope.check(tf.shape(tensor)[axis] > 0)


def _bias(call: Call, tensor: tf.Tensor, bias: tf.Tensor) -> None:
    if not bias.shape.is_fully_defined():
        raise CannotLower("BiasAdd, with a bias of unknown size")


def _cast(call: Call, tensor: tf.Tensor) -> None:
    target = call.attr("DstT")
    if tensor.dtype.is_floating and target.is_integer:  # XLA saturates.
        call.scope.check((tensor > target.min - 1.0) & (tensor < target.max + 1.0))


def _exponent(call: Call, _: tf.Tensor, exponent: tf.Tensor) -> None:
    if exponent.dtype.is_integer:
        check_indices(call, exponent, tf.constant(_MAX_INTEGER_EXPONENT + 1))


def _shift(call: Call, tensor: tf.Tensor, bits: tf.Tensor) -> None:
    check_indices(call, bits, tf.constant(8 * tensor.dtype.size))  # TensorFlow clamps.


def _logits(call: Call, logits: tf.Tensor, labels: tf.Tensor) -> None:
    broadcasts.check(call.scope, [logits, labels])
    call.scope.check(tf.math.is_finite(logits))  # XLA takes `0 * -inf` for 0.


def _gather(call: Call, rows: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor) -> None:
    if call.attr("batch_dims"):
        call.scope.check(tf.shape(rows)[0] == tf.shape(indices)[0])
    check_indices(call, indices, tf.shape(rows)[axis])


def _labels(call: Call, logits: tf.Tensor, labels: tf.Tensor) -> None:
    call.scope.check(tf.shape(logits)[0] == tf.shape(labels)[0])
    check_indices(call, labels, tf.shape(logits)[1])


def _top_k(call: Call, predictions: tf.Tensor, labels: tf.Tensor, _: tf.Tensor) -> None:
    call.scope.check(tf.math.is_finite(predictions))
    _labels(call, predictions, labels)


def _select(call: Call, condition: tf.Tensor, if_true: tf.Tensor, if_false: tf.Tensor) -> None:
    call.scope.check(tf.shape(if_true) == tf.shape(if_false))
    call.scope.check(tf.shape(condition) == tf.shape(if_true)[: tf.rank(condition)])


def _bitcast(call: Call, tensor: tf.Tensor) -> None:
    if tensor.dtype.size != call.attr("type").size:
        raise CannotLower("Bitcast, to a dtype of another size")


def _segments(call: Call, data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> None:
    call.scope.check(tf.cast(ids, tf.int64) < tf.cast(count, tf.int64))  # Negative ids are dropped.
    call.scope.check(tf.shape(data)[: tf.rank(ids)] == tf.shape(ids))


def _scatter(call: Call, tensor: tf.Tensor, indices: tf.Tensor, updates: tf.Tensor) -> None:
    depth = indices.shape[-1] if (indices.shape.rank or 0) > 1 else None
    if depth is None or not tensor.shape.is_fully_defined():
        raise CannotLower(f"{call.node.op}, on a tensor of unknown shape")
    check_indices(call, indices, tf.shape(tensor)[:depth])
    expected = tf.concat([tf.shape(indices)[:-1], tf.shape(tensor)[depth:]], 0)
    call.scope.check(tf.shape(updates) == expected)


def _matmul(call: Call, a: tf.Tensor, b: tf.Tensor) -> None:
    inner_a, inner_b = int(not call.attr("transpose_a")), int(call.attr("transpose_b"))
    if not (a.shape.is_fully_defined() and b.shape.is_fully_defined()):
        call.scope.check(tf.shape(a)[inner_a] == tf.shape(b)[inner_b])


def _reshape(call: Call, tensor: tf.Tensor, shape: tf.Tensor) -> None:
    size, product = tf.size(tensor, shape.dtype), tf.reduce_prod(shape)
    is_whole = (size == product) & tf.reduce_all(shape >= 0)
    call.scope.check(is_whole | ((product < 0) & (size % tf.maximum(-product, 1) == 0)))


def _broadcast_to(call: Call, tensor: tf.Tensor, shape: tf.Tensor) -> None:
    broadcasts.check(call.scope, [tensor], tf.cast(shape, tf.int32))


def _ensure_shape(call: Call, tensor: tf.Tensor) -> None:
    for axis, dimension in enumerate(call.attr("shape").dim):
        if dimension.size >= 0:
            call.scope.check(tf.shape(tensor)[axis] == dimension.size)


def _squeeze(call: Call, tensor: tf.Tensor) -> None:
    axes = list(call.attr("squeeze_dims").i)
    if not axes and not tensor.shape.is_fully_defined():
        raise CannotLower("Squeeze, of whichever dimensions happen to be 1")
    for axis in axes:
        call.scope.check(tf.shape(tensor)[axis] == 1)


def _concat(call: Call, *inputs: tf.Tensor) -> None:
    *parts, axis = inputs
    if all(part.shape.is_fully_defined() for part in parts):
        return
    known = static_value(axis)
    if known is None or any(not part.shape.rank or part.shape[known] is None for part in parts):
        raise CannotLower("ConcatV2, along a dimension of unknown size")
    shapes = tf.stack([tf.shape(part) for part in parts])
    is_joined = tf.range(parts[0].shape.rank) == int(known) % parts[0].shape.rank
    call.scope.check((shapes == shapes[0]) | is_joined)


def _tile(call: Call, tensor: tf.Tensor, multiples: tf.Tensor) -> None:
    is_static = [size is not None for size in tensor.shape] if tensor.shape.rank else False
    call.scope.check((tf.shape(tensor) == 1) | (multiples == 1) | is_static)


def _range(call: Call, start: tf.Tensor, limit: tf.Tensor, delta: tf.Tensor) -> None:
    call.scope.check(((delta > 0) & (limit >= start)) | ((delta < 0) & (limit <= start)))


def _range_shape(_: Call, start: tf.Tensor, limit: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    span, step = tf.cast(limit - start, tf.float64), tf.cast(delta, tf.float64)
    return tf.cast(tf.math.ceil(span / step), tf.int32)


def _one_hot_shape(call: Call, indices: tf.Tensor, depth: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
    shape, axis = tf.shape(indices), call.attr("axis")
    return tf.concat([shape, [depth]] if axis == -1 else [shape[:axis], [depth], shape[axis:]], 0)


def _segments_shape(_: Call, data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.concat([[count], tf.shape(data, count.dtype)[tf.rank(ids) :]], 0)


_CHECKS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(names("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod"), _divisor),
    **dict.fromkeys(names("Max Min"), _ordered),
    **dict.fromkeys(names("ArgMax ArgMin"), _position_of_extreme),
    "BiasAdd": _bias,
    "Cast": _cast,
    "Pow": _exponent,
    "GatherV2": _gather,
    "SparseSoftmaxCrossEntropyWithLogits": _labels,
    "UnsortedSegmentSum": _segments,
    "TensorScatterAdd": _scatter,
    "TensorScatterSub": _scatter,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "BroadcastTo": _broadcast_to,
    "EnsureShape": _ensure_shape,
    "Squeeze": _squeeze,
    "ConcatV2": _concat,
    "Tile": _tile,
    "Range": _range,
    "RightShift": _shift,
    "SoftmaxCrossEntropyWithLogits": _logits,
    "InTopKV2": _top_k,
    "Select": _select,
    "Bitcast": _bitcast,
}
# Given a dynamic size as a number, XLA may use its upper bound instead. These say what the
# output's shape should be, with -1 for any size.
_SHAPES: dict[str, Callable[..., tf.Tensor]] = {
    "BroadcastTo": lambda _, tensor, shape: shape,
    "Fill": lambda _, shape, value: shape,
    "OneHot": _one_hot_shape,
    "Range": _range_shape,
    "Reshape": lambda _, tensor, shape: shape,
    "Tile": lambda _, tensor, multiples: tf.shape(tensor, multiples.dtype) * multiples,
    "UnsortedSegmentSum": _segments_shape,
}


def _assert(call: Call) -> Sequence[Value]:
    call.scope.check(*call.tensors(0, 1))
    return []


def _check_numerics(call: Call) -> Sequence[Value]:
    call.scope.check(tf.math.is_finite(*call.tensors()))
    return call.inputs


RULES: dict[str, Rule] = {
    "Assert": _assert,
    "CheckNumerics": _check_numerics,
    "CheckNumericsV2": _check_numerics,
}
