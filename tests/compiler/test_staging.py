"""How computations are cut into stages, and what crosses the cuts."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tfbackend import errors
from tfbackend.compiler import plan, staging
from tfbackend.graphs import columns, inspection
from tfbackend.runtime import staged_runner

FLOATS = tff.FederatedType(np.float32, tff.CLIENTS)
local = tff.tensorflow.computation


def stages_of(computation):
    return staging.compile_stages(computation.to_building_block()).stages


def test_independent_broadcasts_and_aggregations_share_a_stage():
    @tff.federated_computation(tff.FederatedType(np.float32, tff.SERVER), FLOATS)
    def program(state, values):
        total = tff.federated_sum(values)
        sent = tff.federated_broadcast(state), tff.federated_broadcast(state)
        return total, tff.federated_max(tff.federated_map(local(lambda a, b: a * b), sent))

    (stage,) = stages_of(program)
    assert str(stage.prepare.type_signature.result) == "<<>,<float32>>"


def test_a_random_client_value_is_carried_to_the_stage_that_needs_it_again():
    jitter = local(lambda x: x + tf.random.uniform([]), np.float32)

    @tff.federated_computation(FLOATS)
    def program(values):
        noisy = tff.federated_map(jitter, values)
        mean = tff.federated_broadcast(tff.federated_mean(noisy))
        return tff.federated_sum(tff.federated_map(local(lambda x, m: x - m), (noisy, mean)))

    first, second = stages_of(program)
    assert inspection.is_random(first.work)
    assert not inspection.is_random(second.work)
    assert abs(program([0.0] * 9)) < 1e-5


def test_a_dataset_pipeline_is_repeated_rather_than_carried():
    endless = local(lambda d: d.repeat(), tff.SequenceType(np.int32))
    head = local(lambda d, n: d.take(tf.cast(n, tf.int64)).reduce(0, tf.add))

    @tff.federated_computation(tff.FederatedType(tff.SequenceType(np.int32), tff.CLIENTS))
    def program(data):
        cycles = tff.federated_map(endless, data)
        first = tff.federated_map(head, (cycles, tff.federated_value(1, tff.CLIENTS)))
        count = tff.federated_broadcast(tff.federated_sum(first))
        return tff.federated_map(head, (cycles, count))

    assert str(stages_of(program)[0].work.type_signature.result[1]) == "<>"
    assert program([[1, 5], [2]]) == [7, 6]


def test_a_function_among_the_parameters_cannot_be_staged():
    twice = tff.federated_computation(lambda f: f(f(1)), tff.FunctionType(np.int32, np.int32))
    with pytest.raises(plan.CannotStage, match="takes and returns data"):
        stages_of(twice)


def test_a_million_small_floats_sum_accurately():
    program = tff.federated_computation(lambda x: tff.federated_sum(x), FLOATS)
    runner = staged_runner.StagedRunner(staging.compile_stages(program.to_building_block()), True)
    shard = columns.Shard(range(10**6), [columns.Column(np.full(10**6, 0.1, np.float32))])
    (total,) = runner.run([], [[shard]], b"").server
    assert total == pytest.approx(1e5, rel=1e-6)


def test_values_of_unknown_shape_average_only_if_their_shapes_agree():
    vectors = tff.FederatedType((np.float32, [None]), tff.CLIENTS)
    program = tff.federated_computation(lambda x: tff.federated_mean(x), vectors)
    assert program([[1, 2], [3, 4], [5, 6]]).tolist() == [3, 4]
    with pytest.raises(errors.RunError, match="differ in shape"):
        program([[1, 2], [3]])


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_secure_sums_never_wrap(dtype):
    most = dtype(np.iinfo(dtype).max)

    @tff.federated_computation(tff.FederatedType(dtype, tff.CLIENTS))
    def program(values):
        modular = tff.backends.mapreduce.federated_secure_modular_sum(values, most)
        return tff.federated_secure_sum(values, most), modular

    assert program([most - dtype(1), dtype(1)]) == (most, 0)
    with pytest.raises(errors.RunError, match="does not fit"):
        program([most] * 5)
