"""The reference executor against hand-computed values, and the default engine against the same."""

import collections
import math

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.runtime.engines import engine, on_both_engines  # noqa: F401
from tests.runtime.programs import add
from tfbackend.language.intrinsics import at_clients, at_server
from tfbackend.runtime import reference
from tfbackend.tracing import operators

fw = tff.framework
local, federated = tff.tensorflow.computation, tff.federated_computation
INTS = tff.SequenceType(np.int32)


def run_block(block, argument=None):
    return reference.ReferenceEngine().run(block, argument, 0)


def literal(n):
    return fw.Literal(n, tff.TensorType(np.int32))


# Where TFF is wrong


@on_both_engines
def test_mapped_and_reducing_functions_close_over_an_unplaced_value():
    @federated(np.int32, at_clients(np.int32), INTS)
    def run(offset, values, sequence):
        shift = federated(lambda x: add(x, offset), np.int32)
        step = federated(lambda total, x: add(total, shift(x)), np.int32, np.int32)
        return tff.federated_map(shift, values), tff.sequence_reduce(sequence, 0, step)

    assert run(100, [1, 2], [1, 2, 3]) == ([101, 102], 306)


@on_both_engines
def test_sequence_operators_placed_and_not():
    double = local(lambda n: 2 * n, np.int32)

    @federated(INTS, at_clients(INTS), at_server(INTS))
    def run(plain, each, one):
        return [
            tff.sequence_sum(plain),
            tff.sequence_map(double, plain),
            tff.sequence_sum(each),
            tff.sequence_map(double, each),
            tff.sequence_reduce(each, 1, add),
            tff.sequence_reduce(one, 1, add),
        ]

    assert run([1, 2], [[3, 4], []], [5]) == [3, [2, 4], [7, 0], [[6, 8], []], [8, 1], 6]


@on_both_engines
def test_a_broadcast_is_returned_when_there_are_no_clients():
    run = federated(
        lambda s, _: tff.federated_broadcast(s), at_server(np.int32), at_clients(np.int32)
    )
    assert run(7, []) == 7


@on_both_engines
def test_non_ascii_text_is_utf8():
    length = local(lambda text: (tf.strings.length(text, unit="UTF8_CHAR"), text), np.str_)
    assert length("naïve ✓") == (7, "naïve ✓".encode())


# Intrinsics


@on_both_engines
def test_aggregate_folds_from_one_zero_in_client_order():
    digits = local(lambda number, digit: 10 * number + digit, np.int32, np.int32)
    same = local(lambda n: n, np.int32)
    run = federated(
        lambda x: tff.federated_aggregate(x, 9, digits, add, same), at_clients(np.int32)
    )
    assert [run([1, 2, 3, 4, 5]), run([])] == [912345, 9]


@on_both_engines
def test_the_extremes_of_no_clients_are_identities():
    member = (np.int8, np.float32)
    run = federated(lambda x: (tff.federated_min(x), tff.federated_max(x)), at_clients(member))
    assert run([]) == ((127, math.inf), (-128, -math.inf))


@on_both_engines
def test_secure_sums_check_ranges_and_never_wrap():
    def summing(operator, bound, dtype=np.int32):
        return federated(lambda x: operator(x, dtype(bound)), at_clients(dtype))

    bounded = summing(tff.federated_secure_sum, 255)
    bits = summing(tff.federated_secure_sum_bitwidth, 8)
    modular = summing(operators.federated_secure_modular_sum, 7)
    assert [bounded([255] * 3), bits([255] * 3), bounded([])] == [765, 765, 0]
    assert [modular([5, 4]), modular([-1]), modular([2**31 - 1] * 2)] == [2, 6, 2]
    for run in (bounded, bits):
        for outside in (256, -1):
            with pytest.raises(Exception, match="0 to"):
                run([1, outside])
    for dtype in (np.int32, np.int64):
        largest = np.iinfo(dtype).max
        with pytest.raises(Exception, match="wider dtype"):
            summing(tff.federated_secure_sum, largest, dtype)([largest, 1])


