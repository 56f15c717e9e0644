"""Generates small numeric programs, each from a batch of shape [rows, WIDTH] to the same shape.

A program is a Python expression, so a failure prints something that can be pasted and run.
"""

import dataclasses
import enum
import functools
import random
import re

import numpy as np
import tensorflow as tf

WIDTH = 4
CONSTANTS = [0, 0, 1, 1, -1, 2, 0.5, 3, 7, 41, 41, 0.1, 1e-8, 1e-8, 1e8, -1e8, 1e30, 1e-30, 100]
ORDINARY = [0, 0, 1, 1, -1, 2, 0.5, 3, -3, 7, 41, 82, 164, -41, 0.1, 0.7, 1e-8, 1e8, 20, -100, 100]
EXTREME = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e30, 1e-30, -0.0, 2.0**31]


class Reach(enum.IntEnum):
    """How far an op can go with XLA."""

    ALWAYS = enum.auto()
    WITHOUT_NAN = enum.auto()
    NEVER = enum.auto()


# `a`, `b` and `c` are operands, and `k` is a constant. A result may be off in its last bits only
# through `near`, and a sum only through `terms`. A `tie` of 0 and -0 may give either.
TEMPLATES = {
    Reach.ALWAYS: """
        {a} + {b}; {a} - {b}; {a} * {b}; {a} / {b}; {a} + {k}; {k} - {a}; {a} - {k}; {a} * {k};
        {a} + {k}; {k} - {a}; {a} * {k}; {a} / {k}; {k} / {a}; {a} // {k}; {a} % {k}; -{a};
        {a} * {b} + {a} * {c}; {a} / {k} + {b} / {k}; {a} * {a} - {b} * {b}; tf.floor({a} / {b});
        tf.abs({a}); tf.floor({a}); tf.round({a}); tf.sign({a}); tf.square({a});
        tie(tf.maximum({a}, {b})); tie(tf.minimum({a}, {k})); tie(tf.maximum({a}, {k} * {a}));
        tie(tf.nn.relu({a})); tie(tf.nn.relu6({a})); tf.nn.leaky_relu({a});
        tf.math.divide_no_nan({a}, {b});
        near(tf.sqrt({a})); near(tf.math.rsqrt({a})); near(tf.math.reciprocal({a}));
        near(tf.exp({a})); near(tf.math.log({a})); tanh({a}); sigmoid({a});
        near(tf.nn.softplus({a})); softmax(full({a})); near(tf.pow({a}, {k}));
        real({a} < {b}); real({a} >= {k}); real({a} == {b}); real(~({a} >= {k}));
        real(~({a} < {b})); real(({a} > {k}) & ~({b} <= {k})); real(tf.math.is_nan({a}));
        real(tf.math.is_finite({a})); real({a} > {k}) * {b}; tf.where({a} > {k}, {b}, {c});
        real(tf.cast({a}, "float64") / 41 * 41); real(tf.cast(real({a} > {k}), "int32") * 7 // 2);
        tf.reduce_sum(terms(full({a})), 0); tf.reduce_sum(terms(full({a})), 1, True);
        tf.reduce_mean(terms(full({a})), 0); tf.reduce_mean(terms(full({a})));
        terms(full({a})) @ matrix({k});
        tf.nn.relu(tf.nn.bias_add(terms(full({a})) @ matrix({k}), terms(vector({k}))));
        full({a})[:, 1:2]; full({a})[..., ::-1]; full({a})[0]; full({a})[-1];
        tf.slice(full({a}), [0, 2], [-1, 1]); tf.concat([full({a}), full({b})], 1)[:, 2:6];
        tf.tile(full({a})[:, :2], [1, 2]); tf.reshape(tf.reshape(full({a}), [-1]), [-1, 4]);
        tf.transpose(tf.transpose(full({a}))); tf.gather(full({a}), [3, 0, 0, 1], axis=1);
        tf.zeros_like({a}); tf.ones_like({a}); tf.identity({a}); tf.stop_gradient({a});
        real(rows()); real(tf.range(rows()))[:, None]; tf.fill([rows(), 4], {k}); vector({k});
        call(tf.add, {a}, {k}); call(tf.divide, {a}, {k}); call(tf.multiply, {a}, {b})
    """,
    Reach.WITHOUT_NAN: """
        tf.reduce_max(full({a}), 0); tf.reduce_min(full({a}), 1, True); tf.reduce_max(full({a}));
        real(tf.argmax(full({a}), 1))[:, None]; real(tf.argmin(full({a}), 0));
        real(tf.cast(tf.clip_by_value({a}, -1e9, 1e9), "int32") // 7)
    """,
    Reach.NEVER: """
        tf.reverse(full({a}), [0]); tf.cumsum(terms(full({a}))); full({a})[::-1];
        tf.reduce_sum(terms(full({a})[..., None, -2:, :]), [0, 1]);
        tf.reduce_sum(terms(tf.slice(full({a}), [rows() // 2, 0], [-1, -1])), 0);
        real(tf.range(-rows(), 0))[:, None]; tf.stack([full({a}), full({b})], 1)[:, 1];
        tf.concat(tf.split(full({a}), 2, 1)[::-1], 1); tf.pad(full({a}), [[0, 0], [1, 0]])[:, :4];
        tf.roll(full({a}), 1, 1); real(tf.cast({a}, "float16") * 3); tf.truncatediv({a}, {k});
        tf.cond(rows() > 1, lambda: full({a} + {k}), lambda: full({a} * {k}))
    """,
}


