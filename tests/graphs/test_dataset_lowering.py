"""Each kind of pipeline gives in the kernel what eager tf.data gives."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.kernels import Summed
from tfbackend import errors

NUMBERS = tff.SequenceType(np.int64)
CLIENTS = [list(range(3, 20)), [], [7], [5, 1, 4, 1, 5, 9], list(range(40, 0, -3))]
Dataset = tf.data.Dataset


def mix(state, element):
    """Depends on the order of the elements, their sizes and the positions in them."""
    for part in tf.nest.flatten(element):
        values = tf.cast(part, tf.int64)
        if values.shape.rank:
            positions = tf.range(tf.shape(values, tf.int64)[0]) + 1
            values = tf.reduce_sum(tf.transpose(values) * positions)
        state = (state * 31 + values + 1) % 1_000_003
    return state


def digest(dataset):
    return dataset.reduce(np.int64(1), mix)


def eagerly(work):
    return sum(int(work(Dataset.from_tensor_slices(np.array(c, np.int64)))) for c in CLIENTS)


def is_odd(x):
    return x % 2 == 1


XLA_PIPELINES = {
    "batch": lambda d: d.batch(4),
    "batch_dropping_remainder": lambda d: d.batch(4, drop_remainder=True),
    "batch_of_everything": lambda d: d.batch(10**6),
    "map_batch_map": lambda d: d.map(lambda x: (x * 2, x)).batch(3).map(lambda a, b: a + b),
    "filter_batch": lambda d: d.filter(is_odd).batch(2).prefetch(1),
    "skip_take_repeat": lambda d: d.skip(2).take(9).repeat(2).cache().batch(5),
    "endless_repeat": lambda d: d.repeat().batch(4).take(3),
    "enumerate": lambda d: d.enumerate(5),
    "concatenate": lambda d: d.concatenate(Dataset.range(9, 2, -2)).skip(1).take(8),
    "scan_take_while": lambda d: d.scan(np.int64(0), lambda s, x: (s + x, s)).take_while(
        lambda s: s < 60
    ),
    "fixed_steps": lambda d: d.shuffle(9, seed=6).repeat().batch(4).map(tf.abs).take(7),
    "fixed_steps_shuffled_last": lambda d: d.repeat().shuffle(9, seed=6).batch(4).take(7),
    "shuffle_small_buffer": lambda d: d.shuffle(4, seed=7),
    "repeat_shuffle_batch": lambda d: d.repeat(2).shuffle(100, seed=1).batch(6),
    "shuffle_batch_repeat": lambda d: d.shuffle(100, seed=2).batch(6).repeat(3),
    "shuffle_repeat_batch": lambda d: d.shuffle(5, seed=3).repeat(3).batch(4),
}
OTHER_PIPELINES = {
    "shuffle_once": lambda d: d.shuffle(9, seed=4, reshuffle_each_iteration=False).repeat(2),
    "endless_shuffled_epochs": lambda d: d.shuffle(9, seed=5).repeat().take(25),
    "endless_filter": lambda d: d.repeat().filter(lambda x: x > 0).take(4),
    "unbatch": lambda d: d.batch(3).unbatch().batch(2),
    "flat_map": lambda d: d.flat_map(lambda x: Dataset.range(x % 4)).batch(3),
    "padded_batch": lambda d: d.map(lambda x: tf.range(x % 5)).padded_batch(
        3, padding_values=np.int64(9)
    ),
    "strings": lambda d: d.map(tf.strings.as_string).batch(3).map(tf.strings.length),
    "zip_with_filter": lambda d: Dataset.zip(d, d.filter(is_odd), Dataset.from_tensors(3).repeat()),
}


def digest_of(pipeline):
    def work(dataset):
        return digest(pipeline(dataset))

    return work


@functools.cache
def pipeline_and_answer(name):
    """Traced and run eagerly once, for both kernels."""
    work = digest_of({**XLA_PIPELINES, **OTHER_PIPELINES}[name])
    return Summed(work, NUMBERS, xla=False), eagerly(work)


@pytest.mark.parametrize("name", [*XLA_PIPELINES, *OTHER_PIPELINES])
def test_pipeline_becomes_plain_loops(name):
    summed, expected = pipeline_and_answer(name)
    assert summed(CLIENTS) == expected
    assert summed.tf_data_operations() == set()


@pytest.mark.parametrize("name", XLA_PIPELINES)
def test_pipeline_runs_on_xla(name):
    plain, expected = pipeline_and_answer(name)
    summed = plain.on_new_engine()
    assert summed(CLIENTS) == expected
    assert summed.ran_on_xla_alone(), summed.kernel.xla_blocker


@tf.function
def for_loop_with_break(dataset):
    state = tf.constant(1, tf.int64)
    for batch in dataset.batch(2):
        if state % 7 == 0:
            break
        state = mix(state, batch)
    return state


@tf.function
def epochs_over_an_iterator(dataset):
    state, shuffled = tf.constant(1, tf.int64), dataset.shuffle(50, seed=11).batch(4)
    for _ in tf.range(3):
        for batch in iter(shuffled):
            state = mix(state, batch)
    return state


def loop_that_writes_a_variable(dataset):
    state = tf.Variable(np.int64(1))

    @tf.function
    def run():
        for number in dataset:
            if is_odd(number):
                state.assign(mix(state, number))
        return state.read_value() + dataset.batch(2).cardinality()

    return run()


def map_with_state_before_a_shuffle(dataset):
    calls = tf.Variable(np.int64(0))
    numbered = dataset.map(lambda x: x * calls.assign_add(1))
    return digest(numbered.skip(1).shuffle(20, seed=1))


@pytest.mark.parametrize(
    "work",
    [
        for_loop_with_break,
        epochs_over_an_iterator,
        loop_that_writes_a_variable,
        map_with_state_before_a_shuffle,
    ],
)
def test_python_loops_become_plain_loops(work):
    plain, expected = Summed(work, NUMBERS, xla=False), eagerly(work)
    for summed, uses_xla in ((plain, False), (plain.on_new_engine(), True)):
        assert summed(CLIENTS) == expected
        assert summed.ran_on_xla_alone() == uses_xla, summed.kernel.xla_blocker
        assert summed.tf_data_operations() == set()


@pytest.mark.parametrize(
    ("pipeline", "blocker"),
    [
        (lambda d: d.map(lambda x: x + 1).shard(2, 1).batch(2), "ShardDataset"),
        (lambda d: d.window(3).flat_map(lambda w: w.batch(3)), "WindowDataset"),
        (lambda d: d.shuffle(4, seed=1).cache().repeat(2), "CacheDatasetV2"),
    ],
)
def test_what_cannot_be_lowered_runs_on_tf_data_and_is_named(pipeline, blocker):
    summed = Summed(digest_of(pipeline), NUMBERS)
    assert summed(CLIENTS) == eagerly(digest_of(pipeline))
    path = summed.kernel.fast_path()
    assert not path.xla
    assert path.blockers[0] == blocker


def test_an_op_that_needs_a_real_variable_gets_a_fresh_one_for_each_client():
    def count(dataset):
        counts = tf.Variable(np.zeros(3, np.int64))

        @tf.function
        def run():
            for number in dataset:
                counts.scatter_nd_add([[number % 3]], [1])
            return tf.reduce_sum(counts * [1, 100, 10_000])

        return run()

    summed = Summed(count, NUMBERS)
    assert summed(CLIENTS) == eagerly(count)
    assert summed.tf_data_operations() == set()


def test_a_single_element_is_checked():
    summed = Summed(lambda d: tf.reduce_sum(d.batch(5).get_single_element()), NUMBERS)
    assert summed([[1, 2], [3]]) == 6
    with pytest.raises(RuntimeError, match=r"client '1'.*one element"):
        summed([[1], []])


BATCHES = tff.SequenceType({"b": (np.int64, [None]), "a": (np.int64, [None, 2])})
UNBATCHED = {
    "rebatch": lambda d: d.unbatch().batch(4),
    "reshuffle": lambda d: d.unbatch().shuffle(50, seed=1).repeat(2).batch(7),
    "some_batches": lambda d: d.take(2).unbatch(),
}


def batches_of(*sizes):
    rng = np.random.default_rng(sum(sizes))
    return [{"b": rng.integers(99, size=n), "a": rng.integers(99, size=[n, 2])} for n in sizes]


def as_dataset(batches):
    spec = {"b": tf.TensorSpec([None], tf.int64), "a": tf.TensorSpec([None, 2], tf.int64)}
    return Dataset.from_generator(lambda: batches, output_signature=spec)


@pytest.mark.parametrize("name", UNBATCHED)
def test_a_clients_batches_come_apart(name):
    work = digest_of(UNBATCHED[name])
    plain = Summed(work, BATCHES, xla=False)
    with_xla = plain.on_new_engine(xla=True)
    small = [batches_of(3, 0, 5), [], batches_of(1), batches_of(5, 5, 2, 4)]
    for clients in (small, [batches_of(*[5] * 60), batches_of(*[5] * 61)]):
        expected = sum(int(work(as_dataset(client))) for client in clients)
        assert (plain(clients), with_xla(clients)) == (expected, expected)
    assert (plain.ran_on_xla_alone(), with_xla.ran_on_xla_alone()) == (False, True)


def test_a_batch_whose_fields_differ_in_length_cannot_come_apart():
    long, short = batches_of(3, 2)
    crossed = [{"b": long["b"], "a": short["a"]}, {"b": short["b"], "a": long["a"]}]
    with pytest.raises(errors.ClientError, match="differ in length"):
        Summed(lambda d: digest(d.unbatch()), BATCHES)([crossed])


@pytest.mark.parametrize("stop_at", [None, 9])
def test_a_for_loop_may_fill_a_tensor_array(stop_at):
    @tf.function
    def running_totals(numbers):
        totals, total = tf.TensorArray(tf.int64, 0, True, element_shape=[]), np.int64(0)
        for number in numbers:
            total += number
            totals = totals.write(totals.size(), total)
        return tf.reduce_sum(totals.stack() ** 2)

    @tf.function
    def until_the_stop(numbers):
        kept = tf.TensorArray(tf.int64, 0, True, element_shape=[])
        for number in numbers:
            if number == stop_at:
                break
            kept = kept.write(kept.size(), number)
        return tf.reduce_sum(tf.cumsum(kept.stack()) ** 2)

    summed = Summed(running_totals if stop_at is None else until_the_stop, NUMBERS)
    heads = (client[: client.index(stop_at)] if stop_at in client else client for client in CLIENTS)
    assert summed(CLIENTS) == sum((np.cumsum(head) ** 2).sum() for head in heads)
    assert not summed.tf_data_operations()


def test_a_scan_may_still_give_datasets():
    def work(numbers):
        ranges = numbers.scan(np.int64(0), lambda count, x: (count + 1, Dataset.range(count, x)))
        return digest(ranges.flat_map(lambda inner: inner.take(2))) + ranges.batch(2).cardinality()

    assert Summed(work, NUMBERS)(CLIENTS) == eagerly(work)


def test_long_streams_keep_their_order_when_they_are_gathered_in_blocks():
    def pipeline(data):
        kept = data.filter(lambda n: n % 3 > 0).concatenate(data.take(2))
        return kept.flat_map(lambda n: tf.data.Dataset.range(n, n + 2)).batch(3)

    client_type = tff.SequenceType(np.int64)
    local = tff.tensorflow.computation(pipeline, client_type)
    program = tff.federated_computation(
        lambda data: tff.federated_map(local, data), tff.FederatedType(client_type, tff.CLIENTS)
    )
    clients = [np.arange(size) for size in (700, 0, 93, 5, 189)]
    for client, batches in zip(clients, program(clients), strict=True):
        expected = pipeline(tf.data.Dataset.from_tensor_slices(client)).as_numpy_iterator()
        assert [batch.tolist() for batch in batches] == [batch.tolist() for batch in expected]
