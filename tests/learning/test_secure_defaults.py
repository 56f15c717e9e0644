"""No bound that the user did not give changes a secure aggregate."""

import copy
import functools
import itertools
import math
from collections import OrderedDict

import numpy as np
import pytest

import mapreduce
import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, first_round, updates, vector
from tests.learning.small_models import assert_close, client, fed_avg, linear_functional

metrics = tff.learning.metrics
default_ranges = metrics.create_default_secure_sum_quantization_ranges
TOTALS = tff.to_type(OrderedDict(figures=(np.float32, [4]), count=np.int32))
CLIENTS = [
    OrderedDict(figures=np.float32([1e12, -3, 1e-20, math.nan]), count=5_000_000),
    OrderedDict(figures=np.float32([2e12, 1, 2e-20, 1]), count=-7),
]
SUMS = [3e12, -2, 3e-20, math.nan]


@functools.cache
def plain_mean(weighted=True):
    factory = tff.learning.secure_aggregator(zeroing=False, clipping=False, weighted=weighted)
    return factory.create(UPDATE, *[FLOAT] * weighted)


@pytest.mark.parametrize("weighted", [True, False])
def test_the_mean_is_right_in_the_first_round(weighted):
    rows = [[1e-4, 0.03, -2e4], [3e-4, 0.03, -1e4]]
    for weights in [[4e9, 1e6], [1e-10, 3e-10], [1.0, -3.0]] if weighted else [None]:
        output = first_round(plain_mean(weighted), updates(rows), *[weights] * weighted)
        expected = np.average(np.float32(rows).astype(float), 0, weights)
        np.testing.assert_allclose(vector(output.result), expected, rtol=1e-6)
    assert output.measurements["mean_value"]["secure_upper_clipped_count"] == 0


def test_the_mean_is_right_or_refused_at_every_scale():
    scales = 10.0 ** np.arange(-35, 36, 5)
    for size, weight in itertools.product(scales, scales):
        rows = np.multiply([[1, -2, 0], [3, 1, 0.5]], size)
        arguments = plain_mean(), updates(rows), [weight, 2 * weight]
        if 1e-14 < 6 * size * weight < 1e14:
            mean = vector(first_round(*arguments).result)
            np.testing.assert_allclose(mean, np.average(rows, 0, [1, 2]), atol=1e-6 * size)
        else:
            kind, way = ("large", "down") if size * weight > 1 else ("small", "up")
            with pytest.raises(RuntimeError, match=f"too {kind} .* Scale the weights .* {way}"):
                first_round(*arguments)


def test_zeros_and_a_faint_client_among_others_are_no_error():
    for rows, weights, mean in [
        ([[0, 0, 0]], [1.0], 0),
        ([[1e-30] * 3, [2, 2, 2]], [1.0, 1.0], 1),
        ([[1e30] * 3, [0, 0, 0]], [0.0, 1.0], 0),
    ]:
        assert (vector(first_round(plain_mean(), updates(rows), weights).result) == mean).all()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_what_is_not_finite_shows_in_the_mean(bad):
    mean = first_round(plain_mean(), updates([[bad, 1, 1], [1, 1, 3]]), [1.0, 1.0]).result
    np.testing.assert_array_equal(vector(mean), [math.nan, math.nan, 2])
    mean = first_round(plain_mean(), updates([[1, 0, 1], [1, 1, 3]]), [bad, 1.0]).result
    assert np.isnan(vector(mean)).all()


def test_state_and_measurements_are_those_of_sums_with_the_nominal_bounds():
    bound = tff.aggregators.PrivateQuantileEstimationProcess.no_noise(50.0, 0.95, 1.0, 2.0, 0, True)
    summing = tff.aggregators.SecureSumFactory
    bounded = tff.aggregators.MeanFactory(summing(bound), summing(2.0**20 - 1, 0.0))
    arguments = updates([[1, -70, 3], [4, 5, 6]]), [1.0, 2.0]
    processes = plain_mean(), bounded.create(UPDATE, FLOAT)
    assert len({str(process.next.type_signature) for process in processes}) == 1
    ours, theirs = (first_round(process, *arguments) for process in processes)
    assert_close([ours.state, ours.measurements], [theirs.state, theirs.measurements])


