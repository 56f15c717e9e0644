"""The folder: a SavedModel, and a JSON file of notes that one written by TFF lacks."""

import os
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend import errors, storage
from tfbackend.folders import FolderKind
from tfbackend.formats import Format
from tfbackend.graphs import inspection
from tfbackend.language import computation, type_protos, types
from tfbackend.learning.models.saved import layouts
from tfbackend.protos import computation_pb2

_FORMAT = Format("model", version=1)
_NOTES = "assets.extra/model.json"
_GRAPHS = "saved_model.pb"
_FILES = r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)|assets/[^/]+"
_FOLDER = FolderKind(_FORMAT, re.compile(f"{_FILES}|{re.escape(_NOTES)}"), _NOTES, _GRAPHS)


class Writer:
    """Gathers a model's parts, which are the attributes of `module`, and saves them."""

    def __init__(self, path: storage.Path) -> None:
        _FOLDER.check_replaceable(_checked(path))
        if not tf.executing_eagerly():
            raise ValueError("A model can be saved only outside a traced function.")
        self._path = path
        self._resources: dict[int, Any] = {}
        self._containers: dict[str, list[str]] = {}
        self.module = tf.Module()
        self.notes: dict[str, Any] = {}

    def add_type(self, name: str, value_type: types.Type) -> None:
        setattr(self.module, name, _stored(type_protos.serialize_type(value_type)))
        self._containers[name] = layouts.container_names(value_type)

    def stored(self, name: str, graph: Any) -> tf.Variable:
        """A variable that holds a TensorFlow computation, which `Reader.computation` reads."""
        _refuse_python(name, inspection.operations(graph.to_building_block()))
        self._containers[name] = layouts.container_names(graph.type_signature.result)
        return _stored(computation.ConcreteComputation.get_proto(graph))

    def add_computation(self, name: str, graph: Any) -> None:
        setattr(self.module, name, self.stored(name, graph))

    def add_function(self, name: str, fn: Callable[..., Any], *arguments: Any) -> None:
        """Traces `fn`, and keeps the variables and the tables that it uses."""
        traced = tf.function(fn, autograph=False).get_concrete_function(*arguments)
        operations = inspection.graph_operations(traced.graph.as_graph_def())
        _refuse_python(name, operations)
        if "VarHandleOp" in operations:  # Loading would make one variable of them all.
            raise ValueError(
                f"The model cannot be saved, because its `{name}` makes variables on each call, "
                "as a computation that it calls may. Make them once, with the model."
            )
        owners = (getattr(each, "_parent_trackable", None) for each in traced.captured_inputs)
        for resource in (*traced.variables, *(owner() for owner in owners if owner)):
            self._resources[id(resource)] = resource
        setattr(self.module, name, traced)

    def save(self) -> None:
        self.module.resources = [each for each in self._resources.values() if each is not None]
        with _FOLDER.writing(self._path) as draft:
            tf.saved_model.save(self.module, draft, self.module.predict_on_batch_inference)
            _FORMAT.write_json(draft, _NOTES, {"containers": self._containers, **self.notes})


class Reader:
    """A loaded folder. Make and use it in eager mode.

    Attributes:
        module: What was saved, by the names that `Writer` was given.
        notes: Empty if TFF wrote the folder.
    """

    def __init__(self, path: storage.Path) -> None:
        if not storage.is_file(storage.join(_checked(path), _GRAPHS)):
            raise FileNotFoundError(
                f"There is no saved model at {path}: it has no {_GRAPHS}. Name a folder that "
                "`learning.models.save` or `save_functional_model` wrote."
            )
        self.notes: dict[str, Any] = {}
        advice = "Save the model again."
        with _FOLDER.on_disk(path) as folder:
            if storage.is_file(storage.join(folder, _NOTES)):
                self.notes = _FORMAT.read_json(folder, _NOTES, dict, advice)
            try:
                self.module = tf.saved_model.load(folder)
            except (OSError, IndexError, RuntimeError, ValueError, tf.errors.OpError) as error:
                raise errors.InputError(
                    f"The model at {path} is damaged, or needs ops that are not loaded: {error}"
                ) from error

    def has(self, name: str) -> bool:
        return getattr(self.module, name, None) is not None

    def type(self, name: str) -> types.Type:
        proto = computation_pb2.Type.FromString(getattr(self.module, name).numpy())
        return self._with_containers(name, type_protos.deserialize_type(proto))

    def computation(self, name: str, held: tf.Variable | None = None) -> Callable[..., Any]:
        """The computation as a function that returns tensors, eagerly and in any graph."""
        data = (getattr(self.module, name) if held is None else held).numpy()
        graph = computation.deserialize_computation(computation_pb2.Computation.FromString(data))
        result_type = self._with_containers(name, graph.type_signature.result)

        def call(*arguments: Any) -> Any:
            result = layouts.repacked(graph(*arguments), result_type)
            return tf.nest.map_structure(tf.convert_to_tensor, result)

        return tf.autograph.experimental.do_not_convert(call)

    def _with_containers(self, name: str, value_type: types.Type) -> types.Type:
        return layouts.with_containers(value_type, self.notes.get("containers", {}).get(name, ()))


def _checked(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be the path of a folder; got {path!r}.")
    if not os.fspath(path):
        raise ValueError("`path` is empty. Name the model's folder.")
    return os.fspath(path)


def _stored(message: Any) -> tf.Variable:
    return tf.Variable(message.SerializeToString(deterministic=True), trainable=False)


def _refuse_python(name: str, operations: set[str]) -> None:
    if found := sorted(operations.intersection(inspection.PYTHON_OPERATIONS)):
        raise ValueError(
            f"The model cannot be saved, because its `{name}` calls Python ({found[0]}), which a "
            "SavedModel does not hold. Replace `tf.py_function` or `tf.numpy_function` with ops."
        )
