"""The kernel's inputs and outputs, and what it does with clients that fail."""

import collections
import gc

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.kernels import Summed, assert_same, fold_shard
from tfbackend import errors
from tfbackend.compiler import staging
from tfbackend.graphs import columns
from tfbackend.runtime import compiled, staged_runner
from tfbackend.runtime.arguments import packing

OD = collections.OrderedDict


@pytest.mark.parametrize(
    ("leaf", "values"),
    [
        ((np.int32, [2]), [[1, 2], [3, 4], [5, 6]]),
        ((np.float32, [None, 1]), [[[1.5]], np.zeros([0, 1]), [[2], [3]]]),
        ((np.int64, [None, None]), [[[1, 2]], [[3], [4]], np.zeros([0, 5], int)]),
        (tff.TensorType(np.bool_, None), [True, [[False, True]], [True]]),
        ((np.str_, [None]), [[b"a\0", "é".encode()], [], [b""]]),
    ],
)
def test_every_layout_passes_through_the_kernel_whole(leaf, values):
    member = tff.to_type(OD(z=leaf, a=tff.SequenceType(OD(y=leaf, x=np.int32))))
    same = tff.tensorflow.computation(lambda v: OD(z=v["z"], a=v["a"].skip(0)), member)
    program = tff.federated_computation(
        lambda x: tff.federated_map(same, x), tff.FederatedType(member, tff.CLIENTS)
    )
    clients = [
        OD(z=value, a=[OD(y=other, x=i) for other in values[:i]]) for i, value in enumerate(values)
    ]
    for got, given in zip(program(clients), clients, strict=True):
        pairs = [(got["z"], given["z"])]
        for element, original in zip(got["a"], given["a"], strict=True):
            pairs += [(element["y"], original["y"]), (element["x"], original["x"])]
        for result, original in pairs:
            assert np.shape(result) == np.shape(original)
            assert np.asarray(result, object).tolist() == np.asarray(original, object).tolist()
    assert program([]) == []


def test_lists_arrays_and_datasets_mix_in_one_cohort():
    rows = np.arange(6, dtype=np.float32).reshape(3, 2)
    clients = [rows, tf.data.Dataset.from_tensor_slices(rows), rows.tolist(), [], iter(rows)]
    (packed,) = packing.pack_clients(clients, tff.SequenceType((np.float32, [2])))
    assert packed.offsets.tolist() == [0, 3, 6, 9, 9, 12]
    np.testing.assert_array_equal(packed.columns[0].values, np.tile(rows, [4, 1]))


def test_datasets_with_fields_in_other_orders_match_by_name():
    Pair = collections.namedtuple("Pair", "b a")
    elements = [OD(a=1, b=2), Pair(b=2, a=1), OD(b=2, a=1), Pair(b=2, a=1)]
    clients = [tf.data.Dataset.from_tensors(element) for element in elements]
    (packed,) = packing.pack_clients(clients, tff.SequenceType(OD(b=np.int32, a=np.int32)))
    assert [column.values.tolist() for column in packed.columns] == [[2] * 4, [1] * 4]


def test_an_endless_dataset_is_left_to_the_reference_executor():
    head = tff.tensorflow.computation(lambda d: d.take(3), tff.SequenceType(np.int64))
    assert head(tf.data.Dataset.range(2).repeat()) == [0, 1, 0]


