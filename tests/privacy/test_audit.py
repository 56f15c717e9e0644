"""An empirical audit: how well a planted client can be told from its absence.

The error rates of a test on the server's state give a lower bound on epsilon, through a Gaussian's
trade-off curve (Nasr et al., 2023, "Tight Auditing of Differentially Private Machine Learning").
"""

import dp_accounting
import numpy as np
import pytest
from scipy import stats

import tfbackend as tff
from mapreduce import Package
from tests.privacy import programs
from tests.privacy.programs import DP, FLOAT, SPEC
from tfbackend.aggregators import noise
from tfbackend.graphs import columns
from tfbackend.rounds import worker_cache
from tfbackend.runtime import keys
from tfbackend.runtime.arguments import packing
from tfbackend.runtime.staged_runner import StagedRunner

SIZE, TRIALS, RISK = 15, 500, 0.005
# Each with the rounds that it is watched for. The planted client is in the first.
AGGREGATORS = {
    "gaussian_fixed": (lambda: DP.gaussian_fixed(1.0, SIZE, 1.0), 1),
    "gaussian_adaptive": (lambda: DP.gaussian_adaptive(1.0, SIZE), 1),
    "dp_aggregator": (lambda: tff.learning.dp_aggregator(1.0, SIZE), 1),
    "tree_aggregation": (lambda: DP.tree_aggregation(1.4, SIZE, 1.0, SPEC), 2),
    "tree_adaptive": (lambda: DP.tree_adaptive(1.2, SIZE, SPEC), 2),
}


def observed(package, rounds, is_planted):
    """For each trial, the floats of each round's state, as an export would have them."""
    runner, first = StagedRunner(package.staged), worker_cache.initial_state(package)
    others = columns.Shard(["other"], packing.pack_clients([0.05], FLOAT))
    with_planted = columns.Shard(["other", "planted"], packing.pack_clients([0.05, 15.0], FLOAT))
    trials = []
    for trial in range(TRIALS):
        state, seen = first, []
        for number in range(rounds):
            key = keys.derived(b"audit", f"{is_planted} {trial} {number}")
            shard = with_planted if is_planted and not number else others
            state = runner.run(state, [[shard]], key, key).server[: len(first)]
            seen += [leaf for leaf in package.privacy.with_new_trees(state) if not np.ndim(leaf)]
        trials.append(seen)
    return np.array(trials, np.float64)


def measured_epsilon(package, rounds):
    """A fifth of the trials pick the best linear test, and the rest measure it."""
    absent, present = (observed(package, rounds, is_planted) for is_planted in (False, True))
    fit = TRIALS // 5
    spread = np.cov(absent[:fit].T) + np.cov(present[:fit].T)
    low, high = absent[:fit].mean(0), present[:fit].mean(0)
    direction = np.linalg.pinv(np.atleast_2d(spread), 1e-12) @ (high - low)
    threshold, count = (low + high) @ direction / 2, TRIALS - fit
    mistakes = absent[fit:] @ direction > threshold, present[fit:] @ direction <= threshold
    rates = [stats.beta.ppf(1 - RISK, each.sum() + 1, count - each.sum()) for each in mistakes]
    return dp_accounting.get_epsilon_gaussian(1 / -stats.norm.ppf(rates).sum(), 1e-5)


@pytest.mark.parametrize("name", AGGREGATORS)
@pytest.mark.slow
def test_the_audit_stays_below_the_claim_and_finds_halved_noise(name, tmp_path, monkeypatch):
    build, rounds = AGGREGATORS[name]
    package = Package.from_process(programs.process(build().create(FLOAT)))
    run = programs.launch(package, SIZE * rounds, rounds, tmp_path, seed=0)
    claimed = programs.spent(run)["epsilon"]
    assert claimed / 4 < measured_epsilon(package, rounds) < claimed

    whole = noise.standard_normal
    monkeypatch.setattr(noise, "standard_normal", lambda *arguments: whole(*arguments) / 2)
    halved = Package.from_process(programs.process(build().create(FLOAT)))
    assert halved.privacy == package.privacy
    assert measured_epsilon(halved, rounds) > claimed
