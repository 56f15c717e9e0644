"""For each op that XLA may compile, the functions by which it is compared with eager TensorFlow."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfbackend.graphs import private

raw = tf.raw_ops
WIDTH = 3


@dataclasses.dataclass(frozen=True)
class Case:
    """`function` takes batches of shape [rows, WIDTH], all of one dtype.

    Attributes:
        dtypes: The dtypes to try, where those are not the op's own.
        elementwise: It is given every combination of edge values.
        exact: No rounding is allowed, and the sign of zero counts.
    """

    op: str
    function: object
    arity: int
    dtypes: tuple = ()
    elementwise: bool = False
    exact: bool = True


def elementwise(names, dtypes=(), exact=True, **attrs):
    def case(op):
        keys = [argument.name for argument in private.op_def_registry.get(op).input_arg]

        def function(*tensors):
            return getattr(raw, op)(**dict(zip(keys, tensors, strict=True)), **attrs)

        return Case(op, function, len(keys), dtypes, True, exact)

    return [case(op) for op in names.split()]


def cases(op, *functions, **options):
    """The arity is that of each function, less its parameters with a default."""
    arities = [f.__code__.co_argcount - len(f.__defaults__ or ()) for f in functions]
    return [Case(op, f, n, **options) for f, n in zip(functions, arities, strict=True)]


def variants(op, *functions, **options):
    """More ways to use an op, for which one dtype is enough."""
    return cases(op, *functions, dtypes=(np.float32,), **options)


def rows(x):
    return tf.shape(x)[0]


def labels(x, dtype=tf.int32):
    """A number for each row: in range for ordinary values, and -1 or WIDTH for the extremes."""
    first = tf.cast(x[:, 0], tf.float32)
    ordinary = tf.cast(first > 1, dtype) + tf.cast(first > 2, dtype)
    return ordinary + tf.cast(first > 1e9, dtype) - tf.cast(first < -1e9, dtype)


def table(like, *shape):
    return tf.constant(np.arange(1, np.prod(shape) + 1).reshape(shape).astype(like.dtype.name))


def over_axes(op, reduce, axes=(0, 1, None), **options):
    return cases(op, lambda x: [reduce(x, axis) for axis in axes], **options)


def softmax(x, axis):
    """Where eager float32 goes to oneDNN, a NaN or an infinity spoils only a part of its row."""
    if tf.executing_eagerly():
        return tf.cast(tf.nn.softmax(tf.cast(x, tf.float64), axis), x.dtype)
    return tf.nn.softmax(x, axis)


def gradient(function, x, upstream):
    if not tf.executing_eagerly():
        return tf.convert_to_tensor(tf.gradients(function(x), x, upstream)[0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = function(x)
    return tf.convert_to_tensor(tape.gradient(result, x, upstream))


BOOL = (np.bool_,)
INTEGERS = (tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64)

ELEMENTWISE = [
    *elementwise("Abs Ceil Floor IsFinite IsInf IsNan Neg Rint Round Square"),
    *elementwise("LeakyRelu LeakyReluGrad", alpha=0.3),
    *elementwise("LeakyRelu LeakyReluGrad", (np.float32,), alpha=2.0),
    *elementwise("LeakyRelu LeakyReluGrad", (np.float32,), alpha=0.0),
    *elementwise("Cos Elu Erf Erfc Exp Expm1 Log Log1p Reciprocal Relu Relu6 Rsqrt", exact=False),
    *elementwise("Selu Sigmoid Sign Sin Softplus Softsign Sqrt Tanh", exact=False),
    *elementwise("Add AddV2 Div DivNoNan FloorDiv FloorMod Mod Mul MulNoNan RealDiv Sub"),
    *elementwise("Relu6Grad ReluGrad SquaredDifference TruncateDiv TruncateMod"),
    *elementwise("Equal Greater GreaterEqual Less LessEqual NotEqual"),
    *elementwise("LogicalAnd LogicalNot LogicalOr", BOOL),
    *elementwise("BitwiseAnd BitwiseOr BitwiseXor RightShift"),
    *elementwise("Atan2 Maximum Minimum Pow Xdivy Xlog1py Xlogy", exact=False),
    *elementwise("EluGrad ReciprocalGrad RsqrtGrad SeluGrad SigmoidGrad", exact=False),
    *elementwise("SoftplusGrad SqrtGrad TanhGrad", exact=False),
    *elementwise("OnesLike PreventGradient Snapshot StopGradient ZerosLike"),
    *elementwise("CheckNumerics CheckNumericsV2", message="Not finite"),
    *elementwise("Bitcast", type=tf.int32),
    *cases("AddN", lambda x, y: tf.add_n([x, y]), elementwise=True),
    *cases(
        "Cast",
        lambda x: [raw.Cast(x=x, DstT=dtype) for dtype in (tf.bool, tf.float32, tf.float64)],
        lambda x: [raw.Cast(x=x, DstT=dtype) for dtype in INTEGERS],
        elementwise=True,
    ),
    *(case for d in INTEGERS for case in elementwise("Cast", (np.float32, np.float64), DstT=d)),
    *variants(
        "Pow",
        lambda x: [x**power for power in (0, 1, 2, 3, 0.5, -0.5, -1)],
        elementwise=True,
        exact=False,
    ),
]

REDUCING = [
    *over_axes("Sum", tf.reduce_sum, exact=False),
    *over_axes("Mean", tf.reduce_mean, exact=False),
    *over_axes("Prod", tf.reduce_prod, exact=False),
    *over_axes("Max", tf.reduce_max),
    *over_axes("Min", tf.reduce_min),
    *over_axes("All", tf.reduce_all, dtypes=BOOL),
    *over_axes("Any", tf.reduce_any, dtypes=BOOL),
    *over_axes("ArgMax", tf.argmax, (0, 1)),
    *over_axes("ArgMin", tf.argmin, (0, 1)),
    *over_axes("Softmax", softmax, (0, 1), exact=False),
    *over_axes("LogSoftmax", tf.nn.log_softmax, (0, 1), exact=False),
    *cases(
        "Cumsum",
        lambda x: [tf.cumsum(x, 0), tf.cumsum(x, 1, exclusive=True, reverse=True)],
        exact=False,
    ),
    *cases("L2Loss", lambda x: tf.nn.l2_loss(x), exact=False),
    *cases("BiasAdd", lambda x: tf.nn.bias_add(x, table(x, WIDTH))),
    *cases("BiasAddGrad", lambda x: raw.BiasAddGrad(out_backprop=x), exact=False),
    *cases(
        "MatMul",
        lambda x, y: [tf.matmul(x, y, transpose_a=True), tf.matmul(x, y, transpose_b=True)],
        lambda x: [x @ table(x, WIDTH, 2), x @ (table(x, WIDTH, 1) * 0)],
        exact=False,
    ),
    *cases("BatchMatMulV2", lambda x, y: x[:, :, None] @ y[:, None, :], exact=False),
    *cases(
        "SoftmaxCrossEntropyWithLogits",
        lambda x: raw.SoftmaxCrossEntropyWithLogits(
            features=x, labels=tf.one_hot(labels(x), WIDTH, dtype=x.dtype)
        ),
        lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y),
        exact=False,
    ),
    *cases(
        "SparseSoftmaxCrossEntropyWithLogits",
        lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels(y)),
        exact=False,
    ),
    *cases("InTopKV2", lambda x, y: tf.math.in_top_k(labels(y, y.dtype), tf.cast(x, "float32"), 2)),
    *variants("InTopKV2", lambda x, y: tf.math.in_top_k(labels(y), x, 1)),
    *cases(
        "UnsortedSegmentSum",
        lambda x, y: tf.math.unsorted_segment_sum(x, labels(y), WIDTH),
        lambda x: tf.math.unsorted_segment_sum(x, tf.range(rows(x)) // 2, rows(x)),
        exact=False,
    ),
    *cases(
        "TensorScatterAdd",
        lambda x, y: tf.tensor_scatter_nd_add(table(x, WIDTH, WIDTH), labels(y)[:, None], x),
        exact=False,
    ),
    *cases(
        "TensorScatterSub",
        lambda x, y: tf.tensor_scatter_nd_sub(table(x, WIDTH, WIDTH), labels(y)[:, None], x),
        exact=False,
    ),
]

INDEXES = [
    np.s_[:, 1], np.s_[..., -1], np.s_[:, 1:], np.s_[:, ::-1], np.s_[None], np.s_[..., None],
    np.s_[:, None], np.s_[None, :, None, ::2], np.s_[0], np.s_[-1], np.s_[1:], np.s_[:-1],
    np.s_[-2:], np.s_[:2], np.s_[::-1], np.s_[::2], np.s_[..., None, -2:, :], np.s_[..., 0, :],
    np.s_[None, 1:], np.s_[None, -1, ...], np.s_[-1, 0], np.s_[1, ..., None], np.s_[..., ::-1, :],
]  # fmt: skip

MOVING = [
    *cases("StridedSlice", lambda x: x[:, 1:]),
    *variants("StridedSlice", *(lambda x, index=index: x[index] for index in INDEXES)),
    *variants(
        "StridedSlice",
        lambda x: x[rows(x) // 2],
        lambda x: x[:, : rows(x)],
        lambda x: tf.transpose(x)[:, -1],
        lambda x: table(x, 9)[rows(x) :],
        lambda x, y: table(x, WIDTH)[tf.reduce_sum(labels(y)) - 4],
    ),
    *cases("StridedSliceGrad", lambda x, y: gradient(lambda x: x[:, :0:-1], x, y[:, 1:])),
    *cases("Slice", lambda x: tf.slice(x, [0, 1], [-1, 2])),
    *variants(
        "Slice",
        lambda x: tf.slice(x, [0, 1], [rows(x), 1]),
        lambda x: tf.slice(x, [rows(x) // 2, 0], [-1, -1]),
        lambda x: tf.slice(x, [rows(x) - 1, 0], [1, -1]),
        lambda x: tf.slice(x, [1, 0], [-1, -1]),
        lambda x: tf.slice(x, [1, 0], [rows(x) - 1, 2]),
        lambda x: tf.slice(x, [0, 0], [2, 2]),
        lambda x: tf.slice(x, [0, 0], [rows(x) // 2, -1]),
        lambda x: tf.slice(table(x, 9), [rows(x)], [-1]),
        lambda x: tf.slice(table(x, 9), [rows(x)], [2]),
        lambda x: tf.slice(table(x, 9), [2], [rows(x)]),
    ),
    *cases("Range", lambda x: tf.range(1, 9, 0.1 if x.dtype.is_floating else 3, x.dtype)),
    *variants(
        "Range",
        lambda x: tf.range(rows(x)),
        lambda x: tf.range(1, tf.shape(x, tf.int64)[0], 2),
        lambda x: tf.range(2, 2 * rows(x) + 2, 3),
        lambda x: tf.range(-rows(x), 0),
        lambda x: tf.range(rows(x), 0, -1),
        lambda x: tf.range(0, -rows(x), -1),
        lambda x: tf.range(0, 12, rows(x)),
        lambda x: tf.range(2, rows(x)),
        lambda x: tf.range(7 - rows(x)),
        lambda x: tf.range(tf.cast(rows(x), tf.int64)),
        lambda x: tf.range(tf.cast(rows(x), tf.float32)),
        lambda x: tf.range(0.0, tf.cast(rows(x), tf.float32), 0.1),
    ),
    *cases("Reshape", lambda x: tf.reshape(x, [-1])),
    *variants(
        "Reshape",
        lambda x: tf.reshape(x, [rows(x), 1, WIDTH]),
        lambda x: tf.reshape(x, [-1, 1]),
        lambda x: tf.reshape(x, [WIDTH, -1]),
        lambda x: tf.reshape(x, [WIDTH, rows(x)]),
        lambda x: tf.reshape(x, [-1, rows(x)]),
        lambda x: tf.reshape(x, [-1, 2 * WIDTH]),
        lambda x: tf.reshape(x, [2, -1]),
        lambda x: tf.reshape(x, [6 * WIDTH]),
        lambda x: tf.reshape(tf.transpose(x), [-1]),
        lambda x: tf.reshape(tf.transpose(x), [-1, WIDTH]),
        lambda x: tf.reshape(tf.reshape(x, [-1]), [-1, WIDTH]),
        lambda x: tf.reshape(tf.reshape(x, [-1]), [WIDTH, -1]),
        lambda x: tf.reshape(x[:, None, 0] == x[None, :, 1], [-1]),
        lambda x: tf.reshape(table(x, 12), [rows(x), -1]),
    ),
    *cases("Transpose", lambda x: tf.transpose(x)),
    *cases("ExpandDims", lambda x: [tf.expand_dims(x, axis) for axis in (0, 1, -1)]),
    *variants("ExpandDims", lambda x: tf.expand_dims(x, rows(x) % 2)),
    *variants("Sum", lambda x: tf.reduce_sum(x[:, :, None] * 0 + 1, 1 + rows(x) % 2)),
    *cases("Squeeze", lambda x: tf.squeeze(x[:, :1], 1)),
    *variants("Squeeze", lambda x: tf.squeeze(x[:, :1]), lambda x: tf.squeeze(x[:1], 0)),
    *cases("EnsureShape", lambda x: tf.ensure_shape(x, [None, WIDTH])),
    *cases("Tile", lambda x: tf.tile(x, [1, 2])),
    *variants(
        "Tile",
        lambda x: tf.tile(x, [2, 1]),
        lambda x: tf.tile(table(x, 1, 2), [rows(x), 1]),
        lambda x: tf.tile(table(x, 2, 2), [rows(x), 1]),
        lambda x: tf.tile(x, [1, rows(x)]),
    ),
    *cases("BroadcastTo", lambda x: tf.broadcast_to(x[:, :1], tf.shape(x))),
    *variants(
        "BroadcastTo",
        lambda x: tf.broadcast_to(table(x, WIDTH), [rows(x), WIDTH]),
        lambda x: tf.broadcast_to(x, [2, rows(x), WIDTH]),
        lambda x: tf.broadcast_to(x, [rows(x), rows(x), WIDTH]),
    ),
    *cases("Fill", lambda x: tf.fill([rows(x), 2], table(x, 1)[0])),
    *variants(
        "Fill",
        lambda x: tf.fill([7 - rows(x)], 1.0),
        lambda x: tf.fill([rows(x) % 3], 1.0),
        lambda x: tf.fill([rows(x) - 2], 1.0),
    ),
    *cases("OneHot", lambda x: tf.one_hot(labels(x), WIDTH, dtype=x.dtype)),
    *variants(
        "OneHot",
        lambda x: tf.one_hot(labels(x, tf.int64), 2, 5, 7, axis=0),
        lambda x: tf.one_hot(labels(x), rows(x)),
    ),
    *cases("GatherV2", lambda x: tf.gather(x, [2, 0], axis=1)),
    *variants(
        "GatherV2",
        lambda x: tf.gather(table(x, WIDTH, 2), labels(x, tf.int64)),
        lambda x, y: tf.gather(x, labels(y)),
        lambda x, y: tf.gather(x, labels(y), axis=1),
        lambda x, y: raw.GatherV2(params=x, indices=labels(y), axis=1, batch_dims=1),
        lambda x: tf.gather(x, rows(x) - 1 - tf.range(rows(x))),
        lambda x: tf.gather(table(x, WIDTH), labels(x) + 2**31 - 1 - WIDTH),
    ),
    *cases("ConcatV2", lambda x, y: tf.concat([x, y[:, :1]], 1)),
    *variants("ConcatV2", lambda x, y: tf.concat([x, y], 0)),
    *variants(
        "ConcatOffset",
        lambda x, y: gradient(lambda x: tf.concat([y, x], 1), x, tf.concat([x, y], 1)),
    ),
    *cases("Pack", lambda x, y: [tf.stack([x, y], axis) for axis in (0, 2)]),
    *variants("Pack", lambda x: tf.stack([rows(x), 2])),
    *cases("Unpack", lambda x: tf.unstack(x, axis=1)),
    *cases("Split", lambda x: tf.split(x, WIDTH, 1)),
    *cases("SplitV", lambda x: tf.split(x, [1, -1], 1)),
    *variants("SplitV", lambda x: tf.split(table(x, 9), [rows(x), -1])),
    *cases("Pad", lambda x: raw.Pad(input=x, paddings=[[1, 0], [0, 2]])),
    *variants("Pad", lambda x: tf.pad(table(x, 2), [[rows(x), 0]])),
    *cases("PadV2", lambda x: tf.pad(x, [[1, 0], [0, 2]], constant_values=7)),
    *cases("ReverseV2", lambda x: [tf.reverse(x, [axis]) for axis in (0, 1)]),
    *cases("SelectV2", lambda x, y: tf.where(labels(x)[:, None] > 0, x, y)),
    *cases("SelectV2", lambda x, y: tf.where(tf.cast(y, tf.bool), x, y)),
    *cases("Select", lambda x, y: tf.compat.v1.where(labels(x) > 0, x, y)),
    *cases("Shape", lambda x: [raw.Shape(input=x), raw.Shape(input=x, out_type=tf.int64)]),
    *cases("ShapeN", lambda x: raw.ShapeN(input=[x, x[:, 0]])),
    *cases("Size", lambda x: raw.Size(input=x)),
    *cases("Rank", lambda x: raw.Rank(input=x)),
    *cases("BroadcastArgs", lambda x: raw.BroadcastArgs(s0=tf.shape(x, x.dtype), s1=[2, 1, 1])),
    *cases(
        "BroadcastGradientArgs",
        lambda x: raw.BroadcastGradientArgs(s0=tf.shape(x, x.dtype)[1:], s1=[2, 1]),
    ),
    *variants(
        "BroadcastGradientArgs",
        lambda x, y: gradient(lambda b: raw.AddV2(x=x, y=b * x[:, :1]), table(x, 1, WIDTH), y),
        exact=False,
    ),
    *cases(
        "DynamicStitch",
        lambda x: tf.dynamic_stitch([[2, 0], [1, 0]], [tf.shape(x), [7, 1]]),
        lambda x: tf.dynamic_stitch([[3, 0, 1]], [tf.reduce_max(x, 0)])[:2],
    ),
    *cases("InvertPermutation", lambda x: raw.InvertPermutation(x=[2, 0, 1])),
    *variants(
        "Assert",
        lambda x: tf.tuple([x], control_inputs=[raw.Assert(condition=rows(x) != 2, data=[x])]),
    ),
]

CASES = ELEMENTWISE + REDUCING + MOVING
