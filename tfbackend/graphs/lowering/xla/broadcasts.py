"""XLA stretches an axis only if its size is always 1, and never compares two dynamic sizes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs import private
from tfbackend.graphs.fences import hazards
from tfbackend.graphs.fences.hazards import names
from tfbackend.graphs.lowering.scope import Scope

_MAX_DIMENSIONS = 8

BROADCASTING = names(
    """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan Equal FloorDiv FloorMod Greater
    GreaterEqual Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan NotEqual Pow
    RealDiv RightShift SelectV2 SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"""
)
_KEEP_SHAPE = hazards.MONOTONIC | names(
    """Abs BiasAdd Cast Identity IsFinite IsNan LeakyRelu LogSoftmax LogicalNot Reciprocal Round
    Softmax Square StopGradient ZerosLike"""
)
_TOKENS: weakref.WeakKeyDictionary[tf.Operation, dict[tuple[int, int], object]] = (
    weakref.WeakKeyDictionary()
)


def check(scope: Scope, tensors: Sequence[tf.Tensor], *more_shapes: tf.Tensor) -> None:
    """Clears the program's flag unless XLA broadcasts the tensors as TensorFlow would."""
    tensors = [tensor for tensor in tensors if tensor.shape.rank != 0]
    if len(tensors) + len(more_shapes) < 2 or (not more_shapes and _sizes_agree(tensors)):
        return
    ones = tf.ones([_MAX_DIMENSIONS], tf.int32)

    def aligned(shapes: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.stack([tf.concat([ones, shape], 0)[-_MAX_DIMENSIONS:] for shape in shapes])

    sizes = aligned([*map(tf.shape, tensors), *more_shapes])
    bounds = aligned([*map(_padded_shape, tensors), *more_shapes])
    scope.check((sizes == tf.reduce_max(sizes, 0)) | ((sizes == 1) & (bounds == 1)))


def _padded_shape(tensor: tf.Tensor) -> tf.Tensor:
    """The shape with each dynamic size at its bound."""
    remove = private.xla.remove_dynamic_dimension_size
    if tensor.shape.rank is not None:
        unknown = [axis for axis, size in enumerate(tensor.shape) if size is None]
        return tf.shape(functools.reduce(remove, unknown, tensor))
    axes = tf.minimum(tf.range(1, _MAX_DIMENSIONS // 2), tf.rank(tensor))
    return tf.shape(functools.reduce(remove, tf.unstack(axes), tf.expand_dims(tensor, 0)))[1:]


def _sizes_agree(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether no check is needed. Checks take far longer to trace than the ops that they guard."""
    if any(tensor.shape.rank is None for tensor in tensors):
        return False
    rank = max(tensor.shape.rank for tensor in tensors)
    return all(len(_sizes(tensors, axis)) <= 1 for axis in range(-rank, 0))


def _sizes(tensors: Sequence[tf.Tensor], axis: int) -> set[object]:
    return {_size(tensor, axis) for tensor in tensors if tensor.shape.rank >= -axis} - {1}


def _size(tensor: tf.Tensor, axis: int) -> object:
    """The size of an axis, counted from the end, or else a token for where it comes from."""
    if tensor.shape[axis] is not None:
        return tensor.shape[axis]
    op = tensor.op
    tokens = _TOKENS.setdefault(op, {})
    if (tensor.value_index, axis) not in tokens:
        keeps_rows = op.type == "MatMul" and axis == -2 and not op.get_attr("transpose_a")
        count = 1 if keeps_rows or op.type in _KEEP_SHAPE else 3 * (op.type in BROADCASTING)
        sources = op.inputs[:count]
        is_ranked = all(source.shape.rank is not None for source in sources)
        sizes = _sizes(sources, axis) if is_ranked else set()
        tokens[tensor.value_index, axis] = sizes.pop() if len(sizes) == 1 else object()
    return tokens[tensor.value_index, axis]
