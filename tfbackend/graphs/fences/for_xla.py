"""Fences against the algebra of XLA and LLVM, to which an `Identity` is nothing.

They regroup sums and products, cancel `sqrt(x * x)`, take `NaN * cast(False)` for 0 and
`abs(NaN) >= 0` for true, divide by multiplying, and fuse `a * b - c` so that `x * x - x * x` is not
0. Each fence here is a select that changes nothing, which they cannot prove. It is fused with its
neighbours and costs little.
"""

from __future__ import annotations

import math
from typing import Any

import tensorflow as tf

from tfbackend.graphs import private, purify
from tfbackend.graphs.fences import hazards
from tfbackend.graphs.fences.hazards import names

_DIVISIONS = hazards.QUOTIENTS | {"DivNoNan"}
_REWRITTEN = (
    hazards.ARITHMETIC
    | _DIVISIONS
    | names("Cast Log Log1p Pow Reciprocal Rsqrt Sqrt Square SquaredDifference Xlog1py Xlogy")
    | names("BiasAddGrad Cumsum Sum TensorScatterAdd TensorScatterSub UnsortedSegmentSum")
    | names("Greater GreaterEqual Less LessEqual")
)
_OPAQUE = names("Const MatMul StatelessWhile While")


def add_fences(graph_def: Any) -> None:
    """Fences, in place, the arithmetic in a graph's functions, all of which XLA will compile."""
    for function in graph_def.library.function:
        _Editor(function.node_def).fence_all()


class _Editor:
    """Adds fences to the nodes of one function."""

    def __init__(self, nodes: Any) -> None:
        self._nodes = nodes
        self._by_name = {node.name: node for node in nodes}
        self._hidden: dict[str, str] = {}
        self._repeating: set[str] = set()  # The nodes that XLA may reduce to a broadcast.

    def fence_all(self) -> None:
        for node in self._by_name.values():  # As traced, so each comes after its inputs.
            inherits = not self._repeating.isdisjoint(map(purify.node_name, node.input))
            if _may_repeat_values(node) or (inherits and node.op not in _OPAQUE):
                self._repeating.add(node.name)
            key = "SrcT" if node.op == "Cast" else "T"
            if node.op in _REWRITTEN and (dtype := tf.as_dtype(node.attr[key].type)).is_floating:
                self._fence_inputs(node, dtype)

    def _fence_inputs(self, node: Any, dtype: tf.DType) -> None:
        inputs = [name for name in node.input if name[0] != "^"]
        arguments = private.op_def_registry.get(node.op).input_arg
        for position, name in enumerate(inputs):
            if arguments[min(position, len(arguments) - 1)].type_attr not in ("T", "SrcT"):
                continue
            producer = self._by_name.get(purify.node_name(name))  # None for an argument.
            if node.op in _DIVISIONS and position == 1:
                # With the fenced dividend, since XLA knows that `x < x` is false.
                node.input[1] = self._varying_with(name, node.input[0], dtype)
                if node.name in self._repeating:
                    node.input[1] = self._stored(node.input[1], dtype)
            elif node.op in ("Add", "AddV2", "Sub") and _may_be_zeros(producer):
                node.input[position] = self._varying_with(name, inputs[1 - position], dtype)
            elif producer is not None and producer.op not in _OPAQUE:
                node.input[position] = self._hiding_producer(name, dtype)

    def _hiding_producer(self, tensor: str, dtype: tf.DType) -> str:
        """`NaN if is_nan(tensor) else tensor`."""
        if tensor not in self._hidden:
            is_nan = self._add("IsNan", "y", [tensor], T=dtype)
            nan = self._add("Const", "output", [], dtype=dtype)
            self._nodes[-1].attr["value"].tensor.CopyFrom(tf.make_tensor_proto(math.nan, dtype))
            self._hidden[tensor] = self._add("SelectV2", "output", [is_nan, nan, tensor], T=dtype)
        return self._hidden[tensor]

    def _varying_with(self, tensor: str, other: str, dtype: tf.DType) -> str:
        """The tensor, broadcast against the other, and seeming to be no constant."""
        both = [self._add(op, "z", [tensor, other], T=dtype) for op in ("Less", "Greater")]
        never = self._add("LogicalAnd", "z", both)
        return self._add("SelectV2", "output", [never, other, tensor], T=dtype)

    def _stored(self, tensor: str, dtype: tf.DType) -> str:
        """The tensor as a whole array, which XLA cannot find to be a broadcast after all."""
        stored = self._add("XlaOptimizationBarrier", "output", [tensor])
        self._nodes[-1].attr["T"].list.type.append(dtype.as_datatype_enum)
        return stored

    def _add(self, op: str, output: str, inputs: list[str], **dtypes: tf.DType) -> str:
        node = self._nodes.add(name=f"fence/{len(self._nodes)}", op=op, input=inputs)
        for key, dtype in dtypes.items():
            node.attr[key].type = dtype.as_datatype_enum
        return f"{node.name}:{output}:0"


def _may_repeat_values(node: Any) -> bool:
    if node.op == "Const":
        tensor = node.attr["value"].tensor
        return bool(tensor.tensor_shape.dim) and tf.as_dtype(tensor.dtype).is_floating
    if node.op in ("ConcatV2", "Pack"):
        return bool(tf.as_dtype(node.attr["T"].type).is_floating)
    return node.op in ("BroadcastTo", "Fill", "Tile", "ZerosLike")


def _may_be_zeros(node: Any) -> bool:
    if node is not None and node.op == "Const":
        return not tf.make_ndarray(node.attr["value"].tensor).any()
    return node is not None and node.op in ("Fill", "ZerosLike")
