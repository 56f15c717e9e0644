"""`RemoteExecutor` against our own server, over gRPC on loopback."""

import asyncio
import contextlib
import threading

import grpc
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime import programs
from tests.runtime.programs import installed, total
from tfbackend import errors
from tfbackend.executors.remote import server, stubs
from tfbackend.protos import executor_pb2

fw = tff.framework


@contextlib.contextmanager
def serving(port=0, **options):
    running, port = server.start(fw.local_cpp_executor_factory(**options), port)
    try:
        yield port
    finally:
        running.stop(None).wait()


@contextlib.contextmanager
def connected(port):
    with programs.loopback_channel(port) as channel:
        yield fw.RemoteExecutorGrpcStub(channel)


@pytest.fixture(scope="module")
def stub():
    with serving(data_backend=lambda uri, _: int(uri)) as port, connected(port) as stub:
        yield stub


@pytest.mark.parametrize("stream_structs", [False, True])
def test_every_kind_of_value_goes_there_and_back(stub, stream_structs):
    with installed(programs.remote_context(stub, stream_structs=stream_structs)):
        programs.check_takings()
        assert total([]) == 0
    assert stub.is_ready


def test_data_is_loaded_by_the_servers_backend(stub):
    with installed(programs.remote_context(stub)):
        assert total(fw.CreateDataDescriptor(["20", "22"], np.int32)) == 42


def test_streaming_carries_a_struct_that_is_larger_than_a_message(stub):
    block = np.ones(700_000, np.float32)  # Two exceed the 4 MB that a channel accepts by default.
    twice = tff.tensorflow.computation(lambda x: (x, x), (np.float32, [None]))
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        programs.remote_context(stub).invoke(twice, block)
    result = programs.remote_context(stub, stream_structs=True).invoke(twice, block)
    assert [part.sum() for part in result] == [700_000, 700_000]


def test_a_failing_graph_is_reported_and_not_retried(stub):
    @tff.tensorflow.computation(np.int32)
    def checked(n):
        tf.debugging.assert_positive(n, "must be positive")
        return n

    with pytest.raises(grpc.RpcError, match="must be positive") as caught:
        programs.remote_context(stub).invoke(checked, -1)
    assert not isinstance(caught.value, fw.RetryableError)


def test_dropped_values_and_executors_are_freed_on_the_server(stub):
    def status(executor_id, value_ref):
        try:
            stub.compute(executor_pb2.ComputeRequest(executor=executor_id, value_ref=value_ref))
        except grpc.RpcError as error:
            return error.code().name
        return "OK"

    executor = fw.RemoteExecutor(stub, dispose_batch_size=1)
    with pytest.raises(ValueError, match="set_cardinalities"):
        asyncio.run(executor.create_value(1, np.int32))
    executor.set_cardinalities({})
    executor_id = executor._session.id
    dropped = asyncio.run(executor.create_value(1, np.int32)).reference
    kept = asyncio.run(executor.create_value(2, np.int32))
    assert [status(executor_id, dropped), status(executor_id, kept.reference)] == [
        "NOT_FOUND",
        "OK",
    ]
    executor.close()
    assert status(executor_id, kept.reference) == "FAILED_PRECONDITION"


def test_closing_an_executor_does_not_wait_for_a_stalled_server(monkeypatch):
    monkeypatch.setattr(stubs, "_DISPOSE_WAIT_SECONDS", 0.1)
    released, answered = threading.Event(), threading.Event()

    def stall(factory, cardinalities):
        released.wait(30)
        answered.set()

    monkeypatch.setattr(type(fw.local_cpp_executor_factory()), "clean_up_executor", stall)
    with serving() as port, connected(port) as own_stub:
        executor = fw.RemoteExecutor(own_stub)
        executor.set_cardinalities({})
        executor.close()
        assert not answered.is_set()
        released.set()


def test_a_call_survives_a_restart_of_the_server():
    with contextlib.ExitStack() as outer:
        with serving() as port:
            context = programs.remote_context(outer.enter_context(connected(port)))
            assert context.invoke(total, [1, 2]) == 3
        with serving(port):
            assert context.invoke(total, [3, 4]) == 7


def test_a_port_in_use_is_refused():
    with serving() as port, pytest.raises(errors.InputError, match="Choose a port"):
        server.start(fw.local_cpp_executor_factory(), port)
