import collections

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language.intrinsics import at_clients, at_server
from tfbackend.templates import MeasuredProcessOutput as Output

OD = collections.OrderedDict
INT = tff.TensorType(np.int32)
trace = tff.federated_computation
start = trace(lambda: tff.federated_value(3, tff.SERVER))


def summing(state, values):
    return Output(state, tff.federated_sum(values), tff.federated_max(values))


def test_the_state_is_the_whole_parameter_or_its_first_element():
    pair, swap = trace(lambda: (1, 2)), trace(lambda a, b: (b, a), INT, INT)
    assert str(tff.templates.IterativeProcess(pair, swap).state_type) == "<a=int32,b=int32>"
    assert tff.templates.IterativeProcess(trace(lambda: 1), swap).state_type is INT
    with pytest.raises(TypeError, match="result of initialize_fn has the wrong type"):
        tff.templates.IterativeProcess(pair, swap, next_is_multi_arg=True)


def test_a_state_may_come_back_with_its_fields_in_another_order():
    step = trace(lambda state: OD(b=state.b, a=state.a), OD(a=INT, b=INT))
    process = tff.templates.IterativeProcess(trace(lambda: OD(b=2, a=1)), step)
    assert dict(process.next(process.next(process.initialize()))) == {"a": 1, "b": 2}


def test_a_wrong_leaf_in_the_next_state_is_named():
    step = trace(lambda state, x: (OD(a=state.a, b=0.5), x), OD(a=INT, b=INT), INT)
    with pytest.raises(TypeError, match=r"(?s)at b: expected int32, found float32.*test_processes"):
        tff.templates.IterativeProcess(trace(lambda: OD(a=1, b=2)), step)


def test_an_aggregation_process_checks_placements():
    step = trace(summing, at_server(INT), at_clients(INT))
    weighted = trace(lambda s, x, w: summing(s, x), at_server(INT), *[at_clients(INT)] * 2)
    assert not tff.templates.AggregationProcess(start, step).is_weighted
    assert tff.templates.AggregationProcess(start, weighted).is_weighted
    for body, value, message in [
        (lambda s, x: Output(s, x, s), at_clients(INT), "result that next_fn returns"),
        (lambda s, x: Output(s, s, (s, s)), at_clients(INT), "federated_zip"),
        (lambda s, x: Output(s, s, s), at_server(INT), "must be placed at CLIENTS"),
    ]:
        with pytest.raises(TypeError, match=message):
            tff.templates.AggregationProcess(start, trace(body, at_server(INT), value))


def test_an_estimate_can_be_mapped():
    same = trace(lambda state: state, at_server(INT))
    process = tff.templates.EstimationProcess(start, same, same)
    doubled = process.map(trace(lambda estimate: (estimate, estimate), at_server(INT)))
    assert doubled.report(doubled.initialize()) == (3, 3)
    with pytest.raises(TypeError, match="map_fn, the estimate has the wrong type"):
        process.map(trace(lambda estimate: estimate, INT))


def test_concatenated_processes_each_get_their_own_input():
    single = tff.templates.MeasuredProcess(start, trace(summing, at_server(INT), at_clients(INT)))
    both = tff.templates.concatenate_measured_processes(OD(a=single, b=single))
    output = both.next(both.initialize(), {"b": [10, 20], "a": [1, 2]})
    assert (output.result, output.measurements) == (OD(a=3, b=30), OD(a=2, b=20))
    assert both.next.type_signature.result.measurements.placement is tff.SERVER
    with pytest.raises(TypeError, match="not a MeasuredProcess"):
        tff.templates.chain_measured_processes(OD(a=start))
