import collections

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime import programs
from tests.runtime.programs import add, installed
from tfbackend.language.intrinsics import at_clients, at_server

fw, native = tff.framework, tff.backends.native
draw = tff.tensorflow.computation(lambda: tf.random.uniform([], 0, 2**20, tf.int32))


class Counting(fw.AsyncContext):
    """Runs on the reference executor, and notes how many clients each call had."""

    def __init__(self):
        self.inner = tff.backends.test.create_reference_execution_context(default_num_clients=4)
        self.sizes = []

    async def invoke(self, comp, arg):
        self.sizes += [len(arg)] if isinstance(arg, list) else []
        return self.inner.invoke(comp, arg)


def in_subrounds(count, context=None):
    return installed(native.create_mergeable_comp_execution_context([context or Counting()], count))


@tff.federated_computation(
    np.int32, at_server(np.int32), at_clients(np.int32, True), at_clients(np.int32)
)
def everything(plain, state, same, each):
    shifted = tff.federated_map(add, (each, same))
    total = tff.federated_map(add, (state, tff.federated_sum(shifted)))
    sent = tff.federated_broadcast(total)
    return collections.OrderedDict(
        each=tff.federated_map(add, (shifted, sent)),
        plain=add(plain, plain),
        nested=[sent, (total, tff.federated_secure_sum(each, plain))],
        given=each,
    )


@pytest.mark.parametrize("subrounds", [1, 2, 9])
def test_results_are_those_of_one_round_with_clients_in_order(subrounds):
    with in_subrounds(subrounds):
        assert everything(9, 100, 10, [5, 4, 3, 2, 1]) == {
            "each": [180, 179, 178, 177, 176],
            "plain": 18,
            "nested": [165, (165, 15)],
            "given": [5, 4, 3, 2, 1],
        }


def test_sequences_and_means_are_split_over_the_native_contexts():
    workers = [native.create_async_local_cpp_execution_context() for _ in range(2)]
    with installed(native.create_mergeable_comp_execution_context(workers)):
        programs.check_takings()


def test_subrounds_are_even_and_never_empty():
    context = Counting()
    with in_subrounds(3, context):
        assert [programs.total(list(range(n))) for n in (7, 2, 0)] == [21, 1, 0]
    assert context.sizes == [2, 2, 3, 1, 1, 0]


def test_without_client_arguments_each_subround_has_the_default_clients():
    count = tff.federated_computation(
        lambda: tff.federated_sum(tff.federated_value(1, tff.CLIENTS))
    )
    with in_subrounds(3):
        assert (count(), add(1, 2)) == (12, 3)


def test_clients_may_draw_and_the_server_may_add_noise():
    @tff.federated_computation(at_clients(np.int32))
    def run(_):
        noise = tff.federated_eval(draw, tff.SERVER)
        total = tff.federated_sum(tff.federated_eval(draw, tff.CLIENTS))
        return noise, total, tff.federated_map(add, (noise, total))

    with in_subrounds(2):
        noise, total, noised = run([0, 0])
    assert noised == noise + total


def sends_a_draw(_):
    return tff.federated_sum(tff.federated_broadcast(tff.federated_eval(draw, tff.SERVER)))


def sums_and_returns_a_draw(_):
    drawn = tff.federated_eval(draw, tff.CLIENTS)
    return drawn, tff.federated_sum(drawn)


def aggregates_twice(x):
    return tff.federated_sum(tff.federated_broadcast(tff.federated_sum(x)))


@pytest.mark.parametrize("body", [sends_a_draw, sums_and_returns_a_draw, aggregates_twice])
def test_what_subrounds_would_change_is_refused_with_its_line(body):
    with pytest.raises(ValueError, match=r"test_mergeable_context\.py:\d+"):
        native.compile_to_mergeable_comp_form(tff.federated_computation(body, at_clients(np.int32)))


def contexts_with(*clients):
    native = tff.backends.native
    parts = [
        native.create_async_local_cpp_execution_context(default_num_clients=n) for n in clients
    ]
    return native.create_mergeable_comp_execution_context(parts)


def test_with_no_clients_in_the_argument_each_context_runs_its_own():
    count = tff.federated_computation(
        lambda: tff.federated_sum(tff.federated_value(1, tff.CLIENTS))
    )
    total = tff.federated_computation(
        lambda n: tff.federated_sum(tff.federated_broadcast(n)),
        tff.FederatedType(np.int32, tff.SERVER),
    )
    context = contexts_with(1, 2, 4)
    assert (context.invoke(count), context.invoke(total, 10)) == (7, 70)


def test_an_accumulator_may_be_a_dataset():
    rows = tff.SequenceType(np.int64)
    nothing = tff.tensorflow.computation(lambda: tf.data.Dataset.range(0))
    join = tff.tensorflow.computation(lambda a, b: a.concatenate(b), rows, rows)
    same = tff.tensorflow.computation(lambda pooled: pooled, rows)
    pool = tff.federated_computation(
        lambda data: tff.federated_aggregate(data, nothing(), join, join, same),
        tff.FederatedType(rows, tff.CLIENTS),
    )
    assert list(contexts_with(0, 0).invoke(pool, [[1, 2], [3], [4]])) == [1, 2, 3, 4]
