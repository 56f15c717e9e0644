import collections

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime.programs import add
from tfbackend.graphs import inspection
from tfbackend.language import walks
from tfbackend.language.intrinsics import at_clients
from tfbackend.tracing import operators

fw, native = tff.framework, tff.backends.native
REFERENCE = tff.backends.test.create_reference_execution_context()


def nodes_of(comp, node_class):
    return [node for node in walks.nodes(comp.to_building_block()) if isinstance(node, node_class)]


def uris(comp):
    return {node.uri for node in nodes_of(comp, fw.Intrinsic)}


def test_desugaring_leaves_only_federated_aggregate_and_the_same_values():
    member = collections.OrderedDict(x=np.float32, nothing=())

    @tff.federated_computation(at_clients(member), at_clients(np.int32))
    def run(value, weight):
        return [
            tff.federated_sum(value),
            tff.federated_sum(value.nothing),
            tff.federated_mean(value.x),
            tff.federated_mean(value.x, weight),
            tff.federated_min(value.x),
            tff.federated_max(weight),
        ]

    desugared = native.desugar_and_transform_to_native(run)
    assert uris(desugared) <= {
        *("federated_aggregate", "federated_map"),
        *("federated_zip_at_clients", "federated_value_at_server"),
    }
    argument = ([(1.0, ()), (5.0, ())], [1, 3])
    assert REFERENCE.invoke(desugared, argument) == [{"x": 6, "nothing": ()}, (), 3, 4, 1, 3]
    assert not tff.tensorflow.replace_intrinsics_with_bodies(desugared.to_building_block())[1]


def test_secure_bodies_keep_values_and_checks():
    @tff.federated_computation(at_clients(np.int32), np.int32)
    def run(x, bound):
        return [
            tff.federated_secure_sum(x, bound),
            tff.federated_secure_sum_bitwidth((x, x), 4),
            operators.federated_secure_modular_sum(x, 7),
        ]

    plain = tff.backends.test.replace_secure_intrinsics_with_bodies(run)
    assert not any("secure" in uri for uri in uris(plain))
    assert REFERENCE.invoke(plain, ([5, 4], 5)) == [9, (9, 9), 2]
    with pytest.raises(tf.errors.InvalidArgumentError, match="from 0 to"):
        REFERENCE.invoke(plain, ([5, 4], 4))


def test_local_functions_are_fused_and_optimised_on_request():
    shift = tff.tensorflow.computation(lambda n: n + tf.constant(2) * tf.constant(3), np.int32)
    local = tff.federated_computation(lambda n: add(shift(n), n), np.int32)
    run = tff.federated_computation(lambda x: tff.federated_map(local, x), at_clients(np.int32))

    assert len(nodes_of(native.transform_to_native_form(run), fw.CompiledComputation)) == 2
    fused = native.transform_to_native_form(run, True, tf.compat.v1.ConfigProto())
    (graph,) = nodes_of(fused, fw.CompiledComputation)
    assert "Mul" not in inspection.operations(graph)
    assert REFERENCE.invoke(fused, [1, 2]) == [8, 10]
