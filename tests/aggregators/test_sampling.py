from collections import OrderedDict

import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import UPDATE, first_round, updates


def sampler(member, size):
    return tff.federated_computation(
        lambda value: tff.aggregators.federated_sample(value, size),
        tff.FederatedType(member, tff.CLIENTS),
    )


def test_fields_stay_together_and_a_small_cohort_is_kept_whole():
    sample = sampler(OrderedDict(name=np.str_, pair=(np.int32, [2])), 4)
    clients = [OrderedDict(name=f"c{n}", pair=[n, -n]) for n in range(9)]
    for cohort in (0, 3, 9):
        result = sample(clients[:cohort])
        assert result["pair"].shape == (min(cohort, 4), 2)
        assert len(set(result["name"])) == min(cohort, 4)
        assert list(result["name"]) == [f"c{n}".encode() for n in result["pair"][:, 0]]


def test_every_client_is_as_likely():
    sample = sampler(np.int32, 10)
    chosen = np.concatenate([sample(list(range(40))) for _ in range(40)])
    # A quarter of the clients expects 100 places, with a standard deviation of 7.6.
    assert abs(np.bincount(chosen // 10, minlength=4) - 100).max() < 6 * 7.6
    assert len(set(chosen)) > 35


def test_every_grouping_gives_the_same_sample():
    sample = sampler(np.int32, 3)

    @tff.federated_computation(
        tff.FederatedType((), tff.SERVER), tff.FederatedType(np.int32, tff.CLIENTS)
    )
    def one_round(state, value):
        return state, sample(value)

    form = tff.backends.mapreduce.get_map_reduce_form_for_computation(one_round)
    uploads = [form.work(n, form.prepare(()))[0] for n in range(7)]

    def fold(group):
        accumulator = form.zero()
        for upload in group:
            accumulator = form.accumulate(accumulator, upload)
        return accumulator

    merged = form.merge(form.merge(fold(uploads[1::2]), fold([])), fold(uploads[::-2]))
    np.testing.assert_equal(form.report(merged), form.report(fold(uploads)))


def test_the_reservoir_counts_non_finite_tensors_of_all_clients():
    factory = tff.aggregators.UnweightedReservoirSamplingFactory(2, return_sampling_metadata=True)
    rows = [[np.nan, np.inf, 0], [1, np.inf, 1], [1, 1, np.nan], [1, 1, 1]]
    output = first_round(factory.create(UPDATE), updates(rows))
    assert output.measurements == OrderedDict(kernel=2, bias=1)
    assert output.result["samples"]["kernel"].shape == (2, 2)
    assert output.result["random_values"][0] >= output.result["random_values"][1] >= 0


def test_bad_arguments():
    with pytest.raises(TypeError, match="known shape"):
        sampler((np.int32, [None]), 3)
    with pytest.raises(ValueError, match="sample_size"):
        tff.aggregators.UnweightedReservoirSamplingFactory(0)
    with pytest.raises(TypeError, match="at CLIENTS"):
        tff.aggregators.federated_sample([1, 2])