@pytest.mark.parametrize("xla", [False, True])
def test_failing_clients_are_named_or_skipped(xla):
    share = tff.tensorflow.computation(lambda n: 60 // n, np.int32)
    program = tff.federated_computation(
        lambda x: tff.federated_sum(tff.federated_map(share, x)),
        tff.FederatedType(np.int32, tff.CLIENTS),
    )
    runner = staged_runner.StagedRunner(staging.compile_stages(program.to_building_block()), xla)
    shard = columns.Shard("abcdef", [columns.Column(np.array([1, 0, 2, 3, 0, 4], np.int32))])
    with pytest.raises(errors.ClientError, match=r"client 'b' failed: .*division by zero"):
        fold_shard(runner, shard)
    folded = fold_shard(runner, shard, skip_failures=True)
    assert [(failure.client_id, failure.position) for failure in folded.failures] == [
        ("b", 1),
        ("e", 4),
    ]
    assert runner.stages[0].report(folded.accumulator) == [125]


def test_a_table_is_filled_outside_the_loop_over_clients():
    def encode(words):
        pairs = tf.lookup.KeyValueTensorInitializer(["ash", "elm"], [1, 10])
        table = tf.lookup.StaticHashTable(pairs, 100)
        return words.map(table.lookup).reduce(0, tf.add)

    summed = Summed(encode, tff.SequenceType(np.str_))
    assert summed([["ash", "oak"], [], ["elm", "elm"]]) == 121
    graph_def = summed.kernel.plain_kernel.lowered.graph.graph_def
    in_loops = {node.op for function in graph_def.library.function for node in function.node_def}
    assert "LookupTableImportV2" not in in_loops


@pytest.mark.parametrize("misalignment", [0, 1])
def test_a_result_is_never_the_callers_own_array(misalignment):
    """TensorFlow borrows an array that starts at a multiple of 64 bytes, and copies any other."""
    same = tff.tensorflow.computation(lambda x: x, (np.float32, [2]))
    at_clients = tff.federated_computation(
        lambda x: tff.federated_map(same, x), tff.FederatedType((np.float32, [2]), tff.CLIENTS)
    )
    memory = np.ones(32, np.float32)
    given = memory[-memory.ctypes.data % 64 // 4 + misalignment :][:2]
    same(given)[0] = 5
    at_clients([given])[0][0] = 5
    assert_same(given, np.ones(2, np.float32))


def test_changing_a_result_changes_neither_another_nor_the_computation():
    twice = tff.tensorflow.computation(lambda: (tf.constant([1.0, 2.0]),) * 2)
    first, second = twice()
    first[0] = 5
    assert_same((second, twice()[0]), (np.float32([1, 2]),) * 2)


@pytest.mark.parametrize("width", [1, 700_000])  # The second leaves room for two clients at a time.
def test_results_stay_at_their_clients_under_xla(width):
    def work(divisors):
        total = divisors.reduce(0, lambda total, divisor: total + 60 // divisor)
        return total > 40, tf.fill([width], total)

    local = tff.tensorflow.computation(work, tff.SequenceType(np.int32))
    block = tff.federated_computation(
        lambda data: tff.federated_map(local, data),
        tff.FederatedType(tff.SequenceType(np.int32), tff.CLIENTS),
    ).to_building_block()
    engine = compiled.CompiledEngine(xla=True)
    clients = [list(range(1 + i % 3, i)) for i in range(11)]
    totals = [sum(60 // divisor for divisor in client) for client in clients]
    expected = [(total > 40, np.full(width, total)) for total in totals]
    assert_same([tuple(result) for result in engine.run(block, clients, 11)], expected)
    kernel = engine.runner(block).stages[0].kernel
    assert kernel.xla_blocker is None and "lowered" not in vars(kernel.plain_kernel)

    shard = columns.Shard(
        "abc", packing.pack_clients([[1], [0], [2]], local.type_signature.parameter)
    )
    _, carried, (failure,), _ = fold_shard(engine.runner(block), shard, skip_failures=True)
    assert failure.client_id == "b"
    assert {tuple(np.reshape(leaf.values, [2, -1])[:, 0]) for leaf in carried} == {(1, 0), (60, 30)}


def test_the_engine_forgets_a_computation_that_is_gone():
    engine = compiled.CompiledEngine()
    for build in (tff.tensorflow.computation, tff.federated_computation):
        block = build(lambda x: x, np.int32).to_building_block()
        assert engine.run(block, 3, 0) == 3
    del block
    gc.collect()
    assert not engine._runners


@pytest.mark.parametrize("container", [tuple, np.int32, tf.constant])
def test_the_clients_values_may_come_in_any_sequence(container):
    assert Summed(lambda x: x * x, np.int32)(container([1, 2, 3])) == 14


def test_empty_batches_keep_their_places():
    sizes = Summed(
        lambda d: d.reduce(0, lambda s, x: 10 * s + tf.reduce_sum(x) + 1),
        tff.SequenceType((np.int32, [None])),
    )
    none, two = np.zeros(0, np.int32), np.ones(2, np.int32)
    assert sizes([[none, two, none], [none], [], [two, none, none]]) == 131 + 1 + 311
