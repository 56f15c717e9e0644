"""Lookup tables that belong to one run of a graph."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import canonical

# A table with a name, even an empty one, would be shared between the calls of one loaded graph.
_ANONYMOUS_TABLES = {
    "HashTableV2": "AnonymousHashTable",
    "MutableHashTableV2": "AnonymousMutableHashTable",
    "MutableHashTableOfTensorsV2": "AnonymousMutableHashTableOfTensors",
    "MutableDenseHashTableV2": "AnonymousMutableDenseHashTable",
}
_SHARING_ATTRS = ("container", "shared_name", "use_node_name_sharing")


def make_anonymous(graph_def: Any) -> None:
    for node in canonical.all_nodes(graph_def):
        if node.op in _ANONYMOUS_TABLES:
            node.op = _ANONYMOUS_TABLES[node.op]
            for key in set(_SHARING_ATTRS).intersection(node.attr):
                del node.attr[key]


def contents(
    handle: tf.Tensor, key_dtype: tf.DType, value_dtype: tf.DType
) -> tuple[np.ndarray, np.ndarray]:
    """The keys and values of an eager table."""
    exported = tf.raw_ops.LookupTableExportV2(
        table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype
    )
    keys, values = (tensor.numpy() for tensor in exported)
    order = np.argsort(keys, kind="stable")  # A table's own order differs between processes.
    return keys[order], values[order]