# Arguments


@on_both_engines
def test_one_wrong_leaf_of_fifty_is_named_with_the_users_line():
    state_type = collections.OrderedDict((f"w{i}", (np.float32, [2])) for i in range(50))
    run = federated(lambda state: state, at_server(state_type))
    state = {name: np.zeros(2, np.float32) for name in state_type}
    with pytest.raises(TypeError) as caught:
        run({**state, "w37": np.zeros(3, np.float32)})
    message = str(caught.value)
    assert all(part in message for part in ("w37", "float32[2]", "[3]", "test_reference.py:"))
    assert len(message) < 300


@on_both_engines
def test_dicts_match_by_name_and_a_missing_key_is_named():
    record = collections.OrderedDict(z=np.int32, a=np.int32)
    difference = local(lambda r: r["z"] - r["a"], record)
    run = federated(lambda x: tff.federated_map(difference, x), at_clients(record))
    assert run([{"a": 1, "z": 10}, collections.OrderedDict(a=2, z=20)]) == [9, 18]
    with pytest.raises(TypeError, match="missing 'a'"):
        run([{"z": 1}])


@on_both_engines
def test_ragged_lists_are_sequences_and_misfits_are_refused():
    run = federated(lambda x: tff.sequence_sum(x), at_clients(tff.SequenceType(np.int8)))
    assert run([[1, 2, 3], [], [4]]) == [6, 0, 4]
    for misfit in (200, 1.5, "1"):
        with pytest.raises(TypeError, match="int8"):
            run([[1], [misfit]])


@on_both_engines
def test_elements_of_a_sequence_may_differ_in_shape():
    count = local(
        lambda d: d.reduce(0, lambda n, x: n + tf.size(x)),
        tff.SequenceType((np.str_, [None, None])),
    )
    assert count([[["a", "b"]], [["c"], ["d"], ["e"]]]) == 5


# The interpreter


def test_a_closure_keeps_the_value_that_its_name_had():
    x = fw.Reference("x", np.int32)
    thunk = fw.Lambda(None, None, x)
    later = fw.Call(fw.Reference("f", thunk.type_signature))
    body = fw.Block([("f", thunk), ("x", literal(2))], fw.Struct([later, x]))
    assert run_block(fw.Lambda("x", np.int32, body), 1) == (1, 2)


def test_functions_are_arguments_and_results():
    adder = federated(lambda n: federated(lambda m: add(n, m), np.int32), np.int32)
    twice = federated(lambda f, x: f(f(x)), tff.FunctionType(np.int32, np.int32), np.int32)
    assert twice(adder(10), 1) == 21
    assert twice(local(lambda n: 3 * n, np.int32), 1) == 9


def test_neither_length_nor_depth_exhausts_the_stack():
    same = fw.Lambda("v", np.int32, fw.Reference("v", np.int32))
    deep = literal(4)
    for _ in range(5000):
        deep = fw.Call(same, deep)
    steps = [(f"x{i + 1}", fw.Call(same, fw.Reference(f"x{i}", np.int32))) for i in range(5000)]
    long = fw.Block([("x0", deep), *steps], fw.Reference("x5000", np.int32))
    assert run_block(fw.Lambda(None, None, long)) == 4


@pytest.mark.parametrize("wrap", [lambda fn: fn, tf.function])
def test_graphs_are_not_optimised(wrap):
    # Grappler would cancel the two constants, and give 1.
    comp = local(wrap(lambda x: (x + 1e8) - 1e8), np.float32)
    assert run_block(comp.to_building_block(), 1.0) == 0.0


def test_reading_an_endless_sequence_is_an_error_and_not_a_hang():
    total = federated(lambda values: tff.sequence_sum(values), INTS)
    with pytest.raises(ValueError, match="never ends"):
        run_block(total.to_building_block(), tf.data.Dataset.from_tensors(1).repeat())
