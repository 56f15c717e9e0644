"""The shapes of computation that count as a round, and the parts of one."""

from __future__ import annotations

import dataclasses

from tfbackend.language import leaves, placements, type_protos, types
from tfbackend.mapreduce import package_files
from tfbackend.protos import computation_pb2

_NOTHING = types.StructType([])


@dataclasses.dataclass(frozen=True)
class RoundSignature:
    """The member types of a round. The result's leaves are the state's, then the output's.

    Attributes:
        state: What the server keeps between rounds; None for a computation over client data alone.
        client: One client's value.
        output: What a round returns beside the state.
    """

    state: types.Type | None
    client: types.Type
    output: types.Type

    @classmethod
    def of_process(cls, next_type: types.FunctionType) -> RoundSignature:
        """Reads the type of a process's `next`. Raises `TypeError`, with what to change."""
        parameter, result = next_type.parameter, next_type.result
        if not isinstance(parameter, types.StructType) or len(parameter) < 2:
            raise TypeError(
                "`next` must take the state and then the clients' data, as in "
                f"<S@SERVER,{{D}}@CLIENTS>, but it takes {types.brief(parameter)}."
            )
        state = _server_member(parameter[0], "The state")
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
        return cls(state, _client_member(_after_first(parameter)), output)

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
                "state of a tff.templates.IterativeProcess, and package that."
            )
    return member_type(data)


def _server_member(placed: types.Type, role: str) -> types.Type:
    for leaf in leaves.leaf_types(placed):
        if types.is_placed_at(leaf, placements.CLIENTS):
            raise TypeError(
                f"{role} of a round stays at the server, but it holds {types.brief(leaf)}. "
                "Aggregate that value, with tff.federated_sum for example."
            )
    member = member_type(placed)
    for leaf in leaves.leaf_types(member):
        if not isinstance(leaf, types.TensorType):
            raise TypeError(
                f"{role} of a round is saved, so it can hold only tensors, but it holds "
                f"{types.brief(leaf)}. Reduce that value to tensors."
            )
    return member
