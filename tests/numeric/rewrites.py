"""For each rewrite of Grappler's or XLA's, a function of `X` that it applies to."""

import numpy as np
import tensorflow as tf

nan, inf = np.nan, np.inf
X = np.float32(
    [
        [41, 82, 164, 0, -0.0, 1, 7, 49],
        [nan, -1, 4, inf, -inf, 1e-10, 3e38, 1e30],
        [20, 30, 10, -3, -5, 0.1, 0.7, 120],
        [1, 1, 1, 1e-30, 3, 1.7e9, 3e38, -1e8],
    ]
)
Y = X[::-1, ::-1].copy()
raw, nn, m = tf.raw_ops, tf.nn, tf.math


def image(x):
    return tf.reshape(x, [1, 4, 8, 1])


def convolved(x, weight):
    return nn.conv2d(image(x), tf.fill([1, 1, 1, 1], weight), 1, "VALID")


def dense(x):
    return nn.bias_add(x @ tf.ones([8, 8]), tf.range(8.0) + 1)


def in_function(function, *arguments):
    if tf.executing_eagerly():
        return function(*arguments)
    return tf.function(lambda *given: function(*given), autograph=False)(*arguments)


def in_branch(x, function):
    return tf.cond(tf.size(x) > 0, function, lambda: x)


def batch_norm(x):
    one, mean = tf.ones([1]), tf.constant([1.7e9])
    return tf.compat.v1.nn.fused_batch_norm(image(x), one * 3, one, mean, one, is_training=False)[0]


def almost_gelu(x):
    z = dense(tf.clip_by_value(x, -1, 1) / 9)
    return 0.505 * z * (1 + m.erf(z * 0.707))


def layer_norm(x):
    x = tf.clip_by_value(x, -1, 1) * 1e-3
    mean, variance = nn.moments(x, [1], keepdims=True)
    return nn.batch_normalization(x, mean, variance, tf.range(8.0), tf.range(8.0) + 2, 1e-9)


# Grappler's own passes.
GRAPPLER = {
    "guard": lambda x: m.log(1 - x + 1e-8),
    "guard between tensors": lambda x: (x - x * x) + 1e-8,
    "guard behind a reshape": lambda x: tf.reshape(tf.identity(1 - x), [4, 8]) + 1e-8,
    "guard behind a product with one": lambda x: (1 - x) * 1 + 1e-8,
    "guard in a function": lambda x: in_function(tf.add, 1 - x, tf.constant(1e-8)),
    "guard in add_n": lambda x: tf.add_n([tf.ones_like(x), -x, tf.fill(x.shape, 1e-8)]),
    "timestamps": lambda x: (x - 1.7e9) + 30,
    "sums of several shapes": lambda x: ((x + x[3, 7]) + x[0]) + -x[3, 7],
    "common factor": lambda x: x * Y + x * tf.sign(x),
    "common divisor": lambda x: x[1] / x[0] + x[3] / x[0],
    "regrouped product": lambda x: (x * 1e30) * 1e-30,
    "regrouped broadcasts": lambda x: (x * x[1, 7]) * x[3, 3],
    "times zero": lambda x: x * 0,
    "times zeros_like": lambda x: x * tf.zeros_like(x),
    "times a folded zero": lambda x: x * (tf.constant(2.0) - 2),
    "times a zero from a shape": lambda x: x * tf.cast(tf.shape(x)[0] - 4, tf.float32),
    "times an integer zero": lambda x: x * tf.cast(tf.cast(x > 0, tf.int32) * 0, tf.float32),
    "times a chosen zero": lambda x: x * tf.where(tf.constant(True), tf.zeros_like(x), x),
    "times a zero matrix": lambda x: x @ tf.zeros([8, 2]),
    "zero over": lambda x: 0 / x,
    "zero minus": lambda x: 1 / (0 - x),
    "plus zero": lambda x: tf.ones_like(x) / (x + 0),
    "quotient": lambda x: tf.floor(x / 41),
    "quotient by a size": lambda x: tf.floor(x / tf.cast(tf.size(x) + 9, tf.float32)),
    "quotient in a function": lambda x: tf.floor(in_function(tf.divide, x, tf.constant(41.0))),
    "quotient of a large constant": lambda x: tf.floor(tf.range(30000.0) / 41)[::41] + x[0, 3],
    "truncated quotient": lambda x: tf.truncatediv(x, 1.0),
    "over a root": lambda x: tf.floor(x[0] * 3 / tf.sqrt(x[0] * x[0])),
    "two reciprocals": lambda x: m.reciprocal(m.reciprocal(x)),
    "root as a power": lambda x: x**0.5,
    "log1p": lambda x: m.log(1 + x),
    "expm1": lambda x: tf.exp(x) - 1,
    # On a row with a NaN, eager TensorFlow's own softmax differs between processors.
    "log of softmax": lambda x: m.log(nn.softmax(x[::2])),
    "negated comparison": lambda x: ~(x >= 0),
    "maximum of roots": lambda x: tf.reduce_max(tf.sqrt(x[2])),
    "minimum of logs behind a concat": lambda x: tf.reduce_max(
        tf.concat([m.log(x[2]), m.log(x[0])], 0)
    ),
    "argmax of saturated values": lambda x: tf.argmax(tf.tanh(x[2])),
    "argmin of ties": lambda x: tf.argmin(nn.relu(x[2])),
    "factor before a convolution": lambda x: convolved(x * 1e30, 1e-30),
    "factor after a convolution": lambda x: convolved(x, 1e30) * 1e-30,
    "batch norm": batch_norm,
    "two bitcasts": lambda x: tf.bitcast(tf.bitcast(x, tf.int16), tf.uint8),
    "histogram": lambda x: tf.reshape(
        tf.histogram_fixed_width(tf.cast(x[0] > 5, tf.int32), [0, 2], 4), [2, 2]
    ),
}

