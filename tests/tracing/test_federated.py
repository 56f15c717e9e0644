import collections
import dataclasses
import functools
import traceback

import numpy as np
import pytest

import tfbackend as tff
from tests.source_lines import next_line
from tfbackend.language import blocks, walks
from tfbackend.language.intrinsics import at_clients, at_server

OD = collections.OrderedDict
INT = tff.TensorType(np.int32)
PAIR = OD(a=INT, b=INT)
SWAPPED = OD(b=INT, a=INT)

minus = tff.tf_computation(lambda a, b: a - b, INT, INT)


def state_of(dtype_of_layer_37):
    layers = [(np.float32, [100, 100])] * 50
    layers[37] = (dtype_of_layer_37, [100, 100])
    return OD(step=INT, layers=layers)


@pytest.mark.parametrize("how", ["called", "mapped"])
def test_one_wrong_leaf_of_fifty_gives_a_short_error(how):
    step = tff.federated_computation(lambda state: state.step, state_of(np.float32))
    apply = step if how == "called" else functools.partial(tff.federated_map, step)
    given = state_of(np.float64) if how == "called" else at_server(state_of(np.float64))
    with pytest.raises(TypeError) as caught:
        line = next_line()
        tff.federated_computation(lambda state: apply(state), given)
    message = str(caught.value)
    assert "at layers[37]: expected float32[100,100], found float64[100,100]" in message
    assert message.count(line) == 1 and len(message) < 600
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_a_wrong_leaf_in_a_call_names_its_path_and_line():
    step = tff.federated_computation(lambda state: state.step, state_of(np.float32))
    layers = [np.zeros([100, 100 - (index == 37)], np.float32) for index in range(50)]
    with pytest.raises(TypeError, match=r"layers\[37\].*float32\[100,100\].*\[100, 99\]") as caught:
        line = next_line()
        step(OD(step=0, layers=layers))
    assert line in str(caught.value)
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_our_frames_can_be_kept(monkeypatch):
    monkeypatch.setenv("TFBACKEND_TRACEBACK", "1")
    with pytest.raises(TypeError) as caught:
        tff.federated_computation(tff.federated_sum, INT)
    assert traceback.extract_tb(caught.tb)[-1].filename != __file__


def test_an_error_of_the_users_own_is_left_as_it_is():
    with pytest.raises(KeyError) as caught:
        tff.federated_computation(lambda: {}["mine"])
    assert caught.value.args == ("mine",)


def test_each_call_remembers_the_users_line():
    line = next_line()
    total = tff.federated_computation(lambda x: tff.federated_sum((x, x)), at_clients(INT))
    calls = [n for n in walks.nodes(total.to_building_block()) if isinstance(n, blocks.Call)]
    assert [call.source_line for call in calls] == [line, line]


def test_fields_in_another_order_match_by_name_while_tracing():
    at_each = tff.federated_computation(lambda x: tff.federated_map(minus, x), at_clients(PAIR))
    in_sequence = tff.federated_computation(
        lambda s: tff.sequence_map(minus, s), tff.SequenceType(PAIR)
    )

    @tff.federated_computation(SWAPPED, at_clients(SWAPPED), tff.SequenceType(SWAPPED))
    def run(local, placed, sequence):
        return [
            minus(local),
            minus({"b": local.b, "a": local.a}),
            tff.federated_map(minus, placed),
            at_each(placed),
            at_each({"b": placed.b, "a": placed.a}),
            in_sequence(sequence),
        ]

    pair = {"a": 5, "b": 2}
    assert run(pair, [pair], [pair]) == [3, 3, [3], [3], [3], [3]]


def test_an_aggregation_may_reorder_its_accumulator():
    step = tff.tf_computation(lambda t, x: OD(b=t["b"] + 1, a=t["a"] + x), PAIR, INT)
    merge = tff.tf_computation(lambda s, t: OD(b=s["b"] + t["b"], a=s["a"] + t["a"]), PAIR, SWAPPED)
    run = tff.federated_computation(
        lambda x: tff.federated_aggregate(x, {"b": 0, "a": 0}, step, merge, minus), at_clients(INT)
    )
    assert run([10, 20]) == 28


