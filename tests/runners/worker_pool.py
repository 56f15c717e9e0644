"""Beam's worker pool at one address: `python -m tests.runners.worker_pool HOST:PORT`.

Beam's own command listens on every address, and starts a process for each job, which then imports
TensorFlow. Here the workers are threads of the pool's process, so they stay warm.
"""

import contextlib
import pathlib
import sys
import time

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker import worker_pool_main
from apache_beam.utils import thread_pool_executor

from tfbackend.runs import steps


def publish_past_gate(draft, path, publish=steps.storage.publish):
    """The first worker to commit a round that has a gate waits until the test opens it."""
    gate = pathlib.Path(f"gate-{int(pathlib.Path(path).stem)}")
    with contextlib.suppress(FileNotFoundError):
        reached = gate.rename(gate.with_suffix(".reached"))
        while reached.exists():
            time.sleep(0.05)
    publish(draft, path)


if __name__ == "__main__":
    steps.storage.publish = publish_past_gate
    server = grpc.server(thread_pool_executor.shared_unbounded_instance())
    pool = worker_pool_main.BeamFnExternalWorkerPoolServicer()
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