# Its fusions for oneDNN, which some processors turn on.
ONEDNN = {
    "scaled maximum": lambda x: tf.maximum(x, 2 * x),
    "maximum of a doubled value": lambda x: tf.maximum(x, tf.add_n([x, x])),
    "fused relu": lambda x: nn.relu(dense(x)),
    "fused relu6": lambda x: nn.relu6(nn.bias_add(convolved(x, 2.0), [1.0])),
    "fused gelu": lambda x: nn.gelu(dense(tf.abs(x[1:2, 3:4]) + x[:1])),
    "almost gelu": almost_gelu,
    "layer norm": layer_norm,
}

# The algebra of XLA and LLVM.
XLA = {
    "guard": GRAPPLER["guard"],
    "timestamps": GRAPPLER["timestamps"],
    "regrouped product": GRAPPLER["regrouped product"],
    "plus zero": GRAPPLER["plus zero"],
    "quotient": GRAPPLER["quotient"],
    "floor division": lambda x: x // 41,
    "quotient by a scalar": lambda x: tf.floor(x / x[0, 0]),
    "quotient by a row": lambda x: tf.floor(x[0, 0] * tf.ones_like(x) / x[:, :1]),
    "constant over a scalar": lambda x: tf.floor(tf.range(8.0) * 41 / x[0, 0]),
    "broadcast over a scalar": lambda x: tf.floor(tf.fill([8], x[0, 0]) / x[0, 0]),
    "broadcast constants": lambda x: tf.floor(tf.ones_like(x) * 41 / 41),
    "safe quotient": lambda x: tf.floor(m.divide_no_nan(x, 41.0)),
    "two quotients": lambda x: x / x[1] / x[3],
    "a quotient over itself": lambda x: tf.floor((inverse := m.reciprocal(x)) / inverse),
    "a root over itself": lambda x: tf.floor((root := tf.sqrt(x)) / root),
    "over an exponential": lambda x: x / tf.exp(x),
    "mean of ones": lambda x: tf.floor(tf.reduce_mean(tf.tile(x[3:, :1], [2, 41]), 1)),
    "fused multiply and add": lambda x: x * x - tf.square(tf.abs(x)),
    "variance of one value": lambda x: tf.sqrt(
        tf.reduce_mean(x[None] * x[None], 0) - tf.square(tf.reduce_mean(-x[None], 0))
    ),
    "sum of overflowing products": lambda x: tf.reduce_sum(x[1::2, 6] * (x[1::2, 6] * [1, -1])),
    "root of a square": lambda x: tf.sqrt(x * x),
    "log of an exponential": lambda x: m.is_inf(m.log(tf.exp(x))),
    "product of exponentials": lambda x: m.is_nan(tf.exp(x) * tf.exp(-x)),
    "mask": lambda x: x * tf.cast(x < 0, tf.float32),
    "sign of a square": lambda x: [tf.square(x) >= 0, tf.square(x) < 0, tf.square(x) > -1],
    "sign of a magnitude": lambda x: [tf.abs(x) >= 0, tf.less_equal(0.0, tf.abs(x))],
    "sign of an exponential": lambda x: [tf.exp(x) >= 0, tf.exp(x) > 0, m.is_nan(tf.exp(x))],
    "maximum against its operand": lambda x: tf.maximum(x[0], x[1]) > x[0],
    "narrowing cast": lambda x: tf.cast(
        tf.cast(tf.cast(x, tf.float64) / 3, tf.float32), tf.float64
    ),
    "maximum with NaN": lambda x: tf.maximum(x[0], x[1]),
}

