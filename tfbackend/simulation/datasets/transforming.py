"""Client data whose examples are transformed, each client's in its own way."""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from tfbackend.simulation.datasets.client_data import ClientData, DerivedClientData


class TransformingClientData(DerivedClientData):
    """Maps a function over each client's examples, and can make several clients of one.

    Args:
      base_client_data: The examples before the change.
      make_transform_fn: Takes a client's id, which may be a tensor, and returns the function to
        map over its examples.
      expand_client_id: Gives the ids of the new clients that are made from one of the base's.
      reduce_client_id: Its inverse, in TensorFlow's ops. Give both or neither.
    """

    def __init__(
        self,
        base_client_data: ClientData,
        make_transform_fn: Callable[[Any], Callable[..., Any]],
        expand_client_id: Callable[[str], Iterable[str]] | None = None,
        reduce_client_id: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(base_client_data, ClientData):
            raise TypeError(f"base_client_data must be a ClientData; got {base_client_data!r}.")
        if (expand_client_id is None) != (reduce_client_id is None):
            raise ValueError("Give both expand_client_id and reduce_client_id, or neither.")
        ids = base_client_data.client_ids
        if expand_client_id is not None:
            ids = [new_id for base_id in ids for new_id in expand_client_id(base_id)]

        def make_dataset(client_id: Any) -> tf.data.Dataset:
            base_id = reduce_client_id(client_id) if reduce_client_id else client_id
            examples = base_client_data.serializable_dataset_fn(tf.convert_to_tensor(base_id))
            return examples.map(make_transform_fn(client_id))

        super().__init__(sorted(ids), make_dataset, make_dataset)
