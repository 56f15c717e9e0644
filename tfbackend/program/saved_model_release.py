"""Released values as SavedModels, which any TensorFlow can read."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import storage
from tfbackend.folders import FolderKind
from tfbackend.formats import Format
from tfbackend.language import containers
from tfbackend.program import waiting
from tfbackend.program.named_leaves import Path, fields_of
from tfbackend.program.references import materialize_value
from tfbackend.program.release import ReleaseManager

_MARKER = "assets.extra/release.json"
_FILES = r"saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data-\d+-of-\d+)"
_FOLDER = FolderKind(
    Format("released value", version=1),
    re.compile(f"{_FILES}|{re.escape(_MARKER)}"),
    marker=_MARKER,
    seal="saved_model.pb",
)


class ReleasedValueNotFoundError(LookupError):
    """Nothing was released under a key."""


class SavedModelFileReleaseManager(ReleaseManager[Any, Any]):
    """Writes each value as a SavedModel, for which `tf.saved_model.load(path)()` is the value.

    Leaves are converted as by `tf.convert_to_tensor`. Lists, tuples and named tuples stay, and
    other containers become dicts. Releasing a key again replaces its value.

    Args:
      root_dir: The folder, on the local disk or in a bucket.
      prefix: A SavedModel's name is this and then its key.
    """

    def __init__(self, root_dir: storage.Path, prefix: str = "release_") -> None:
        self._root = os.fsdecode(root_dir)
        if not self._root:
            raise ValueError("root_dir must not be empty. For the working directory, pass '.'.")
        if not isinstance(prefix, str):
            raise TypeError(f"prefix must be a string; got {prefix!r:.80}.")
        if storage.is_local(self._root):
            os.makedirs(self._root, exist_ok=True)
        self._prefix = prefix
        self._turns = waiting.Turns()

    async def release(self, value: Any, key: Any) -> None:
        async with self._turns.next():
            await waiting.in_thread(_write, await materialize_value(value), self._path(key))

    async def get_value(self, key: Any) -> Any:
        """Returns what was released under `key`, with NumPy's arrays, or raises LookupError."""
        async with self._turns.next():
            return await waiting.in_thread(_read, self._path(key))

    def _path(self, key: Any) -> str:
        return storage.join(self._root, f"{self._prefix}{key}")


def _write(value: Any, path: str) -> None:
    stored = _storable(value, ())
    module = tf.Module()
    module.leaves = [leaf for leaf in tf.nest.flatten(stored) if leaf is not None]
    module.__call__ = tf.function(
        lambda: tf.nest.map_structure(_returned, stored), input_signature=(), autograph=False
    )
    with _FOLDER.writing(path) as draft:
        tf.saved_model.save(module, draft, signatures={})
        _FOLDER.format.write_json(draft, _MARKER, {})


def _returned(leaf: Any) -> Any:
    return tf.identity(leaf) if isinstance(leaf, tf.Variable) else leaf


def _storable(value: Any, path: Path) -> Any:
    """The value in containers that a SavedModel knows. Variables are stored beside the graph."""
    if value is None or isinstance(value, tf.data.Dataset | tf.SparseTensor | tf.RaggedTensor):
        return value
    fields = fields_of(value)
    if fields is None:
        return _variable(value, path)
    parts = [
        (name, _storable(part, (*path, str(position if name is None else name))))
        for position, (name, part) in enumerate(fields)
    ]
    if isinstance(value, list | tuple):
        return containers.build(type(value), parts)
    if not isinstance(value, Mapping) and any(name is None for name, _ in parts):
        return tuple(part for _, part in parts)
    if not all(isinstance(name, str) for name, _ in parts):
        raise TypeError(f"A SavedModel needs keys that are strings, and {_spell(path)} has others.")
    return dict(parts)


def _variable(leaf: Any, path: Path) -> tf.Variable:
    is_text = isinstance(leaf, np.ndarray) and leaf.dtype == object
    try:
        return tf.Variable(tf.convert_to_tensor(leaf, tf.string if is_text else None))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"A SavedModel cannot hold {_spell(path)}, which is a {type(leaf).__name__}. Release "
            "only what converts to tensors, or put a FilteringReleaseManager in front."
        ) from error


def _spell(path: Path) -> str:
    return "/".join(path) or "the value"


def _read(path: str) -> Any:
    if not storage.is_file(storage.join(path, _FOLDER.seal)):
        raise ReleasedValueNotFoundError(f"No value was released under that key: {path} has none.")
    with _FOLDER.on_disk(path) as folder:
        value = tf.saved_model.load(folder)()
    return tf.nest.map_structure(lambda x: x.numpy() if isinstance(x, tf.Tensor) else x, value)