# Rewrites that move values, and others that need no fence of their own.
OTHERS = {
    "subnormal": lambda x: m.log(x * 1e-10),
    "quotient in a branch": lambda x: in_branch(x, lambda: tf.floor(x / 41)),
    "integer quotients": lambda x: tf.truncatediv(
        tf.truncatediv(tf.cast(x[0], tf.int32), 2) * 3, 2
    ),
    "integer factor": lambda x: tf.cast(x[0], tf.int32) // 2 + tf.cast(x[2], tf.int32) // 2,
    "product with ones as a tile": lambda x: x[:, None, :] * tf.ones([4, 3, 1]),
    "product with ones of a higher rank": lambda x: x[:, :1] * tf.ones([2, 1, 3]),
    "stack of one tensor": lambda x: tf.stack([tf.stack([x, x], 2)] * 3, 0),
    "stack of one tensor twice": lambda x: tf.stack([tf.stack([x, x], 0)] * 3, 0),
    "stack of one tensor at the end": lambda x: tf.stack([tf.stack([x, x], -1)] * 3, 1),
    "slice of a stack": lambda x: [tf.stack([x, -x], 1)[i] for i in (np.s_[:, 1], np.s_[:, -1:])],
    "slice of a stack by size": lambda x: tf.slice(tf.stack([x, -x], 1), [0, 1, 0], [4, 1, 8]),
    "slice of a stack on two axes": lambda x: tf.stack([x, -x], 1)[1:, 0],
    "new axis before a stack": lambda x: tf.stack([x, -x], 1)[None, :, 1],
    "unary ops before a concat": lambda x: tf.concat([nn.leaky_relu(x, 0.1), nn.leaky_relu(-x)], 0),
    "tests before a concat": lambda x: tf.concat([m.is_nan(x), m.is_nan(-x)], 0),
    "unary ops after a split": lambda x: [m.is_inf(tf.exp(part)) for part in tf.split(x, 2)],
    "concat of concats": lambda x: tf.concat([X, tf.concat([x, Y, -x], 0), Y, X], 0),
    "concat of constants": lambda x: tf.concat([tf.concat([X, x], 0), Y], 0),
    "cast after a reshape": lambda x: tf.cast(
        tf.reshape(tf.cast(x[0], tf.uint8), [2, 4]), "float32"
    ),
    "cast of a permutation": lambda x: tf.cast(m.invert_permutation(tf.argsort(x[2])), tf.int8),
    "buckets of padding": lambda x: raw.Bucketize(
        input=tf.space_to_batch(tf.cast(x[None, 0], tf.float64), [2], [[1, 1]]), boundaries=[-1, 5]
    ),
    "chain of activations": lambda x: nn.relu6(nn.relu(-tf.abs(-x) + 1)),
    "swish and mish": lambda x: [
        m.is_nan(x * f(x)) for f in (tf.sigmoid, lambda z: tf.tanh(nn.softplus(z)))
    ],
    "reduction over one value": lambda x: m.reduce_euclidean_norm(x[2:3], 0),
    "pooled activations": lambda x: nn.max_pool2d(tf.sqrt(image(x)), 2, 2, "VALID"),
    "chosen constant": lambda x: tf.where(tf.ones([2, 1, 1], tf.bool), x[0], x),
    "or with true": lambda x: (x[0] > 0) | tf.ones([2, 1], tf.bool),
}
