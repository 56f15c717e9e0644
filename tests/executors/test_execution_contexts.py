import asyncio
import concurrent.futures
import gc
import threading
import weakref

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import any_pb2

import tfbackend as tff
from tests.runtime import programs
from tests.runtime.programs import add, installed, total
from tfbackend.executors import execution_contexts, executors
from tfbackend.language.intrinsics import at_clients, at_server

fw, native = tff.framework, tff.backends.native


def through_an_executor(**options):
    """A factory whose calls take the general path, as those of a user's own factory do."""
    inner = fw.local_cpp_executor_factory(**options)
    return fw.ResourceManagingExecutorFactory(inner.create_executor)


CONTEXTS = {
    "default": lambda: fw.get_context_stack().current,
    "reference": tff.backends.test.create_reference_execution_context,
    "executor": lambda: fw.SyncExecutionContext(through_an_executor()),
}
each_context = pytest.mark.parametrize("make_context", CONTEXTS.values(), ids=CONTEXTS)


@each_context
def test_every_kind_of_value_goes_in_and_comes_out(make_context):
    with installed(make_context()):
        programs.check_takings()


@each_context
def test_a_call_works_in_a_running_coroutine_and_leaves_the_loop_alone(make_context):
    async def main():
        loop = asyncio.get_running_loop()
        with installed(make_context()):
            return total([1, 2]), asyncio.get_running_loop() is loop, len(asyncio.all_tasks())

    assert asyncio.run(main()) == (3, True, 1)


@each_context
def test_a_call_leaves_the_threads_event_loop_set(make_context):
    def work():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        make_context().invoke(total, [1])
        kept = asyncio.get_event_loop() is loop
        loop.close()
        return kept

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result()


@each_context
def test_four_threads_share_no_variables(make_context):
    @tff.tensorflow.computation(np.int32)
    def triple(n):
        running = tf.Variable(0)
        for _ in range(3):
            running.assign_add(n)
        return running

    run = tff.federated_computation(
        lambda x: tff.federated_sum(tff.federated_map(triple, x)), at_clients(np.int32)
    )
    context = make_context()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: context.invoke(run, [n, 1]), range(40))
    assert list(results) == [3 * n + 3 for n in range(40)]


def test_the_default_context_does_not_keep_a_dropped_computation():
    comp = tff.federated_computation(lambda x: (x, 0), np.int32)
    assert comp(1) == (1, 0)
    block = weakref.ref(comp.to_building_block())
    del comp
    gc.collect()
    assert block() is None


def test_a_seed_repeats_the_clients_draws_in_a_new_context():
    draw = tff.tensorflow.computation(lambda: tf.random.uniform([]))
    run = tff.federated_computation(lambda: tff.federated_eval(draw, tff.CLIENTS))

    def draws(seed):
        return native.create_sync_local_cpp_execution_context(3, seed=seed).invoke(run, None)

    assert draws(1) == draws(1) != draws(2)
    assert len(set(draws(1))) == 3


def test_a_context_takes_a_grappler_config(unfenced):
    cancel = tff.tensorflow.computation(lambda x: (x + 1e8) - 1e8, np.float32)
    bypass = tf.compat.v1.ConfigProto()
    bypass.graph_options.rewrite_options.disable_meta_optimizer = True
    for config, expected in [(bypass, 0.0), (tf.compat.v1.ConfigProto(), 1.0)]:
        context = native.create_sync_local_cpp_execution_context(grappler_config=config)
        assert context.invoke(cancel, 1.0) == expected
    with pytest.raises(TypeError, match="ConfigProto"):
        native.create_sync_local_cpp_execution_context(grappler_config="off")


def test_an_async_context_awaits_arguments_inside_structs():
    async def main():
        with installed(native.create_async_local_cpp_execution_context()):
            return await add(total([1, 2]), b=total([4]))

    assert asyncio.run(main()) == 7


class Flaky(fw.ExecutorFactory):
    def __init__(self):
        self.attempts = self.clean_ups = 0

    def create_executor(self, cardinalities):
        self.attempts += 1
        raise fw.RetryableError("busy")

    def clean_up_executor(self, cardinalities):
        self.clean_ups += 1


def test_retries_are_bounded_and_each_starts_on_a_new_executor(monkeypatch):
    monkeypatch.setattr(execution_contexts, "RETRY_DELAYS", (0, 0, 0))
    factory = Flaky()
    with pytest.raises(fw.RetryableError, match="busy"):
        fw.SyncExecutionContext(factory).invoke(total, [1])
    assert (factory.attempts, factory.clean_ups) == (4, 4)


