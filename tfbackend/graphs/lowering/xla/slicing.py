"""Slices under XLA, which would cut an axis of dynamic size as if it had its full length.

Such an axis may only be taken whole, or indexed by a gather.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Value
from tfbackend.graphs.lowering.xla import checks

_WHOLE = (slice(None, None, 1), slice(0, None, 1))


def _strided_slice(call: Call) -> Sequence[Value] | None:
    tensor, begin = call.tensors(0, 2)
    bounds = [static_value(value) for value in call.inputs[1:]]
    index = None if any(b is None for b in bounds) else list(_index(call, *bounds))
    if index is not None and (sizes := _known_sizes(tensor, index)) is not None:
        return [tf.constant(sizes, tensor.dtype)]
    if index is not None and tensor.shape.is_fully_defined():
        return None
    other_masks = (call.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis"))
    if call.attr("shrink_axis_mask") == 1 and begin.shape == [1] and not any(other_masks):
        return [_row(call, tensor, begin)]
    if index is None:
        raise CannotLower("StridedSlice, with bounds that are not constants")
    if tensor.shape.rank is None or any(
        size is None and part not in _WHOLE
        for size, part in zip(tensor.shape, _by_axis(index, tensor.shape.rank), strict=False)
    ):
        raise CannotLower("StridedSlice, along a dimension of unknown size")
    return None


def _index(call: Call, begin: Any, end: Any, strides: Any) -> Iterator[Any]:
    """The op's masks and bounds as the parts of a Python index."""
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        has = {
            name: call.attr(f"{name}_mask") >> position & 1
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        }
        if has["ellipsis"]:
            yield ...
        elif has["new_axis"]:
            yield None
        elif has["shrink_axis"]:
            yield int(start)
        else:
            yield slice(None if has["begin"] else start, None if has["end"] else stop, step)


def _by_axis(index: Sequence[Any], rank: int) -> Iterator[Any]:
    """What the index takes from each axis in turn."""
    parts = [part for part in index if part is not None]
    for part in parts:
        yield from [_WHOLE[0]] * (rank - len(parts) + 1) if part is ... else [part]


def _known_sizes(tensor: tf.Tensor, index: Sequence[Any]) -> Any:
    """The value of `tf.shape(x)[index]`, if it takes only sizes that never change."""
    if tensor.op.type != "Shape" or (shape := tensor.op.inputs[0].shape).rank is None:
        return None
    sizes = np.array([-1 if size is None else size for size in shape], int)[tuple(index)]
    return sizes if (sizes >= 0).all() else None


def _row(call: Call, tensor: tf.Tensor, begin: tf.Tensor) -> tf.Tensor:
    """`tensor[i]` as a gather, whose index need not be a constant."""
    size = tf.shape(tensor, begin.dtype)[0]
    index = tf.reshape(tf.where(begin < 0, begin + size, begin), [])
    checks.check_indices(call, index, size)
    return tf.gather(tensor, index)


def _slice(call: Call) -> Sequence[Value] | None:
    tensor, begin, size = call.tensors()
    starts = static_value(begin)
    if tensor.shape.is_fully_defined():
        return None
    if starts is None or tensor.shape.rank is None:
        raise CannotLower("Slice, along a dimension of unknown size")
    index = []
    lengths = call.emit()[0].shape  # The op itself is left unused.
    for axis, start in enumerate(starts):
        whole, length = tensor.shape[axis], lengths[axis]
        if whole is None and length is None and start == 0:
            call.scope.check(
                (size[axis] == -1) | (size[axis] == tf.shape(tensor, size.dtype)[axis])
            )
            index.append(slice(None))
        elif whole is not None and length is not None and 0 <= start <= whole - length:
            index.append(slice(start, start + length))
        else:
            raise CannotLower("Slice, along a dimension of unknown size")
    return [tensor[tuple(index)]]


def _concat_offsets(call: Call) -> Sequence[Value] | None:
    """Where the gradient of a concatenation is cut: constants, if the parts' lengths are."""
    axis, *shapes = call.tensors()
    known = static_value(axis)
    if known is None or any(shape.op.type != "Shape" for shape in shapes):
        return None
    parts = [shape.op.inputs[0].shape for shape in shapes]
    if any(part.rank is None or part[known] is None for part in parts):
        return None
    offsets = np.zeros([len(parts), parts[0].rank], int)
    offsets[1:, known] = np.cumsum([part[known] for part in parts[:-1]])
    return [tf.constant(offset, shapes[0].dtype) for offset in offsets]


RULES: dict[str, Rule] = {
    "ConcatOffset": _concat_offsets,
    "ShapeN": lambda call: [tf.shape(tensor, call.attr("out_type")) for tensor in call.tensors()],
    "Slice": _slice,
    "StridedSlice": _strided_slice,
}
