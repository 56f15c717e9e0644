"""The shapes of computation that count as a round, and the parts of one."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from tfbackend.language import leaves, placements, type_protos, types
from tfbackend.mapreduce import package_files
from tfbackend.protos import computation_pb2

_NOTHING = types.StructType([])

_Leaf = TypeVar("_Leaf")


@dataclasses.dataclass(frozen=True)
class RoundSignature:
    """The member types of a round.

    Attributes:
        state: What the server keeps between rounds; None for a computation over client data alone.
            For a part that is placed at CLIENTS, it keeps the value that a new client starts with.
        client: One client's value.
        output: What a round returns beside the state.
        client_state: The parts of the state that each client has its own of; None if none.
        at_clients: For each leaf of `state`, whether it is in such a part.
    """

    state: types.Type | None
    client: types.Type
    output: types.Type
    client_state: types.Type | None = None
    at_clients: tuple[bool, ...] = ()

    @classmethod
    def of_process(cls, next_type: types.FunctionType) -> RoundSignature:
        """Reads the type of a process's `next`. Raises `TypeError`, with what to change."""
        parameter, result = next_type.parameter, next_type.result
        if not isinstance(parameter, types.StructType) or len(parameter) < 2:
            raise TypeError(
                "`next` must take the state and then the clients' data, as in "
                f"<S@SERVER,{{D}}@CLIENTS>, but it takes {types.brief(parameter)}."
            )
        state = _saved_member(parameter[0], "The state")
        at_clients = _at_clients(parameter[0])
        if parameter[0].is_assignable_from(result):
            output: types.Type = _NOTHING
        elif (
            isinstance(result, types.StructType)
            and len(result) > 0
            and parameter[0].is_assignable_from(result[0])
        ):
            output = _server_member(_after_first(result), "The output")
        else:
            raise TypeError(
                f"`next` must return the new state first, but it takes {types.brief(parameter[0])} "
                f"and returns {types.brief(result)}."
            )
        own = _client_parts(parameter[0]) if any(at_clients) else None
        return cls(state, _client_member(_after_first(parameter)), output, own, at_clients)

    @classmethod
    def of_stateless(cls, function_type: types.FunctionType) -> RoundSignature:
        """Reads the type of a computation over client data alone. Raises `TypeError`."""
        if function_type.parameter is None:
            raise TypeError("The computation takes nothing. A round takes data placed at CLIENTS.")
        client = _client_member(function_type.parameter)
        return cls(None, client, _server_member(function_type.result, "The result"))

    @classmethod
    def of_package(cls, reader: package_files.Reader) -> RoundSignature:
        """Reads the signature of a stored package, and none of its graphs."""
        round_type = reader.parse(package_files.ROUND_TYPE, parse_round_type)
        has_state = reader.has(package_files.graph_file("initialize"))
        return cls.of_process(round_type) if has_state else cls.of_stateless(round_type)

    @property
    def server_state(self) -> types.Type:
        """The state, with an empty struct in place of each leaf that is at the clients."""
        flags = iter(self.at_clients)
        state = _NOTHING if self.state is None else self.state
        return leaves.map_types(lambda leaf: _NOTHING if next(flags) else leaf, state)

    def split_state(self, state: Sequence[_Leaf]) -> tuple[list[_Leaf], list[_Leaf]]:
        """The leaves of a state that the server's graphs take, and those for a new client."""
        pairs = list(zip(state, self.at_clients, strict=True))
        return [leaf for leaf, own in pairs if not own], [leaf for leaf, own in pairs if own]

    def split_result(
        self, result: Sequence[_Leaf], for_new_clients: Sequence[_Leaf] = ()
    ) -> tuple[list[_Leaf], list[_Leaf]]:
        """The state and the output, from what `update` returns and the rest of the old state."""
        at_server, others = iter(result), iter(for_new_clients)
        state = [next(others if own else at_server) for own in self.at_clients]
        return state, list(at_server)


def parse_round_type(data: bytes) -> types.FunctionType:
    """The type that a package stores for its round."""
    round_type = type_protos.deserialize_type(computation_pb2.Type.FromString(data))
    if not isinstance(round_type, types.FunctionType):
        raise ValueError("it is not the type of a function")
    return round_type


def member_type(placed: types.Type) -> types.Type:
    """The type with every placement taken off."""
    return leaves.map_types(types.member_of, placed)


def _after_first(struct: types.StructType) -> types.Type:
    rest = struct.items()[1:]
    return rest[0][1] if len(rest) == 1 else types.StructType(rest)


def _client_member(data: types.Type) -> types.Type:
    placed = leaves.leaf_types(data)
    for leaf in placed or [data]:
        if not types.is_placed_at(leaf, placements.CLIENTS) or leaf.all_equal:
            raise TypeError(
                "Beside its state, a round takes only data that each client has its own of, "
                f"{{D}}@CLIENTS, but this one takes {types.brief(leaf)}. Put server values in the "
                "state of a tff.templates.IterativeProcess, and package that: its `initialize` "
                "returns `tff.federated_value(value, tff.SERVER)`, and its `next` is "
                "`lambda value, data: (value, computation(value, data))`, with the computation's "
                "parameter types."
            )
    return member_type(data)


def _at_clients(state: types.Type) -> tuple[bool, ...]:
    flags: list[bool] = []
    for part in leaves.leaf_types(state):
        is_own = types.is_placed_at(part, placements.CLIENTS)
        if is_own and getattr(part, "all_equal", False):
            raise TypeError(
                f"`next` takes the state {types.brief(part)}, which is the same at every client. "
                "To give each client its own, declare it as tff.FederatedType(..., tff.CLIENTS). "
                "To share one value, keep it at the SERVER and broadcast it."
            )
        flags += [is_own] * len(leaves.leaf_types(types.member_of(part)))
    return tuple(flags)


def _client_parts(state: types.Type) -> types.Type | None:
    """The members of the parts at CLIENTS. A struct that is left with one field is that field."""
    if not isinstance(state, types.StructType):
        return types.member_of(state) if types.is_placed_at(state, placements.CLIENTS) else None
    parts = [(name, _client_parts(field)) for name, field in state.items()]
    fields = [(name, part) for name, part in parts if part is not None]
    if len(fields) > 1:
        return types.StructType(fields)
    return fields[0][1] if fields else None


def _server_member(placed: types.Type, role: str) -> types.Type:
    for leaf in leaves.leaf_types(placed):
        if types.is_placed_at(leaf, placements.CLIENTS):
            raise TypeError(
                f"{role} of a round stays at the server, but it holds {types.brief(leaf)}. "
                "Aggregate that value, with tff.federated_sum for example."
            )
    return _saved_member(placed, role)


def _saved_member(placed: types.Type, role: str) -> types.Type:
    member = member_type(placed)
    for leaf in leaves.leaf_types(member):
        if not isinstance(leaf, types.TensorType):
            raise TypeError(
                f"{role} of a round is saved, so it can hold only tensors, but it holds "
                f"{types.brief(leaf)}. Reduce that value to tensors."
            )
    return member
