"""The table of intrinsics: the operations that the language has besides TensorFlow's."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
from typing import Any

import numpy as np

from tfbackend.language import leaves, placements, type_checks, types


class Channel(enum.Enum):
    """How values travel between the clients and the server."""

    DEFAULT = 1
    SECURE = 2


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IntrinsicDef:
    """One intrinsic. Its signature has type variables; each use has an instance of it."""

    uri: str
    type_signature: types.Type
    meaning: str
    aggregation_kind: Channel | None = None
    broadcast_kind: Channel | None = None

    @property
    def name(self) -> str:
        return self.uri.upper()

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"IntrinsicDef({self.uri!r})"


TABLE: dict[str, IntrinsicDef] = {}


def _row(uri: str, parameter: Any, result: Any, meaning: str, **kinds: Channel) -> IntrinsicDef:
    TABLE[uri] = IntrinsicDef(uri, _fn(parameter, result), meaning, **kinds)
    return TABLE[uri]


def _fn(parameter: Any, result: Any) -> types.FunctionType:
    is_list = isinstance(parameter, list)
    return types.FunctionType(types.StructType(parameter) if is_list else parameter, result)


def at_clients(member: Any, all_equal: bool = False) -> types.FederatedType:
    return types.FederatedType(member, placements.CLIENTS, all_equal)


def at_server(member: Any) -> types.FederatedType:
    return types.FederatedType(member, placements.SERVER)


_T, _U, _R, _V, _M, _B, _KEYS = map(types.AbstractType, ["T", "U", "R", "V", "M", "B", "Ks"])
_SELECT = [at_clients(_KEYS), at_server(np.int32), at_server(_T), _fn([_T, np.int32], _U)]
_AGGREGATES = {"aggregation_kind": Channel.DEFAULT}
_AGGREGATES_SECURELY = {"aggregation_kind": Channel.SECURE}

FEDERATED_AGGREGATE = _row(
    "federated_aggregate",
    [at_clients(_T), _U, _fn([_U, _T], _U), _fn([_U, _U], _U), _fn(_U, _R)],
    at_server(_R),
    "Folds groups of clients from a zero, merges the groups, and reports the total.",
    **_AGGREGATES,
)
FEDERATED_APPLY = _row(
    "federated_apply",
    [_fn(_T, _U), at_server(_T)],
    at_server(_U),
    "Calls a function at the server.",
)
FEDERATED_BROADCAST = _row(
    "federated_broadcast",
    at_server(_T),
    at_clients(_T, all_equal=True),
    "Sends the server's value to every client.",
    broadcast_kind=Channel.DEFAULT,
)
FEDERATED_EVAL_AT_CLIENTS = _row(
    "federated_eval_at_clients",
    _fn(None, _T),
    at_clients(_T),
    "Calls a function of no arguments at each client.",
)
FEDERATED_EVAL_AT_SERVER = _row(
    "federated_eval_at_server",
    _fn(None, _T),
    at_server(_T),
    "Calls a function of no arguments at the server.",
)
FEDERATED_MAP = _row(
    "federated_map",
    [_fn(_T, _U), at_clients(_T)],
    at_clients(_U),
    "Calls a function at each client.",
)
FEDERATED_MAP_ALL_EQUAL = _row(
    "federated_map_all_equal",
    [_fn(_T, _U), at_clients(_T, all_equal=True)],
    at_clients(_U, all_equal=True),
    "Calls a deterministic function on a value that all clients share.",
)
FEDERATED_MAX = _row(
    "federated_max", at_clients(_T), at_server(_T), "The elementwise maximum.", **_AGGREGATES
)
FEDERATED_MEAN = _row(
    "federated_mean", at_clients(_T), at_server(_T), "The elementwise mean.", **_AGGREGATES
)
FEDERATED_MIN = _row(
    "federated_min", at_clients(_T), at_server(_T), "The elementwise minimum.", **_AGGREGATES
)
FEDERATED_SECURE_MODULAR_SUM = _row(
    "federated_secure_modular_sum",
    [at_clients(_V), _M],
    at_server(_V),
    "The sum of integers, modulo a number.",
    **_AGGREGATES_SECURELY,
)
FEDERATED_SECURE_SELECT = _row(
    "federated_secure_select",
    _SELECT,
    at_clients(types.SequenceType(_U)),
    "As federated_select, for keys that the server should not learn.",
    broadcast_kind=Channel.SECURE,
)
FEDERATED_SECURE_SUM = _row(
    "federated_secure_sum",
    [at_clients(_V), _M],
    at_server(_V),
    "The sum of integers from 0 to a maximum.",
    **_AGGREGATES_SECURELY,
)
FEDERATED_SECURE_SUM_BITWIDTH = _row(
    "federated_secure_sum_bitwidth",
    [at_clients(_V), _B],
    at_server(_V),
    "The sum of integers from 0 to 2**bitwidth - 1.",
    **_AGGREGATES_SECURELY,
)
FEDERATED_SELECT = _row(
    "federated_select",
    _SELECT,
    at_clients(types.SequenceType(_U)),
    "Gives each client the slice of the server's value for each of its keys.",
    broadcast_kind=Channel.DEFAULT,
)
FEDERATED_SUM = _row(
    "federated_sum", at_clients(_T), at_server(_T), "The elementwise sum.", **_AGGREGATES
)
FEDERATED_VALUE_AT_CLIENTS = _row(
    "federated_value_at_clients",
    _T,
    at_clients(_T, all_equal=True),
    "Places a value at every client.",
)
FEDERATED_VALUE_AT_SERVER = _row(
    "federated_value_at_server", _T, at_server(_T), "Places a value at the server."
)
FEDERATED_WEIGHTED_MEAN = _row(
    "federated_weighted_mean",
    [at_clients(_T), at_clients(_U)],
    at_server(_T),
    "The elementwise mean, with a scalar weight for each client.",
    **_AGGREGATES,
)
FEDERATED_ZIP_AT_CLIENTS = _row(
    "federated_zip_at_clients",
    _T,
    at_clients(_U),
    "Turns a nest of values at the clients into one nest at each client.",
)
FEDERATED_ZIP_AT_SERVER = _row(
    "federated_zip_at_server",
    _T,
    at_server(_U),
    "Turns a nest of values at the server into one nest at the server.",
)
SEQUENCE_MAP = _row(
    "sequence_map",
    [_fn(_T, _U), types.SequenceType(_T)],
    types.SequenceType(_U),
    "Calls a function on each element.",
)
SEQUENCE_REDUCE = _row(
    "sequence_reduce",
    [types.SequenceType(_T), _U, _fn([_U, _T], _U)],
    _U,
    "Folds the elements in order, from a zero.",
)
SEQUENCE_SUM = _row("sequence_sum", types.SequenceType(_T), _T, "The sum of the elements.")

# No operator makes these four, and only the reference executor runs them.
GENERIC_DIVIDE = _row("generic_divide", [_T, _U], _T, "Divides each leaf.")
GENERIC_MULTIPLY = _row("generic_multiply", [_T, _U], _T, "Multiplies each leaf.")
GENERIC_PLUS = _row("generic_plus", [_T, _T], _T, "Adds two values, leaf by leaf.")
GENERIC_ZERO = TABLE["generic_zero"] = IntrinsicDef("generic_zero", _T, "A type's zero.")

_ZIP_PLACEMENTS = {
    FEDERATED_ZIP_AT_CLIENTS: placements.CLIENTS,
    FEDERATED_ZIP_AT_SERVER: placements.SERVER,
}


def from_uri(uri: str) -> IntrinsicDef:
    if uri not in TABLE:
        raise TypeError(f"There is no intrinsic {uri!r}.")
    return TABLE[uri]


@functools.lru_cache(maxsize=1024)
def check_instance(definition: IntrinsicDef, concrete: types.Type) -> None:
    """Raises unless `concrete` is the intrinsic's signature with its variables filled in."""
    if not _is_instance(definition, concrete):
        raise type_checks.MismatchError(
            f"{definition.uri} has the type {definition.type_signature}, "
            f"which {types.brief(concrete)} does not fit."
        )


