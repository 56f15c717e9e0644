"""An executor whose values live on a server that speaks TFF's executor protocol."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import weakref
from collections.abc import Callable
from typing import Any

import grpc

from tfbackend.executors import executors, value_protos
from tfbackend.executors.remote import stubs
from tfbackend.language import leaves, placements, structure, types
from tfbackend.protos import executor_pb2 as pb
from tfbackend.runtime import cardinalities


class _ClosedError(executors.RetryableError, ValueError):
    """The executor was closed by another call, which lost its connection. This call may retry."""


class _Session:
    """One executor on the server. It is closed there once nothing here refers to it."""

    def __init__(self, stub: stubs.RemoteExecutorStub, executor_id: pb.ExecutorId) -> None:
        self.id = executor_id
        # Finalizers only add to this. Its values are freed along with a later request.
        self.dropped: collections.deque[pb.ValueRef] = collections.deque()
        self.close = weakref.finalize(self, _dispose_executor, stub, executor_id)


def _dispose_executor(stub: stubs.RemoteExecutorStub, executor_id: pb.ExecutorId) -> None:
    # With the server gone, or the channel closed (a ValueError), there is nothing left to free.
    with contextlib.suppress(grpc.RpcError, executors.RetryableError, ValueError):
        stub.dispose_executor(pb.DisposeExecutorRequest(executor=executor_id))


class RemoteValue(executors.ExecutorValue):
    """A value on the server, which is freed there after this is dropped."""

    def __init__(
        self, value_ref: pb.ValueRef, value_type: types.Type, executor: RemoteExecutor
    ) -> None:
        self._value_ref, self._type, self._executor = value_ref, value_type, executor
        weakref.finalize(self, executor._open_session().dropped.append, value_ref)

    @property
    def type_signature(self) -> types.Type:
        return self._type

    @property
    def reference(self) -> pb.ValueRef:
        return self._value_ref

    async def compute(self) -> Any:
        return await self._executor._compute(self)


class RemoteExecutor(executors.Executor):
    """Forwards everything through `stub`. Call `set_cardinalities` before anything else.

    Args:
        stub: The way to the server.
        dispose_batch_size: How many dropped values are gathered before the server is told.
        stream_structs: Whether each element of a struct travels by itself, so that the whole may
            exceed the size of a message.
    """

    def __init__(
        self,
        stub: stubs.RemoteExecutorStub,
        dispose_batch_size: int = 20,
        stream_structs: bool = False,
    ) -> None:
        if isinstance(stub, grpc.Channel):
            raise TypeError("Expected a stub. Wrap the channel in a `RemoteExecutorGrpcStub`.")
        if not isinstance(dispose_batch_size, int):
            raise TypeError(f"dispose_batch_size is an integer, not {dispose_batch_size!r}.")
        self._stub, self._stream_structs = stub, stream_structs
        self._dispose_batch_size = max(dispose_batch_size, 1)
        self._session: _Session | None = None
        self._was_open = False

    def set_cardinalities(self, cardinalities: cardinalities.CardinalitiesType) -> None:
        """Opens a new executor on the server. Values made before are lost."""
        self.close()
        request = pb.GetExecutorRequest()
        # TFF's worker insists on a number of clients.
        for placement, count in {placements.CLIENTS: 0, **cardinalities}.items():
            request.cardinalities.add(cardinality=count).placement.uri = placement.uri
        self._session = _Session(self._stub, self._stub.get_executor(request).executor)
        self._was_open = True

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            session.close()

    def _open_session(self) -> _Session:
        if self._session is None:
            error_class = _ClosedError if self._was_open else ValueError
            raise error_class("This RemoteExecutor is not open. Call `set_cardinalities` first.")
        return self._session

    async def _send(self, method: Callable[[Any], Any], request: Any) -> Any:
        session = self._open_session()
        request.executor.CopyFrom(session.id)

        def send() -> Any:
            if len(session.dropped) >= self._dispose_batch_size:
                self._stub.dispose(
                    pb.DisposeRequest(executor=session.id, value_ref=_drain(session))
                )
            return method(request)

        return await asyncio.to_thread(send)

    async def _create(self, method: Any, request: Any, value_type: types.Type) -> RemoteValue:
        return RemoteValue((await self._send(method, request)).value_ref, value_type, self)

    async def create_value(self, value: Any, type_spec: Any = None) -> RemoteValue:
        value_type = value_protos.declared_type(value, type_spec)
        if self._stream_structs and isinstance(value_type, types.StructType):
            elements = map(self.create_value, leaves.elements(value, value_type), value_type)
            return await self.create_struct(_named(await asyncio.gather(*elements), value_type))
        request = pb.CreateValueRequest(value=value_protos.serialize_value(value, value_type)[0])
        return await self._create(self._stub.create_value, request, value_type)

    async def create_call(self, comp: Any, arg: Any = None) -> RemoteValue:
        for value in (comp,) if arg is None else (comp, arg):
            executors.check_owned(value, RemoteValue)
        request = pb.CreateCallRequest(
            function_ref=comp.reference, argument_ref=None if arg is None else arg.reference
        )
        return await self._create(self._stub.create_call, request, executors.call_type(comp, arg))

    async def create_struct(self, elements: Any) -> RemoteValue:
        fields, struct_type = executors.struct_fields(elements, RemoteValue)
        request = pb.CreateStructRequest()
        for name, value in fields:
            request.element.add(name=name, value_ref=value.reference)
        return await self._create(self._stub.create_struct, request, struct_type)

    async def create_selection(self, source: Any, index: int) -> RemoteValue:
        executors.check_owned(source, RemoteValue)
        element_type = executors.selection_type(source, index)
        request = pb.CreateSelectionRequest(source_ref=source.reference, index=index)
        return await self._create(self._stub.create_selection, request, element_type)

    async def _compute(self, value: RemoteValue) -> Any:
        value_type = value.type_signature
        if self._stream_structs and isinstance(value_type, types.StructType):

            async def element(index: int) -> Any:
                return await (await self.create_selection(value, index)).compute()

            return _named(await asyncio.gather(*map(element, range(len(value_type)))), value_type)
        response = await self._send(
            self._stub.compute, pb.ComputeRequest(value_ref=value.reference)
        )
        return value_protos.deserialize_value(response.value, value_type)[0]


def _drain(session: _Session) -> list[pb.ValueRef]:
    drained = []
    with contextlib.suppress(IndexError):
        while True:
            drained.append(session.dropped.popleft())
    return drained


def _named(elements: list[Any], struct_type: types.StructType) -> structure.Struct[Any]:
    return structure.Struct(zip(structure.name_list_with_nones(struct_type), elements, strict=True))
