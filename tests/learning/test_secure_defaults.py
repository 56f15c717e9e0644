"""No bound that the user did not give changes a secure aggregate."""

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


@pytest.mark.parametrize("weighted", [True, False])
def test_the_mean_is_right_in_the_first_round_at_any_scale(weighted):
    factory = tff.learning.secure_aggregator(zeroing=False, clipping=False, weighted=weighted)
    process = factory.create(UPDATE, *[FLOAT] * weighted)
    rows = [[1e-15, 0.001, -5e8], [3e-15, 0.001, -1e8]]
    for weights in [[4e9, 1e6], [1e-12, 3e-12], [1.0, -3.0]] if weighted else [None]:
        output = first_round(process, updates(rows), *[weights] * weighted)
        expected = np.average(np.float32(rows).astype(float), 0, weights)
        np.testing.assert_allclose(vector(output.result), expected, rtol=1e-6)
    assert output.measurements["mean_value"]["secure_upper_clipped_count"] == 0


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
    "ranges", [None, default_ranges(TOTALS), default_ranges(TOTALS, -math.inf, math.inf, False)]
)
def test_metrics_are_not_clipped(ranges):
    figures = metrics.secure_sum_then_finalize(lambda totals: totals, TOTALS, ranges)(CLIENTS)
    np.testing.assert_allclose(figures["figures"], SUMS, rtol=1e-6)
    assert figures["count"] == 4_999_993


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
    assert list(output.measurements["-inf/10/int32"].values()) == [1, 0, 10, -(2**31)]
    assert list(output.measurements["0.0/inf/float32"].values())[:2] == [0, 1]


def test_bounds_that_reach_no_total_get_a_warning():
    with pytest.warns(UserWarning, match="use_auto_tuned_bounds_for_float_values=False"):
        assert default_ranges(FLOAT, upper_bound=10) == (-math.inf, math.inf)
