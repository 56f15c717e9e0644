"""Runs a Python function of one client's data through the shard kernel."""

import copy
import types

import numpy as np
import tensorflow as tf

import tfbackend as tff
from tfbackend.graphs import inspection
from tfbackend.runtime import compiled


class Summed:
    """`federated_sum(federated_map(work, data))` on an engine of its own."""

    def __init__(self, work, client_type, **options):
        local = tff.tensorflow.computation(lambda data: work(data), client_type)
        self.computation = tff.federated_computation(
            lambda data: tff.federated_sum(tff.federated_map(local, data)),
            tff.FederatedType(client_type, tff.CLIENTS),
        )
        self._block = self.computation.to_building_block()
        self._compile(options)

    def _compile(self, options):
        self._engine = compiled.CompiledEngine(**options)
        self.kernel = self._engine.runner(self._block).stages[0].kernel
        self.kernel.xla_least_steps = 0  # A test's few batches would not repay compiling.

    def on_new_engine(self, **options):
        """The same computation, which is not traced again."""
        other = copy.copy(self)
        other._compile(options)
        return other

    def __call__(self, clients):
        return self._engine.run(self._block, clients, len(clients))

    def tf_data_operations(self):
        operations = inspection.graph_operations(self.kernel.plain_kernel.lowered.graph.graph_def)
        return set(filter(inspection.is_tf_data, operations))

    def ran_on_xla_alone(self):
        return self.kernel.xla_blocker is None and "lowered" not in vars(self.kernel.plain_kernel)


def fold_shard(runner, shard, key=b"", skip_failures=False):
    """Folds one shard in the first stage of a program that sends its clients nothing."""
    batch = types.SimpleNamespace(shard=shard, carried=())
    _, [[folded]] = runner.stages[0].fold([], key, [[batch]], lambda _, f: f, skip_failures)
    return folded


def assert_same(actual, expected):
    """Integers and strings exactly, floats to a relative 1e-4."""
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        wanted = np.asarray(wanted)
        assert np.shape(got) == wanted.shape
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(got, wanted)
