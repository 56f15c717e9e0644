"""A snapshot as a read-only mapping from client id to Python value."""

from __future__ import annotations

import functools
from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from tfbackend import plurals
from tfbackend.language import types
from tfbackend.rounds.client_state.records import Codec
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.values import to_value


class StateByClient(Mapping[str, Any]):
    """The state of each client that has been in a round. Values are read when they are needed."""

    def __init__(self, snapshot: Snapshot, value_type: types.Type) -> None:
        self._snapshot, self._type, self._codec = snapshot, value_type, Codec(value_type)

    def __repr__(self) -> str:
        clients = plurals.count(len(self), "client")
        return f"<the state of {clients}, each {types.brief(self._type)}>"

    def __getitem__(self, client_id: str | int) -> Any:
        for value in self._values([str(client_id)]):
            return value
        raise KeyError(client_id)

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    @functools.cached_property
    def _ids(self) -> list[str]:
        return self._snapshot.client_ids()

    def _values(self, ids: Sequence[str]) -> Iterator[Any]:
        """The values of those clients that have one, read in batches."""
        for batch in self._snapshot.read(ids):
            records = [record for record in batch if record is not None]
            columns = self._codec.decode(records)
            for n in range(len(records)):
                yield to_value([column[n] for column in columns], self._type)


class _Values(ValuesView[Any]):
    _mapping: StateByClient

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._values(self._mapping._ids)


class _Items(ItemsView[str, Any]):
    _mapping: StateByClient

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return zip(self._mapping, self._mapping.values(), strict=True)
