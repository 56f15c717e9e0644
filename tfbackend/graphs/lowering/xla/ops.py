"""The ops that XLA may compile, with their dtypes.

Any other keeps the whole kernel off XLA: convolutions because they are many times slower in its
loops, others because they are untested. `tests/graphs/test_xla_ops.py` fails for an entry that it
does not compare with eager TensorFlow.
"""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs.fences.hazards import names
from tfbackend.graphs.lowering.replay import Call
from tfbackend.graphs.lowering.scope import CannotLower, Value
from tfbackend.graphs.lowering.xla import checks, constants, formulas, slicing

_FLOATS = frozenset({tf.float32, tf.float64})
_INDICES = frozenset({tf.int32, tf.int64})
_INTEGERS = _INDICES | {tf.int8, tf.int16, tf.uint8, tf.uint16, tf.uint32, tf.uint64}
_WIDE = _FLOATS | _INDICES
_NUMBERS = _FLOATS | _INTEGERS
_ALL = _NUMBERS | {tf.bool}
_NO_DTYPE: frozenset[tf.DType] = frozenset()

_BY_DTYPES = {
    _FLOATS: """Atan2 BatchMatMulV2 BiasAdd BiasAddGrad Ceil CheckNumerics CheckNumericsV2 Cos
        DivNoNan Elu EluGrad Erfc Exp Expm1 Floor IsFinite IsInf IsNan L2Loss LeakyRelu
        LeakyReluGrad Log Log1p LogSoftmax MatMul Mean MulNoNan RealDiv Reciprocal ReciprocalGrad
        Relu Relu6 Relu6Grad ReluGrad Rint Round Rsqrt RsqrtGrad Selu SeluGrad Sigmoid SigmoidGrad
        Sin Softmax SoftmaxCrossEntropyWithLogits Softplus SoftplusGrad Softsign
        SparseSoftmaxCrossEntropyWithLogits Sqrt SqrtGrad StridedSliceGrad Tanh TanhGrad Xdivy
        Xlog1py Xlogy""",
    _INDICES: "BroadcastArgs BroadcastGradientArgs InTopKV2 TruncateDiv TruncateMod",
    _INTEGERS: "BitwiseAnd BitwiseOr BitwiseXor RightShift",
    _WIDE: """Abs Add AddN ArgMax ArgMin Cumsum Div FloorDiv FloorMod Max Min Mod Neg OneHot Pad
        PadV2 Pow Prod Range Sign Square SquaredDifference Sum TensorScatterAdd TensorScatterSub
        UnsortedSegmentSum""",
    _NUMBERS: "AddV2 Greater GreaterEqual Less LessEqual Maximum Minimum Mul Sub",
    _WIDE | {tf.bool, tf.uint8}: """BroadcastTo ConcatV2 EnsureShape ExpandDims Fill GatherV2
        OnesLike Pack PreventGradient Rank Reshape ReverseV2 Select Shape ShapeN Size Slice Snapshot
        Split SplitV Squeeze StopGradient StridedSlice Tile Transpose Unpack ZerosLike""",
    _ALL: "Cast Equal NotEqual SelectV2",
    frozenset({tf.float32, tf.uint32}): "Bitcast",
    frozenset({tf.float32}): "Erf",
    frozenset({tf.int32}): "DynamicStitch InvertPermutation",
    _NO_DTYPE: "All Any Assert ConcatOffset LogicalAnd LogicalNot LogicalOr",
}
DTYPES = {op: dtypes for dtypes, ops in _BY_DTYPES.items() for op in names(ops)}
# The first of these that an op has gives the dtype of the values that it works on.
DTYPE_ATTRS = ("T", "Tparams", "SrcT", "Tidx")

_NEED_STATIC_SHAPES = names(
    """BatchMatMulV2 Cumsum DynamicStitch InvertPermutation Pack Pad PadV2 ReverseV2 Split SplitV
    StridedSliceGrad Unpack"""
)
_REPLACEMENTS = {**formulas.RULES, **slicing.RULES, **checks.RULES}


def emit(call: Call) -> Sequence[Value]:
    """The op or what takes its place, with its checks. Raises `CannotLower` if it is not listed."""
    op, inputs = call.node.op, call.tensors()
    if op not in DTYPES:
        raise CannotLower(op)
    dtype = next((call.attr(key) for key in DTYPE_ATTRS if key in call.node.attrs), None)
    if DTYPES[op] and dtype not in DTYPES[op]:
        raise CannotLower(f"{op}, on {tf.as_dtype(dtype).name}")
    if op in _NEED_STATIC_SHAPES and not all(each.shape.is_fully_defined() for each in inputs):
        raise CannotLower(f"{op}, on a tensor of unknown shape")
    checks.check_inputs(call, inputs)
    outputs = _REPLACEMENTS[op](call) if op in _REPLACEMENTS else None
    if outputs is not None:
        return outputs
    constants.check(op, inputs)
    emitted = call.emit()
    for tensor in (*inputs, *emitted):
        if tensor.dtype not in _ALL:
            raise CannotLower(f"{op}, on {tensor.dtype.name}")
    checks.check_outputs(call, inputs, emitted)
    return emitted
