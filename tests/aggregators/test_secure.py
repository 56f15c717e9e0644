from collections import OrderedDict

import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, first_round, updates, vector

SecureSum = tff.aggregators.SecureSumFactory
no_noise = tff.aggregators.PrivateQuantileEstimationProcess.no_noise


def quantized_sum(value_type, lower, upper):
    return tff.federated_computation(
        lambda value: tff.aggregators.secure_quantized_sum(value, lower, upper),
        tff.FederatedType(value_type, tff.CLIENTS),
    )


@pytest.mark.parametrize(
    ("dtype", "lower", "upper"),
    [
        (np.int8, -100, 100),
        (np.uint64, 3, 9),
        (np.int32, -(2**31), 2**31 - 1),
        (np.int64, -(2**50), 2**50),
    ],
)
def test_integers_are_clipped_and_summed_exactly(dtype, lower, upper):
    limits = np.iinfo(dtype)
    rows = [[limits.min, 5], [limits.max, 7], [4, 6]]
    process = SecureSum(upper, lower).create(tff.TensorType(dtype, [2]))
    output = first_round(process, list(np.array(rows, dtype)))
    assert output.result.dtype == dtype
    assert output.result.tolist() == [lower + upper + 4, 18]
    assert output.measurements == OrderedDict(
        secure_upper_clipped_count=int(upper < limits.max),
        secure_lower_clipped_count=int(lower > limits.min),
        secure_upper_threshold=upper,
        secure_lower_threshold=lower,
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_total_beyond_the_dtype_is_an_error(dtype):
    largest = int(np.iinfo(dtype).max)
    process = SecureSum(largest, largest - 9).create(tff.TensorType(dtype))
    assert first_round(process, [largest]).result == largest
    with pytest.raises(Exception, match=f"does not fit {dtype.__name__}"):
        first_round(process, [largest] * 2)


def test_floats_are_clipped_and_nan_is_counted():
    process = SecureSum(2.0, -1.0).create(UPDATE)
    output = first_round(process, updates([[0.25, 9, 0], [-0.125, -np.inf, 0], [np.nan, 0.5, 0]]))
    np.testing.assert_allclose(vector(output.result), [0.125, 1.5, 0], atol=1e-8)
    assert output.result["bias"] == 0
    assert list(output.measurements.values()) == [2, 1, 2, -1]


def test_one_estimate_bounds_both_sides():
    process = SecureSum(no_noise(2.0, 1.0, 1.0)).create(tff.TensorType(np.float64))
    first = first_round(process, [-50.0, 1.0])
    second = process.next(first.state, [-50.0, 1.0])
    assert [first.result, second.result] == pytest.approx([-1, 1 - 2 * np.exp(0.5)])


def test_two_estimates_and_what_happens_when_they_cross():
    process = SecureSum(no_noise(4.0, 0.0, 1.0), no_noise(2.0, 1.0, 1.0)).create(FLOAT)
    output = first_round(process, [1.0, 3.0, 9.0])
    assert output.result == pytest.approx(2 + 3 + 4)
    estimates = [state[0].current_estimate for state in output.state]
    assert estimates == pytest.approx([4 * np.exp(-2 / 3), 2 * np.exp(2 / 3)])
    with pytest.raises(Exception, match="lower bound of a secure sum is above"):
        process.next(output.state, [1.0])


@pytest.mark.parametrize("symmetric", [False, True])
def test_modular_sum(symmetric):
    rows = np.random.default_rng(3).integers(-50, 50, (6, 40), np.int32)
    factory = tff.aggregators.SecureModularSumFactory(7, symmetric)
    result = first_round(factory.create(tff.TensorType(np.int32, [40])), list(rows)).result
    expected = (rows.sum(0) + 6) % 13 - 6 if symmetric else rows.sum(0) % 7
    assert result.tolist() == expected.tolist()


def test_quantized_floats_are_within_half_a_step_for_each_client():
    rows = np.random.default_rng(4).uniform(-3, 5, (9, 50))
    total = quantized_sum((np.float64, [50]), np.float64(-2), np.float64(4))(list(rows))
    np.testing.assert_allclose(total, rows.clip(-2, 4).sum(0), rtol=0, atol=9 * 6 / 2**33)


def test_quantized_sum_with_a_bound_for_each_tensor():
    widest = np.iinfo(np.int64)
    lower = OrderedDict(wide=np.int64(widest.min), small=np.int32(-3), pinned=1.5)
    upper = OrderedDict(wide=np.int64(widest.max), small=np.int32(3), pinned=1.5)
    add = quantized_sum(OrderedDict(wide=np.int64, small=np.int32, pinned=np.float32), lower, upper)
    total = add([(2**60 + 5, -9, 0.0), (-(2**40), 1, 7.0)])
    assert total == OrderedDict(wide=2**60 - 2**40, small=-2, pinned=3.0)


def test_quantized_sum_with_bounds_from_the_server():
    at_server = tff.FederatedType(np.int32, tff.SERVER)
    add = tff.federated_computation(
        tff.aggregators.secure_quantized_sum,
        tff.FederatedType(np.int32, tff.CLIENTS),
        at_server,
        at_server,
    )
    assert add([1, 5, 9], 2, 6) == 13
    assert add([], 2, 6) == 0


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: SecureSum(1, -1.0), TypeError, "two integers, two floats"),
        (lambda: SecureSum(-1.0), ValueError, "must be positive"),
        (lambda: SecureSum(1).create(FLOAT), TypeError, "integer bounds"),
        (lambda: SecureSum(1.0).create(tff.TensorType(np.int32)), TypeError, "floating-point"),
        (lambda: SecureSum(5).create(tff.TensorType(np.uint8)), ValueError, "must fit uint8"),
        (lambda: SecureSum(1).create(tff.to_type([np.int32, np.int64])), TypeError, "one dtype"),
        (lambda: tff.aggregators.SecureModularSumFactory(0), ValueError, "at least 1"),
        (lambda: quantized_sum(np.float64, 0.0, 1.0), TypeError, "do not fit"),
        (lambda: quantized_sum(np.float32, 0, 1.0), TypeError, "one type"),
        (lambda: quantized_sum(np.bool_, False, True), TypeError, "int32, int64"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()
