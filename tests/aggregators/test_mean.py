import dataclasses

import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, first_round, updates, vector

ROWS = np.random.default_rng(0).normal(size=(5, 3))


@dataclasses.dataclass
class Pair:
    wide: object
    narrow: object


def test_sum_of_clients_and_of_none():
    process = tff.aggregators.SumFactory().create(UPDATE)
    output = first_round(process, updates(ROWS))
    np.testing.assert_allclose(vector(output.result), ROWS.sum(0), rtol=1e-5)
    assert output.state == output.measurements == ()
    assert not vector(first_round(process, []).result).any()


def test_weighted_mean_with_integer_weights():
    process = tff.aggregators.MeanFactory().create(UPDATE, tff.TensorType(np.int64))
    output = first_round(process, updates(ROWS), [1, 0, 3, 4, 2])
    expected = np.average(ROWS, axis=0, weights=[1, 0, 3, 4, 2])
    np.testing.assert_allclose(vector(output.result), expected, rtol=1e-5)
    assert list(output.state) == ["value_sum_process", "weight_sum_process"]
    assert str(process.next.type_signature.parameter).endswith("weight={int64}@CLIENTS>")


@pytest.mark.parametrize(("guarded", "expected"), [(False, np.nan), (True, 0)])
def test_no_weight_at_all(guarded, expected):
    process = tff.aggregators.MeanFactory(no_nan_division=guarded).create(FLOAT, FLOAT)
    np.testing.assert_equal(first_round(process, [2.0], [0.0]).result, expected)


def test_unweighted_mean_keeps_a_dataclass_and_its_dtypes():
    process = tff.aggregators.UnweightedMeanFactory().create(
        tff.to_type(Pair(np.float64, np.float16))
    )
    result = first_round(process, [Pair(1.0, 2.0), Pair(2.0, 6.0)]).result
    assert result == Pair(1.5, 4.0)
    assert (result.wide.dtype, result.narrow.dtype) == (np.float64, np.float16)


def test_inner_sums_carry_state_and_measurements():
    bound = tff.aggregators.PrivateQuantileEstimationProcess.no_noise(1.0, 1.0, 1.0)
    values = tff.aggregators.clipping_factory(bound, tff.aggregators.SumFactory())
    process = tff.aggregators.MeanFactory(values).create(FLOAT, FLOAT)
    first = first_round(process, [5.0], [2.0])
    second = process.next(first.state, [5.0], [2.0])
    assert [first.result, second.result] == pytest.approx([0.5, np.e / 2])
    assert second.measurements["mean_value"]["clipped_count"] == 1


def test_errors_name_the_fault():
    mixed = tff.to_type({"loss": np.float32, "steps": np.int32})
    with pytest.raises(TypeError, match="steps is int32"):
        tff.aggregators.UnweightedMeanFactory().create(mixed)
    with pytest.raises(TypeError, match="no placement"):
        tff.aggregators.SumFactory().create(tff.FederatedType(np.int32, tff.CLIENTS))
    with pytest.raises(TypeError, match="to_type"):
        tff.aggregators.SumFactory().create(np.float32)
    with pytest.raises(TypeError, match="value_sum_factory must be an Unweighted"):
        tff.aggregators.MeanFactory(tff.aggregators.MeanFactory())
