import asyncio
import collections
import dataclasses
import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.program.running import Late, run

program = tff.program
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Box:
    content: object


@tff.tensorflow.computation(np.int32)
def halve(n):
    with tf.control_dependencies([tf.debugging.assert_positive(n, "not positive")]):
        return Point(n // 2, tf.fill([3], n))


def test_references_are_replaced_at_any_depth_and_other_objects_stay():
    untouched, inner = object(), Point(1, 2)
    value = {1: [Late(2, turns=3), Box(Point(Late(3), None))], "same": [inner, untouched]}
    got = asyncio.run(program.materialize_value(value))
    assert got == {1: [2, Box(Point(3, None))], "same": [inner, untouched]}
    assert got["same"] is not value["same"] and got["same"][0] is inner


def test_an_error_reaches_the_calls_that_depend_on_it_and_no_others():
    async def main():
        two = halve(4).x
        failed = halve(halve(halve(halve(two).x).x).x)
        with pytest.raises(Exception, match="not positive"):
            await program.materialize_value(failed)
        return await two.get_value()

    assert run(main()) == 2


def test_a_cancelled_reader_leaves_the_call_running_and_a_leaf_holds_no_other():
    async def main():
        small, large = halve(6)
        reader = asyncio.create_task(small.get_value())
        await asyncio.sleep(0)
        reader.cancel()
        return small, weakref.ref(await large.get_value())

    small, large = run(main())
    gc.collect()
    assert large() is None
    assert asyncio.run(small.get_value()) == 3


def test_sparse_tensors_and_sequences_are_one_reference_each():
    make = tff.tensorflow.computation(
        lambda: (tf.SparseTensor([[1]], [5], [3]), tf.data.Dataset.range(3))
    )

    async def main():
        return await program.materialize_value(make())

    sparse, sequence = run(main())
    assert (tf.sparse.to_dense(sparse).numpy().tolist(), list(sequence)) == ([0, 5, 0], [0, 1, 2])


def test_a_reference_to_a_task_and_misuse():
    async def main():
        task, int32 = asyncio.create_task(Late(1).get_value()), tff.TensorType(np.int32)
        one, other = (program.NativeValueReference(task, int32) for _ in range(2))
        assert one == other != halve(one).x
        return await program.materialize_value(halve(one).y)

    assert run(main()).tolist() == [1, 1, 1]
    native = tff.backends.native
    with pytest.raises(TypeError, match="create_async_local"):
        program.NativeFederatedContext(native.create_sync_local_cpp_execution_context())
    context = program.NativeFederatedContext(native.create_async_local_cpp_execution_context())
    with pytest.raises(RuntimeError, match=r"asyncio\.run"):
        context.invoke(halve, 1)


def test_managers_take_references_in_the_order_of_their_calls(tmp_path):
    table = program.CSVFileReleaseManager(tmp_path / "table.csv")
    states, memory = program.FileProgramStateManager(tmp_path), program.MemoryReleaseManager()
    iterator = program.ClientIdDataSource(list("abcdefgh"), seed=0).iterator()

    async def main():
        saving = asyncio.create_task(states.save([Late([1, 2], turns=5), iterator], 1))
        await asyncio.sleep(0)
        cohort = iterator.select(8)
        await asyncio.gather(
            table.release({"n": Late(10, turns=5)}, key=1),
            table.release({"n": Late(20)}, key=2),
            memory.release([Late(30)], key=3),
            saving,
        )
        numbers, restored = await states.load(1, [Late([0, 0]), iterator])
        assert (numbers, restored.select(8)) == ([1, 2], cohort)

    asyncio.run(main())
    assert (tmp_path / "table.csv").read_text().split() == ["key,n", "1,10", "2,20"]
    assert memory.values() == {3: [30]}
