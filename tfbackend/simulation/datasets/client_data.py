"""`ClientData`: a list of client ids, and a `tf.data.Dataset` for each."""

from __future__ import annotations

import abc
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import plurals
from tfbackend.language.computation import Computation, PolymorphicComputation
from tfbackend.tracing.tensorflow import tensorflow_computation

DatasetFn = Callable[[Any], tf.data.Dataset]
Seed = int | Sequence[int] | None


class UnknownClientError(KeyError, ValueError):
    """No client has the id. TensorFlow Federated raises either base class, by the kind of data."""

    def __str__(self) -> str:
        return f"No client has the id {self.args[0]!r}. The ids are in client_ids."


class ClientData(abc.ABC):
    """Data that is split by client.

    A subclass gives `client_ids`, `serializable_dataset_fn` and `element_type_structure`.
    """

    @property
    @abc.abstractmethod
    def client_ids(self) -> list[str]:
        """The ids of all clients."""

    @property
    @abc.abstractmethod
    def serializable_dataset_fn(self) -> DatasetFn:
        """Makes a client's dataset from its id, which may be a tensor in a graph."""

    @property
    @abc.abstractmethod
    def element_type_structure(self) -> Any:
        """The `element_spec` of every client's dataset."""

    def create_tf_dataset_for_client(self, client_id: str) -> tf.data.Dataset:
        """Returns one client's dataset."""
        self._check_id(client_id)
        return self.serializable_dataset_fn(client_id)

    @functools.cached_property
    def dataset_computation(self) -> Computation:
        """A computation from a client's id to its dataset."""
        make_dataset = self.serializable_dataset_fn
        return tensorflow_computation(lambda client_id: make_dataset(client_id), np.str_)

    def datasets(
        self, limit_count: int | None = None, seed: Seed = None
    ) -> Iterator[tf.data.Dataset]:
        """Yields the datasets of all clients, or of `limit_count` of them, in random order."""
        chosen = itertools.islice(_shuffled(self.client_ids, seed), limit_count)
        return map(self.create_tf_dataset_for_client, chosen)

    def create_tf_dataset_from_all_clients(self, seed: Seed = None) -> tf.data.Dataset:
        """Returns everyone's examples as one dataset: client after client, in random order."""
        ids = tf.constant(_shuffled(self.client_ids, seed), tf.string)
        return tf.data.Dataset.from_tensor_slices(ids).flat_map(self.serializable_dataset_fn)

    def preprocess(self, preprocess_fn: DatasetFn) -> ClientData:
        """Returns the same clients, with `preprocess_fn` applied to each one's dataset."""
        _check_plain_function(preprocess_fn, "preprocess_fn")
        return DerivedClientData(
            self.client_ids,
            lambda client_id: preprocess_fn(self.serializable_dataset_fn(client_id)),
            lambda client_id: preprocess_fn(self.create_tf_dataset_for_client(client_id)),
        )

    @classmethod
    def from_clients_and_tf_fn(
        cls, client_ids: Iterable[str], serializable_dataset_fn: DatasetFn
    ) -> ClientData:
        """Returns client data from ids and a function of TensorFlow ops from id to dataset."""
        _check_plain_function(serializable_dataset_fn, "serializable_dataset_fn")
        return DerivedClientData(client_ids, serializable_dataset_fn, serializable_dataset_fn)

    @classmethod
    def train_test_client_split(
        cls, client_data: ClientData, num_test_clients: int, seed: Seed = None
    ) -> tuple[ClientData, ClientData]:
        """Splits the clients at random into a training and a test set. No test client is empty."""
        ids = _shuffled(client_data.client_ids, seed)
        if not 0 < num_test_clients < len(ids):
            raise ValueError(
                f"num_test_clients must be from 1 to {len(ids) - 1}, so that both sets of these "
                f"{len(ids)} clients have some; got {num_test_clients}."
            )
        make_dataset = client_data.create_tf_dataset_for_client
        with_data = (i for i in reversed(ids) if list(make_dataset(i).take(1)))
        test_ids = dict.fromkeys(itertools.islice(with_data, num_test_clients))
        if len(test_ids) < num_test_clients:
            raise ValueError(
                f"There is data for only {plurals.count(len(test_ids), 'client')}, so "
                f"num_test_clients cannot be {num_test_clients}."
            )
        train_ids = [client_id for client_id in ids if client_id not in test_ids]
        return (
            DerivedClientData(train_ids, client_data.serializable_dataset_fn, make_dataset),
            DerivedClientData(test_ids, client_data.serializable_dataset_fn, make_dataset),
        )

    def _check_id(self, client_id: str) -> None:
        if client_id not in self.client_ids:
            raise UnknownClientError(client_id)


class DerivedClientData(ClientData):
    """Client data made of ids and two functions that give the same datasets.

    Args:
      client_ids: At least one.
      in_graph: Takes an id as a tensor.
      in_python: Takes an id as text, and may use a quicker way that no graph could.
    """

    def __init__(
        self, client_ids: Iterable[str], in_graph: DatasetFn, in_python: DatasetFn
    ) -> None:
        self._ids = list(client_ids)
        if not self._ids:
            raise ValueError("Client data needs at least one client, and there are none.")
        self._known_ids = frozenset(self._ids)
        self._in_graph, self._in_python = in_graph, in_python
        example = in_python(self._ids[0])
        if not isinstance(example, tf.data.Dataset):
            raise TypeError(
                "The function that makes or preprocesses a client's data must return a "
                f"tf.data.Dataset; it returned a {type(example).__name__}."
            )
        self._element_spec = example.element_spec

    @property
    def client_ids(self) -> list[str]:
        return self._ids

    @property
    def serializable_dataset_fn(self) -> DatasetFn:
        return self._in_graph

    @property
    def element_type_structure(self) -> Any:
        return self._element_spec

    def create_tf_dataset_for_client(self, client_id: str) -> tf.data.Dataset:
        self._check_id(client_id)
        return self._in_python(client_id)

    def _check_id(self, client_id: str) -> None:
        if client_id not in self._known_ids:
            raise UnknownClientError(client_id)


def position_of(client_id: Any, client_ids: Sequence[str]) -> tf.Tensor:
    """Finds an id with TensorFlow's ops. An unknown one raises when the graph runs."""
    matches = tf.equal(tf.constant(client_ids, tf.string), client_id)
    known = tf.Assert(tf.reduce_any(matches), ["No client has the id", client_id])
    with tf.control_dependencies([known]):
        return tf.argmax(tf.cast(matches, tf.int32))


def _check_plain_function(fn: object, name: str) -> None:
    if not callable(fn) or isinstance(fn, Computation | PolymorphicComputation):
        raise TypeError(
            f"{name} must be a Python function or a tf.function; got {fn!r}. For a computation, "
            "use compose_dataset_computation_with_computation and its kin."
        )


def _shuffled(client_ids: Sequence[str], seed: Seed) -> list[str]:
    try:
        order = np.random.RandomState(seed).permutation(len(client_ids))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"seed must be None, or one or more integers from 0 to 2**32 - 1; got {seed!r}."
        ) from error
    return [client_ids[index] for index in order]
