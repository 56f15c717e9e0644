"""Unseeded random ops that TensorFlow has no stateless form of, or one with other conventions.

Each is built from stateless draws, and has the distribution of the op that it stands for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tfbackend.graphs.lowering.replay import Call
from tfbackend.graphs.lowering.scope import Cell

LEARNING = ("LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler")


class Source(Protocol):
    """What a sampler needs of a client's random state."""

    def new_key(self) -> tf.Tensor: ...

    def fixed_key(self, call: Call) -> tf.Tensor: ...

    def counts(self, call: Call) -> Cell: ...


class _Classes(NamedTuple):
    """A distribution over the classes below `size`. `pick` takes numbers from 0 to 1."""

    pick: Callable[[tf.Tensor], tf.Tensor]
    probability: Callable[[tf.Tensor], tf.Tensor]
    size: int | tf.Tensor


def _fractions(key: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_uniform([count], key, dtype=tf.float64)


def _uniform_candidates(call: Call, source: Source) -> Sequence[tf.Tensor]:
    size = call.attr("range_max")
    classes = _Classes(
        lambda fractions: tf.cast(fractions * size, tf.int64) % size,
        lambda ids: tf.ones_like(ids, tf.float64) / size,
        size,
    )
    return _candidates(call, source, classes)


def _log_uniform_candidates(call: Call, source: Source) -> Sequence[tf.Tensor]:
    size = call.attr("range_max")
    span = math.log1p(size)
    classes = _Classes(
        lambda fractions: tf.cast(tf.math.expm1(fractions * span), tf.int64) % size,
        lambda ids: tf.math.log1p(1 / tf.cast(ids + 1, tf.float64)) / span,
        size,
    )
    return _candidates(call, source, classes)


def _fixed_candidates(call: Call, source: Source) -> Sequence[tf.Tensor]:
    counts = list(call.attr("unigrams").f)
    if call.attr("vocab_file"):
        with tf.io.gfile.GFile(call.attr("vocab_file"), "rb") as lines:
            counts = [float(line.rpartition(b",")[2]) for line in lines if line.strip()]
    weights = np.pad(np.power(counts, call.attr("distortion")), (call.attr("num_reserved_ids"), 0))
    weights = weights[call.attr("shard") :: call.attr("num_shards")]
    fits = tf.constant(len(weights) == call.attr("range_max"))
    call.scope.check(fits, "A sampler's range_max must be the number of its weights.")
    return _candidates(call, source, _weighted(tf.constant(weights, tf.float64)))


def _learned_candidates(call: Call, source: Source) -> Sequence[tf.Tensor]:
    counts = source.counts(call)
    results = _candidates(call, source, _weighted(counts.value))
    seen = tf.reshape(call.tensors()[0], [-1, 1])
    ones = tf.ones_like(seen[:, 0], tf.float64)
    counts.value = tf.tensor_scatter_nd_add(counts.value, seen, ones)
    return results


def _weighted(weights: tf.Tensor) -> _Classes:
    ends = tf.cumsum(weights)
    return _Classes(
        lambda fractions: tf.searchsorted(ends, fractions * ends[-1], "right", tf.int64),
        lambda ids: tf.gather(weights, ids) / ends[-1],
        tf.math.count_nonzero(weights),
    )


def _candidates(call: Call, source: Source, classes: _Classes) -> Sequence[tf.Tensor]:
    """The sampled classes, and how often each true and each sampled class is expected."""
    scope, wanted, (true,) = call.scope, call.attr("num_sampled"), call.tensors()
    in_range = (true >= 0) & (true < call.attr("range_max"))
    scope.check(in_range, "A true class is out of the sampler's range:", true)

    def draw(count: int | tf.Tensor) -> tf.Tensor:
        return classes.pick(_fractions(source.new_key(), count))

    sampled, tries = draw(wanted), tf.constant(wanted, tf.float64)
    if call.attr("unique"):
        has_enough = tf.convert_to_tensor(classes.size >= wanted)
        scope.check(has_enough, "Sampler's range is too small.")
        with scope.block():
            drawn = scope.cell(sampled, tf.TensorShape([None]))

            def draw_as_many_again() -> None:
                drawn.value = tf.concat([drawn.value, draw(tf.size(drawn.value))], 0)

            scope.loop(
                lambda: has_enough & (tf.size(tf.unique(drawn.value).y) < wanted),
                draw_as_many_again,
            )
        distinct, ranks = tf.unique(drawn.value)
        sampled = tf.ensure_shape(distinct[:wanted], [wanted])
        tries = tf.cast(tf.reduce_min(tf.where(ranks == wanted - 1)) + 1, tf.float64)

    def expected(ids: tf.Tensor) -> tf.Tensor:
        chance = classes.probability(ids)
        at_least_once = -tf.math.expm1(tries * tf.math.log1p(-chance))
        return tf.cast(tf.where(tries == wanted, chance * wanted, at_least_once), tf.float32)

    return sampled, expected(true), expected(sampled)


def _bounding_box(call: Call, source: Source) -> Sequence[tf.Tensor]:
    image_size, boxes, *covered = call.tensors()
    return tf.raw_ops.StatelessSampleDistortedBoundingBox(
        image_size=image_size,
        bounding_boxes=boxes,
        min_object_covered=covered[0] if covered else call.attr("min_object_covered"),
        seed=source.new_key(),
        aspect_ratio_range=list(call.attr("aspect_ratio_range").f),
        area_range=list(call.attr("area_range").f),
        max_attempts=call.attr("max_attempts"),
        use_image_if_no_bounding_boxes=call.attr("use_image_if_no_bounding_boxes"),
    )


def _truncated_normal(call: Call, source: Source) -> Sequence[tf.Tensor]:
    """The op's parameters go with the first axis, and those of the stateless one with the last."""
    shape, *parameters = call.tensors()
    means, stddevs, lows, highs = (tf.broadcast_to(each, shape[:1]) for each in parameters)
    by_sample = tf.raw_ops.StatelessParameterizedTruncatedNormal(
        shape=tf.stack([tf.reduce_prod(shape[1:]), shape[0]]),
        seed=source.new_key(),
        means=means,
        stddevs=stddevs,
        minvals=lows,
        maxvals=highs,
    )
    return [tf.reshape(tf.transpose(by_sample), shape)]


def _any_integers(call: Call, source: Source) -> Sequence[tf.Tensor]:
    (shape,), dtype = call.tensors(), call.attr("dtype")
    return [tf.random.stateless_uniform(shape, source.new_key(), None, None, dtype)]


def _fractional_pool(call: Call, source: Source) -> Sequence[tf.Tensor]:
    """Graham, "Fractional max-pooling", 2014. The gradient's op takes the edges as inputs."""
    (value,) = call.tensors()
    key = source.fixed_key(call) if call.attr("deterministic") else source.new_key()
    takes_max = call.node.op == "FractionalMaxPool"
    pooled, sizes, all_edges = value, tf.ones([1, 1, 1, 1], value.dtype), []
    for axis in (1, 2):
        length = tf.shape(value, tf.int64)[axis]
        edges = _pooling_edges(call, key + axis, length, call.attr("pooling_ratio").f[axis])
        last = tf.minimum(edges[1:] - int(not call.attr("overlapping")), length - 1)[:, None]
        cells = edges[:-1, None] + tf.range(tf.reduce_max(last - edges[:-1, None]) + 1)
        windows = tf.gather(pooled, tf.minimum(cells, last), axis=axis)
        if takes_max:
            pooled = tf.reduce_max(windows, axis + 1)
        else:
            inside = (cells <= last)[(..., *[None] * (3 - axis))]
            pooled = tf.reduce_sum(tf.where(inside, windows, tf.zeros([], value.dtype)), axis + 1)
            sizes *= tf.reduce_sum(tf.cast(inside, value.dtype), 1)
        all_edges.append(edges)
    return [pooled if takes_max else tf.raw_ops.Div(x=pooled, y=sizes), *all_edges]


def _pooling_edges(call: Call, key: tf.Tensor, length: tf.Tensor, ratio: float) -> tf.Tensor:
    """Where each cell along an axis starts, and then `length`. Cells differ in size by 1."""
    count = tf.cast(tf.cast(length, tf.float32) / ratio, tf.int64)
    call.scope.check(count > 0, "A pooling ratio is larger than the input's size,", length)
    count = tf.maximum(count, 1)
    least = length // count
    if not call.attr("pseudo_random"):
        is_larger = tf.argsort(_fractions(key, count)) < tf.cast(length % count, tf.int32)
        return tf.pad(tf.cumsum(least + tf.cast(is_larger, tf.int64)), [[1, 0]])
    whole, parts, small = (tf.cast(each, tf.float64) for each in (length, count, least))
    step = whole / parts
    # Within these limits the first and the last cell have one of the two sizes too.
    most = tf.minimum((small + 2) / step - 1, (whole + 1 - small) / step - (parts - 1))
    inner = tf.math.ceil(step * (tf.range(1, parts, dtype=tf.float64) + _fractions(key, 1) * most))
    return tf.concat([tf.zeros([1], tf.int64), tf.cast(inner, tf.int64) - 1, [length]], 0)


SAMPLERS: dict[str, Callable[[Call, Source], Sequence[tf.Tensor]]] = {
    "UniformCandidateSampler": _uniform_candidates,
    "LogUniformCandidateSampler": _log_uniform_candidates,
    "FixedUnigramCandidateSampler": _fixed_candidates,
    **dict.fromkeys(LEARNING, _learned_candidates),
    "SampleDistortedBoundingBox": _bounding_box,
    "SampleDistortedBoundingBoxV2": _bounding_box,
    "ParameterizedTruncatedNormal": _truncated_normal,
    "NonDeterministicInts": _any_integers,
    "FractionalAvgPool": _fractional_pool,
    "FractionalMaxPool": _fractional_pool,
}
