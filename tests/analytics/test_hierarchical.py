"""Hierarchical histograms and their decoder, against NumPy and exhaustive search."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfbackend as tff
from tfbackend.analytics.hierarchical import counting
from tfbackend.analytics.hierarchical.tree import Tree

build = tff.analytics.build_hierarchical_histogram_process
Decoder = tff.analytics.HierarchicalHistogramDecoder
DISTRIBUTED = "distributed-discrete-gaussian"


def matrix_of(tree):
    """A row for each node, with ones at its leaves."""
    leaves = tree.widths[-1]
    return np.vstack([np.kron(np.eye(width), np.ones(leaves // width)) for width in tree.widths])


def test_odd_records_are_left_out_and_counts_wrap_around_their_bits():
    process = build(-1, 1, 3, 3, dp_mechanism=DISTRIBUTED, expected_clients_per_round=1, bits=5)
    odd = np.float32([np.nan, np.inf, -np.inf, 1, -1, np.nextafter(np.float32(1), 0)])

    def nodes(*clients):
        state, _ = process.next(process.initialize(), [list(records) for records in clients])
        return state.aggregated_hierarchical_histogram["flat_values"].tolist()

    assert nodes() == [0, 0, 0, 0]
    assert nodes(odd, [], [0.0] * 25) == [12, 1, 10, 1]
    assert nodes([0.0] * 10, [0.0] * 6) == [-15, 0, -15, 0]


@pytest.mark.parametrize(
    ("are_distinct", "mean"), [(False, [0.2, 0, 0.6, 1.2]), (True, [2, 0, 2, 2])]
)
def test_each_record_is_as_likely_to_be_kept(are_distinct, mean):
    tf.random.set_seed(0)
    counts = tf.constant([1, 0, 3, 6], tf.int64)
    kept = np.array([counting.sampled(counts, 2, are_distinct) for _ in range(150)])
    tf.random.set_seed(None)
    assert set(kept.sum(1)) == {2}
    assert np.all(kept <= (1 if are_distinct else counts))
    np.testing.assert_allclose(kept.mean(0), 2 * np.array(mean) / sum(mean), atol=0.15)


@pytest.mark.parametrize("tree", [Tree(1, 2), Tree(8, 2), Tree(7, 3)])
def test_no_client_moves_the_tree_by_more_than_the_sensitivity(tree):
    columns = matrix_of(tree).T[: tree.bins]
    for records in range(1, 5):
        anywhere = itertools.combinations_with_replacement(columns, records)
        apart = itertools.combinations(columns, min(records, tree.bins))
        worst = [max(np.linalg.norm(sum(each)) for each in ways) for ways in (anywhere, apart)]
        assert tree.sensitivity(records, False) == pytest.approx(worst[0])
        assert tree.sensitivity(records, True) >= worst[1] - 1e-12


def test_a_noisy_tree_becomes_its_least_squares_fit():
    tree, rng = Tree(125, 5), np.random.default_rng(0)  # log(125) / log(5) rounds to above 3.
    matrix = matrix_of(tree)
    noisy = matrix @ rng.integers(20, 40, 125) + rng.normal(size=tree.size)
    decoder = Decoder(tree.ragged(noisy), 0, 250, use_efficient=True)
    with pytest.raises(ValueError, match="enforce_consistency"):
        decoder.quantile_query(0.5)
    decoder.enforce_consistency()
    totals = np.cumsum([0, *np.linalg.lstsq(matrix, noisy)[0]])
    for left, right in np.sort(rng.integers(0, 125, (50, 2))):
        assert decoder.range_query(left, right) == pytest.approx(totals[right + 1] - totals[left])
    for q in 0, 0.3, 0.77, 1:
        end = max(np.searchsorted(totals, q * totals[-1]), 1)
        assert decoder.quantile_query(q) == (2 * end - 2, 2 * end)
    assert Decoder(tf.ragged.constant([[3]]), 0, 1, True).range_query(0, 0) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upper_bound": -1}, "in order"),
        ({"arity": 1}, "arity"),
        ({"clip_mechanism": "first"}, "'sub-sampling', 'distinct'"),
        ({"dp_mechanism": DISTRIBUTED, "enable_secure_sum": False}, "needs enable_secure_sum"),
        ({"dp_mechanism": DISTRIBUTED, "bits": 7}, "needs 8 bits"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        build(**{"lower_bound": 0, "upper_bound": 1, "num_bins": 4} | options)


def test_a_multiplier_without_a_mechanism_warns():
    with pytest.warns(UserWarning, match="adds no noise"):
        build(0, 1, 1, noise_multiplier=1.0)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.5, 1e-5), (3.0, 1e-14), (600.0, 1e-6)])
def test_the_analytic_deviation_just_meets_delta(epsilon, delta):
    sigma = tff.analytics.differential_privacy.analytic_gauss_stddev(epsilon, delta, 2.0) / 2
    near, far = stats.norm.logcdf(np.array([0.5, -0.5]) / sigma - epsilon * sigma)
    assert 1 - 1e-6 < (np.exp(near) - np.exp(epsilon + far)) / delta <= 1


def test_noise_that_is_small_beside_the_counts_is_still_made_consistent():
    tree = tf.ragged.constant([[1e6 + 3], [5e5, 5e5]])
    decoder = tff.analytics.HierarchicalHistogramDecoder(tree, 0, 1)
    decoder.enforce_consistency()
    assert (decoder.node_query(0, 0), decoder.node_query(1, 0)) == (1e6 + 2, 5e5 + 1)


def test_bits_in_which_the_expected_count_just_wraps_are_refused():
    with pytest.raises(ValueError, match="needs 4 bits"):
        tff.analytics.build_hierarchical_histogram_process(
            0, 1, 2, 2, "sub-sampling", 4, "distributed-discrete-gaussian", 0.0, 1, bits=3
        )


@pytest.mark.parametrize("arity", [2, 3, 4, 8])
def test_efficient_counts_are_less_noisy_than_the_tree_s_own(arity):
    tree = Tree(arity**2, arity)
    decoders = [Decoder(tree.ragged(unit), 0, 1, use_efficient=True) for unit in np.eye(tree.size)]
    for layer in range(3):
        assert sum(decoder.node_query(layer, 0) ** 2 for decoder in decoders) < 1


def test_quantiles_follow_num_bins_where_empty_bins_fill_the_tree():
    tree = tf.ragged.constant([[5], [2, 3], [1, 1, 3, 0]])
    decoder = Decoder(tree, 0, 30, num_bins=3)
    assert [decoder.quantile_query(q) for q in (0.1, 0.9, 1)] == [(0, 10), (20, 30), (20, 30)]
    with pytest.raises(ValueError, match="cannot be of num_bins=2"):
        Decoder(tree, 0, 30, num_bins=2)
