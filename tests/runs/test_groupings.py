"""A round's result depends neither on where its clients fail nor on how many tasks it has."""

import functools

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import FederatedRound, run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tests.runs import stateful
from tfbackend import errors

on_each_runner = pytest.mark.parametrize("options", [INLINE, None], ids=["inline", "embedded"])
VALUES = tff.FederatedType(np.int32, tff.CLIENTS)


@functools.cache
def peeling():
    """Three stages. In the second the largest value fails if it is 100 or more, and so on."""

    @tff.tensorflow.computation(np.int64, np.int64)
    def checked(value, largest):
        tf.debugging.Assert((value < largest) | (value < 100), ["too large"])
        return largest - value

    add = tff.tensorflow.computation(lambda a, b, c: a + b + c, np.int64, np.int64, np.int64)

    def step(own, values):
        value = tff.federated_map(programs.checked_sum, values)
        gap = tff.federated_map(checked, (value, tff.federated_broadcast(tff.federated_max(value))))
        gaps = tff.federated_sum(gap)
        return tff.federated_map(add, (own, gap, tff.federated_broadcast(gaps))), gaps

    return stateful.process(lambda: tff.federated_value(np.int64(0), tff.CLIENTS), np.int64, step)


@on_each_runner
@pytest.mark.parametrize("late", [0, 1, 3])
def test_clients_that_fail_one_after_another_count_nowhere(tmp_path, options, late):
    clients = {"a": [1], "b": [-1], "c": [5]} | {f"b{n}": [100 + n] for n in range(late)}
    arguments = {"max_failed_fraction": 0.7, "shards": 2, "xla": False}
    run = run_rounds(package(peeling), clients, 2, tmp_path, pipeline_options=options, **arguments)
    assert run.client_state() == {"a": 2 * (4 + 4), "c": 2 * (0 + 4)}
    for record in run.records:
        assert (record["output"], record["clients"]) == (4, 3 + late)
        assert record["failed_clients"] == len(record["failures"]) == 1 + late


def aggregate(zero, merge=tf.add):
    add = tff.tensorflow.computation(lambda a, b: a + b, np.int32, np.int32)
    merged = tff.tensorflow.computation(lambda a, b: merge(a, b), np.int32, np.int32)
    same = tff.tensorflow.computation(lambda a: a, np.int32)
    return tff.federated_computation(
        lambda values: tff.federated_aggregate(values, zero, add, merged, same), VALUES
    )


@on_each_runner
def test_a_zero_that_adds_something_counts_once_as_in_a_call(tmp_path, options):
    clients = dict.fromkeys(map(str, range(40)), 1)
    run = run_rounds(aggregate(100), clients, 1, tmp_path, shards=4, pipeline_options=options)
    assert run.output() == aggregate(100)([1] * 40) == 140


def test_a_neutral_zero_still_gets_many_tasks(tmp_path):
    counting = aggregate(0, lambda a, b: a + b + 100 * tf.sign(a))
    clients = dict.fromkeys(map(str, range(40)), 1)
    run = run_rounds(counting, clients, 1, tmp_path, shards=4, pipeline_options=INLINE)
    assert run.output() == 40 + 3 * 100


def test_pairs_come_in_batches_so_such_a_zero_is_refused():
    program = package(functools.partial(aggregate, 100))
    with pytest.raises(errors.InputError, match="`zero` of a"), beam.Pipeline("FnApiRunner") as p:
        p | beam.Create([("a", 1)]) | FederatedRound(program)
