"""The server for `RemoteExecutor`: any executor factory behind TFF's executor protocol."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from tfbackend import errors
from tfbackend.executors import executors, value_protos
from tfbackend.executors.remote import stubs
from tfbackend.executors.remote.admission import Admission
from tfbackend.language import placements, structure
from tfbackend.protos import executor_pb2 as pb

_LOGGER = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_THREADS = 16
_LONGEST_DETAILS = 2000  # gRPC drops a status whose text is long.
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.so_reuseport", 0),  # Or two servers could bind one port, and each get half the calls.
)


class _Refusal(Exception):
    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.code = code


@dataclasses.dataclass
class _Session:
    """One client's executor, and the values that the client has made in it."""

    executor: executors.Executor
    cardinalities: dict[placements.PlacementLiteral, int]
    values: dict[str, executors.ExecutorValue] = dataclasses.field(default_factory=dict)

    def add(self, value: executors.ExecutorValue) -> pb.ValueRef:
        value_ref = pb.ValueRef(id=uuid.uuid4().hex)
        self.values[value_ref.id] = value
        return value_ref

    def find(self, value_ref: pb.ValueRef) -> executors.ExecutorValue:
        value = self.values.get(value_ref.id)
        if value is None:
            raise _Refusal(grpc.StatusCode.NOT_FOUND, f"There is no value {value_ref.id!r}.")
        return value


class _Service:
    """Answers the protocol's requests, with a method of the same name for each."""

    def __init__(self, factory: executors.ExecutorFactory) -> None:
        self._factory = factory
        self._sessions: dict[str, _Session] = {}
        self._lock = threading.Lock()

    def _session(self, request: Any) -> _Session:
        session = self._sessions.get(request.executor.id)
        if session is None:
            raise _Refusal(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"There is no executor {request.executor.id!r}. The server may have restarted.",
            )
        return session

    async def GetExecutor(self, request: pb.GetExecutorRequest) -> pb.GetExecutorResponse:
        counts = {
            placements.from_uri(c.placement.uri): c.cardinality for c in request.cardinalities
        }
        if min(counts.values(), default=0) < 0:
            raise ValueError("A cardinality cannot be negative.")
        executor_id = pb.ExecutorId(id=uuid.uuid4().hex)
        with self._lock:
            self._sessions[executor_id.id] = _Session(self._factory.create_executor(counts), counts)
        return pb.GetExecutorResponse(executor=executor_id)

    async def CreateValue(self, request: pb.CreateValueRequest) -> pb.CreateValueResponse:
        session = self._session(request)
        value = await session.executor.create_value(*value_protos.deserialize_value(request.value))
        return pb.CreateValueResponse(value_ref=session.add(value))

    async def CreateCall(self, request: pb.CreateCallRequest) -> pb.CreateCallResponse:
        session = self._session(request)
        argument = session.find(request.argument_ref) if request.argument_ref.id else None
        result = await session.executor.create_call(session.find(request.function_ref), argument)
        return pb.CreateCallResponse(value_ref=session.add(result))

    async def CreateStruct(self, request: pb.CreateStructRequest) -> pb.CreateStructResponse:
        session = self._session(request)
        fields = [(e.name or None, session.find(e.value_ref)) for e in request.element]
        struct = await session.executor.create_struct(structure.Struct(fields))
        return pb.CreateStructResponse(value_ref=session.add(struct))

    async def CreateSelection(
        self, request: pb.CreateSelectionRequest
    ) -> pb.CreateSelectionResponse:
        session = self._session(request)
        source = session.find(request.source_ref)
        element = await session.executor.create_selection(source, request.index)
        return pb.CreateSelectionResponse(value_ref=session.add(element))

    async def Compute(self, request: pb.ComputeRequest) -> pb.ComputeResponse:
        value = self._session(request).find(request.value_ref)
        proto, _ = value_protos.serialize_value(await value.compute(), value.type_signature)
        return pb.ComputeResponse(value=proto)

    async def Dispose(self, request: pb.DisposeRequest) -> pb.DisposeResponse:
        with contextlib.suppress(_Refusal):  # The values went with their executor.
            session = self._session(request)
            for value_ref in request.value_ref:
                session.values.pop(value_ref.id, None)
        return pb.DisposeResponse()

    async def DisposeExecutor(
        self, request: pb.DisposeExecutorRequest
    ) -> pb.DisposeExecutorResponse:
        with self._lock:
            closed = self._sessions.pop(request.executor.id, None)
            # A factory may have given one executor to all who asked for the same cardinalities.
            in_use = [session.cardinalities for session in self._sessions.values()]
            if closed is not None and closed.cardinalities not in in_use:
                self._factory.clean_up_executor(closed.cardinalities)
        return pb.DisposeExecutorResponse()


