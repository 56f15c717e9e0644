"""In process, a user's own aggregate gives what one fold in client order gives, on any cores."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tfbackend.runtime import compiled, cores

NUMBERS = tff.SequenceType(np.int64)
CLIENTS = [list(range(i, 2 * i)) for i in range(9)]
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

    return computation.to_building_block()


@pytest.mark.parametrize("name", [*SHARED_OUT, *IN_ORDER])
def test_the_result_is_that_of_one_fold(name, monkeypatch):
    monkeypatch.setattr(cores, "core_count", lambda: 3)
    accumulate = {**SHARED_OUT, **IN_ORDER}[name]
    engine, block = compiled.CompiledEngine(xla=False), aggregated(accumulate)
    expected = functools.reduce(accumulate, map(sum, CLIENTS), ZERO)
    assert tuple(engine.run(block, CLIENTS, len(CLIENTS))) == expected
    assert engine.runner(block).stages[0].is_ordered == (name in IN_ORDER)


def test_a_check_on_the_running_total_keeps_the_order():
    def capped(a, x):
        tf.debugging.assert_less(a[0], np.int64(250), "Too much.")
        return a[0] + x, a[1]

    assert compiled.CompiledEngine().runner(aggregated(capped)).stages[0].is_ordered