@dataclasses.dataclass(frozen=True)
class Program:
    """Assignments to `v0`, `v1`..., of which the last is the result, or is differentiated."""

    lines: tuple[str, ...]
    is_gradient: bool

    def __str__(self):
        return "; ".join(self.lines) + (", and its gradient" if self.is_gradient else "")

    def __call__(self, x, nudge=None):
        """`nudge`, if given, is applied wherever rounding may differ."""
        names = {**_helpers(x), **_inexact_ops(nudge)}
        with tf.GradientTape() as tape:
            if self.is_gradient:
                tape.watch(x)
            for index, code in enumerate(map(_compiled, self.lines)):
                exec(code, names)
                if self.is_gradient and nudge:  # A gradient is a sum over the uses of a value.
                    names[f"v{index}"] = _nudge_gradient(names[f"v{index}"], nudge)
            result = names["full"](names[f"v{len(self.lines) - 1}"])
        if not self.is_gradient:
            return result
        gradient = tape.gradient(result, x, unconnected_gradients="zero")
        return names["full"](tf.convert_to_tensor(gradient))


@functools.cache
def _compiled(line):
    return compile(line, "<generated>", "exec")


def _nudge_gradient(tensor, nudge):
    return tf.custom_gradient(lambda t: (tf.identity(t), nudge))(tensor)


def _inexact_ops(nudge):
    """The gradients of some ops are made from their results, and so must see the nudge."""

    def saturating(function, gradient):
        def nudged(x):
            y = nudge(function(x))
            return y, lambda dy: gradient(y, dy)

        return tf.custom_gradient(nudged) if nudge else function

    return {
        **dict.fromkeys(("near", "terms"), nudge or (lambda tensor: tensor)),
        "tie": lambda tensor: tensor + 0.0 if nudge else tensor,
        "tanh": saturating(tf.tanh, lambda y, dy: dy * (1 - y * y)),
        "sigmoid": saturating(tf.sigmoid, lambda y, dy: dy * (y * (1 - y))),
        "softmax": saturating(
            tf.nn.softmax, lambda y, dy: (dy - tf.reduce_sum(dy * y, 1, True)) * y
        ),
    }


def _helpers(x):
    def call(function, *arguments):
        """Through a `tf.function`, whose arguments are constants only once it is inlined."""
        if tf.executing_eagerly():
            return function(*arguments)
        return tf.function(lambda *a: function(*a), autograph=False)(*arguments)

    def full(tensor):
        is_full = tensor.shape.as_list() == x.shape.as_list() and x.shape[0] != 1
        return tensor if is_full else tf.broadcast_to(tensor, tf.shape(x))

    return {
        "tf": tf,
        "x": x,
        "call": call,
        "full": full,
        "k": lambda value: tf.constant(value, tf.float32),
        "real": lambda tensor: tf.cast(tensor, tf.float32),
        "rows": lambda: tf.shape(x)[0],
        "vector": lambda k: tf.range(4.0) * k,
        "matrix": lambda k: tf.constant(np.tri(WIDTH, dtype=np.float32)) * tf.minimum(k, 1e8),
    }


def generate(rng: random.Random, reach: Reach) -> Program:
    """Most ops take the value before them, since a rewrite needs to see two in a row."""
    choices = [t.strip() for r in Reach if r <= reach for t in TEMPLATES[r].split(";")]
    is_gradient = rng.random() < 0.2
    if is_gradient and reach < Reach.NEVER:  # The gradient of a short batch's part is not listed.
        choices = [choice for choice in choices if not re.search(r"\)\[|slice|gather", choice)]
    values, lines = ["x"], []
    for index in range(rng.randint(2, 5)):
        operands = {name: rng.choice(values) for name in "bc"}
        constant = f"k({rng.choice(CONSTANTS)})"
        expression = rng.choice(choices).format(a=values[-1], k=constant, **operands)
        values.append(f"v{index}")
        lines.append(f"v{index} = {expression}")
    return Program(tuple(lines), is_gradient)


def generate_rows(rng: random.Random, count: int, has_extremes: bool) -> np.ndarray:
    """Some rows have only ordinary values, so that a NaN does not spoil every reduction."""
    pools = (ORDINARY + EXTREME * (has_extremes and rng.random() < 0.5) for _ in range(count))
    return np.array([rng.choices(pool, k=WIDTH) for pool in pools], np.float32).reshape(-1, WIDTH)
