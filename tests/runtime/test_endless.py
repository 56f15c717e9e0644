"""An argument that never ends is refused, unless the program takes only a part of it."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime.engines import engine, on_both_engines  # noqa: F401
from tfbackend import errors
from tfbackend.beam_pipelines import partition
from tfbackend.runtime import endings, endless
from tfbackend.runtime.arguments import draining
from tfbackend.runtime.endings import Ending

Dataset = tf.data.Dataset
NUMBERS = tff.SequenceType(np.int64)
total = tff.tensorflow.computation(
    lambda d: d.batch(2).unbatch().reduce(np.int64(0), tf.add), NUMBERS
)


def odd(dataset):
    return dataset.filter(lambda x: x % 2 == 1)


def generated(numbers):
    return Dataset.from_generator(numbers, output_signature=tf.TensorSpec([], tf.int64))


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(endings, "MAX_ELEMENTS", 50)
    monkeypatch.setattr(endless, "MAX_TAKEN", 50)
    draining._reader.cache_clear()
    yield
    draining._reader.cache_clear()


def test_the_ops_of_a_dataset_show_whether_it_ends():
    few, cycle = Dataset.range(3), Dataset.range(3).repeat()
    expected = {
        Ending.SURE: [
            odd(few).repeat(2),
            odd(cycle).take(4),
            Dataset.zip(odd(cycle), odd(few)),
            few.flat_map(lambda x: Dataset.range(x).repeat(2)),
            Dataset.sample_from_datasets([few, few]),
            Dataset.from_tensor_slices([[1], [2]]).unbatch(),
        ],
        Ending.UNKNOWN: [
            generated(itertools.count),
            cycle.take_while(lambda x: x < 2),
            few.flat_map(lambda x: Dataset.from_tensors(x).repeat()),
            few.flat_map(lambda _: Dataset.counter()),
            few.interleave(lambda _: cycle),
            Dataset.sample_from_datasets([few, odd(cycle)]),
        ],
        Ending.NEVER: [
            odd(cycle),
            odd(tf.compat.v1.data.Dataset.range(3).repeat()),
            odd(Dataset.counter()),
            odd(Dataset.random()),
            few.concatenate(cycle.flat_map(Dataset.range)).batch(2).unbatch(),
        ],
    }
    for ending, datasets in expected.items():
        assert list(map(endings.of, datasets)) == [ending] * len(datasets)


@on_both_engines
def test_a_program_that_reads_an_endless_dataset_whole_is_refused_at_once():
    @tf.function
    def looped(dataset):
        result = tf.zeros([], tf.int64)
        for number in iter(dataset):
            result += number
        return result

    for program in (total, tff.tensorflow.computation(looped, NUMBERS)):
        with pytest.raises(errors.InputError, match="cannot be read whole"):
            program(odd(Dataset.range(3).repeat()))


@on_both_engines
@pytest.mark.usefixtures("low_limits")
def test_a_program_may_take_a_part_up_to_a_limit():
    below = tff.tensorflow.computation(
        lambda d, n: d.take_while(lambda x: x < n).reduce(np.int64(0), tf.add), NUMBERS, np.int64
    )
    assert below(odd(Dataset.counter()), 6) == 9
    with pytest.raises(errors.InputError, match="has read over"):
        below(odd(Dataset.counter()), 1000)


@on_both_engines
@pytest.mark.usefixtures("low_limits")
def test_a_generator_is_read_up_to_a_limit_that_take_lifts():
    assert total(generated(lambda: range(50))) == sum(range(50))
    assert total(generated(itertools.count).take(60)) == sum(range(60))
    for argument in (generated(itertools.count), itertools.count()):
        with pytest.raises(errors.InputError, match="may never end"):
            total(argument)


@pytest.mark.usefixtures("low_limits")
def test_partitioning_refuses_what_does_not_end(tmp_path):
    for data in (odd(Dataset.range(3).repeat()), generated(itertools.count), itertools.count()):
        with pytest.raises(errors.InputError, match=r"client 'a'.*(for ever|may never end)"):
            partition.prepare_store({"a": data}, tmp_path / "store", NUMBERS)
