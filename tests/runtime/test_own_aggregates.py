"""A user's own aggregate gives what one fold in client order gives, in a call and in a run."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import run_rounds
from tests.rounds.programs import INLINE
from tfbackend.language import walks
from tfbackend.language.blocks import RegroupableCall
from tfbackend.runtime import compiled, cores

NUMBERS = tff.SequenceType(np.int64)
CLIENTS = [list(range(i, 2 * i)) for i in range(9)]
BY_ID = {str(number): client for number, client in enumerate(CLIENTS)}
ZERO = (np.int64(100), np.int64(7))  # Careless: it is no identity.
SHARED_OUT = {
    "sum_and_count": lambda a, x: (a[0] + x * x, 1 + a[1]),
    "two_terms_and_none": lambda a, x: (a[0] + x + 3, a[1]),
}
IN_ORDER = {
    "digits": lambda a, x: (a[0] * 3 + x, a[1] + 1),
    "doubled": lambda a, x: (a[0] + a[0] + x, a[1] + 1),
    "swapped": lambda a, x: (a[1] + x, a[0] + 1),
    "one_feeds_the_other": lambda a, x: (a[0] + x, a[1] + a[0]),
    "one_result_twice": lambda a, x: (a[0] + x,) * 2,
    "forgetful": lambda a, x: (x, a[1] + 1),
}


def aggregated(accumulate):
    local = tff.tensorflow.computation
    total = local(lambda numbers: numbers.reduce(np.int64(0), tf.add), NUMBERS)
    careless_merge = local(lambda left, right: left)

    @tff.federated_computation(tff.FederatedType(NUMBERS, tff.CLIENTS))
    def computation(data):
        totals = tff.federated_map(total, data)
        pieces = (local(accumulate), careless_merge, local(lambda a: a))
        return tff.federated_aggregate(totals, local(lambda: ZERO)(), *pieces)

    return computation


def ordered_stages(computation):
    runner = compiled.CompiledEngine().runner(computation.to_building_block())
    return [stage.is_ordered for stage in runner.stages]


@pytest.mark.parametrize("name", [*SHARED_OUT, *IN_ORDER])
def test_the_result_is_that_of_one_fold(name, monkeypatch):
    monkeypatch.setattr(cores, "core_count", lambda: 3)
    accumulate = {**SHARED_OUT, **IN_ORDER}[name]
    engine, block = compiled.CompiledEngine(xla=False), aggregated(accumulate).to_building_block()
    expected = functools.reduce(accumulate, map(sum, CLIENTS), ZERO)
    assert tuple(engine.run(block, CLIENTS, len(CLIENTS))) == expected
    assert engine.runner(block).stages[0].is_ordered == (name in IN_ORDER)


def test_a_check_on_the_running_total_keeps_the_order():
    def capped(a, x):
        tf.debugging.assert_less(a[0], np.int64(250), "Too much.")
        return a[0] + x, a[1]

    assert ordered_stages(aggregated(capped)) == [True]


@pytest.mark.parametrize("name", [*SHARED_OUT, *IN_ORDER])
def test_a_run_of_one_task_gives_the_result_of_a_call(name, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "core_count", lambda: 3)
    accumulate = {**SHARED_OUT, **IN_ORDER}[name]
    run = run_rounds(aggregated(accumulate), BY_ID, 1, tmp_path, pipeline_options=INLINE, xla=False)
    assert tuple(run.output()) == functools.reduce(accumulate, map(sum, CLIENTS), ZERO)


def test_a_sum_of_work_with_no_loop_starts_from_its_zero():
    local = tff.tensorflow.computation
    add, same = local(lambda a, b: a + b), local(lambda a: a)
    total = tff.federated_computation(
        lambda values: tff.federated_aggregate(values, np.float32(1e8), add, add, same),
        tff.FederatedType(np.float32, tff.CLIENTS),
    )
    assert total([-1e8, 1.0, 1.0]) == 2  # In any other order, rounding loses the ones.


def test_the_order_is_kept_only_in_the_stage_that_needs_it():
    digits = aggregated(IN_ORDER["digits"])

    @tff.federated_computation(tff.FederatedType(NUMBERS, tff.CLIENTS))
    def two_stages(data):
        return tff.federated_sum(tff.federated_broadcast(digits(data)))

    assert ordered_stages(two_stages) == [True, False]
    once = functools.reduce(IN_ORDER["digits"], map(sum, CLIENTS), ZERO)
    assert tuple(two_stages(CLIENTS)) == tuple(len(CLIENTS) * total for total in once)


def test_the_threads_share_the_clients_of_a_sample():
    sample = tff.federated_computation(
        lambda values: tff.aggregators.federated_sample(values),
        tff.FederatedType(np.int32, tff.CLIENTS),
    )
    assert ordered_stages(sample) == [False]
    assert sorted(sample(list(range(40)))) == list(range(40))
    [marked] = [n for n in walks.nodes(sample.to_building_block()) if type(n) is RegroupableCall]
    assert marked == tff.framework.Call(marked.function, marked.argument)
