"""Opens the splits of a dataset that TensorFlow Federated publishes as an SQLite file."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfbackend.simulation.datasets.client_data import ClientData, DerivedClientData
from tfbackend.simulation.datasets.sql import SqlClientData

# Calling the parser costs far more than one record does.
_RECORDS_PARSED_AT_ONCE = 128


def split(path: str, split_name: str, element_spec: Mapping[str, tf.TensorSpec]) -> ClientData:
    """The clients of one split. Only their ids are read until a dataset is."""
    features = {
        name: tf.io.FixedLenFeature(spec.shape, tf.int64 if spec.dtype.is_integer else spec.dtype)
        for name, spec in element_spec.items()
    }

    def parse(records: tf.Tensor) -> OrderedDict[str, tf.Tensor]:
        parsed = tf.io.parse_example(records, features)
        return OrderedDict(
            (name, tf.cast(parsed[name], spec.dtype)) for name, spec in element_spec.items()
        )

    records = SqlClientData(path, split_name)

    def in_graph(client_id: Any) -> tf.data.Dataset:
        batches = records.serializable_dataset_fn(client_id).batch(_RECORDS_PARSED_AT_ONCE)
        return batches.map(parse).unbatch()

    # Otherwise tf.data would trace the parser for each client, which takes thirty times as long.
    traced = tf.function(in_graph, autograph=False).get_concrete_function(
        tf.TensorSpec([], tf.string)
    )

    def in_python(client_id: str) -> tf.data.Dataset:
        # A function's result hides its ops, so `take` tells `runtime.endings` that it ends.
        return traced(tf.constant(client_id)).take(tf.int64.max)

    return DerivedClientData(records.client_ids, in_graph, in_python)
