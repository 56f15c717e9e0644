"""`max_key` is only a hint: TFF's tutorial on sparse learning passes the number of keys for it."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime.engines import engine, on_both_engines  # noqa: F401

TABLE = np.arange(10, 19, dtype=np.int32)


def selection():
    local = tff.tensorflow.computation
    at_key = local(lambda table, key: tf.gather(table, key))
    total = local(lambda picked: picked.reduce(0, tf.add))

    @tff.federated_computation(
        tff.FederatedType(tff.TensorType(np.int32, [9]), tff.SERVER),
        tff.FederatedType(tff.TensorType(np.int32, [2]), tff.CLIENTS),
    )
    def computation(table, keys):
        picked = tff.federated_select(keys, tff.federated_value(2, tff.SERVER), table, at_key)
        return tff.federated_map(total, picked)

    return computation


@on_both_engines
def test_a_key_may_exceed_max_key():
    assert selection()(TABLE, [[1, 8], [0, 2]]) == [29, 22]


@pytest.mark.parametrize("xla", [False, True])
def test_a_key_outside_the_table_is_an_error(xla):
    computation = selection()
    context = tff.backends.native.create_sync_local_cpp_execution_context(xla=xla)
    with tff.framework.get_context_stack().install(context):
        for key in (9, -1):
            with pytest.raises(Exception, match=rf"{key} is not in \[0, 9\)"):
                computation(TABLE, [[0, 2], [1, key]])
