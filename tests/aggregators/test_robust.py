import math

import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, clipped, first_round, updates, vector

ROWS = np.random.default_rng(1).normal(size=(12, 3))
SUM = tff.aggregators.SumFactory()
no_noise = tff.aggregators.PrivateQuantileEstimationProcess.no_noise


def test_clipping_bounds_the_norm_of_the_whole_update():
    process = tff.aggregators.clipping_factory(1.25, SUM).create(UPDATE)
    output = first_round(process, updates(ROWS))
    np.testing.assert_allclose(vector(output.result), clipped(ROWS, 1.25).sum(0), rtol=1e-4)
    assert output.measurements["clipped_count"] == (np.linalg.norm(ROWS, axis=1) > 1.25).sum()
    assert list(output.state) == ["clipping_norm", "inner_agg", "clipped_count_agg"]

    odd = first_round(process, updates([[np.nan, 0, 0], [0, 0, -np.inf], [0, 0, 0], [1, 0, 0]]))
    assert vector(odd.result).tolist() == [1, 0, 0]
    assert odd.measurements["clipped_count"] == 2


def test_half_precision_does_not_overflow_in_the_norm():
    process = tff.aggregators.clipping_factory(5, SUM).create(tff.TensorType(np.float16, [2]))
    assert first_round(process, [np.array([3000, 4000], np.float16)]).result.tolist() == [3, 4]


@pytest.mark.parametrize(("order", "bound"), [(1, 2.0), (2.0, 1.3), (math.inf, 1.0)])
def test_zeroing_stops_large_and_non_finite_updates(order, bound):
    process = tff.aggregators.zeroing_factory(bound, SUM, order).create(UPDATE)
    broken = [[np.nan, 0.1, 0], [0.1, np.nan, 0], [0, 0, np.nan], [-np.inf, np.inf, 0]]
    output = first_round(process, updates([*ROWS, *broken]))
    kept = np.linalg.norm(ROWS, order, axis=1) <= bound
    assert 0 < kept.sum() < len(ROWS)
    np.testing.assert_allclose(vector(output.result), ROWS[kept].sum(0), rtol=1e-4)
    assert output.measurements["zeroed_count"] == (~kept).sum() + len(broken)


def test_an_infinite_bound_still_stops_nan_and_the_client_keeps_its_weight():
    factory = tff.aggregators.zeroing_factory(math.inf, tff.aggregators.MeanFactory())
    assert isinstance(factory, tff.aggregators.WeightedAggregationFactory)
    assert first_round(factory.create(FLOAT, FLOAT), [np.nan, 8.0], [3.0, 1.0]).result == 2


@pytest.mark.parametrize("secure", [False, True])
def test_a_quantile_follows_its_rule_and_waits_out_empty_rounds(secure):
    process = no_noise(1.0, 0.7, 0.5, multiplier=2.0, increment=1.0, secure_estimation=secure)
    numbers = np.linspace(0.5, 10, 20)
    state, estimate = process.initialize(), 1.0
    for _ in range(40):
        state = process.next(state, numbers.tolist())
        estimate *= math.exp(0.5 * (0.7 - np.mean(numbers <= estimate)))
    assert process.report(state) == pytest.approx(2 * estimate + 1, rel=1e-4)
    assert state[0].current_estimate == pytest.approx(7, abs=0.5)
    assert process.next(state, []) == state


def test_an_estimate_never_sticks_at_zero():
    process = no_noise(1.0, 0.5, 150.0)
    state = process.initialize()
    for numbers in ([0.0], [0.0], [0.0], [1.0]):
        state = process.next(state, numbers)
    assert process.report(state) > 1e-10


def test_bad_arguments():
    with pytest.raises(ValueError, match="norm_order"):
        tff.aggregators.zeroing_factory(1.0, SUM, 3.0)
    with pytest.raises(ValueError, match="clipping_norm must be at least 0"):
        tff.aggregators.clipping_factory(math.nan, SUM)
    with pytest.raises(TypeError, match="inner_agg_factory"):
        tff.aggregators.clipping_factory(1.0, tff.aggregators.SumFactory)
    with pytest.raises(TypeError, match="floating-point"):
        tff.aggregators.clipping_factory(1.0, SUM).create(tff.TensorType(np.int32))
    with pytest.raises(ValueError, match="target_quantile"):
        no_noise(1.0, 80.0, 0.2)
    base = no_noise(1.0, 0.5, 0.2)
    whole_state = tff.federated_computation(lambda state: state, base.state_type)
    with pytest.raises(TypeError, match="report of zeroing_norm must be float32@SERVER"):
        tff.aggregators.zeroing_factory(
            tff.templates.EstimationProcess(base.initialize, base.next, whole_state), SUM
        )
