import functools
import warnings
from collections import OrderedDict

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import beam_pipelines
import tfbackend as tff
from tests.aggregators.updates import first_round
from tests.learning import small_models
from tfbackend.aggregators.ranks import keys

WIDTH = 12
FACTORIES = {
    "median": tff.aggregators.MedianFactory(),
    "trimmed": tff.aggregators.TrimmedMeanFactory(0.2),
}
each_statistic = pytest.mark.parametrize("name", FACTORIES)


@functools.cache
def process_of(name):
    return FACTORIES[name].create(tff.TensorType(np.float32, [WIDTH]))


def result(name, table):
    return first_round(process_of(name), list(np.float32(table))).result


def expected(name, table):
    statistic = np.median if name == "median" else lambda x: scipy.stats.trim_mean(x, 0.2)
    with warnings.catch_warnings(action="ignore"):
        return np.array([statistic(x[~np.isnan(x)]) for x in np.float64(table).T])


def assert_right(name, table):
    table = np.float32(table)
    tolerance = 0 if name == "median" else 2e-7
    np.testing.assert_allclose(result(name, table), np.float32(expected(name, table)), tolerance)


@each_statistic
@pytest.mark.parametrize("count", [1, 2, 3, 10, 15, 16, 31, 64, 1001])
def test_the_result_is_exact_at_every_scale_and_with_ties(name, count):
    random = np.random.default_rng(count)
    table = random.normal(size=(count, WIDTH)) * np.logspace(-30, 30, WIDTH)
    table[:, 0] = random.integers(-2, 3, count)
    table[:, 1] = 1 + random.integers(0, 20, count) * 2.0**-23
    table[:, 2] = random.choice([0.0, -0.0], count)
    table[:, 3] = np.finfo(np.float32).max
    assert_right(name, table)


@each_statistic
def test_poison_leaves_the_result_among_the_honest_values_in_any_order(name):
    random = np.random.default_rng(0)
    honest = 1e-3 * random.normal(5, 1, size=(32, WIDTH))
    poisons = [np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, 0]
    poison = random.choice(poisons, (8, WIDTH))
    poison[:, : len(poisons)] = poisons
    table = np.concatenate([poison, honest])
    found = result(name, table)
    assert_right(name, table)
    assert np.all((honest.min(axis=0) < found) & (found < honest.max(axis=0)))
    np.testing.assert_array_equal(result(name, random.permutation(table)), found)


@each_statistic
def test_what_is_not_finite_shows_once_it_is_too_much_to_drop(name):
    table = np.ones((4, WIDTH))
    table[:, :5] = np.transpose(
        [
            [np.nan] * 4,
            [np.inf] * 4,
            [-np.inf, -np.inf, 1, 2],
            [-np.inf, -np.inf, np.inf, np.inf],
            [np.nan, np.nan, np.nan, 7],
        ]
    )
    np.testing.assert_array_equal(result(name, table)[:6], [np.nan, np.inf, -np.inf, np.nan, 7, 1])
    assert np.isnan(result(name, [])).all()


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_keys_keep_the_order_of_floats(dtype):
    ordered = [-np.inf, dtype.min, -1, -1e-3, -0.0, 0.0, 1e-3, 1, dtype.max, np.inf, -np.nan]
    values = np.array(ordered, dtype.as_numpy_dtype)
    found = keys.from_floats(tf.constant(values))
    assert found.numpy().tolist() == sorted(set(found.numpy().tolist()))
    assert keys.to_floats(found, dtype).numpy()[:-1].tobytes() == values[:-1].tobytes()


@pytest.mark.slow
def test_a_structure_keeps_its_shapes_and_dtypes():
    value_type = OrderedDict(a=(np.float16, [2, 1]), b=[np.float64, (np.float16, [0]), np.float16])
    table = np.random.default_rng(0).normal(size=(6, 4))
    values = [
        OrderedDict(a=np.float16(row[:2, None]), b=[row[2], np.float16([]), np.float16(row[3])])
        for row in table
    ]
    found = first_round(FACTORIES["median"].create(tff.to_type(value_type)), values).result
    halves = np.median(np.float16(table), axis=0)
    np.testing.assert_array_equal(found["a"], halves[:2, None], strict=True)
    assert found["b"][0] == np.median(table[:, 2]) and found["b"][2] == halves[3]
    assert found["b"][1].shape == (0,)


@pytest.mark.slow
def test_a_run_in_shards_takes_the_median_of_the_clients_models_whatever_their_weights(tmp_path):
    clients = {f"c{n}": small_models.client(n, 2 + 3 * n) for n in range(5)}
    algorithms, sgd = tff.learning.algorithms, tff.learning.optimizers.build_sgdm(0.1)
    model = small_models.linear_functional()
    plain = algorithms.build_unweighted_fed_avg(model, sgd)
    alone = [
        plain.get_model_weights(first_round(plain, [data]).state).trainable
        for data in clients.values()
    ]
    median = tff.aggregators.as_weighted_aggregator(FACTORIES["median"])
    training = algorithms.build_weighted_fed_avg(model, sgd, model_aggregator=median)
    run = beam_pipelines.run_rounds(
        training, clients, 1, tmp_path, shards=3, pipeline_options=["--runner=inline"]
    )
    found = run.package.get_model_weights(run.state())["trainable"]
    for weight, *own in zip(found, *alone, strict=True):
        np.testing.assert_allclose(weight, np.median(own, axis=0), atol=1e-6)


def test_bad_arguments_are_refused():
    for fraction in (-0.1, 0.5, np.nan):
        with pytest.raises(ValueError, match="trim_fraction is dropped from each end"):
            tff.aggregators.TrimmedMeanFactory(fraction)
    with pytest.raises(TypeError, match="MedianFactory takes only floating-point"):
        FACTORIES["median"].create(tff.TensorType(np.int32))
    with pytest.raises(TypeError, match="fully known shape"):
        FACTORIES["trimmed"].create(tff.TensorType(np.float32, [None]))
