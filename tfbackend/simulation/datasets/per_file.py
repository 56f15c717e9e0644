"""Client data with a file for each client."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfbackend import storage
from tfbackend.errors import InputError
from tfbackend.simulation.datasets.client_data import DatasetFn, DerivedClientData, position_of


class FilePerUserClientData(DerivedClientData):
    """Reads each client's dataset from a file of its own. The ids are sorted.

    Args:
      client_ids_to_files: The path of each client's file.
      dataset_fn: Makes a dataset from a path, which may be a tensor in a graph.
    """

    def __init__(
        self, client_ids_to_files: Mapping[str, storage.Path], dataset_fn: DatasetFn
    ) -> None:
        paths = {key: os.fspath(client_ids_to_files[key]) for key in sorted(client_ids_to_files)}

        def in_graph(client_id: Any) -> tf.data.Dataset:
            return dataset_fn(tf.gather(list(paths.values()), position_of(client_id, list(paths))))

        super().__init__(paths, in_graph, lambda client_id: dataset_fn(paths[client_id]))

    @classmethod
    def create_from_dir(
        cls, path: storage.Path, create_tf_dataset_fn: DatasetFn = tf.data.TFRecordDataset
    ) -> FilePerUserClientData:
        """Makes a client of each file in a folder, with the file's name as its id."""
        files = {name: storage.join(path, name) for name in storage.list_names(path)}
        if not files:
            raise InputError(f"{path} is not a folder with files in it. It needs one per client.")
        return cls(files, create_tf_dataset_fn)
