"""The clients that a share holds out, and the cohorts that are drawn around them."""

import hashlib

import numpy as np
import pytest

from tests.rounds import programs
from tfbackend import errors
from tfbackend.beam_pipelines import partition
from tfbackend.data.store import ClientStore
from tfbackend.rounds import cohorts, holdout, id_hashes


def store_of(ids, path):
    clients = {client: [1] for client in ids}
    return ClientStore.open(partition.prepare_store(clients, path, programs.NUMBERS.member))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return store_of(map(str, range(200)), tmp_path_factory.mktemp("holdout") / "store")


def test_the_hash_is_the_documented_one():
    ids = ["1", "007", "7", "ann", "Ann", "São", " "]
    digests = [hashlib.sha256(f"holdout {each}".encode()).hexdigest() for each in ids]
    for share in np.linspace(0.05, 0.95, 19):
        expected = [int(digest[:8], 16) / 2**32 < share for digest in digests]
        assert holdout.is_held_out(ids, share).tolist() == expected


@pytest.mark.parametrize("pattern", ["{}", "user-{:08d}", "{}000"])
def test_regular_ids_are_held_out_at_the_share_and_a_larger_one_holds_a_superset(pattern):
    ids = [pattern.format(n) for n in range(20_000)]
    small, large = holdout.is_held_out(ids, 0.05), holdout.is_held_out(ids, 0.2)
    assert small.mean() == pytest.approx(0.05, abs=0.006)
    assert large.mean() == pytest.approx(0.2, abs=0.012)
    assert large[small].all()


def test_a_client_is_held_out_whoever_else_is_in_the_store(store, tmp_path, monkeypatch):
    monkeypatch.setattr(id_hashes, "_IDS_AT_ONCE", 7)
    other = store_of(map(str, range(100, 400)), tmp_path / "other")
    ours, theirs = (set(s.client_ids(holdout.held_out_positions(s, 0.3))) for s in (store, other))
    assert (
        {each for each in ours if int(each) >= 100} == {n for n in theirs if int(n) < 200} != set()
    )


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(("size", "is_poisson"), [(None, False), (60, False), (60, True)])
def test_cohorts_reach_every_training_client_and_no_other(store, size, is_poisson, seed):
    sampling = cohorts.Sampling(size, seed, is_poisson, holdout=0.3)
    drawn = [store.client_ids(sampling.draw(store, number)) for number in range(1, 61)]
    ids = np.array(store.client_ids())
    assert set().union(*drawn) == set(ids[~holdout.is_held_out(ids, 0.3)])
    assert size is None or np.mean(list(map(len, drawn))) == pytest.approx(size, abs=5)


def test_a_share_that_takes_none_or_all_is_refused_with_shares_that_work(tmp_path):
    few = store_of(["ann", "bob", "cy"], tmp_path / "few")
    for share, outcome in ((0.001, "none"), (0.999, "all")):
        with pytest.raises(errors.InputError, match=f"holds out {outcome} of the 3") as caught:
            holdout.check(few, share)
    words = str(caught.value).partition("share from ")[2].partition(",")[0]
    for share in words.split(" to "):
        assert len(holdout.held_out_positions(few, float(share))) in (1, 2)
    with pytest.raises(errors.InputError, match="the data has only one"):
        holdout.check(store_of(["ann"], tmp_path / "one"), 0.5)
