"""Arguments that describe data, for the executor to fetch or compute."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tfbackend.executors import executors
from tfbackend.language import placements, type_protos, types
from tfbackend.protos import computation_pb2
from tfbackend.runtime import cardinalities


class CardinalityFreeDataDescriptor(executors.Ingestable):
    """Stands for `comp(arg)`, computed in the executor; or for `arg` itself if `comp` is None."""

    def __init__(self, comp: Any, arg: Any, arg_type: Any) -> None:
        self._comp, self._arg, self._arg_type = comp, arg, types.to_type(arg_type)
        self._type_signature = self._arg_type
        if comp is not None:
            parameter = comp.type_signature.parameter
            if parameter is None or not parameter.is_assignable_from(self._arg_type):
                raise ValueError(
                    f"The descriptor's computation takes {types.brief(parameter)}, and cannot be "
                    f"given an argument of type {types.brief(self._arg_type)}."
                )
            self._type_signature = comp.type_signature.result

    @property
    def type_signature(self) -> types.Type:
        return self._type_signature

    async def ingest(self, executor: executors.Executor) -> executors.ExecutorValue:
        if isinstance(self._arg, executors.Ingestable):
            argument = await self._arg.ingest(executor)
        else:
            argument = await executor.create_value(self._arg, self._arg_type)
        if self._comp is None:
            return argument
        comp = await executor.create_value(self._comp, self._comp.type_signature)
        return await executor.create_call(comp, argument)


class DataDescriptor(CardinalityFreeDataDescriptor, cardinalities.CardinalityCarrying):
    """A descriptor that, if it stands for a value at the clients, also says how many there are."""

    def __init__(self, comp: Any, arg: Any, arg_type: Any, cardinality: int | None = None) -> None:
        super().__init__(comp, arg, arg_type)
        described = self.type_signature
        placement = described.placement if isinstance(described, types.FederatedType) else None
        if placement is placements.CLIENTS and cardinality is None:
            raise ValueError("A descriptor of a value at the clients needs their `cardinality`.")
        if placement is placements.SERVER and cardinality is not None:
            raise ValueError("A descriptor of a value at the server takes no `cardinality`.")
        fixes_clients = cardinality is not None and types.has_placement(described)
        self._cardinality = {placements.CLIENTS: cardinality or 0} if fixes_clients else {}

    @property
    def cardinality(self) -> cardinalities.CardinalitiesType:
        return self._cardinality


def CreateDataDescriptor(arg_uris: Iterable[str], arg_type: Any) -> DataDescriptor:
    """One client for each URI, holding what the executor's `data_backend` loads from it."""
    if isinstance(arg_uris, str):
        raise TypeError("Give a list of URIs, one for each client, not a lone string.")
    member_type = types.to_type(arg_type)
    type_proto = type_protos.serialize_type(member_type)
    members = [
        computation_pb2.Computation(data=computation_pb2.Data(uri=uri), type=type_proto)
        for uri in arg_uris
    ]
    clients_type = types.FederatedType(member_type, placements.CLIENTS)
    return DataDescriptor(None, members, clients_type, len(members))
