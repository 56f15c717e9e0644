"""Discrete noise, its bound, and the runs that use it, against SciPy and dp-accounting."""

import functools
import math

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

import tfbackend as tff
from beam_pipelines import run_rounds
from mapreduce import Package
from tests.privacy.programs import by_hand, spent
from tfbackend.aggregators.distributed import discrete_noise
from tfbackend.aggregators.distributed.grid import Grid
from tfbackend.aggregators.distributed.noised_sum import NoisedSum
from tfbackend.language import intrinsics, walks
from tfbackend.privacy import skellam
from tfbackend.privacy.claim import Noise

INLINE = ["--runner=inline"]


@pytest.fixture
def seeded():
    tf.random.set_seed(0)
    yield
    tf.random.set_seed(None)


@pytest.mark.parametrize("variance", [2.5, 4, 10, 100, 1e4, 1e6])
def test_no_threshold_tells_skellam_values_apart_better_than_the_gaussian_ones(variance):
    reach = int(25 * math.sqrt(variance))
    chances = special.ive(np.arange(reach, -2, -1), variance)
    largest_step = np.diff(special.ndtri(np.cumsum(chances)))[reach // 4 :].max()
    assert variance - 17 < skellam.gaussian_deviation(variance) ** 2 < largest_step**-2
    assert skellam.gaussian_deviation(1.0) == 0


@pytest.mark.usefixtures("seeded")
def test_the_samplers_have_their_distributions():
    support = np.arange(-7, 8)
    for draws, chances in [
        (discrete_noise.discrete_gaussian(50_000, 2.0), np.exp(-(support**2) / 8)),
        (discrete_noise.skellam(50_000, np.float64(5)), stats.skellam.pmf(support, 2.5, 2.5)),
    ]:
        counts = (draws.numpy()[:, np.newaxis] == support).sum(0)
        assert stats.chisquare(counts, chances / chances.sum() * counts.sum()).pvalue > 1e-3
    wide = discrete_noise.skellam(50_000, np.float64(1e10)).numpy()
    assert stats.kstest(wide / 1e5, "norm").pvalue > 1e-3


@pytest.mark.usefixtures("seeded")
def test_rounding_is_unbiased_and_stays_within_its_bound(monkeypatch):
    grid, direction = Grid(10_000, 10, 100, 1.0), np.ones(10_000, np.float32)
    radius, limit = grid.radius(2.0).numpy(), grid.sensitivity(2.0).numpy()
    rounded, norm = grid.rounded(direction, 2.0)
    assert (np.mean(rounded), norm) == (pytest.approx(radius / 100, abs=0.02), 100)
    assert radius < np.linalg.norm(rounded) <= limit < 1.2 * radius
    assert not np.any(grid.rounded(direction * np.nan, 2.0)[0])
    assert np.linalg.norm(grid.rounded(direction * 1e-25, 1e-30)[0]) <= limit
    monkeypatch.setattr(tf.random, "uniform", lambda shape: tf.fill(shape, 0.999))
    assert np.linalg.norm(grid.rounded(direction * 0.0101, 2.0)[0]) <= limit


def test_the_claim_holds_at_every_clipping_norm():
    for grid in Grid(16, 20, 100, 1.0), Grid(2**20, 12, 100, 0.5), Grid(2, 22, 20, 0.01):
        for bound in 1e-30, 1e-3, 0.1, 1e30:
            deviation = skellam.gaussian_deviation((grid.multiplier * grid.radius(bound)) ** 2)
            assert grid.true_multiplier <= deviation / grid.sensitivity(bound) * (1 + 1e-12)


def test_noise_for_a_modular_sum_does_not_cover_another_sum():
    claim, value_type = Noise(1.0, 0), tff.TensorType(np.int64)
    noised = NoisedSum(claim, value_type, lambda *x: x, tf.ones_like, tf.add, modulus=7)
    noised._sum = tff.federated_sum

    @tff.federated_computation(tff.FederatedType(value_type, tff.CLIENTS))
    def total(values):
        return noised(values, tff.federated_value(1.0, tff.SERVER))[0]

    (leak,) = Package.from_process(total).privacy.leaks
    assert "does not get a plain federated_secure_modular_sum" in leak


@pytest.mark.slow
def test_a_run_of_the_distributed_mean_has_all_its_noise_whoever_takes_part(tmp_path):
    size = 4096
    mean = tff.learning.ddp_secure_aggregator(1.0, 40, bits=14).create(
        tff.TensorType(np.float32, [size])
    )
    assert walks.aggregation_kinds(mean.next.to_building_block()) == {intrinsics.Channel.SECURE}
    package = Package.from_process(mean)
    # The median's count and zeroing's two share a multiplier of 4. Rounding lengthens the rest.
    on_sum = (1 - 4**-2) ** -0.5
    radius = math.sqrt((2**14 / 3.8906) ** 2 - 40) / math.sqrt(40**2 / size + on_sum**2) / 2
    rounded = math.sqrt(radius**2 + size / 4 + 6 * (radius + 32))
    total = ((on_sum * radius / rounded) ** -2 + 4**-2) ** -0.5
    assert package.privacy.noise_multiplier == pytest.approx(total, rel=2e-4)

    data = {f"c{n}": np.zeros(size, np.float32) for n in range(200)}
    run = run_rounds(package, data, 3, tmp_path, pipeline_options=INLINE)
    assert spent(run)["epsilon"] == by_hand((package.privacy.noise_multiplier, 0.2, 3))
    assert (spent(run)["sampling"], spent(run)["leaks"]) == ("poisson", [])
    noise = mean.next(mean.initialize(), []).result
    assert noise.std() == pytest.approx(on_sum * 0.1 / 40, rel=0.07)


@functools.cache
def histogram(dp_mechanism, noise_multiplier=2.0):
    return Package.from_process(
        tff.analytics.build_hierarchical_histogram_process(
            0, 1, 2048, 2, "sub-sampling", 3, dp_mechanism, noise_multiplier
        )
    )


def launch(package, rounds, out, **arguments):
    data = {f"c{n}": np.float32([0.25] * 5) for n in range(20)}
    return run_rounds(package, data, rounds, out, pipeline_options=INLINE, **arguments)


def nodes(run):
    return run.state()["aggregated_hierarchical_histogram"]["flat_values"]


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ["central-gaussian", "distributed-discrete-gaussian"])
def test_a_histogram_s_epsilon_follows_its_cohorts(mechanism, tmp_path):
    package, deviation = histogram(mechanism), 2.0 * 3 * math.sqrt(12)
    noise = 2.0 if mechanism == "central-gaussian" else 2.0 * math.sqrt(1 - deviation**-2)
    launch(package, 1, tmp_path / "all", seed=1)
    everyone = launch(package, 2, tmp_path / "all", seed=1)
    assert spent(everyone)["epsilon"] == by_hand((noise, 1, 2))
    assert [record["clients"] for record in everyone.records] == [20, 20]
    assert nodes(everyone)[-1000:].std() == pytest.approx(deviation, rel=0.13)
    with pytest.raises(ValueError, match="clients_per_round"):
        launch(package, 3, tmp_path / "all", seed=1, clients_per_round=20)

    again = launch(package, 2, tmp_path / "again", seed=1, clients_per_round=5)
    assert spent(again)["epsilon"] == by_hand((noise, 1, 2))
    assert abs(np.corrcoef(nodes(again), nodes(everyone))[0, 1]) < 0.15

    secret = launch(package, 12, tmp_path / "secret", clients_per_round=10)
    assert spent(secret)["epsilon"] == by_hand((noise, 0.5, 12))
    assert len({record["clients"] for record in secret.records}) > 1
    with pytest.raises(ValueError, match="--clients_per_round is 21, but the data has 20"):
        launch(package, 1, tmp_path / "many", clients_per_round=21)


@pytest.mark.slow
def test_a_histogram_without_noise_keeps_no_account_for_its_timestamp(tmp_path):
    run = launch(histogram("no-noise", 0.0), 1, tmp_path)
    assert (nodes(run)[0], run.privacy) == (60, None)


@pytest.mark.filterwarnings("error:With bits")
def test_too_few_bits_for_the_size_of_a_model_warn():
    factory = tff.learning.ddp_secure_aggregator(1.0, 100, bits=8)
    with pytest.raises(UserWarning, match="Raise bits"):
        factory.create(tff.TensorType(np.float32, [2**16]))
