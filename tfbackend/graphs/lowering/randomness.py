"""Rules that give stateful random ops their numbers from a key, so that a retry draws the same."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import function_names, inspection
from tfbackend.graphs.lowering import bodies, philox, samplers
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Cell, Refused, Scope, Site, Value
from tfbackend.graphs.lowering.xla import constants as xla_constants

KEY_SPEC = tf.TensorSpec([2], tf.int64)
SHUFFLES = ("ShuffleDataset", "ShuffleDatasetV3")
_AUTOMATIC_ALGORITHM = 3  # On a CPU or a GPU, Philox.
_BLOCKS_PER_VALUE = 256  # What a stateful op reserves of its stream.
# An op in a function has a kernel for each call of it, which only tracing can count.
_KERNELS_PER_OP = 4
_SPARE_KERNELS = 60
# With a seed of their own, these give TensorFlow's numbers here too.
_REPRODUCED = frozenset(
    {
        "RandomUniform",
        "RandomUniformInt",
        "RandomStandardNormal",
        "TruncatedNormal",
        "RandomShuffle",
    }
)


class Rng:
    """The random state of one client's work, or of one step at the server."""

    def __init__(self, scope: Scope, key: tf.Tensor) -> None:
        self._scope = scope
        self._key = key
        self._count = scope.cell(tf.zeros([], tf.int64))
        self._other_count: Cell | None = None
        self._class_counts: dict[tuple[str, int], Cell] = {}

    def new_seeds(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Seeds that no other draw shares."""
        self._count.value += 1
        return self._key[0], self._key[1] + self._count.value

    def other_seeds(self) -> tuple[tf.Tensor, tf.Tensor]:
        """As `new_seeds`, from a series of their own: a stored run needs that one to stay put."""
        assert self._other_count is not None
        self._other_count.value += 1
        return -1 - self._key[0], self._key[1] + self._other_count.value

    def new_key(self) -> tf.Tensor:
        return philox.new_keys(*self.other_seeds(), 1)[0]

    def handed_over(self) -> tf.Tensor:
        """The key with which another `Rng` would go on from here. We go on far past its draws."""
        key = tf.stack([self._key[0], self._key[1] + self._count.value])
        self._key = self._key + tf.constant([1, 0], tf.int64)
        return key

    def fixed_key(self, call: Call) -> tf.Tensor:
        """A key that is the same each time that the op runs."""
        offset = zlib.crc32(repr((self._scope.site.path, call.node.name)).encode())
        return philox.new_keys(-1 - self._key[0], self._key[1] - offset, 1)[0]

    def counts(self, call: Call) -> Cell:
        """How often a sampler that learns its distribution has seen each class, plus one."""
        return self._class_counts[call.node.name, call.attr("range_max")]

    def rules(self, library: bodies.Library, seeded: bool = True) -> dict[str, Rule]:
        """The rules for one graph. Unless `seeded`, they leave alone an op with its own seeds."""
        self._make_cells(library, seeded)

        def keyed(sample: _Sampler, shape_of: Callable[[tf.Tensor], tf.Tensor]) -> Rule:
            def rule(call: Call) -> Sequence[Value] | None:
                if _has_seeds(call) and not seeded:
                    return None
                inputs = call.tensors()
                return [sample(call, self._stream_for(call, shape_of(inputs[0])), *inputs)]

            return rule

        def composed(call: Call) -> Sequence[Value] | None:
            if _has_seeds(call):
                return None
            _refuse_xla(call)
            return samplers.SAMPLERS[call.node.op](call, self)

        return {
            **{op: keyed(sample, tf.identity) for op, sample in _BY_SHAPE.items()},
            **{op: keyed(sample, tf.shape) for op, sample in _BY_INPUT.items()},
            **dict.fromkeys(samplers.SAMPLERS, composed),
        }

    def _make_cells(self, library: bodies.Library, seeded: bool) -> None:
        """A loop carries only the cells that were made before it, and each costs it a little."""
        scope, nodes = self._scope, library.all_nodes
        if self._other_count is None and any(_needs_other_seeds(n, library) for n in nodes):
            self._other_count = scope.cell(tf.zeros([], tf.int64))
        for node in (node for node in nodes if node.op in samplers.LEARNING):
            size = node.attr["range_max"].i
            self._class_counts[node.name, size] = scope.cell(tf.ones([size], tf.float64))
        count = sum(node.op in _REPRODUCED and inspection.has_own_seed(node) for node in nodes)
        if seeded and count:
            room = _SPARE_KERNELS + _KERNELS_PER_OP * count
            scope.site = Site(scope.cell(tf.zeros([room], tf.int64)), {})

    def _stream_for(self, call: Call, shape: tf.Tensor) -> philox.Stream:
        if not _has_seeds(call):
            return philox.Stream.of_seeds(*self.new_seeds())
        positions, slots, path = self._scope.site
        assert positions is not None
        slot = slots.setdefault((path, call.node.name), len(slots))
        if slot >= positions.shape[0]:
            raise CannotLower(f"{call.node.op}, with a seed and called from too many places")
        shape = tf.cast(shape, tf.int64)
        if call.node.op == "RandomShuffle":  # A word for each row but one, and four to a block.
            rows = tf.reduce_prod(shape[:1])
            blocks = (rows + 2) // 4 * tf.cast(tf.reduce_prod(shape) > 1, tf.int64)
        else:
            blocks = _BLOCKS_PER_VALUE * tf.reduce_prod(shape)
        position = tf.gather(positions.value, slot)
        positions.value += blocks * tf.one_hot(slot, positions.shape[0], dtype=tf.int64)
        seed, seed2 = (tf.constant(call.attr(name), tf.int64) for name in ("seed", "seed2"))
        return philox.Stream.of_seeds(seed, seed2, position)


def not_reproduced(library: bodies.Library) -> list[str]:
    """The graph's ops that have a seed, and whose numbers only their own kernels give."""
    seeded = {node.op for node in library.all_nodes if inspection.has_own_seed(node)}
    # With a seed, fractional pooling draws the same on each call.
    return sorted(op for op in seeded - _REPRODUCED if not op.startswith("Fractional"))


def _needs_other_seeds(node: Any, library: bodies.Library) -> bool:
    if node.op in inspection.RANDOM_OPERATIONS:
        return node.op not in {*_BY_SHAPE, *_BY_INPUT, *SHUFFLES}
    functions = function_names.function_references(node) if "Dataset" in node.op else ()
    return any(library.draws(function.name) for function in functions)


def _has_seeds(call: Call) -> bool:
    return any(call.attr(name) for name in ("seed", "seed2") if name in call.node.attrs)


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
