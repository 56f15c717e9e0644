"""Keeps data out of the inputs that XLA treats as part of the program, such as a shape or an axis.

XLA would compile again for each new value. Worse, it would remember the value by keeping the array
that held it, and the kernel refills its arrays in place.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs.lowering.scope import CannotLower

_ALL, _SECOND, _AFTER_FIRST = slice(None), slice(1, 2), slice(1, None)
_CONSTANT_INPUTS = {
    **dict.fromkeys(("BroadcastArgs", "BroadcastGradientArgs", "ConcatOffset", "Range"), _ALL),
    **dict.fromkeys(("All", "Any", "ArgMax", "ArgMin", "Max", "Mean", "Min", "Prod"), _SECOND),
    **dict.fromkeys(("BroadcastTo", "Cumsum", "ExpandDims", "OneHot", "Pad", "PadV2"), _SECOND),
    **dict.fromkeys(("Reshape", "ReverseV2", "Sum", "Tile", "Transpose"), _SECOND),
    **dict.fromkeys(("Slice", "SplitV", "StridedSlice"), _AFTER_FIRST),
    **dict.fromkeys(("Fill", "Split", "InvertPermutation"), slice(1)),
    **dict.fromkeys(("ConcatV2", "GatherV2", "InTopKV2", "UnsortedSegmentSum"), slice(-1, None)),
    "StridedSliceGrad": slice(4),
}
_READ_ONLY_SHAPES = frozenset({"Const", "Rank", "Shape", "ShapeN", "Size"})
_CONTROL_FLOW = frozenset({"While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase"})


def check(op: str, inputs: Sequence[tf.Tensor]) -> None:
    """Raises `CannotLower` if an input that must be a constant depends on data."""
    part = slice(len(inputs) // 2) if op == "DynamicStitch" else _CONSTANT_INPUTS.get(op, slice(0))
    if not follow_from_shapes(inputs[part]):
        raise CannotLower(f"{op}, with a size or an axis that depends on the data")


def follow_from_shapes(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether the tensors are computed from constants and from other tensors' shapes alone."""
    seen, pending = set(), list(tensors)
    while pending:
        tensor = pending.pop()
        op = tensor.op
        if op in seen or op.type in _READ_ONLY_SHAPES:
            continue
        seen.add(op)
        sources = list(op.inputs) or [
            outer for outer, inner in op.graph.captures if inner is tensor
        ]
        if not sources or op.type in _CONTROL_FLOW:
            return False
        pending += sources
    return True