def _answer(method: Callable[[Any], Any], request: Any, context: Any) -> Any:
    """Gives up when the client does, so that an abandoned call holds none of gRPC's threads."""
    # Unlike `asyncio.run`, closing a loop does not wait for the threads that it started.
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(method(request))

        def cancel() -> None:
            with contextlib.suppress(RuntimeError):  # The loop is closed: the call was answered.
                loop.call_soon_threadsafe(task.cancel)

        if not context.add_callback(cancel):
            task.cancel()
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            _LOGGER.warning(
                "A %s request was abandoned. TensorFlow cannot interrupt a graph, so any work "
                "that it began goes on until it ends or the server stops.",
                method.__name__,
            )
            context.abort(grpc.StatusCode.CANCELLED, "The request was abandoned.")
        except Exception as error:
            context.abort(_status(error), f"{type(error).__name__}: {error}"[:_LONGEST_DETAILS])


def _status(error: Exception) -> grpc.StatusCode:
    if isinstance(error, _Refusal):
        return error.code
    if isinstance(error, executors.RetryableError):
        return grpc.StatusCode.UNAVAILABLE
    if isinstance(error, NotImplementedError):
        return grpc.StatusCode.UNIMPLEMENTED
    if isinstance(error, (TypeError, ValueError, IndexError)):
        return grpc.StatusCode.INVALID_ARGUMENT
    return grpc.StatusCode.INTERNAL


def address(host: str, port: int) -> str:
    """Joins a host and a port as gRPC writes them."""
    return f"[{host}]:{port}" if ":" in host and host[0] != "[" else f"{host}:{port}"


def start(
    factory: executors.ExecutorFactory, port: int, admission: Admission | None = None
) -> tuple[grpc.Server, int]:
    """Starts a server that runs any graph it is sent. Returns it and its port; 0 picks one.

    By default it listens on 127.0.0.1, and admits this process's user alone.
    """
    admission = admission or Admission(LOOPBACK)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(_THREADS), options=_OPTIONS)
    port = _listen(server, admission, port)

    def handle(method: Callable[[Any], Any], requests: Iterator[Any], context: Any) -> Any:
        admission.check(context, port)
        request = next(requests, None)
        if request is None:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The call has no request.")
        return _answer(method, request, context)

    service, handlers = _Service(factory), {}
    for name in stubs.SERVICE.methods_by_name:
        request_class, response_class = stubs.message_classes(name)
        # On the wire a request is a stream of one. Taken so, a stranger's is never waited for.
        handlers[name] = grpc.stream_unary_rpc_method_handler(
            functools.partial(handle, getattr(service, name)),
            request_deserializer=request_class.FromString,
            response_serializer=response_class.SerializeToString,
        )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(stubs.SERVICE.full_name, handlers)]
    )
    server.start()
    return server, port


def _listen(server: grpc.Server, admission: Admission, port: int) -> int:
    def bind(host: str, port: int) -> int:
        if admission.tls is None:
            return server.add_insecure_port(address(host, port))
        return server.add_secure_port(address(host, port), admission.tls.credentials())

    first, *others = admission.hosts
    try:
        port = bind(first, port)
    except RuntimeError:
        raise errors.InputError(
            f"Cannot listen on {address(first, port)}. Choose a port that is free, and an address "
            "of this machine."
        ) from None
    for host in others:
        try:
            bind(host, port)
        except RuntimeError:  # A machine may have no IPv6.
            _LOGGER.warning(
                "Cannot listen on %s: call %s.", *(address(h, port) for h in (host, first))
            )
    return port
