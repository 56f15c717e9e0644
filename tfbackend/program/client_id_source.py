"""A data source of ids, for computations that make each client's dataset from its id."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from tfbackend.language import placements, types
from tfbackend.program import arguments
from tfbackend.program.data_source import FederatedDataSource, UniformIterator, checked_clients

_IDS = types.FederatedType(np.str_, placements.CLIENTS)


class ClientIdDataSourceIterator(UniformIterator):
    """Selects ids uniformly, with none twice in a cohort. Iterators of the same ids are equal."""

    def __init__(self, client_ids: Sequence[str], *, seed: int | None = None) -> None:
        super().__init__(checked_clients(client_ids, "client_ids", str), _IDS, seed)

    def to_bytes(self) -> bytes:
        return self._packed(client_ids=self._clients)

    @classmethod
    def from_bytes(cls, buffer: bytes) -> Self:
        header, _ = cls._unpacked(buffer, "client_ids")
        return cls(header["client_ids"], seed=0)._moved_to(header)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ClientIdDataSourceIterator):
            return NotImplemented
        return self._clients == other._clients


class ClientIdDataSource(FederatedDataSource):
    """A population given by its ids.

    Args:
        client_ids: One for each client.
        seed: Makes all iterators draw the same cohorts. By default each takes a seed from `random`.
    """

    def __init__(self, client_ids: Sequence[str], *, seed: int | None = None) -> None:
        self._client_ids = checked_clients(client_ids, "client_ids", str)
        self._seed = None if seed is None else arguments.count(seed, "seed", 0)

    @property
    def federated_type(self) -> types.FederatedType:
        return _IDS

    def iterator(self) -> ClientIdDataSourceIterator:
        return ClientIdDataSourceIterator(self._client_ids, seed=self._seed)
