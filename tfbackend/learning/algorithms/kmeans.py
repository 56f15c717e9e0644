"""Federated k-means: mini-batch k-means (Sculley, 2010) with a round's clients as the batch."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.adapters import as_weighted_aggregator
from tfbackend.aggregators.factory import UnweightedAggregationFactory
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.learning import finite
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates import composer, parts
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def build_fed_kmeans(
    num_clusters: int,
    data_shape: Sequence[int],
    random_seed: tuple[int, int] | None = None,
    distributor: parts.DistributionProcess | None = None,
    sum_aggregator: UnweightedAggregationFactory | None = None,
) -> LearningProcess:
    """Moves each centroid to the mean of its start and of all the points it has ever been nearest.

    A client's data is a sequence of float32 points, not batched. The model's weights are the
    centroids. Points that are not finite are skipped, and are not in `num_examples`.

    Args:
        num_clusters: The number of centroids.
        data_shape: The shape of one point.
        random_seed: Fixes the first centroids, which are drawn from a standard normal.
        distributor: Takes the centroids to the clients. By default a broadcast.
        sum_aggregator: Sums each cluster's points and their number. By default `SumFactory()`.
    """
    shape = (checks.count(num_clusters, "num_clusters"), *data_shape)
    centroids_type = types.TensorType(np.float32, shape)
    counts_type = types.TensorType(np.float32, shape[:1])
    data_type = types.SequenceType(types.TensorType(np.float32, shape[1:]))
    update_type = types.to_type((centroids_type, counts_type))

    @tensorflow_computation
    def first_centroids() -> tf.Tensor:
        if random_seed is None:
            return tf.random.normal(shape)
        return tf.random.stateless_normal(shape, random_seed)

    assign = tensorflow_computation(_assign_points, centroids_type, data_type)
    move = tensorflow_computation(_move_centroids, counts_type, centroids_type, update_type)

    def work(state: Any, centroids: Any, data: Any) -> tuple[Any, Any, Any]:
        result, measurements = operators.federated_map(assign, (centroids, data))
        return state, result, operators.federated_sum(measurements)

    summation = as_weighted_aggregator(sum_by_default(sum_aggregator, "sum_aggregator"))
    return composer.compose_learning_process(
        first_centroids,
        parts.build_broadcast_process(centroids_type) if distributor is None else distributor,
        parts.build_client_work(parts.nothing_at_server, work, centroids_type, data_type),
        summation.create(update_type, types.to_type(())),
        parts.build_finalizer(
            lambda: operators.federated_value(np.ones(shape[0], np.float32), SERVER),
            lambda *arguments: operators.federated_map(move, arguments),
            centroids_type,
            update_type,
        ),
    )


def _assign_points(centroids: tf.Tensor, points: Any) -> Any:
    @tf.autograph.experimental.do_not_convert
    def add(totals: tuple[tf.Tensor, tf.Tensor], point: tf.Tensor) -> tuple[tf.Tensor, ...]:
        point, one = finite.zeros_unless(finite.all_finite(point), (point, 1.0))
        squares = tf.reshape(tf.square(centroids - point), [centroids.shape[0], -1])
        nearest = tf.reshape(tf.argmin(tf.reduce_sum(squares, axis=1)), [1, 1])
        return tuple(
            tf.tensor_scatter_nd_add(total, nearest, value[tf.newaxis])
            for total, value in zip(totals, (point, one), strict=True)
        )

    sums, counts = points.reduce((tf.zeros_like(centroids), tf.zeros(centroids.shape[0])), add)
    measurements = collections.OrderedDict(num_examples=tf.reduce_sum(counts))
    return parts.ClientResult((sums, counts), ()), measurements


def _move_centroids(seen: tf.Tensor, centroids: tf.Tensor, update: Any) -> Any:
    sums, counts = update
    per_centroid = [-1] + [1] * (centroids.shape.rank - 1)
    counts = tf.nn.relu(counts)  # A noisy sum can be negative.
    new, total = tf.reshape(counts, per_centroid), tf.reshape(seen + counts, per_centroid)
    moved = tf.where(new > 0, centroids + (sums - new * centroids) / total, centroids)
    return seen + counts, moved, ()
