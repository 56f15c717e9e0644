"""Every private TensorFlow name that we use, so that an upgrade has one file to check."""

import contextlib
import ctypes
import functools
import pathlib
import threading
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla as xla
from tensorflow.core.protobuf import config_pb2 as config_pb2
from tensorflow.python.eager import context as context, execute as execute, record as record
from tensorflow.python.framework import (
    auto_control_deps as auto_control_deps,
    auto_control_deps_utils as auto_control_deps_utils,
    func_graph as func_graph,
    kernels as kernels,
    op_def_registry as op_def_registry,
)
from tensorflow.python.grappler import tf_optimizer as tf_optimizer
from tensorflow.python.ops import script_ops as script_ops
from tensorflow.python.trackable import resource as resource

_POOL_LOCK = threading.Lock()


class SessionOwner(tf.compat.v1.Session._Callable):
    """A callable that is its session's only user, so that deleting the session releases it."""

    def __del__(self) -> None:
        """TensorFlow's own prints a traceback if the interpreter has begun to clear modules."""


@contextlib.contextmanager
def own_thread_pools() -> Iterator[None]:
    """Sessions made inside obey `intra_op_parallelism_threads`, where TensorFlow's build allows.

    Otherwise they share the pool of the process. The switch for this has no Python API, and
    TF_OVERRIDE_GLOBAL_THREADPOOL would give a thread for each core to every session.
    """
    with _POOL_LOCK:
        is_shared = _shares_thread_pool()
        before, is_shared.value = is_shared.value, False
        try:
            yield
        finally:
            is_shared.value = before


@functools.cache
def _shares_thread_pool() -> ctypes.c_bool:
    for path in pathlib.Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework*"):
        with contextlib.suppress(OSError, ValueError):
            symbol = "_ZN10tensorflow11LocalDevice22use_global_threadpool_E"
            return ctypes.c_bool.in_dll(ctypes.CDLL(str(path)), symbol)
    return ctypes.c_bool()
