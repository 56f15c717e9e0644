"""A uniform sample of the clients' scalar metrics, from which their spread is worked out.

As in `federated_sample`, the clients that draw the highest priorities are kept, so every grouping
gives the same sample. This one is far larger, so a client overwrites one row of a table of fixed
size. That copies nothing, and leaves the stage fit for XLA.
"""

from __future__ import annotations

import collections
from typing import Any

import tensorflow as tf

from tfbackend.language import leaves, structure, types
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

# The field of an evaluation's output that holds the sample.
FIELD = "client_sample"
MAX_CLIENTS = 5_000


def is_in(output_type: types.Type) -> bool:
    """Whether an output is that of a `Package.evaluation`, which ends in a sample."""
    names = structure.name_list(output_type) if isinstance(output_type, types.StructType) else []
    return "client_work" in names and names[-1] == FIELD


def is_real(leaf: Any) -> bool:
    """Whether a tensor of that type holds integers or floats."""
    return leaf.dtype.kind in "iufV"  # NumPy files bfloat16 under "V".


def is_scalar_number(leaf: Any) -> bool:
    """Whether a metric of that type is sampled."""
    return leaf.shape == () and is_real(leaf)


def aggregate(metrics: Any, num_examples: Any) -> Any:
    """Samples the clients that have examples.

    Returns:
        At the server: how many such `clients` there are, and `figures`, a float32 matrix with a
        row for each sampled client and a column for each scalar among the leaves of `metrics`.
    """
    metrics_type: types.Type = metrics.type_signature.member
    leaf_types = leaves.leaf_types(metrics_type)
    scalars = [n for n, leaf in enumerate(leaf_types) if is_scalar_number(leaf)]

    @tensorflow_computation(metrics_type, num_examples.type_signature.member)
    def as_row(metrics: Any, num_examples: tf.Tensor) -> Any:
        values = leaves.flatten_value(metrics, metrics_type)
        row = tf.convert_to_tensor([tf.cast(values[n], tf.float32) for n in scalars], tf.float32)
        # XLA's only scatter adds. On the bits, as integers, adding a difference is exact.
        return tf.cast(num_examples > 0, tf.int64), tf.cast(tf.bitcast(row, tf.uint32), tf.int64)

    @tensorflow_computation
    def empty() -> Any:
        shapes = (), (MAX_CLIENTS,), (MAX_CLIENTS, len(scalars))
        return tuple(tf.zeros(shape, tf.int64) for shape in shapes)

    sample_type = empty.type_signature.result

    @tensorflow_computation(sample_type, as_row.type_signature.result)
    def accumulate(sample: Any, client: Any) -> Any:
        (count, priorities, rows), (counts, row) = sample, client
        # Drawn after the client's work, whose own random numbers thus stay as they were.
        priority = counts * tf.random.uniform([], 1, 2**62, tf.int64)
        lowest = tf.argmin(priorities)
        replaces = tf.cast(priority > tf.gather(priorities, lowest), tf.int64)

        def put(table: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
            change = replaces * (value - tf.gather(table, lowest))
            return tf.tensor_scatter_nd_add(table, [[lowest]], [change])

        return count + counts, put(priorities, priority), put(rows, row) if scalars else rows

    def highest(priorities: tf.Tensor, rows: tf.Tensor, size: Any) -> tuple[tf.Tensor, tf.Tensor]:
        top = tf.math.top_k(priorities, size)
        return top.values, tf.gather(rows, top.indices)

    @tensorflow_computation(sample_type, sample_type)
    def merge(left: Any, right: Any) -> Any:
        priorities, rows = (tf.concat([left[n], right[n]], axis=0) for n in (1, 2))
        return left[0] + right[0], *highest(priorities, rows, MAX_CLIENTS)

    @tensorflow_computation(sample_type)
    def report(sample: Any) -> Any:
        count, priorities, rows = sample
        _, rows = highest(priorities, rows, tf.cast(tf.minimum(count, MAX_CLIENTS), tf.int32))
        figures = tf.bitcast(tf.cast(rows, tf.uint32), tf.float32)
        return collections.OrderedDict(clients=count, figures=figures)

    clients = operators.federated_map(as_row, (metrics, num_examples))
    return operators.regroupable_aggregate(clients, empty(), accumulate, merge, report)
