"""Client data in TensorFlow Federated's SQLite format: a table of `tf.train.Example` records."""

import atexit
import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import storage
from tfbackend.data.readers import examples, sqlite
from tfbackend.errors import InputError
from tfbackend.language import arrays
from tfbackend.simulation.datasets.client_data import ClientData, DerivedClientData

_DEFAULT_SPLIT = "default_split"
_HEX_OF_BYTE = [f"{byte:02x}" for byte in range(256)]


class SqlClientData(DerivedClientData):
    """Each client's serialized examples, in the order they were saved. The ids are sorted.

    Args:
      database_filepath: The SQLite file. One that is not local is copied here first.
      split_name: The split to read, such as `train`. By default all.
    """

    def __init__(self, database_filepath: storage.Path, split_name: str | None = None) -> None:
        self._path, self._split = _local_file(database_filepath), split_name
        with sqlite.connect(self._path) as database:
            found = database.execute(
                "SELECT DISTINCT CAST(client_id AS TEXT) FROM client_metadata "
                "WHERE :split IS NULL OR split_name = :split",
                {"split": split_name},
            )
            ids = sorted(client_id for (client_id,) in found)
            if not ids:
                splits = database.execute("SELECT DISTINCT split_name FROM client_metadata")
                raise InputError(
                    f"{database_filepath} has no clients for split_name={split_name!r}. Its "
                    f"splits are {sorted(name for (name,) in splits)}."
                )
        super().__init__(ids, self._select, self._select)

    def _select(self, client_id: Any) -> tf.data.Dataset:
        query = ["SELECT serialized_example_proto FROM examples WHERE client_id = "]
        query += _text_literal(client_id)
        if self._split is not None:
            query += [" AND split_name = ", *_text_literal(self._split)]
        return tf.data.experimental.SqlDataset(
            "sqlite", self._path, tf.strings.join([*query, " ORDER BY rowid"]), tf.string
        )


def _text_literal(text: Any) -> list[Any]:
    """SQL for a string. TensorFlow's reader cannot bind parameters, so it gets only hex digits."""
    digits = tf.gather(_HEX_OF_BYTE, tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int32))
    return ["CAST(x'", tf.strings.reduce_join(digits), "' AS TEXT)"]


