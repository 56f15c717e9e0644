"""How many clients take part in a call."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sized
from typing import Any

from tfbackend.language import arrays, leaves, placements, text, types

CardinalitiesType = Mapping[placements.PlacementLiteral, int]


class CardinalityCarrying(abc.ABC):
    """An argument that knows how many members it has, though it does not hold them."""

    @property
    @abc.abstractmethod
    def cardinality(self) -> CardinalitiesType:
        """The number of members at each placement."""


def merge_cardinalities(
    existing: CardinalitiesType, to_add: CardinalitiesType
) -> dict[placements.PlacementLiteral, int]:
    """The union of two sets of cardinalities. Raises ValueError if they disagree."""
    merged: dict[placements.PlacementLiteral, int] = {}
    for given in (existing, to_add):
        if not isinstance(given, Mapping):
            raise TypeError(f"Cardinalities are a dict from placement to count, not {given!r}.")
        for placement, count in given.items():
            if merged.setdefault(placements.check(placement), count) != count:
                raise ValueError(
                    f"One value has {merged[placement]} members at {placement} and another has "
                    f"{count}. Every value needs a member for each."
                )
    return merged


def infer_cardinalities(
    value: Any, type_spec: types.Type, path: str = ""
) -> dict[placements.PlacementLiteral, int]:
    """The cardinalities that an argument fixes. Its members are not looked at."""
    if not types.has_placement(type_spec):
        return {}
    if isinstance(type_spec, types.FederatedType) and type(value) is list:
        return {} if type_spec.all_equal else {type_spec.placement: len(value)}
    if isinstance(value, CardinalityCarrying):
        return dict(value.cardinality)
    if isinstance(value, types.TypedObject):
        return {}
    if isinstance(type_spec, types.FederatedType):
        return {} if type_spec.all_equal else {type_spec.placement: count(value, type_spec, path)}
    found: dict[placements.PlacementLiteral, int] = {}
    if isinstance(type_spec, types.StructType):
        fields = zip(leaves.elements(value, type_spec, path), type_spec.items(), strict=True)
        for index, (field, (name, field_type)) in enumerate(fields):
            own = infer_cardinalities(field, field_type, text.extend_path(path, name, index))
            found = merge_cardinalities(found, own) if found and own else found or own
    return found


def count(value: Any, type_spec: types.FederatedType, path: str) -> int:
    """The number of members in a value that has one for each client."""
    is_list = isinstance(value, Sized) and hasattr(value, "__getitem__")
    if not is_list or isinstance(value, (str, bytes, Mapping)) or getattr(value, "shape", 1) == ():
        problem = f"it is a {type(value).__name__}. Give a list with a member for each client"
        raise arrays.misfit(type_spec, path, problem)
    return len(value)


def check_count(value: Any, type_spec: types.FederatedType, path: str, num_clients: int) -> None:
    """Raises ValueError unless the value has a member for each of `num_clients`."""
    expected = num_clients if type_spec.placement is placements.CLIENTS else 1
    merge_cardinalities(
        {type_spec.placement: expected}, {type_spec.placement: count(value, type_spec, path)}
    )