def _is_instance(definition: IntrinsicDef, concrete: types.Type) -> bool:
    # For each variable: the types of the values that flow into it, and of the uses made of it.
    given: dict[str, list[types.Type]] = collections.defaultdict(list)
    wanted: dict[str, list[types.Type]] = collections.defaultdict(list)

    def matches(pattern: types.Type | None, actual: types.Type | None, is_input: bool) -> bool:
        match pattern, actual:
            case types.AbstractType(), types.Type():
                (given if is_input else wanted)[pattern.label].append(actual)
                return True
            case types.FunctionType(), types.FunctionType():
                parameters = matches(pattern.parameter, actual.parameter, not is_input)
                return parameters and matches(pattern.result, actual.result, is_input)
            case types.StructType(), types.StructType() if len(pattern) == len(actual):
                return all(matches(p, a, is_input) for p, a in zip(pattern, actual, strict=True))
            case types.SequenceType(), types.SequenceType():
                return matches(pattern.element, actual.element, is_input)
            case types.FederatedType(), types.FederatedType():
                source, target = (actual, pattern) if is_input else (pattern, actual)
                return (
                    source.placement is target.placement
                    and (source.all_equal or not target.all_equal)
                    and matches(pattern.member, actual.member, is_input)
                )
        return pattern is actual

    if not matches(definition.type_signature, concrete, is_input=False):
        return False
    if definition in _ZIP_PLACEMENTS:
        (nest,) = given["T"]
        if placement_of(nest) is not _ZIP_PLACEMENTS[definition] and leaves.leaf_types(nest):
            return False
        given["U"].append(zipped_member(nest))
    return all(
        type_checks.first_difference(target, source, names=False) is None
        for label, targets in wanted.items()
        for target in targets
        for source in given[label]
    )


def placement_of(nest: types.Type) -> placements.PlacementLiteral | None:
    """The placement that all the leaves of a type have, or None if there is no such one."""
    found = {
        leaf.placement if isinstance(leaf, types.FederatedType) else None
        for leaf in leaves.leaf_types(nest)
    }
    return found.pop() if len(found) == 1 else None


def zipped_member(nest: types.Type) -> types.Type:
    """The member type that results from zipping a nest of placed values."""
    return leaves.map_types(lambda leaf: leaf.member, nest)
