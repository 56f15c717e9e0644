from collections import OrderedDict

import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, first_round, updates, vector

aggregators = tff.aggregators
ROWS = [[1, 2, 3], [5, 6, 11]]


def test_weights_are_ignored():
    factory = aggregators.as_weighted_aggregator(aggregators.SumFactory())
    assert first_round(factory.create(FLOAT, FLOAT), [1.0, 2.0], [0.0, 9.0]).result == 3
    with pytest.raises(TypeError, match="unweighted_aggregator"):
        aggregators.as_weighted_aggregator(factory)


def test_the_inner_factory_of_concat_sees_one_vector():
    spying = aggregators.add_measurements(
        aggregators.MeanFactory(), server_measurement_fn=lambda mean: {"seen": mean}
    )
    process = aggregators.concat_factory(spying).create(UPDATE, FLOAT)
    output = first_round(process, updates(ROWS), [3.0, 1.0])
    assert output.measurements["seen"].tolist() == vector(output.result).tolist() == [2, 3, 5]
    assert list(output.measurements) == ["mean_value", "mean_weight", "seen"]
    assert process.next.type_signature.result.result.member == UPDATE


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([np.float32, np.float64], "one dtype"),
        ([np.str_], "integers or floats"),
        ([tff.TensorType(np.int32, [None])], "known shape"),
    ],
)
def test_what_cannot_be_concatenated(members, message):
    with pytest.raises(TypeError, match=message):
        aggregators.concat_factory(aggregators.SumFactory()).create(tff.to_type(members))


def test_measurements_may_be_placed_as_a_whole_or_nested():
    factory = aggregators.add_measurements(
        aggregators.SumFactory(),
        client_measurement_fn=lambda value: tff.federated_max(value),
        server_measurement_fn=lambda total: OrderedDict(total=OrderedDict(bias=total.bias)),
    )
    measurements = first_round(factory.create(UPDATE), updates(ROWS)).measurements
    np.testing.assert_equal(measurements, {"kernel": [5, 6], "bias": 11, "total": {"bias": 14}})


def test_bad_measurement_functions():
    with pytest.raises(ValueError, match="or both"):
        aggregators.add_measurements(aggregators.SumFactory())
    with pytest.raises(ValueError, match=r"must take \(value, weight\)"):
        aggregators.add_measurements(aggregators.MeanFactory(), client_measurement_fn=lambda v: {})
    unnamed = aggregators.add_measurements(
        aggregators.SumFactory(), client_measurement_fn=lambda value: tff.federated_sum(value)
    )
    with pytest.raises(TypeError, match="client_measurement_fn must have names"):
        unnamed.create(FLOAT)
