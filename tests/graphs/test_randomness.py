"""Stateful random ops in the kernel draw from the round's key and the client's id."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.kernels import Summed, fold_shard
from tfbackend.compiler import staging
from tfbackend.graphs import columns
from tfbackend.runtime import keys, staged_runner

DRAWS = {
    "uniform": lambda: tf.random.uniform([3]),
    "integers": lambda: tf.random.uniform([3], 0, 2**20, tf.int64),
    "normal": lambda: tf.random.normal([3]),
    "truncated": lambda: tf.random.truncated_normal([3]),
    "gamma": lambda: tf.random.gamma([3], 2.0),
    "poisson": lambda: tf.random.poisson([3], 1e6),
    "categorical": lambda: tf.random.categorical(tf.zeros([1, 10_000]), 3)[0],
    "shuffle": lambda: tf.random.shuffle(tf.range(10_000))[:3],
    "dataset": lambda: next(iter(tf.data.Dataset.range(1000).shuffle(1000).batch(3))),
    "tf_data": lambda: next(iter(tf.data.Dataset.range(999).repeat().shuffle(999).batch(3))),
}


@pytest.fixture(scope="module")
def drawn():
    """From a seed, a round and some ids to each client's draws: [client, op, call, 3]."""

    @tff.tensorflow.computation
    def draw():
        return tf.stack([[tf.cast(f(), tf.float64) for _ in range(2)] for f in DRAWS.values()])

    program = tff.federated_computation(lambda: tff.federated_eval(draw, tff.CLIENTS))
    runner = staged_runner.StagedRunner(staging.compile_stages(program.to_building_block()))

    def run(seed, round_number, ids):
        folded = fold_shard(runner, columns.Shard(ids, []), keys.round_key(seed, round_number))
        return folded.carried[0].values

    return run


def test_a_client_draws_the_same_in_any_shard(drawn):
    np.testing.assert_array_equal(drawn(1, 1, ["a", "b", "c"])[[2, 0]], drawn(1, 1, ["c", "a"]))


def test_no_two_clients_rounds_seeds_or_calls_share_a_stream(drawn):
    settings = [(1, 1), (1, 2), (2, 1), (None, 1), (None, 1)]
    draws = np.concatenate([drawn(*setting, ["7", "007"]) for setting in settings])
    for op, name in enumerate(DRAWS):
        rows = draws[:, op].reshape(-1, 3)
        assert len(np.unique(rows, axis=0)) == len(rows), name


def test_the_draws_have_their_distributions(drawn):
    draws = drawn(3, 1, [str(i) for i in range(200)])
    by_name = {name: draws[:, op].ravel() for op, name in enumerate(DRAWS)}
    moments = {"uniform": (0.5, 12**-0.5), "normal": (0, 1), "gamma": (2, 2**0.5)}
    for name, (mean, deviation) in (moments | {"dataset": (499.5, 288.7)}).items():
        assert abs(by_name[name].mean() - mean) < 0.12 * deviation
        assert abs(by_name[name].std() / deviation - 1) < 0.12


def test_xla_draws_what_plain_tensorflow_draws():
    def work(dataset):
        def step(state, batch):
            noise = tf.random.uniform(tf.shape(batch), 0, 1000, tf.int64)
            return (state * 31 + tf.reduce_sum(batch * noise)) % 1_000_003

        return dataset.shuffle(100).batch(3).reduce(np.int64(0), step)

    clients = [list(range(size)) for size in (10, 0, 4, 17)]
    fast = Summed(work, tff.SequenceType(np.int64), seed=5, xla=True)
    plain = fast.on_new_engine(seed=5, xla=False)
    rounds = [fast(clients), fast(clients)]
    assert rounds == [plain(clients), plain(clients)]
    assert rounds[0] != rounds[1]
    assert fast.ran_on_xla_alone()


def test_an_op_with_its_own_seed_starts_afresh_with_tensorflows_numbers():
    @tff.tensorflow.computation
    def draw():
        in_loop = tf.data.Dataset.range(3).reduce(
            0.0,
            lambda total, _: (
                2 * total + tf.random.uniform([], seed=9) * tf.random.normal([], seed=8)
            ),
        )
        return tf.random.normal([4], seed=3), in_loop

    context = tff.backends.test.create_reference_execution_context()
    with tff.framework.get_context_stack().install(context):
        expected = draw()
    for _ in range(2):
        np.testing.assert_allclose(np.hstack(draw()), np.hstack(expected), rtol=1e-6)


def test_the_servers_draws_ignore_the_seed():
    noise = tff.tensorflow.computation(lambda: tf.random.normal([], dtype=tf.float64))
    program = tff.federated_computation(lambda: tff.federated_eval(noise, tff.SERVER))
    results = set()
    for _ in range(2):
        context = tff.backends.native.create_sync_local_cpp_execution_context(seed=1)
        with tff.framework.get_context_stack().install(context):
            results.add(program())
    assert len(results) == 2
