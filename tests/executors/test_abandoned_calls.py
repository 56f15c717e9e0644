"""A server goes on serving when clients leave their calls behind."""

import os
import subprocess
import sys
import threading

import grpc
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime import programs
from tfbackend.executors.remote import server, stubs
from tfbackend.protos import executor_pb2 as pb
from tfbackend.runtime import cores

fw = tff.framework


def begin_call(channel, computation, argument, clients=0):
    """Sends a call, and returns its future."""
    stub = fw.RemoteExecutorGrpcStub(channel)
    request = pb.GetExecutorRequest()
    request.cardinalities.add(cardinality=clients).placement.uri = "clients"
    executor = stub.get_executor(request).executor

    def send(value, value_type):
        proto, _ = fw.serialize_value(value, value_type)
        return stub.create_value(pb.CreateValueRequest(executor=executor, value=proto)).value_ref

    signature = computation.type_signature
    call = pb.CreateCallRequest(
        executor=executor,
        function_ref=send(computation, signature),
        argument_ref=send(argument, signature.parameter),
    )
    method = channel.unary_unary(f"/{stubs.SERVICE.full_name}/CreateCall")
    return method.future(call.SerializeToString())


def test_more_abandoned_calls_than_the_server_has_threads_block_nobody():
    entered, release = threading.Semaphore(0), threading.Event()
    factory = fw.local_cpp_executor_factory()
    run = factory.run

    def run_or_stick(block, argument, *rest):
        if argument == [-1]:
            entered.release()
            release.wait()
        return run(block, argument, *rest)

    factory.run = run_or_stick
    running, port = server.start(factory, 0)
    watchdog = threading.Timer(60, running.stop, [None])  # A failure must not be a hang.
    watchdog.start()
    try:
        with programs.loopback_channel(port) as channel:
            for _ in range(server._THREADS + 1):
                call = begin_call(channel, programs.total, [-1], clients=1)
                assert entered.acquire(timeout=60)
                call.cancel()
            context = programs.remote_context(fw.RemoteExecutorGrpcStub(channel))
            assert context.invoke(programs.total, [1, 2]) == 3
    finally:
        watchdog.cancel()
        release.set()
        running.stop(None).wait()


@pytest.mark.slow
def test_the_command_ends_on_a_signal_while_graphs_are_stuck(tmp_path):
    @tff.tensorflow.computation(np.str_)
    def spin(path):
        with tf.control_dependencies([tf.io.write_file(path, "")]):
            return tf.while_loop(lambda i: i != 0, lambda i: (i * 3 % 7,), (tf.identity(3),))[0]

    command = [sys.executable, "-m", "tfbackend", "serve", "--port", "0"]
    pipes = [tmp_path / name for name in ("abandoned", "awaited")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().rpartition(":")[2])
            with programs.loopback_channel(port) as channel:
                calls = []
                for pipe in pipes:
                    os.mkfifo(pipe)
                    calls.append(begin_call(channel, spin, str(pipe)))
                    pipe.read_bytes()  # Waits for the graph to begin.
                calls[0].cancel()
                process.terminate()
                assert process.wait(60) == 0
                assert isinstance(calls[1].exception(60), grpc.RpcError)
        finally:
            process.kill()


def test_shares_that_never_end_leave_threads_for_other_calls():
    entered, release = threading.Semaphore(0), threading.Event()

    def stick(_):
        entered.release()
        release.wait()

    try:
        for _ in range(8 * cores.core_count()):
            threading.Thread(target=cores.on_threads, args=[stick, 2]).start()
            assert entered.acquire(timeout=10) and entered.acquire(timeout=10)
    finally:
        release.set()
