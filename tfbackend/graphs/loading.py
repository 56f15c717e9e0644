"""A graph loaded once and called many times, at the lowest cost per call that TensorFlow has."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import bindings, grappler, inspection, private, purify
from tfbackend.graphs.fences import for_grappler
from tfbackend.language import arrays

# The single-threaded executor cannot run these.
_NEED_FULL_EXECUTOR = frozenset({"Enter", "Merge", "Switch"}) | inspection.PYTHON_OPERATIONS
_NODE_NAMES = re.compile(r"\s*\[\[.*?\]\]|\{\{.*?\}\} ?|\s*\[Op:.*?\]")
_C_LIBRARY = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
_FloatEnvironment = ctypes.c_uint64 * 16  # Room for any platform's `fenv_t`.


class LoadedGraph:
    """Has its own `Session`, and so its own Grappler config and function names. Thread-safe.

    If it `is_serial`, no op hands parts of its work to other threads. A thread must keep to graphs
    of one kind, since oneDNN's kernels remember in it how many threads they were made for.
    """

    def __init__(self, graph: bindings.Graph, config: Any, is_serial: bool = False) -> None:
        self._sources = inspection.passed_inputs(graph)
        computed = [n for n, i in zip(graph.outputs, self._sources, strict=True) if i is None]
        # Feeding may copy an array, so inputs that nothing reads are left out.
        needed = {node.name for node in purify.needed_in_order(graph.graph_def.node, computed)}
        self._fed = [i for i, name in enumerate(graph.inputs) if purify.node_name(name) in needed]
        if computed:
            fed = [graph.inputs[index] for index in self._fed]
            self._run = _make_callable(
                graph._replace(inputs=fed, outputs=computed), config, is_serial
            )
        else:
            self._run = lambda *_: ()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """An input that the graph only passes on is returned itself. Raises `tf.errors.OpError`."""
        with _rounding_as_in_eager_mode():
            results = iter(self._run(*[inputs[index] for index in self._fed]))
        return [
            arrays.to_host(next(results)) if source is None else inputs[source]
            for source in self._sources
        ]


def cause_of(error: tf.errors.OpError) -> str:
    """TensorFlow's message without the names of nodes, which mean nothing after fusion."""
    return " ".join(_NODE_NAMES.sub("", error.message).split())


@contextlib.contextmanager
def _rounding_as_in_eager_mode() -> Iterator[None]:
    """TensorFlow flushes subnormal floats to zero, except when a session runs on our thread."""
    ours = _FloatEnvironment()
    _C_LIBRARY.fegetenv(ours)
    _C_LIBRARY.fesetenv(_eager_float_environment())
    try:
        yield
    finally:
        _C_LIBRARY.fesetenv(ours)


@functools.cache
def _eager_float_environment() -> Any:
    """The processor's floating-point settings while an eager op runs."""
    environment = _FloatEnvironment()
    with tf.init_scope(), private.context.eager_mode():
        tf.py_function(lambda: _C_LIBRARY.fegetenv(environment), [], tf.int32)
    return environment


def _make_callable(graph: bindings.Graph, config: Any, is_serial: bool) -> Any:
    has_tf_data = any(map(inspection.is_tf_data, inspection.graph_operations(graph.graph_def)))
    if has_tf_data or not grappler.is_bypassed(config):  # tf.data runs Grappler by itself.
        graph = for_grappler.fenced(graph)
    if not has_gpu():
        config = grappler.without_gpu_passes(config)
    session_config = grappler.run_time_config(config, graph.graph_def)
    session_config.allow_soft_placement = True
    if has_gpu():
        session_config.gpu_options.allow_growth = True
    elif inspection.graph_operations(graph.graph_def).isdisjoint(_NEED_FULL_EXECUTOR):
        # Callers bring a thread for each core, and this executor spends far less on each op.
        session_config.experimental.executor_type = grappler.SINGLE_THREADED_EXECUTOR
        session_config.inter_op_parallelism_threads = -1
    with tf.Graph().as_default() as imported:
        tf.graph_util.import_graph_def(graph.graph_def, name="")
    session_config.intra_op_parallelism_threads = int(is_serial)
    with private.own_thread_pools() if is_serial else contextlib.nullcontext():
        session = tf.compat.v1.Session(graph=imported, config=session_config)
    options = private.config_pb2.CallableOptions(feed=graph.inputs, fetch=graph.outputs)
    run = session._make_callable_from_options(options)
    run.__class__ = private.SessionOwner
    return run


@functools.cache
def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