def _local_file(path: storage.Path) -> str:
    if not storage.is_file(path):
        raise FileNotFoundError(f"There is no SQLite file at {path}.")
    if storage.is_local(path):
        return storage.absolute(path)
    folder = tempfile.mkdtemp(prefix="tfbackend-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)  # Graphs may outlive the object.
    copy = os.path.join(folder, storage.basename(path))
    storage.copy_file(path, copy)
    return copy


def load_and_parse_sql_client_data(
    database_filepath: storage.Path,
    element_spec: Mapping[str, tf.TensorSpec],
    split_name: str | None = None,
) -> ClientData:
    """Returns the clients of an SQLite file, with each example parsed.

    Args:
      database_filepath: As written by `save_to_sql_client_data`, here or in TensorFlow Federated.
      element_spec: The features to read. Only the first dimension of each may be unknown.
      split_name: The split to read. By default all.
    """
    _check_spec(element_spec)
    features = {name: _feature_reader(name, spec) for name, spec in element_spec.items()}
    doubles = [name for name, spec in element_spec.items() if spec.dtype == tf.float64]
    for name in doubles:
        features[name + examples.EXACT_SUFFIX] = tf.io.FixedLenFeature([], tf.string, "")

    def parse(record: tf.Tensor) -> OrderedDict[str, tf.Tensor]:
        parsed = tf.io.parse_single_example(record, features)
        for name in doubles:
            parsed[name] = _exact(parsed[name], parsed[name + examples.EXACT_SUFFIX])
        return OrderedDict(
            (name, _narrowed(parsed[name], spec.dtype, name)) for name, spec in element_spec.items()
        )

    return SqlClientData(database_filepath, split_name).preprocess(lambda rows: rows.map(parse))


def _feature_reader(name: str, spec: tf.TensorSpec) -> Any:
    stored = tf.float32 if spec.dtype.is_floating else tf.int64
    stored = tf.string if spec.dtype == tf.string else stored
    if spec.shape.is_fully_defined():
        return tf.io.FixedLenFeature(spec.shape, stored)
    if spec.shape[1:].is_fully_defined():
        return tf.io.FixedLenSequenceFeature(spec.shape[1:], stored, allow_missing=True)
    raise TypeError(
        f"The file keeps no shapes, so only the first dimension of {name!r} may be unknown; its "
        f"shape is {spec.shape}."
    )


def _exact(rounded: tf.Tensor, raw: tf.Tensor) -> tf.Tensor:
    """A float64 feature from its bytes, or from the float32 values if the record has no bytes."""
    both = [tf.io.decode_raw(raw, tf.float64), tf.cast(tf.reshape(rounded, [-1]), tf.float64)]
    values = tf.reshape(tf.concat(both, 0)[: tf.size(rounded)], tf.shape(rounded))
    return tf.ensure_shape(values, rounded.shape)


def _narrowed(tensor: tf.Tensor, dtype: tf.DType, name: str) -> tf.Tensor:
    result = tf.cast(tensor, dtype)
    if not dtype.is_integer or dtype == tensor.dtype:
        return result
    fits = tf.reduce_all(tf.equal(tf.cast(result, tensor.dtype), tensor))
    with tf.control_dependencies(
        [tf.Assert(fits, [f"A value of {name} does not fit {dtype.name}."])]
    ):
        return tf.identity(result)


def save_to_sql_client_data(
    client_ids: Iterable[str],
    dataset_fn: Callable[[str], tf.data.Dataset],
    database_filepath: storage.Path,
    allow_overwrite: bool = False,
    split_names_by_client_id: Mapping[str, str] | None = None,
) -> None:
    """Writes clients to an SQLite file, which appears only once it is complete.

    The format holds floats as float32. Where that rounds a float64, its bytes are saved beside it.
    This library reads those, and TensorFlow Federated reads the rounded value.

    Args:
      client_ids: The clients to write.
      dataset_fn: Gives a client's dataset. All must have one `element_spec`: a dict of integer,
        float and string tensors.
      database_filepath: The file. Its folders are made.
      allow_overwrite: Whether to replace a file that is already there.
      split_names_by_client_id: The split of every client. By default `default_split`.
    """
    if storage.exists(database_filepath) and not allow_overwrite:
        raise FileExistsError(f"{database_filepath} exists. To replace it, pass allow_overwrite.")
    splits = _splits(list(client_ids), split_names_by_client_id)
    with tempfile.TemporaryDirectory() as folder:
        draft = os.path.join(folder, "draft.sqlite")
        with contextlib.closing(sqlite3.connect(draft)) as database, database:
            _write_clients(database, splits, dataset_fn)
        storage.copy_file(draft, database_filepath)


def _splits(client_ids: list[str], given: Mapping[str, str] | None) -> dict[str, str]:
    if not client_ids or len(set(client_ids)) < len(client_ids):
        raise ValueError("client_ids must hold at least one id, and none twice.")
    if given is None:
        return dict.fromkeys(client_ids, _DEFAULT_SPLIT)
    for client_id in client_ids:
        if client_id not in given:
            raise ValueError(f"split_names_by_client_id has no split for client {client_id!r}.")
    return {client_id: given[client_id] for client_id in client_ids}


def _write_clients(
    database: sqlite3.Connection,
    splits: Mapping[str, str],
    dataset_fn: Callable[[str], tf.data.Dataset],
) -> None:
    """Fills an empty database."""
    database.executescript(sqlite.CREATE_TABLES)
    first_spec = None
    for client_id, split in splits.items():
        dataset = dataset_fn(client_id)
        _check_spec(dataset.element_spec)
        first_spec = first_spec or dataset.element_spec
        if dict(dataset.element_spec) != dict(first_spec):
            raise TypeError(
                f"All clients must have one element_spec, but {client_id!r} has "
                f"{dataset.element_spec} and those before it have {first_spec}."
            )
        rows = ((split, client_id, _serialize(row)) for row in dataset.as_numpy_iterator())
        count = database.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows).rowcount
        database.execute("INSERT INTO client_metadata VALUES (?, ?, ?)", (client_id, split, count))
    database.execute("CREATE INDEX examples_by_client ON examples (client_id)")


def _serialize(row: Mapping[str, Any]) -> bytes:
    example = tf.train.Example()
    for name, value in row.items():
        values = arrays.to_host(value).ravel()
        feature = example.features.feature[name]
        if values.dtype == object:
            feature.bytes_list.value.extend(values)
        elif values.dtype.kind in "iu":
            feature.int64_list.value.extend(values.tolist())
        else:
            with np.errstate(over="ignore"):
                stored = values.astype(np.float32)
            if values.dtype == np.float64 and not np.array_equal(stored, values, equal_nan=True):
                exact = example.features.feature[name + examples.EXACT_SUFFIX]
                exact.bytes_list.value.append(values.astype("<f8").tobytes())
            feature.float_list.value.extend(stored.tolist())
    return example.SerializeToString(deterministic=True)


def _check_spec(element_spec: object) -> None:
    if not isinstance(element_spec, Mapping):
        raise TypeError(
            f"An element must be a dict from names to tensors; got {element_spec}. Map the "
            "dataset to a dict first."
        )
    for name, spec in element_spec.items():
        is_named_tensor = isinstance(name, str) and isinstance(spec, tf.TensorSpec)
        if not is_named_tensor or not (
            spec.dtype.is_floating or spec.dtype.is_integer or spec.dtype == tf.string
        ):
            raise TypeError(
                f"The format holds only named integer, float and string tensors; {name!r} is "
                f"{spec}. Cast or flatten it first."
            )
