"""Client data over a client store, as `tfbackend partition` writes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import storage
from tfbackend.data import description
from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.data.store import ClientStore
from tfbackend.graphs import specs
from tfbackend.graphs.columns import Column, Sequences
from tfbackend.language import leaves, types
from tfbackend.simulation.datasets.client_data import DerivedClientData, UnknownClientError


class StoreClientData(DerivedClientData):
    """Reads a store's clients one at a time, each as a dataset of its rows in file order.

    TensorFlow cannot read a store, so `dataset_computation` calls back into Python. It runs in
    this process but cannot be packaged; give a package the store itself, as its data.

    Args:
      store_path: The store's folder.
      element_spec: The type of a row, as types or `tf.TensorSpec`s. Its fields are matched to
        columns by name and parsed as declared. By default every column, as it is stored.
      columns: The columns for each field, as in the flag `--columns`.
    """

    def __init__(
        self, store_path: storage.Path, element_spec: Any = None, columns: Sequence[str] = ()
    ) -> None:
        store = ClientStore.open(store_path)
        if element_spec is None:
            element_spec = description.element_type(store)
        self._row_type = specs.tensorflow_to_type(element_spec)
        self._leaf_specs = [specs.leaf_spec(leaf) for leaf in leaves.leaf_types(self._row_type)]
        self._reader = ShardReader(
            store_path, types.SequenceType(self._row_type), DataOptions(columns=columns)
        )
        self._indices = {client_id: index for index, client_id in enumerate(store.client_ids())}
        super().__init__(self._indices, self._read_in_graph, self._read_in_python)

    def _read_in_python(self, client_id: str) -> tf.data.Dataset:
        return self._dataset(list(map(tf.constant, self._arrays(client_id), self._array_dtypes())))

    def _read_in_graph(self, client_id: Any) -> tf.data.Dataset:
        def read(encoded_id: Any) -> list[np.ndarray]:
            return self._arrays(np.asarray(encoded_id, object).item().decode())

        return self._dataset(tf.numpy_function(read, [client_id], self._array_dtypes()))

    def _arrays(self, client_id: str) -> list[np.ndarray]:
        """Three arrays for each field: its values end to end, where each row starts, its shapes."""
        if client_id not in self._indices:
            raise UnknownClientError(client_id)
        (rows,) = self._reader.read([self._indices[client_id]]).leaves
        assert isinstance(rows, Sequences)
        return [array for column in rows.columns for array in _as_flat_arrays(column)]

    def _array_dtypes(self) -> list[tf.DType]:
        return [dtype for spec in self._leaf_specs for dtype in (spec.dtype, tf.int64, tf.int64)]

    def _dataset(self, arrays: Sequence[tf.Tensor]) -> tf.data.Dataset:
        fields = list(zip(self._leaf_specs, arrays[::3], arrays[1::3], arrays[2::3], strict=True))
        count = tf.size(arrays[1], tf.int64)
        if all(spec.shape.is_fully_defined() for spec in self._leaf_specs):
            tensors = [tf.reshape(values, [count, *spec.shape]) for spec, values, _, _ in fields]
            return tf.data.Dataset.from_tensor_slices(leaves.pack_value(tensors, self._row_type))

        def row(index: tf.Tensor) -> Any:
            tensors = []
            for spec, values, starts, shapes in fields:
                start, shape = starts[index], shapes[index]
                tensor = tf.reshape(values[start : start + tf.reduce_prod(shape)], shape)
                tensors.append(tf.ensure_shape(tensor, spec.shape))
            return leaves.pack_value(tensors, self._row_type)

        return tf.data.Dataset.range(count).map(row)


def _as_flat_arrays(column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count = len(column)
    if column.shapes is not None:
        shapes = column.shapes.values.reshape(count, -1 if count else 0)
    else:
        shapes = np.tile(np.array(column.values.shape[1:], np.int64), (count, 1))
        if column.splits is not None:
            shapes = np.column_stack([np.diff(column.splits), shapes])
    sizes = shapes.prod(axis=1)
    return column.values.ravel(), np.cumsum(sizes) - sizes, shapes
