"""Which ops XLA may compile, and checks for the errors that it would let pass.

XLA ignores `Assert`, clamps indices, divides by zero, and pads tensors of a dynamic size without
comparing the sizes. Each such op gets a check, and a shard that fails one is run again without
XLA, which raises the real error. An op that is not listed keeps the whole kernel off XLA:
convolutions because they are many times slower in its loops, others because they are untested.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfbackend.graphs import private
from tfbackend.graphs.lowering import xla_constants
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Value

_MAX_DIMENSIONS = 8


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BROADCASTING = _names(
    """Add AddN AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor ClipByValue Div DivNoNan EluGrad Equal
    FloorDiv FloorMod Greater GreaterEqual LeakyReluGrad Less LessEqual LogicalAnd LogicalOr
    Maximum Minimum Mod Mul MulNoNan NotEqual Pow RealDiv ReciprocalGrad Relu6Grad ReluGrad
    RightShift RsqrtGrad SelectV2 SeluGrad SigmoidGrad SoftmaxCrossEntropyWithLogits
    SoftplusGrad SqrtGrad SquaredDifference Sub TanhGrad TruncateDiv TruncateMod Xdivy Xlog1py
    Xlogy"""
)
# These are right for a tensor of dynamic size too, given the checks below.
_ANY_SHAPE = _BROADCASTING | _names(
    """Abs All Any ArgMax ArgMin BiasAdd BiasAddGrad Bitcast BroadcastArgs BroadcastGradientArgs
    BroadcastTo Cast Ceil ConcatV2 Cos Elu EnsureShape Erf Erfc Exp ExpandDims Expm1 Fill Floor
    GatherV2 InTopKV2 IsFinite IsInf IsNan L2Loss LeakyRelu Log Log1p LogSoftmax LogicalNot
    MatMul Max Mean Min Neg OneHot PreventGradient Prod Range Rank Reciprocal Relu Relu6 Reshape
    Rint Round Rsqrt Select Selu Shape ShapeN Sigmoid Sign Sin Size Slice Snapshot Softmax
    Softplus Softsign SparseSoftmaxCrossEntropyWithLogits Sqrt Square Squeeze StopGradient
    StridedSlice Sum Tanh TensorScatterAdd TensorScatterSub Tile Transpose UnsortedSegmentSum
    ZerosLike"""
)
_STATIC_SHAPE = _names(
    """BatchMatMulV2 ConcatOffset Cumsum DynamicStitch InvertPermutation Pack Pad PadV2 ReverseV2
    Split SplitV StridedSliceGrad Unpack"""
)
_UNSUPPORTED_DTYPES = (tf.string, tf.variant, tf.resource, tf.float16, tf.bfloat16)


def emit(call: Call) -> Sequence[Value]:
    """The op with its checks."""
    op, inputs = call.node.op, call.tensors()
    is_static = all(tensor.shape.is_fully_defined() for tensor in inputs)
    if op not in _ANY_SHAPE and op not in _STATIC_SHAPE:
        raise CannotLower(op)
    if op in _STATIC_SHAPE and not is_static:
        raise CannotLower(f"{op}, on a tensor of unknown shape")
    xla_constants.check(op, inputs)
    outputs = call.emit()
    for tensor in (*inputs, *outputs):
        if tensor.dtype in _UNSUPPORTED_DTYPES:
            raise CannotLower(f"{op}, on {tensor.dtype.name}")
    if op in _BROADCASTING and not is_static:
        _check_broadcast(call, inputs)
    if op in _CHECKS:
        _CHECKS[op](call, *inputs)
    if op in _SHAPES and not outputs[0].shape.is_fully_defined():
        expected = _SHAPES[op](call, *inputs)
        call.scope.check((tf.shape(outputs[0], expected.dtype) == expected) | (expected == -1))
    return outputs


def _check_broadcast(call: Call, tensors: Sequence[tf.Tensor], *more_shapes: tf.Tensor) -> None:
    """XLA stretches an axis only if its size is always 1, not if a dynamic size happens to be."""
    tensors = [tensor for tensor in tensors if tensor.shape.rank != 0]
    if len(tensors) + len(more_shapes) < 2:
        return
    ones = tf.ones([_MAX_DIMENSIONS], tf.int32)

    def aligned(shapes: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.stack([tf.concat([ones, shape], 0)[-_MAX_DIMENSIONS:] for shape in shapes])

    sizes = aligned([*map(tf.shape, tensors), *more_shapes])
    bounds = aligned([*map(_padded_shape, tensors), *more_shapes])
    call.scope.check((sizes == tf.reduce_max(sizes, 0)) | ((sizes == 1) & (bounds == 1)))


def _padded_shape(tensor: tf.Tensor) -> tf.Tensor:
    """The shape with each dynamic size at its bound."""
    remove = private.xla.remove_dynamic_dimension_size
    if tensor.shape.rank is not None:
        unknown = [axis for axis, size in enumerate(tensor.shape) if size is None]
        return tf.shape(functools.reduce(remove, unknown, tensor))
    axes = tf.minimum(tf.range(1, _MAX_DIMENSIONS // 2), tf.rank(tensor))
    return tf.shape(functools.reduce(remove, tf.unstack(axes), tf.expand_dims(tensor, 0)))[1:]


def _check_indices(call: Call, indices: tf.Tensor, size: tf.Tensor) -> None:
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
        call.scope.check(exponent >= 0)


def _gather(call: Call, rows: tf.Tensor, indices: tf.Tensor, axis: tf.Tensor) -> None:
    if call.attr("batch_dims"):
        call.scope.check(tf.shape(rows)[0] == tf.shape(indices)[0])
    _check_indices(call, indices, tf.shape(rows)[axis])


def _labels(call: Call, logits: tf.Tensor, labels: tf.Tensor) -> None:
    call.scope.check(tf.shape(logits)[0] == tf.shape(labels)[0])
    _check_indices(call, labels, tf.shape(logits)[1])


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
    _check_indices(call, indices, tf.shape(tensor)[:depth])
    expected = tf.concat([tf.shape(indices)[:-1], tf.shape(tensor)[depth:]], 0)
    call.scope.check(tf.shape(updates) == expected)


def _matmul(call: Call, a: tf.Tensor, b: tf.Tensor) -> None:
    inner_a, inner_b = int(not call.attr("transpose_a")), int(call.attr("transpose_b"))
    if not (a.shape.is_fully_defined() and b.shape.is_fully_defined()):
        call.scope.check(tf.shape(a)[inner_a] == tf.shape(b)[inner_b])


def _reshape(call: Call, tensor: tf.Tensor, shape: tf.Tensor) -> None:
    size, product = tf.size(tensor, shape.dtype), tf.reduce_prod(shape)
    call.scope.check((size == product) | ((product < 0) & (size % tf.maximum(-product, 1) == 0)))


def _broadcast_to(call: Call, tensor: tf.Tensor, shape: tf.Tensor) -> None:
    _check_broadcast(call, [tensor], tf.cast(shape, tf.int32))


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


def _strided_slice(call: Call, tensor: tf.Tensor, *bounds: tf.Tensor) -> None:
    shrinks = call.attr("shrink_axis_mask")
    if not tensor.shape.is_fully_defined():
        takes_whole_first_axis = (call.attr("begin_mask") & call.attr("end_mask")) & ~shrinks & 1
        strides = static_value(bounds[2])
        keeps_rows = takes_whole_first_axis and strides is not None and strides[0] == 1
        ends_in_static_axes = call.attr("ellipsis_mask") == 1 and (
            tensor.shape.rank is not None and tensor.shape.rank >= (bounds[0].shape[0] or 0)
        )
        adds_axes_only = call.attr("ellipsis_mask") == 1 and call.attr("new_axis_mask") == 2
        if not (keeps_rows or ends_in_static_axes or adds_axes_only) or not (
            tensor.shape.rank and tensor.shape[1:].is_fully_defined()
        ):
            raise CannotLower("StridedSlice, along a dimension of unknown size")
    if any(static_value(bound) is None for bound in bounds):
        raise CannotLower("StridedSlice, with bounds that are not constants")


def _tile(call: Call, tensor: tf.Tensor, multiples: tf.Tensor) -> None:
    is_static = [size is not None for size in tensor.shape] if tensor.shape.rank else False
    call.scope.check((tf.shape(tensor) == 1) | (multiples == 1) | is_static)


def _slice(call: Call, tensor: tf.Tensor, begin: tf.Tensor, size: tf.Tensor) -> None:
    end = begin + tf.maximum(size, 0)
    call.scope.check((begin >= 0) & (size >= -1) & (end <= tf.shape(tensor, end.dtype)))


def _range_shape(_: Call, start: tf.Tensor, limit: tf.Tensor, delta: tf.Tensor) -> tf.Tensor:
    span, step = tf.cast(limit - start, tf.float64), tf.cast(delta, tf.float64)
    return tf.cast(tf.math.ceil(span / step), tf.int32)


def _one_hot_shape(call: Call, indices: tf.Tensor, depth: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
    shape, axis = tf.shape(indices), call.attr("axis")
    return tf.concat([shape, [depth]] if axis == -1 else [shape[:axis], [depth], shape[axis:]], 0)


def _segments_shape(_: Call, data: tf.Tensor, ids: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.concat([[count], tf.shape(data, count.dtype)[tf.rank(ids) :]], 0)


_CHECKS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(_names("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod"), _divisor),
    **dict.fromkeys(_names("Max Min"), _ordered),
    **dict.fromkeys(_names("ArgMax ArgMin"), _position_of_extreme),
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
    "StridedSlice": _strided_slice,
    "Tile": _tile,
    "Slice": _slice,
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
    "Slice": lambda _, tensor, begin, size: size,
    "Tile": lambda _, tensor, multiples: tf.shape(tensor, multiples.dtype) * multiples,
    "UnsortedSegmentSum": _segments_shape,
}


def _assert(call: Call) -> Sequence[Value]:
    call.scope.check(*call.tensors(0, 1))
    return []


def _check_numerics(call: Call) -> Sequence[Value]:
    call.scope.check(tf.math.is_finite(*call.tensors()))
    return call.inputs


def _ones_like(call: Call) -> Sequence[Value]:
    """XLA's own gives ones in the padding too."""
    (tensor,) = call.tensors()
    return [tf.fill(tf.shape(tensor), tf.ones([], tensor.dtype))]


