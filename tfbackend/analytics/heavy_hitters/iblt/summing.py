"""The sum of the clients' IBLTs, at a cost that follows their strings and not the capacity."""

from typing import Any

import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.analytics.heavy_hitters.iblt import layout
from tfbackend.analytics.heavy_hitters.iblt.encoders import IbltTensorEncoder
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation
from tfbackend.tracing.value import Value


def summed_sketches(encoder: IbltTensorEncoder, pairs: Value) -> Value:
    """Returns the sum of `compute_iblt` over the clients' `<strings, counts>`, without making each.

    A client adds only to its own cells. The counts are a matrix, of `encoder.value_shape` columns.
    """
    sketch_width = encoder.iblt_shape[2]

    @tensorflow_computation
    def rows(strings: tf.Tensor, counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        entries, held = encoder.entries_of(strings)
        return encoder.cells_of(held), tf.concat([entries, counts], axis=1)

    @tensorflow_computation
    def zeros() -> tf.Tensor:
        return tf.zeros([encoder.num_cells, sketch_width + encoder.value_shape[0]], tf.int64)

    uploads = operators.federated_map(rows, pairs)
    totals_type = zeros.type_signature.result

    # An entry is under 2**31, so a cell could take four billion of them.
    @tensorflow_computation(totals_type, checks.client_member(uploads, "An IBLT"))
    def accumulate(totals: tf.Tensor, upload: Any) -> tf.Tensor:
        return layout.added(totals, *upload)

    @tensorflow_computation(totals_type)
    def report(totals: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sketch = tf.reshape(totals[:, :sketch_width] % encoder.field_size, encoder.iblt_shape)
        return sketch, tf.reshape(totals[:, sketch_width:], encoder.iblt_values_shape)

    merge = tensorflow_computation(lambda left, right: left + right, totals_type, totals_type)
    return operators.regroupable_aggregate(uploads, zeros(), accumulate, merge, report)
