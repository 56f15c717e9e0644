"""Guards the inputs that XLA treats as part of the program, such as a shape or an axis.

They must not depend on data. XLA would compile again for each new value. Worse, it would remember
the value by keeping the array that held it, and the kernel refills its arrays in place.

Where one depends on a short batch's size, XLA compiles in a bound. That is right only for a size
that grows with the batch's: for an axis, a start or `7 - n` it gives a wrong result, or crashes.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs.fences.hazards import names
from tfbackend.graphs.lowering.scope import CannotLower


class Dependence(enum.IntEnum):
    """What an integer tensor follows from. Each allows more than those before it."""

    CONSTANTS = enum.auto()
    PRODUCTS_OF_SIZES = enum.auto()
    SIZES = enum.auto()
    DATA = enum.auto()


_FIRST, _SECOND, _LAST, _ALL = slice(1), slice(1, 2), slice(-1, None), slice(None)
_FIXED_INPUTS = {
    **dict.fromkeys(names("All Any ArgMax ArgMin Cumsum ExpandDims Max Mean Min"), _SECOND),
    **dict.fromkeys(names("Pad PadV2 Prod ReverseV2 Sum Transpose"), _SECOND),
    **dict.fromkeys(names("Slice SplitV StridedSlice"), slice(1, None)),
    **dict.fromkeys(names("Split InvertPermutation"), _FIRST),
    **dict.fromkeys(names("ConcatV2 GatherV2 InTopKV2"), _LAST),
    **dict.fromkeys(names("BroadcastArgs ConcatOffset"), _ALL),
    "Range": slice(0, None, 2),
    "StridedSliceGrad": slice(4),
}
_SIZE_INPUTS = {
    "BroadcastGradientArgs": _ALL,
    **dict.fromkeys(names("BroadcastTo OneHot Range Reshape Tile"), _SECOND),
    "Fill": _FIRST,
    "UnsortedSegmentSum": _LAST,
}
_KEEP_PRODUCTS = names(
    """Cast ConcatV2 DynamicStitch ExpandDims GatherV2 Identity Maximum Mul Pack Prod
    Reshape Slice Squeeze StridedSlice Unpack"""
)
_CONTROL_FLOW = names("Case If StatelessCase StatelessIf StatelessWhile While")


def check(op: str, inputs: Sequence[tf.Tensor]) -> None:
    """Raises `CannotLower` if XLA could not compile the op once for every batch."""
    fixed = slice(len(inputs) // 2) if op == "DynamicStitch" else _FIXED_INPUTS.get(op, slice(0))
    limits = (
        (fixed, Dependence.CONSTANTS),
        (_SIZE_INPUTS.get(op, slice(0)), Dependence.PRODUCTS_OF_SIZES),
    )
    for part, limit in limits:
        if (found := dependence(inputs[part])) > limit:
            source = "the data" if found is Dependence.DATA else "the size of a batch"
            raise CannotLower(f"{op}, with a size or an axis that depends on {source}")


def follow_from_shapes(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether XLA may be given the tensors as the shape of a result."""
    return dependence(tensors) <= Dependence.PRODUCTS_OF_SIZES


def dependence(tensors: Sequence[tf.Tensor]) -> Dependence:
    """The most that any of the tensors depends on."""
    found = Dependence.CONSTANTS
    # Each tensor comes with what it would amount to, if it turned out to be a dynamic size.
    seen, pending = set(), [(tensor, Dependence.PRODUCTS_OF_SIZES) for tensor in tensors]
    while pending:
        tensor, if_dynamic = pending.pop()
        op = tensor.op
        if (op, if_dynamic) in seen or op.type in ("Const", "Rank"):
            continue
        seen.add((op, if_dynamic))
        if op.type in ("Shape", "ShapeN", "Size"):
            if _may_change_shape(op.inputs[tensor.value_index]):
                found = max(found, if_dynamic)
            continue
        captured = [outer for outer, inner in op.graph.captures if inner is tensor]
        if not (op.inputs or captured) or op.type in _CONTROL_FLOW:
            return Dependence.DATA
        if op.type == "BroadcastGradientArgs":  # Its axes follow from the bounds alone.
            if_dynamic = Dependence.CONSTANTS
        elif op.inputs and op.type not in _KEEP_PRODUCTS and if_dynamic > Dependence.CONSTANTS:
            if_dynamic = Dependence.SIZES
        pending += [(source, if_dynamic) for source in op.inputs or captured]
    return found


def _may_change_shape(tensor: tf.Tensor) -> bool:
    """A rank that is unknown while tracing is still fixed once XLA compiles."""
    if tensor.shape.is_fully_defined() or tensor.op.type == "Shape":
        return False
    return not tensor.dtype.is_integer or dependence([tensor]) is not Dependence.CONSTANTS
