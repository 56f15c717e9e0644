import numpy as np
import pytest

from tfbackend import errors
from tfbackend.rounds import cohorts
from tfbackend.runtime import cores


def test_a_seeded_cohort_follows_from_the_seed_and_the_round():
    def cohort(seed, number):
        return cohorts.Sampling(10, seed).cohort(1000, number).tolist()

    assert cohort(1, 1) == cohort(1, 1) == sorted(set(cohort(1, 1)))
    assert len(cohort(1, 1)) == 10
    assert len({tuple(cohort(*pair)) for pair in [(1, 1), (1, 2), (2, 1), (1, 11), (11, 1)]}) == 5


@pytest.mark.parametrize("is_poisson", [False, True])
def test_without_a_seed_no_generator_in_the_process_fixes_the_cohort(is_poisson):
    def cohort():
        cohorts.random.seed(0)
        np.random.seed(0)
        return cohorts.Sampling(50, None, is_poisson).cohort(10_000, 1).tolist()

    assert cohort() != cohort()


@pytest.mark.parametrize("seed", [None, 3])
def test_poisson_cohort_sizes_are_binomial_and_every_client_is_as_likely(seed):
    population, expected, rounds = 200, 20, 4000
    sampling = cohorts.Sampling(expected, seed, is_poisson=True)
    drawn = [sampling.cohort(population, number) for number in range(rounds)]
    sizes = np.array([len(cohort) for cohort in drawn])
    variance = expected * (1 - expected / population)
    # Each bound is six or more standard errors, since entropy cannot be seeded.
    assert abs(sizes.mean() - expected) < 6 * np.sqrt(variance / rounds)
    assert abs(sizes.var() / variance - 1) < 7 * np.sqrt(2 / rounds)
    turns = np.bincount(np.concatenate(drawn), minlength=population)
    assert np.abs(turns - rounds * 0.1).max() < 7 * np.sqrt(rounds * 0.1 * 0.9)


def test_a_cohort_larger_than_the_data_is_refused():
    with pytest.raises(errors.InputError, match="is 7, but the data has 6 clients"):
        cohorts.Sampling(7).cohort(6, 1)


def test_runs_are_balanced_by_weight_not_by_count():
    weights = np.array([100, *[1] * 100])
    assert cores.balanced_slices(weights, 2) == [slice(0, 1), slice(1, 101)]


def test_runs_cover_every_item_once_and_none_is_far_over_its_share():
    random = np.random.default_rng(0)
    for _ in range(200):
        weights = random.integers(1, 50, random.integers(0, 40))
        count = int(random.integers(1, 12))
        runs = [weights[run] for run in cores.balanced_slices(weights, count)]
        assert len(runs) <= count
        assert [weight for run in runs for weight in run] == weights.tolist()
        assert all(0 < run.sum() <= weights.sum() / count + weights.max() for run in runs)


@pytest.mark.parametrize("count", [10**12, 10**400])
def test_a_huge_count_gives_each_item_its_own_run(count):
    runs = cores.balanced_slices(np.array([10**6, 1, 1]), count)
    assert runs == [slice(0, 1), slice(1, 2), slice(2, 3)]
