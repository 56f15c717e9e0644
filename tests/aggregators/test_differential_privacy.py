import math
from collections import OrderedDict

import dp_accounting
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, clipped, first_round, updates, vector
from tfbackend.aggregators import accounting, privacy
from tfbackend.aggregators.privacy import Privacy

aggregators = tff.aggregators
DP = aggregators.DifferentiallyPrivateFactory
SIZE = 40_000
VECTOR = tff.TensorType(np.float32, [SIZE])


def assert_gaussian(sample, stddev):
    """Each bound is six standard errors wide, so chance fails one about once in 10**8 runs."""
    standard, size = np.asarray(sample, np.float64) / stddev, len(sample)
    assert abs(standard.mean()) < 6 / math.sqrt(size)
    assert abs(standard.std() - 1) < 6 / math.sqrt(2 * size)
    assert abs(np.mean(abs(standard) < 1) - 0.6827) < 6 * 0.4654 / math.sqrt(size)


def test_the_whole_update_is_clipped_and_the_divisor_is_fixed():
    rows = np.random.default_rng(2).normal(size=(6, 3))
    process = DP.gaussian_fixed(0.0, 10, clip=1.0).create(UPDATE)
    result = first_round(process, updates(rows)).result
    np.testing.assert_allclose(vector(result), clipped(rows, 1).sum(0) / 10, rtol=1e-4)
    for wild in (np.nan, np.inf, -np.inf, 1e30, 3e38, 1e18):
        result = first_round(process, updates([[wild, 1, wild]])).result
        assert np.linalg.norm(vector(result)) <= 0.1 * (1 + 1e-6)


def test_noise_is_added_once_whatever_the_number_of_clients():
    process = DP.gaussian_fixed(1.5, 20, clip=2.0).create(VECTOR)
    for clients in (0, 1, 16):
        assert_gaussian(first_round(process, [np.zeros(SIZE, np.float32)] * clients).result, 0.15)


def test_noise_is_new_for_each_tensor_and_round_even_under_a_global_seed():
    tf.random.set_seed(1)
    try:
        process = DP.gaussian_fixed(1.0, 1, clip=1.0).create(tff.to_type([VECTOR, VECTOR]))
        draws = [*first_round(process, []).result, *first_round(process, []).result]
    finally:
        tf.random.set_seed(None)
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 6 / math.sqrt(SIZE)


def test_adaptive_clipping_splits_the_noise_between_the_sum_and_the_count():
    factory = DP.gaussian_adaptive(1.0, 100, 2.0, learning_rate=1.0, clipped_count_stddev=1.0)
    process = factory.create(VECTOR)
    sum_multiplier = (1 - 1 / 4) ** -0.5
    assert privacy.of(process).noise_multipliers == pytest.approx((sum_multiplier, 2.0))
    assert privacy.of(process).noise_multiplier == pytest.approx(1.0)
    assert_gaussian(first_round(process, []).result, sum_multiplier * 2.0 / 100)

    # With no votes, the logarithm of the norm moves by the count's noise over the cohort size.
    process = factory.create(FLOAT)
    state = process.initialize()
    norms = [process.next(state, []).measurements["dp_query_metrics"]["clip"] for _ in range(300)]
    assert_gaussian(np.log(np.array(norms) / 2.0), 1.0 / 100)


def test_a_state_from_another_process_cannot_change_the_noise():
    quiet = DP.gaussian_adaptive(0.0, 100, 1.0).create(VECTOR)
    noisy = DP.gaussian_adaptive(1.0, 100, 1.0).create(VECTOR)
    assert_gaussian(noisy.next(quiet.initialize(), []).result, (1 - 1 / 100) ** -0.5 / 100)


def test_a_count_that_takes_the_budget_is_refused_or_warned_of():
    with pytest.raises(ValueError, match="more than 10 clients_per_round"):
        DP.gaussian_adaptive(1.0, 10)
    with pytest.warns(UserWarning, match="2.4 times the noise"):
        DP.gaussian_adaptive(1.0, 11)
    with pytest.raises(ValueError, match="clip must be finite"):
        DP.gaussian_fixed(1.0, 10, math.inf)
    with pytest.raises(TypeError, match="gaussian_fixed"):
        DP(object())


def test_privacy_survives_wrapping_and_lists_what_gets_no_noise():
    norm = aggregators.PrivateQuantileEstimationProcess.no_noise(1.0, 0.5, 0.2)
    factory = aggregators.concat_factory(DP.gaussian_fixed(0.7, 50, 1.0))
    factory = aggregators.as_weighted_aggregator(aggregators.clipping_factory(1.0, factory))
    factory = aggregators.add_measurements(
        aggregators.zeroing_factory(norm, factory),
        client_measurement_fn=lambda value, weight: OrderedDict(mass=tff.federated_sum(weight)),
        server_measurement_fn=lambda result: OrderedDict(after_noise=result),
    )
    mechanism = privacy.of(factory.create(UPDATE, FLOAT))
    listed = ("clipped_count", "zeroed_count", "zeroing_norm (a quantile without noise)", "mass")
    assert mechanism == Privacy((0.7,), 50, listed)


def test_a_mean_of_private_sums():
    def mechanism(*sums):
        return privacy.of(aggregators.MeanFactory(*sums).create(FLOAT, FLOAT))

    first, second = DP.gaussian_fixed(3.0, 1, 1.0), DP.gaussian_fixed(4.0, 1, 1.0)
    assert mechanism(first).not_private == ("the total weight",)
    assert mechanism(first, second).noise_multiplier == pytest.approx(2.4)
    assert mechanism(None, second) is None


def test_the_epsilons_of_the_design():
    mechanism = Privacy((1.0,), 100)
    assert accounting.epsilon(mechanism, 100, 1e-5, 100 / 10_000) == pytest.approx(1.2, abs=0.05)
    assert accounting.epsilon(mechanism, 100, 1e-5, None) == pytest.approx(96, abs=0.5)


@pytest.mark.parametrize("rounds", [1, 7, 5000])
def test_epsilon_counts_the_share_of_the_quantile(rounds):
    both = dp_accounting.ComposedDpEvent(list(map(dp_accounting.GaussianDpEvent, (1.1, 2.0))))
    accountant = dp_accounting.rdp.RdpAccountant()
    accountant.compose(dp_accounting.PoissonSampledDpEvent(0.02, both), rounds)
    spent = accounting.epsilon(Privacy((1.1, 2.0), 10), rounds, 1e-6, 0.02)
    assert spent == pytest.approx(accountant.get_epsilon(1e-6))
    assert spent > accounting.epsilon(Privacy((1.1,), 10), rounds, 1e-6, 0.02)


def test_epsilon_at_the_edges():
    assert accounting.epsilon(Privacy((0.0, 1.0), 1), 1, 1e-5, 0.1) == math.inf
    assert accounting.epsilon(Privacy((0.0,), 1), 0, 1e-5, 0.1) == 0
    with pytest.raises(ValueError, match="delta"):
        accounting.epsilon(Privacy((1.0,), 1), 1, 0.0, 0.1)
    with pytest.raises(ValueError, match="probability"):
        accounting.epsilon(Privacy((1.0,), 1), 1, 1e-5, 1.5)