def test_concurrent_calls_are_limited():
    lock, running, most = threading.Lock(), [], []

    def work():
        with lock:
            running.append(1)
            most.append(len(running))
        threading.Event().wait(0.02)
        running.pop()
        return np.int32(1)

    comp = tff.tensorflow.computation(lambda: tf.numpy_function(work, [], tf.int32))
    context = native.create_sync_local_cpp_execution_context(max_concurrent_computation_calls=1)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: context.invoke(comp, None), range(4))) == 4
    assert max(most) == 1


# Data


def test_a_data_backend_loads_each_clients_uri_and_may_ask_for_a_retry():
    asked = []

    def load(uri, value_type):
        asked.append((uri, str(value_type)))
        if len(asked) == 1:
            raise fw.RetryableError("not yet")
        return tf.data.Dataset.from_tensor_slices([len(uri), 10])

    ints = tff.SequenceType(np.int32)

    @tff.federated_computation(at_server(np.int32), at_clients(ints))
    def run(start, data):
        return tff.federated_map(add, (tff.federated_broadcast(start), tff.sequence_sum(data)))

    with installed(native.create_sync_local_cpp_execution_context(data_backend=load)):
        assert run(100, fw.CreateDataDescriptor(["a", "bcd"], ints)) == [111, 113]
    assert asked == [("a", "int32*"), ("a", "int32*"), ("bcd", "int32*")]


def test_a_data_block_is_given_to_the_backend_by_its_content():
    data = fw.Data(any_pb2.Any(type_url="example.org/n", value=b"\x07"), np.int32)
    comp = fw.ConcreteComputation.from_building_block(fw.Lambda(None, None, data))
    context = native.create_sync_local_cpp_execution_context(data_backend=lambda c, _: c.value[0])
    assert context.invoke(comp, None) == 7
    with pytest.raises(ValueError, match="data_backend"):
        comp()


def test_a_descriptor_must_agree_with_the_other_arguments():
    run = tff.federated_computation(
        lambda a, b: tff.federated_map(add, (a, b)), at_clients(np.int32), at_clients(np.int32)
    )
    described = fw.DataDescriptor(None, [1, 2], at_clients(np.int32), 2)
    assert run(described, [10, 20]) == [11, 22]
    with pytest.raises(ValueError, match="2 members at CLIENTS and another has 3"):
        run(described, [10, 20, 30])
    with pytest.raises(TypeError, match="wrong type"):
        total(fw.DataDescriptor(None, [1.0], at_clients(np.float32), 1))


# Executors


def test_an_executor_spreads_an_all_equal_value_and_calls_a_function_it_returned():
    adder = tff.federated_computation(
        lambda n: tff.federated_computation(lambda m: add(n, m), np.int32), np.int32
    )

    async def main():
        executor = fw.local_cpp_executor_factory().create_executor({tff.CLIENTS: 3})
        five = await executor.create_value(5, at_clients(np.int32, all_equal=True))
        summed = await executor.create_call(await executor.create_value(total), five)
        two = await executor.create_value(2, np.int32)
        add_two = await executor.create_call(await executor.create_value(adder), two)
        both = await executor.create_struct(
            {"a": summed, "b": await executor.create_call(add_two, two)}
        )
        return await both.compute()

    assert asyncio.run(main()) == tff.structure.Struct([("a", 15), ("b", 4)])


def test_an_executor_refuses_what_does_not_fit():
    async def main():
        executor = fw.local_cpp_executor_factory().create_executor({tff.CLIENTS: 2})
        function, number = (
            await executor.create_value(total),
            await executor.create_value(1, np.int32),
        )
        for kind, attempt in [
            (TypeError, lambda: executor.create_value(1)),
            (TypeError, lambda: executor.create_value(1.5, np.int32)),
            (ValueError, lambda: executor.create_value([1, 2, 3], at_clients(np.int32))),
            (TypeError, lambda: executor.create_call(function, number)),
            (TypeError, lambda: executor.create_call(function)),
            (TypeError, lambda: executor.create_call(function, [1, 2])),
            (TypeError, lambda: executor.create_selection(number, 0)),
        ]:
            with pytest.raises(kind):
                await attempt()

    asyncio.run(main())


def test_the_managing_factory_keeps_only_recent_executors():
    factory = through_an_executor()
    first = factory.create_executor({tff.CLIENTS: 0})
    for count in range(executors._MAX_CACHED_EXECUTORS):
        latest = factory.create_executor({tff.CLIENTS: count + 1})
    assert factory.create_executor({tff.CLIENTS: count + 1}) is latest
    assert factory.create_executor({tff.CLIENTS: 0}) is not first
