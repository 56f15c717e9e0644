import math

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, clipped, first_round, updates, vector
from tfbackend.aggregators import noise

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


def test_the_noise_is_normal_far_into_its_tails():
    draws = noise.standard_normal([200_001], tf.constant([1, 2])).numpy()
    assert stats.kstest(draws, "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws[:100_000] ** 2, draws[100_001:] ** 2)[0, 1]) < 0.02
    coarse, fine = np.array([[2.0**-40, 0, 0], [0, 2.0**-20, 0]])
    largest = noise.box_muller(*map(tf.constant, (coarse, fine, np.zeros(3))))[:3]
    np.testing.assert_allclose(largest, np.sqrt(2 * np.log(2) * np.array([40, 72, 105])))


def test_a_bfloat16_sum_is_not_rounded_before_its_noise():
    """Rounded, 2,999 clients give 2,992 and 3,000 give 3,008, in every draw."""
    process = DP.gaussian_fixed(4.0, 1, clip=1.0).create(tff.TensorType(ml_dtypes.bfloat16))
    values = [ml_dtypes.bfloat16(1)] * 2999
    assert len({float(first_round(process, values).result) for _ in range(40)}) > 1


def test_entries_too_small_to_square_still_get_noise():
    process = DP.gaussian_fixed(1.0, 1, clip=1e-30).create(VECTOR)
    assert first_round(process, [np.full(SIZE, 1e-25, np.float32)]).result.std() > 1e-22


def tree_covariance(rounds, is_efficient):
    """That of the running totals' noise, from a tree with a draw for each of its nodes."""

    def estimate(first, width):
        own = np.zeros(4 * rounds)
        own[2 * first + width] = 1
        if width == 1 or not is_efficient:
            return own
        children = estimate(first, width // 2) + estimate(first + width // 2, width // 2)
        variance = children @ children
        return (variance * own + children) / (variance + 1)

    def total(count):
        width = count & -count
        return estimate(count - width, width) + total(count - width) if count else 0

    totals = np.array([total(count) for count in range(1, rounds + 1)])
    return totals @ totals.T


@pytest.mark.parametrize("is_efficient", [False, True])
def test_a_trees_noise_is_that_of_the_whole_tree(is_efficient):
    factory = DP.tree_aggregation(3.0, 6, 2.0, tf.TensorSpec([SIZE]), 7, is_efficient)
    process = factory.create(VECTOR)
    state, results = process.initialize(), []
    for _ in range(17):
        output = process.next(state, [])
        state, results = output.state, [*results, output.result]
    found = np.cov(np.cumsum(results, 0))
    np.testing.assert_allclose(found, tree_covariance(17, is_efficient), rtol=0.03, atol=0.07)
    np.testing.assert_array_equal(first_round(process, []).result, results[0])


def test_a_tree_with_no_noise_is_the_clipped_mean():
    rows = np.random.default_rng(2).normal(size=(6, 3))
    process = DP.tree_aggregation(0.0, 10, 1.0, [tf.TensorSpec([2])]).create(UPDATE)
    output = process.next(first_round(process, []).state, updates(rows))
    np.testing.assert_allclose(vector(output.result), clipped(rows, 1).sum(0) / 10, rtol=1e-4)
    with pytest.raises(TypeError, match=r"record_specs describes float32\[3\]"):
        DP.tree_aggregation(0.0, 10, 1.0, tf.TensorSpec([3])).create(UPDATE)


def test_an_adaptive_tree_takes_its_estimate_when_it_restarts():
    options = {"restart_warmup": 2, "restart_frequency": 3, "clip_learning_rate": 2 * math.log(2)}
    process = DP.tree_adaptive(0.0, 1, tf.TensorSpec([]), 1.0, **options).create(FLOAT)
    state, means = process.initialize(), []
    for _ in range(6):  # The estimate doubles in each round.
        output = process.next(state, [1e3])
        state, means = output.state, [*means, output.result]
    np.testing.assert_allclose(means, [1, 1, 4, 4, 4, 32], rtol=1e-5)
    metrics = output.measurements["dp_query_metrics"]
    assert metrics == pytest.approx({"current_clip": 32, "estimate_clip": 64}, rel=1e-5)


def test_a_restart_drops_the_old_trees_noise():
    spec = tf.TensorSpec([SIZE])
    factory = DP.tree_adaptive(1.0, 1, spec, 1.0, 1, 4, 0.5, 0.0, clipped_count_stddev=1e3)
    process = factory.create(VECTOR)
    first = first_round(process, [])
    assert_gaussian(first.result + process.next(first.state, []).result, 2**0.5)
