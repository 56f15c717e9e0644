"""The kernel computes an element when tf.data would, and never one that tf.data would not."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.graphs.test_dataset_lowering import CLIENTS, NUMBERS, digest, eagerly, is_odd, mix
from tests.kernels import Summed
from tests.pipelines import in_one_thread
from tests.runtime.engines import engine, on_both_engines  # noqa: F401
from tfbackend import errors

Dataset = tf.data.Dataset
slow = pytest.mark.slow


def records(dataset):
    best = tf.Variable(np.int64(0))
    higher = in_one_thread(dataset.filter(lambda x: x > best).batch(1))
    return higher.reduce(np.int64(0), lambda count, batch: mix(count, best.assign(batch[0])))


def cached_lookups(dataset):
    table = tf.Variable(np.arange(3))
    frozen = dataset.map(lambda x: tf.nn.embedding_lookup(table, x % 3)).cache()
    first = digest(frozen)
    table.assign_add(np.ones(3, np.int64))
    return first + 7 * digest(frozen)


def counting(pipeline):
    """Also gives how many elements the pipeline computed."""

    def work(dataset):
        calls = tf.Variable(np.int64(0))
        result = digest(in_one_thread(pipeline(dataset.map(lambda x: x + calls.assign_add(1)))))
        return result + 1000 * calls

    return work


def below_twenty(x):
    with tf.control_dependencies([tf.Assert(x < 20, ["Too large."])]):
        return tf.identity(x)


def fails_late(dataset):
    return (
        dataset.take(3).map(lambda x: x % 20).concatenate(Dataset.range(18, 30)).map(below_twenty)
    )


def zip_that_stops_first(dataset):
    return digest(Dataset.zip(dataset.take(1), fails_late(dataset).filter(lambda x: x >= 0)))


def iterator_that_stops_first(dataset):
    return mix(np.int64(0), next(iter(fails_late(dataset).batch(2))))


@tf.function
def epochs_through_an_iterator(dataset):
    state = tf.constant(1, tf.int64)
    for batch in iter(dataset.shuffle(9, seed=2).repeat(3).batch(4).map(tf.abs)):
        state = mix(state, batch)
    return state


def five_batches_of_many_epochs(dataset):
    """Gathering every epoch first would take gigabytes."""
    epochs = dataset.concatenate(Dataset.range(1)).repeat(10**9)
    noisy = epochs.map(lambda x: x + tf.random.uniform([], 0, 9, tf.int64, seed=1))
    return digest(noisy.batch(8).take(5))


@pytest.mark.parametrize(
    "work",
    [
        records,
        pytest.param(five_batches_of_many_epochs, marks=slow),
        pytest.param(zip_that_stops_first, marks=slow),
        pytest.param(iterator_that_stops_first, marks=slow),
        pytest.param(epochs_through_an_iterator, marks=slow),
        pytest.param(counting(lambda d: d.shuffle(3, seed=1).take(2)), marks=slow),
        pytest.param(counting(lambda d: Dataset.zip(d.filter(is_odd), d).take(3)), marks=slow),
    ],
)
def test_a_lazy_pipeline_stays_on_xla(work):
    summed = Summed(work, NUMBERS)
    assert summed(CLIENTS) == eagerly(work)
    assert summed.ran_on_xla_alone(), summed.kernel.xla_blocker


def test_a_cache_keeps_what_a_variable_held():
    assert Summed(cached_lookups, NUMBERS)(CLIENTS) == eagerly(cached_lookups)


def test_an_element_that_is_dropped_is_still_checked():
    summed = Summed(
        lambda d: digest(d.map(below_twenty).batch(2, drop_remainder=True)), NUMBERS, xla=False
    )
    with pytest.raises(errors.ClientError, match="Too large"):
        summed([[1, 2, 30]])


@slow
def test_a_shuffle_that_tf_data_reads_too_has_one_series_of_orders():
    def work(dataset):
        shuffled = dataset.shuffle(9, seed=1)
        first, second = digest(shuffled), digest(shuffled.shard(1, 0))
        return 7 * second + first

    assert Summed(work, NUMBERS)(CLIENTS) == eagerly(work)


@on_both_engines
def test_a_seeded_helper_gives_each_of_its_callers_the_same_numbers():
    draw = tf.function(lambda: tf.random.uniform([], 0, 1000, tf.int64, seed=7))

    def work(dataset):
        return digest(dataset.map(lambda _: (draw(), draw())).repeat(2))

    assert tff.tensorflow.computation(work, NUMBERS)([1, 2, 3]) == work(Dataset.range(3))
