"""Where a federated value lives."""

from __future__ import annotations

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PlacementLiteral:
    """A group of participants. There are two: `SERVER` and `CLIENTS`."""

    name: str
    uri: str
    default_all_equal: bool

    def is_server(self) -> bool:
        return self is SERVER

    def is_clients(self) -> bool:
        return self is CLIENTS

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"PlacementLiteral({self.uri!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_uri, (self.uri,)


SERVER = PlacementLiteral("SERVER", "server", default_all_equal=True)
CLIENTS = PlacementLiteral("CLIENTS", "clients", default_all_equal=False)


def from_uri(uri: str) -> PlacementLiteral:
    for placement in (SERVER, CLIENTS):
        if placement.uri == uri:
            return placement
    raise ValueError(f"Unknown placement {uri!r}: the placements are 'server' and 'clients'.")


def check(placement: object) -> PlacementLiteral:
    if not isinstance(placement, PlacementLiteral):
        raise TypeError(f"A placement is SERVER or CLIENTS, not {placement!r}.")
    return placement
