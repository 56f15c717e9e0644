"""Beam's worker pool at one address: `python -m tests.runners.worker_pool HOST:PORT`.

Beam's own command listens on every address, and starts a process for each job, which then imports
TensorFlow. Here the workers are threads of the pool's process, so they stay warm.
"""

import importlib
import sys

import grpc
from apache_beam.portability.api import beam_fn_api_pb2_grpc
from apache_beam.runners.worker import worker_pool_main
from apache_beam.utils import thread_pool_executor

if __name__ == "__main__":
    importlib.import_module("tfbackend.runs.steps")
    server = grpc.server(thread_pool_executor.shared_unbounded_instance())
    pool = worker_pool_main.BeamFnExternalWorkerPoolServicer()
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(pool, server)
    server.add_insecure_port(sys.argv[1])
    server.start()
    server.wait_for_termination()
