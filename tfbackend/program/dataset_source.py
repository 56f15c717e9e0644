"""A data source with a `tf.data.Dataset` for each client. Importing it loads no TensorFlow."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tfbackend import errors
from tfbackend.language import arrays, leaves, placements, type_protos, types
from tfbackend.program import arguments
from tfbackend.program.data_source import FederatedDataSource, UniformIterator, checked_clients
from tfbackend.protos import computation_pb2


class DatasetDataSourceIterator(UniformIterator):
    """Selects datasets uniformly, with none twice in a cohort.

    `to_bytes` includes every dataset. Iterators whose datasets have the same elements are equal.
    """

    def __init__(
        self,
        datasets: Sequence[Any],
        federated_type: types.FederatedType,
        *,
        seed: int | None = None,
    ) -> None:
        datasets = _checked(datasets)
        if not isinstance(federated_type, types.FederatedType):
            raise TypeError(
                f"federated_type must be a tff.FederatedType, such as {_type_of(datasets)}; got "
                f"{federated_type!r:.80}."
            )
        super().__init__(datasets, federated_type, seed)

    def to_bytes(self) -> bytes:
        own_type = _type_of(self._clients).member
        parts = [type_protos.serialize_type(self._federated_type).SerializeToString()]
        parts += [_serialized(dataset, own_type) for dataset in self._clients]
        sizes, body = arrays.join_strings(parts)
        return self._packed(body, sizes=sizes, **self._population())

    @classmethod
    def from_bytes(cls, buffer: bytes) -> Self:
        from tfbackend.executors import value_protos
        from tfbackend.protos import executor_pb2

        header, body = cls._unpacked(buffer, "sizes")
        if not header["sizes"] or sum(header["sizes"]) != len(body):
            raise errors.InputError(
                "These bytes lack the iterator's datasets. They are cut short, or are a position "
                "from a program state: load that with the data source's iterator in its structure."
            )
        type_bytes, *parts = arrays.split_strings(header["sizes"], body)
        federated_type: Any = type_protos.deserialize_type(
            computation_pb2.Type.FromString(type_bytes)
        )
        values = map(executor_pb2.Value.FromString, parts)
        datasets = [value_protos.deserialize_value(value)[0] for value in values]
        return cls(datasets, federated_type, seed=0)._moved_to(header)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DatasetDataSourceIterator):
            return NotImplemented
        return self._population() == other._population() and all(
            map(_have_same_elements, self._clients, other._clients)
        )

    def _population(self) -> dict[str, Any]:
        return {"clients": len(self._clients), "type": str(self._federated_type)}


class DatasetDataSource(FederatedDataSource):
    """A population given by its datasets.

    Args:
        datasets: One for each client, all with the same `element_spec`.
        seed: Makes all iterators draw the same cohorts. By default each takes a seed from `random`.
    """

    def __init__(self, datasets: Sequence[Any], *, seed: int | None = None) -> None:
        self._datasets = _checked(datasets)
        self._federated_type = _type_of(self._datasets)
        self._seed = None if seed is None else arguments.count(seed, "seed", 0)

    @property
    def federated_type(self) -> types.FederatedType:
        return self._federated_type

    def iterator(self) -> DatasetDataSourceIterator:
        return DatasetDataSourceIterator(self._datasets, self._federated_type, seed=self._seed)


def bookmark(iterator: DatasetDataSourceIterator) -> bytes:
    """The iterator's position alone, so that no round's saved state holds all the clients' data."""
    return iterator._packed(sizes=[], **iterator._population())


def at_bookmark(iterator: DatasetDataSourceIterator, data: bytes) -> DatasetDataSourceIterator:
    """A copy of the iterator, at the position that `bookmark` gave."""
    header, _ = iterator._unpacked(data, "clients", "type")
    now = iterator._population()
    if any(header[name] != now[name] for name in now):
        raise errors.InputError(
            f"The saved iterator drew from {header['clients']} clients of type {header['type']}, "
            f"and this one has {now['clients']} of type {now['type']}. Resume with the same "
            "datasets, or start anew in another folder."
        )
    return iterator._moved_to(header)


def _checked(datasets: Any) -> tuple[Any, ...]:
    import tensorflow as tf

    datasets = checked_clients(datasets, "datasets", tf.data.Dataset)
    for position, dataset in enumerate(datasets):
        if dataset.element_spec != datasets[0].element_spec:
            raise ValueError(
                f"All datasets need one element_spec, but datasets[0] has "
                f"{datasets[0].element_spec} and datasets[{position}] has {dataset.element_spec}."
            )
    return datasets


def _type_of(datasets: Sequence[Any]) -> types.FederatedType:
    from tfbackend.graphs import specs

    element = specs.tensorflow_to_type(datasets[0].element_spec)
    return types.FederatedType(types.SequenceType(element), placements.CLIENTS)


def _serialized(dataset: Any, sequence_type: types.Type) -> bytes:
    from tfbackend.executors import value_protos
    from tfbackend.runtime import endings

    value, _ = value_protos.serialize_value(dataset, sequence_type)
    if _calls_python(value.sequence.serialized_graph_def):  # No other process has that code.
        value, _ = value_protos.serialize_value(list(endings.whole(dataset)), sequence_type)
    return value.SerializeToString()


def _calls_python(graph: bytes) -> bool:
    import tensorflow as tf

    from tfbackend.graphs import inspection

    operations = inspection.graph_operations(tf.compat.v1.GraphDef.FromString(graph))
    return not operations.isdisjoint(inspection.PYTHON_OPERATIONS)


def _have_same_elements(one: Any, other: Any) -> bool:
    if one is other:
        return True
    flatten = leaves.flattener(_type_of([one]).member.element)  # type: ignore[attr-defined]
    return all(
        a is not None and b is not None and all(map(_are_equal, flatten(a), flatten(b)))
        for a, b in itertools.zip_longest(one, other)
    )


def _are_equal(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.is_floating)