@pytest.mark.slow
def test_fed_avg_over_large_clients_is_the_robust_one_in_one_trip():
    secure = fed_avg(
        linear_functional(),
        model_aggregator=tff.learning.secure_aggregator(),
        metrics_aggregator=metrics.secure_sum_then_finalize,
    )
    robust = fed_avg(linear_functional(), model_aggregator=tff.learning.robust_aggregator())
    data = [client(seed, size, batch=1000) for seed, size in enumerate([3000, 8000])]
    ours, theirs = (process.next(process.initialize(), data) for process in (secure, robust))
    assert_close(ours.state.global_model_weights, theirs.state.global_model_weights)
    trained = ours.metrics["client_work"]["train"]
    del trained["secure_sum_measurements"]
    assert_close(trained, theirs.metrics["client_work"]["train"])
    assert mapreduce.get_map_reduce_form_for_computation(secure.next).securely_aggregates_tensors


@pytest.mark.parametrize(
    "ranges",
    [
        None,
        default_ranges(TOTALS),
        copy.deepcopy(default_ranges(TOTALS, use_auto_tuned_bounds_for_float_values=False)),
        default_ranges(TOTALS, -math.inf, math.inf, False),
    ],
)
def test_metrics_are_not_clipped(ranges):
    figures = metrics.secure_sum_then_finalize(lambda totals: totals, TOTALS, ranges)(CLIENTS)
    np.testing.assert_allclose(figures["figures"], SUMS, rtol=1e-6)
    assert figures["count"] == 4_999_993


def test_default_ranges_and_groups_are_named_as_in_tff():
    fixed = default_ranges(TOTALS, use_auto_tuned_bounds_for_float_values=False)
    assert str(list(fixed.values())) == "[(0.0, 1048575.0), (0, 1048575)]"
    ranges = default_ranges(TOTALS)
    assert ranges["count"] == (0, 2**20 - 1)
    assert ranges["figures"][0] is None
    assert isinstance(ranges["figures"][1], tff.templates.EstimationProcess)

    output = first_round(metrics.SecureSumFactory().create(TOTALS), CLIENTS)
    names = ["0/1048575/int32", "None/default_estimation_process/float32"]
    assert list(output.state) == list(output.measurements) == names
    assert list(output.measurements[names[0]].values()) == [0, 0, 2**20 - 1, 0]
    np.testing.assert_allclose(output.result["figures"], SUMS, rtol=1e-6)
    figures = metrics.secure_sum_then_finalize(lambda totals: totals, TOTALS)(CLIENTS)
    assert list(figures["secure_sum_measurements"]) == [names[0], "0.0/1048575.0/float32"]


def test_a_given_range_clips_though_it_equals_the_default():
    totals = tff.to_type(OrderedDict.fromkeys("abcd", np.int32))
    ranges = default_ranges(totals)
    ranges.update(a=(0, 2**20 - 1), b=default_ranges(totals, 0, 2**20 - 1)["b"], c=None)
    process = metrics.SecureSumFactory(ranges).create(totals)
    output = first_round(process, [OrderedDict.fromkeys("abcd", 2**21)])
    assert list(output.result.values()) == [2**20 - 1, 2**20 - 1, 2**21, 2**21]
    assert [each["secure_upper_clipped_count"] for each in output.measurements.values()] == [1, 0]


def test_an_integer_metric_that_overflows_is_named():
    process = metrics.SecureSumFactory().create(TOTALS)
    with pytest.raises(RuntimeError, match=r"sum of count does not fit int32\. Give it a wider"):
        first_round(process, [OrderedDict(each, count=2**30) for each in CLIENTS])


def test_one_given_bound_clips_its_own_side_alone():
    ranges = OrderedDict(
        figures=default_ranges(TOTALS, 0, use_auto_tuned_bounds_for_float_values=False)["figures"],
        count=default_ranges(TOTALS, upper_bound=10)["count"],
    )
    output = first_round(metrics.SecureSumFactory(ranges).create(TOTALS), CLIENTS)
    np.testing.assert_allclose(output.result["figures"], [3e12, 1, 3e-20, math.nan], rtol=1e-6)
    assert output.result["count"] == 3
    assert list(output.measurements["0/10/int32"].values()) == [1, 0, 10, 0]
    assert list(output.measurements["0.0/1048575.0/float32"].values())[:2] == [0, 1]


def test_bounds_that_reach_no_total_get_a_warning():
    with pytest.warns(UserWarning, match="use_auto_tuned_bounds_for_float_values=False"):
        assert default_ranges(FLOAT, upper_bound=10)[0] is None
