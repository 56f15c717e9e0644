"""A loaded graph goes quietly, whenever it goes."""

import gc
import sys

import tensorflow as tf

from tfbackend.graphs import bindings, grappler, loading


def test_it_may_outlive_tensorflows_modules(monkeypatch):
    with tf.Graph().as_default() as source:
        two = tf.constant(1) + 1
    graph = bindings.Graph(source.as_graph_def(), [], [two.name])
    loaded = loading.LoadedGraph(graph, grappler.bypass_config())
    assert loaded([]) == [2]
    gc.collect()  # Other tests' sessions must not go in the lines below.

    ignored = []
    with monkeypatch.context() as patch:
        patch.setattr(sys, "unraisablehook", ignored.append)
        # As the interpreter does when it exits.
        patch.setattr(sys.modules[tf.compat.v1.Session.__module__], "tf_session", None)
        del loaded
    assert not ignored