def _add_all(call: Call) -> Sequence[Value] | None:
    """Beside an `AddN`, shape inference takes the shapes to be equal, and folds the check away."""
    tensors = call.tensors()
    if all(tensor.shape.is_fully_defined() for tensor in tensors):
        return None
    for tensor in tensors[1:]:
        call.scope.check(tf.shape(tensor) == tf.shape(tensors[0]))
    return [functools.reduce(tf.add, tensors)]


def _index(call: Call) -> Sequence[Value] | None:
    """`tensor[i]` as a gather, whose index need not be a constant."""
    tensor, begin = call.tensors(0, 2)
    other_masks = (call.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis"))
    is_index = call.attr("shrink_axis_mask") == 1 and begin.shape == [1] and not any(other_masks)
    if not is_index or (static_value(begin) is not None and tensor.shape.is_fully_defined()):
        return None
    size = tf.shape(tensor, begin.dtype)[0]
    index = tf.reshape(tf.where(begin < 0, begin + size, begin), [])
    _check_indices(call, index, size)
    return [tf.gather(tensor, index)]


RULES: dict[str, Rule] = {
    "StridedSlice": _index,
    "OnesLike": _ones_like,
    "AddN": _add_all,
    "Assert": _assert,
    "CheckNumerics": _check_numerics,
    "CheckNumericsV2": _check_numerics,
}
