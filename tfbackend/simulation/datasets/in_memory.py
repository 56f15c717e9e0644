"""Client data from arrays in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.simulation.datasets.client_data import DerivedClientData, position_of


class TestClientData(DerivedClientData):
    """Small client data for tests and examples. Its `dataset_computation` holds all of it.

    Args:
      tensor_slices_dict: For each client id, what `tf.data.Dataset.from_tensor_slices` takes:
        a list or an array of examples, or tuples and dicts of those. The values are copied.
    """

    __test__ = False  # Despite its name, pytest should not collect it.

    def __init__(self, tensor_slices_dict: Mapping[str, Any]) -> None:
        if not isinstance(tensor_slices_dict, Mapping):
            raise TypeError(
                "TestClientData takes a dict from client id to data; got a "
                f"{type(tensor_slices_dict).__name__}."
            )
        slices = {key: _to_arrays(value, key) for key, value in tensor_slices_dict.items()}
        self._slices = _made_alike(slices)
        super().__init__(slices, self._slice_in_graph, self._slice_in_python)

    def _slice_in_python(self, client_id: str) -> tf.data.Dataset:
        rows = tf.nest.map_structure(_to_tensor, self._slices[client_id])
        return tf.data.Dataset.from_tensor_slices(rows)

    def _slice_in_graph(self, client_id: Any) -> tf.data.Dataset:
        """Cuts one client out of everyone's rows, so that the graph's ops do not grow with them."""
        ends = np.cumsum([_length(arrays) for arrays in self._slices.values()])
        position = position_of(client_id, list(self._slices))
        start, end = tf.gather(np.append(0, ends), position), tf.gather(ends, position)
        rows = tf.nest.map_structure(
            lambda *parts: _to_tensor(_joined(parts))[start:end], *self._slices.values()
        )
        return tf.data.Dataset.from_tensor_slices(rows)


def _to_arrays(value: Any, client_id: str) -> Any:
    """Converts as tf.data does: dicts and tuples are structure, and a list is one tensor."""
    if tf.is_tensor(value) or hasattr(value, "_fields"):
        raise TypeError(
            f"The data of client {client_id!r} holds a {type(value).__name__}. TestClientData "
            "takes lists and NumPy arrays, alone or in dicts and plain tuples."
        )
    if isinstance(value, dict):
        return type(value)({name: _to_arrays(part, client_id) for name, part in value.items()})
    if isinstance(value, tuple):
        return tuple(_to_arrays(part, client_id) for part in value)
    tensor = tf.constant(value)
    if tensor.shape.rank == 0:
        raise TypeError(f"The data of client {client_id!r} holds {value!r}, not a list of rows.")
    return np.array(tensor.numpy())  # A copy: TensorFlow may share the memory of its input.


def _length(arrays: Any) -> int:
    return len(tf.nest.flatten(arrays)[0])


def _made_alike(slices: dict[str, Any]) -> dict[str, Any]:
    """Checks the clients' fields, and gives empty clients the types that `[]` cannot tell."""
    for client_id, arrays in slices.items():
        lengths = {len(array) for array in tf.nest.flatten(arrays)}
        if len(lengths) != 1:
            raise ValueError(
                f"The fields of client {client_id!r} must have one number of rows, but have "
                f"{sorted(lengths)}."
            )
    model_id = next((key for key, arrays in slices.items() if _length(arrays)), None)
    if model_id is None:
        return slices
    for client_id, arrays in slices.items():
        try:
            tf.nest.assert_same_structure(slices[model_id], arrays)
        except (TypeError, ValueError):
            raise TypeError(
                f"Clients {model_id!r} and {client_id!r} must have the same fields, in the same "
                "kind of container."
            ) from None
    empty = tf.nest.map_structure(lambda array: array[:0], slices[model_id])
    return {key: arrays if _length(arrays) else empty for key, arrays in slices.items()}


def _joined(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    kinds = {f"{part.dtype}{list(part.shape[1:])}" for part in parts}
    if len(kinds) > 1:
        raise TypeError(
            "To be used in a graph, a field must have one dtype and shape at all clients; one has "
            f"{' and '.join(sorted(kinds))}."
        )
    return np.concatenate(parts)


def _to_tensor(array: np.ndarray) -> tf.Tensor:
    return tf.constant(array, tf.as_dtype(array.dtype))  # Names the dtype of empty strings too.
