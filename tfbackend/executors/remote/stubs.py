"""The calls of TFF's executor protocol, and their transport over gRPC."""

from __future__ import annotations

import abc
from typing import Any

import grpc

from tfbackend.executors import executors
from tfbackend.protos import executor_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["ExecutorGroup"]
_READY_WAIT_SECONDS = 0.5
# The garbage collector closes executors on any thread, even the one that a local server needs.
_DISPOSE_WAIT_SECONDS = 3.0
# By the protocol, the second means that the server does not know the executor: it has restarted.
_RETRYABLE_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.FAILED_PRECONDITION)


def message_classes(method: str) -> tuple[Any, Any]:
    """The request and response classes of one of the service's methods."""
    return getattr(pb, f"{method}Request"), getattr(pb, f"{method}Response")


class RemoteExecutorStub(abc.ABC):
    """Carries a `RemoteExecutor`'s requests to a server. A failure that may pass is retryable."""

    @abc.abstractmethod
    def get_executor(self, request: pb.GetExecutorRequest) -> pb.GetExecutorResponse:
        """Opens an executor for some cardinalities."""

    @abc.abstractmethod
    def create_value(self, request: pb.CreateValueRequest) -> pb.CreateValueResponse:
        """Sends a value."""

    @abc.abstractmethod
    def create_struct(self, request: pb.CreateStructRequest) -> pb.CreateStructResponse:
        """Makes a struct of values that are there."""

    @abc.abstractmethod
    def create_call(self, request: pb.CreateCallRequest) -> pb.CreateCallResponse:
        """Calls a function that is there."""

    @abc.abstractmethod
    def create_selection(self, request: pb.CreateSelectionRequest) -> pb.CreateSelectionResponse:
        """Selects an element of a struct that is there."""

    @abc.abstractmethod
    def compute(self, request: pb.ComputeRequest) -> pb.ComputeResponse:
        """Fetches a value."""

    @abc.abstractmethod
    def dispose(self, request: pb.DisposeRequest) -> pb.DisposeResponse:
        """Frees values."""

    @abc.abstractmethod
    def dispose_executor(self, request: pb.DisposeExecutorRequest) -> pb.DisposeExecutorResponse:
        """Frees an executor and all its values."""

    @property
    @abc.abstractmethod
    def is_ready(self) -> bool:
        """Whether the server can be reached now."""


class RetryableGrpcError(executors.RetryableError, grpc.RpcError):
    """A gRPC failure that may pass."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(f"The executor's server answered {code.name}: {details}")
        self._code, self._details = code, details

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details


class RemoteExecutorGrpcStub(RemoteExecutorStub):
    """A stub over a gRPC channel, to `tfbackend serve` or to TFF's worker."""

    def __init__(self, channel: grpc.Channel) -> None:
        if not isinstance(channel, grpc.Channel):
            raise TypeError(f"Expected a grpc.Channel, found a {type(channel).__name__}.")
        self._channel = channel
        self._methods = {}
        for name in SERVICE.methods_by_name:
            request_class, response_class = message_classes(name)
            self._methods[name] = channel.unary_unary(
                f"/{SERVICE.full_name}/{name}",
                request_serializer=request_class.SerializeToString,
                response_deserializer=response_class.FromString,
            )

    def _request(self, method: str, request: Any, timeout: float | None = None) -> Any:
        try:
            return self._methods[method](request, timeout)
        except grpc.RpcError as error:
            if error.code() in _RETRYABLE_CODES:
                raise RetryableGrpcError(error.code(), error.details()) from None
            raise

    def get_executor(self, request: pb.GetExecutorRequest) -> pb.GetExecutorResponse:
        return self._request("GetExecutor", request)

    def create_value(self, request: pb.CreateValueRequest) -> pb.CreateValueResponse:
        return self._request("CreateValue", request)

    def create_struct(self, request: pb.CreateStructRequest) -> pb.CreateStructResponse:
        return self._request("CreateStruct", request)

    def create_call(self, request: pb.CreateCallRequest) -> pb.CreateCallResponse:
        return self._request("CreateCall", request)

    def create_selection(self, request: pb.CreateSelectionRequest) -> pb.CreateSelectionResponse:
        return self._request("CreateSelection", request)

    def compute(self, request: pb.ComputeRequest) -> pb.ComputeResponse:
        return self._request("Compute", request)

    def dispose(self, request: pb.DisposeRequest) -> pb.DisposeResponse:
        return self._request("Dispose", request)

    def dispose_executor(self, request: pb.DisposeExecutorRequest) -> pb.DisposeExecutorResponse:
        return self._request("DisposeExecutor", request, _DISPOSE_WAIT_SECONDS)

    @property
    def is_ready(self) -> bool:
        ready = grpc.channel_ready_future(self._channel)
        try:
            ready.result(timeout=_READY_WAIT_SECONDS)
        except grpc.FutureTimeoutError:
            ready.cancel()
            return False
        return True
