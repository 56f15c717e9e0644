"""Rules that give stateful random ops their numbers from a key, so that a retry draws the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import canonical
from tfbackend.graphs.lowering import philox
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Cell, Refused, Scope, Value
from tfbackend.graphs.lowering.xla import constants as xla_constants

KEY_SPEC = tf.TensorSpec([2], tf.int64)
_AUTOMATIC_ALGORITHM = 3  # On a CPU or a GPU, Philox.
_BLOCKS_PER_VALUE = 256  # What a stateful op reserves of its stream.


class Rng:
    """The random state of one client's work, or of one step at the server."""

    def __init__(self, scope: Scope, key: tf.Tensor) -> None:
        self._scope = scope
        self._depth = scope.depth
        self._key = key
        self._count = scope.cell(tf.zeros([], tf.int64))
        self._positions: dict[tuple[int, int], Cell] = {}

    def new_seeds(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Seeds that no other draw shares."""
        self._count.value += 1
        return self._key[0], self._key[1] + self._count.value

    def stream_for(self, call: Call, shape: tf.Tensor) -> philox.Stream:
        seeds = call.attr("seed"), call.attr("seed2")
        if not any(seeds):
            return philox.Stream.of_seeds(*self.new_seeds())
        seed, seed2 = (tf.constant(part, tf.int64) for part in seeds)
        if self._scope.depth == self._depth:
            return philox.Stream.of_seeds(seed, seed2)
        position = self._positions[seeds]
        stream = philox.Stream.of_seeds(seed, seed2, position.value)
        position.value += _BLOCKS_PER_VALUE * tf.cast(tf.reduce_prod(shape), tf.int64)
        return stream

    def rules(self, graph_def: Any) -> dict[str, Rule]:
        """The rules for one graph. An op with its own seeds moves along its stream in a loop."""
        for node in canonical.all_nodes(graph_def):
            if node.op in _BY_SHAPE or node.op in _BY_INPUT:
                seed, seed2 = (node.attr[k].i if k in node.attr else 0 for k in ("seed", "seed2"))
                if seed or seed2:
                    self._positions[seed, seed2] = self._scope.cell(tf.zeros([], tf.int64))

        def keyed(sample: _Sampler, shape_of: Callable[[tf.Tensor], tf.Tensor]) -> Rule:
            def rule(call: Call) -> Sequence[Value]:
                inputs = call.tensors()
                return [sample(call, self.stream_for(call, shape_of(inputs[0])), *inputs)]

            return rule

        rules = {op: keyed(sample, tf.identity) for op, sample in _BY_SHAPE.items()}
        return rules | {op: keyed(sample, tf.shape) for op, sample in _BY_INPUT.items()}


_Sampler = Callable[..., tf.Tensor]


def _stateless(op: Callable[..., tf.Tensor], stream: philox.Stream, **inputs: object) -> tf.Tensor:
    return op(key=stream.key, counter=stream.counter, alg=philox.ALGORITHM, **inputs)


def words(scope: Scope, stream: philox.Stream, count: tf.Tensor | int) -> tf.Tensor:
    """The first 32-bit words of the stream, as int64."""
    if scope.xla:
        return tf.cast(philox.words(stream, tf.range(count)), tf.int64)
    op = tf.raw_ops.StatelessRandomUniformFullIntV2
    return tf.cast(_stateless(op, stream, shape=[count], dtype=tf.uint32), tf.int64)


def _uniform(call: Call, stream: philox.Stream, shape: tf.Tensor) -> tf.Tensor:
    dtype = call.attr("dtype")
    if dtype == tf.float32 and _is_for_xla(call, shape):
        return _shaped(philox.uniform_floats(stream, shape), shape)
    _refuse_xla(call)
    return _stateless(tf.raw_ops.StatelessRandomUniformV2, stream, shape=shape, dtype=dtype)


def _integers(
    call: Call, stream: philox.Stream, shape: tf.Tensor, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    if low.dtype in (tf.int32, tf.int64) and _is_for_xla(call, shape):
        call.scope.check(low < high)
        return _shaped(philox.uniform_integers(stream, shape, low, high), shape)
    _refuse_xla(call)
    op = tf.raw_ops.StatelessRandomUniformIntV2
    return _stateless(op, stream, shape=shape, minval=low, maxval=high)


def _normal(op: Callable[..., tf.Tensor]) -> _Sampler:
    def sample(call: Call, stream: philox.Stream, shape: tf.Tensor) -> tf.Tensor:
        _refuse_xla(call)
        return _stateless(op, stream, shape=shape, dtype=call.attr("dtype"))

    return sample


def _gamma(call: Call, stream: philox.Stream, shape: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    whole_shape = tf.concat([shape, tf.shape(alpha, shape.dtype)], 0)
    return tf.raw_ops.StatelessRandomGammaV2(
        shape=whole_shape, seed=_seed(call, stream), alpha=alpha
    )


def _poisson(call: Call, stream: philox.Stream, shape: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    whole_shape = tf.concat([shape, tf.shape(rate, shape.dtype)], 0)
    return tf.raw_ops.StatelessRandomPoisson(
        shape=whole_shape, seed=_seed(call, stream), lam=rate, dtype=call.attr("dtype")
    )


def _multinomial(
    call: Call, stream: philox.Stream, logits: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    return tf.random.stateless_categorical(
        logits, count, _seed(call, stream), call.attr("output_dtype")
    )


def _shuffle(call: Call, stream: philox.Stream, value: tf.Tensor) -> tf.Tensor:
    _refuse_xla(call)
    return _stateless(tf.raw_ops.StatelessShuffle, stream, value=value)


def _seed(call: Call, stream: philox.Stream) -> tf.Tensor:
    """The stream as a seed, for the ops that take no key and counter."""
    _refuse_xla(call)
    counter = tf.cast(stream.counter, tf.int64)
    return tf.stack([tf.cast(stream.key[0], tf.int64), counter[0] + counter[1]])


def _is_for_xla(call: Call, shape: tf.Tensor) -> bool:
    has_rank = shape.shape.is_fully_defined()
    return call.scope.xla and has_rank and xla_constants.follow_from_shapes([shape])


def _shaped(values: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    values.set_shape(tf.raw_ops.Fill(dims=shape, value=0).shape)
    return values


def _refuse_xla(call: Call) -> None:
    if call.scope.xla:
        raise CannotLower(f"{call.node.op}, which gives other numbers under XLA")


def _given_stream(sample: _Sampler) -> Rule:
    def rule(call: Call) -> Sequence[Value] | None:
        if static_value(call.inputs[3]) not in (philox.ALGORITHM, _AUTOMATIC_ALGORITHM):
            return None
        shape, key, counter, _, *limits = call.tensors()
        return [sample(call, philox.Stream(key, counter), shape, *limits)]

    return rule


_BY_SHAPE: dict[str, _Sampler] = {
    "RandomUniform": _uniform,
    "RandomUniformInt": _integers,
    "RandomStandardNormal": _normal(tf.raw_ops.StatelessRandomNormalV2),
    "TruncatedNormal": _normal(tf.raw_ops.StatelessTruncatedNormalV2),
    "RandomGamma": _gamma,
    "RandomPoissonV2": _poisson,
}
_BY_INPUT: dict[str, _Sampler] = {"Multinomial": _multinomial, "RandomShuffle": _shuffle}

# A user's stateless ops, such as dropout's, with the numbers that they give without XLA.
XLA_RULES: dict[str, Rule] = {
    "StatelessRandomGetKeyCounter": lambda call: philox.stream_of_stateless_seed(*call.tensors()),
    "StatelessRandomGetAlg": lambda _: [tf.constant(philox.ALGORITHM)],
    **{
        op: lambda call: [Refused(f"{call.node.op}, which gives other numbers under XLA")]
        for op in ("StatelessRandomNormalV2", "StatelessTruncatedNormalV2")
    },
    "StatelessRandomUniformV2": _given_stream(_uniform),
    "StatelessRandomUniformIntV2": _given_stream(_integers),
}