def test_a_missing_key_is_named_while_tracing():
    with pytest.raises(TypeError, match="missing 'b'"):
        tff.federated_computation(lambda x: minus({"a": x}), INT)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            lambda c, s: tff.federated_map(minus, OD(a=c, b=s)),
            "at b: int32@SERVER.*federated_broadcast",
        ),
        (lambda c, s: tff.federated_map(minus, (s, 1)), r"at \[1\]: int32.*federated_value"),
        (lambda c, s: tff.federated_broadcast(c), "Aggregate it first"),
        (lambda c, s: tff.federated_map(abs, c), "tff.tensorflow.computation"),
        (lambda c, s: tff.federated_mean(OD(n=c)), "floating-point.*n is int32"),
        (lambda c, s: tff.federated_secure_sum((c, c), (1, 2, 3)), "one for each tensor"),
        (lambda c, s: tff.federated_secure_sum(c, s), "unplaced integer"),
        (lambda c, s: tff.federated_select(c, s, s, minus), "vector of known length"),
        (lambda c, s: tff.federated_zip(c), "takes a container"),
        (lambda c, s: tff.federated_value(2**70, tff.SERVER), "is outside"),
        (lambda c, s: c * 2, "no contents yet"),
        (lambda c, s: np.ones(2) + c, "no contents yet"),
        (lambda c, s: minus(1, a=2), "'a' is given twice"),
        (lambda c, s: OD(fine=c, bad=None), "None at bad is no federated value"),
    ],
)
def test_a_mistake_is_explained(body, message):
    with pytest.raises(TypeError, match=message):
        tff.federated_computation(body, at_clients(INT), at_server(INT))


def test_operators_need_a_federated_computation():
    with pytest.raises(RuntimeError, match="only inside a function"):
        tff.federated_value(1, tff.SERVER)


def test_a_value_or_closure_that_outlives_its_trace_is_refused():
    leaked = []

    @tff.federated_computation(INT)
    def outer(x):
        leaked.extend([x, tff.federated_computation(lambda: x)])
        return x

    value, closure = leaked
    for body in (lambda x: value, lambda x: closure()):
        with pytest.raises(ValueError, match="used after that was traced"):
            tff.federated_computation(body, INT)


def test_nested_functions_do_not_hide_what_they_close_over():
    def level(x, outer_values, depth):
        values = [*outer_values, minus(x, 1)]
        if not depth:
            return values
        return tff.federated_computation(lambda y: level(y, values, depth - 1), INT)(values[-1])

    assert tff.federated_computation(lambda x: level(x, [], 3), INT)(10) == [9, 8, 7, 6]


def test_a_polymorphic_function_is_traced_once_for_each_type():
    traced = []
    first = tff.federated_computation(lambda a, b: traced.append(str(a.type_signature)) or a)
    assert [first(1, 2), first(b=3, a=4), first(0.5, 1)] == [1, 4, 0.5]
    assert traced == ["int32", "float32"]


def test_python_numbers_take_the_declared_dtype():
    add = tff.tf_computation(lambda a, b: a + b, np.int64, np.int64)
    run = tff.federated_computation(
        lambda s: tff.sequence_reduce(s, 0, add), tff.SequenceType(np.int64)
    )
    assert run([2**40, 1]) == 2**40 + 1
    assert str(tff.to_value([1, 2], (np.float32, [None])).type_signature) == "float32[2]"


def test_dataclasses_go_in_and_come_out():
    @dataclasses.dataclass
    class Span:
        low: object
        high: object

    @tff.federated_computation(at_clients(Span(INT, INT)))
    def widest(spans):
        return Span(tff.federated_min(spans.low), tff.federated_max(spans.high))

    assert widest([Span(1, 4), Span(3, 9)]) == Span(1, 9)


def test_other_containers_can_be_put_on_a_computation():
    Point = collections.namedtuple("Point", "a b")
    plain = tff.federated_computation(lambda: OD(a=1, b=2))
    boxed = tff.framework.ConcreteComputation.with_type(
        plain, tff.FunctionType(None, Point(INT, INT))
    )
    assert boxed().b == tff.federated_computation(lambda: boxed())().b == 2


@pytest.mark.parametrize("fn", [lambda *xs: xs, lambda x, y=1: x, lambda **named: named])
def test_defaults_and_variadic_parameters_are_refused(fn):
    with pytest.raises(TypeError, match="fixed number of parameters"):
        tff.federated_computation(fn, INT)


def test_partials_and_keyword_only_parameters_work():
    def difference(a, *, b, c):
        return minus(minus(a, b), c)

    run = tff.federated_computation(functools.partial(difference, c=1), SWAPPED)
    assert run(a=10, b=3) == 6
