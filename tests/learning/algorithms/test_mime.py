"""Mime Lite against its arithmetic in NumPy."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import (
    BIAS,
    KERNEL,
    algorithms,
    assert_close,
    assert_identical,
    client,
    cohort,
    fed_avg,
    linear_fed_avg,
    linear_functional,
    linear_gradients,
    linear_keras,
    mean,
    one_round,
    optimizers,
    size,
    wrap,
)

MOMENTUM = optimizers.build_sgdm(0.1, momentum=0.5)


def by_hand(clients, rates):
    weights, velocity = [KERNEL, BIAS], [0 * KERNEL, 0 * BIAS]
    sizes = list(map(size, clients))
    for rate in rates:
        trained, gradients = [], []
        for batches in clients:
            whole = map(np.concatenate, zip(*batches, strict=True))
            gradients.append(linear_gradients(weights, *whole))
            own = weights
            for batch in batches:
                steps = zip(own, linear_gradients(own, *batch), velocity, strict=True)
                own = [w - rate * (g + 0.5 * v) for w, g, v in steps]
            trained.append(own)
        velocity = [0.5 * v + g for v, g in zip(velocity, mean(gradients, sizes), strict=True)]
        weights = mean(trained, sizes)
    return weights, velocity


def test_rounds_follow_the_paper_without_bad_clients_and_outlast_an_empty_one():
    process = algorithms.build_mime_lite_with_optimizer_schedule(
        linear_keras, lambda number: 0.1 if number < 1 else 0.05, MOMENTUM
    )
    broken = [(np.full_like(x, np.nan), y) for x, y in client(3, 2)]
    state = process.initialize()
    for _ in range(3):
        state, metrics = process.next(state, [*cohort(), broken, []])
    weights, velocity = by_hand(cohort(), [0.1, 0.05, 0.05])
    number, (shared, _) = state.client_work
    assert_close((state.global_model_weights, shared["accumulator"]), (weights, velocity))
    assert (number, metrics["client_work"]["rejected_clients"]) == (3, 1)
    assert metrics["client_work"]["train"]["num_examples"] == 8  # One pass is counted.
    for nobody in ([], [[]], [broken]):
        after, metrics = process.next(state, nobody)
        assert_identical((after[0], after.client_work[1]), (state[0], state.client_work[1]))
        assert metrics["finalizer"]["update_non_finite"] == 1


def test_with_plain_sgd_it_is_fed_avg_and_no_gradient_needs_noise():
    with warnings.catch_warnings(action="error", category=UserWarning):
        private = algorithms.build_unweighted_mime_lite(
            linear_functional(),
            optimizers.build_sgdm(0.1),
            model_aggregator=tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(1, 3, 1),
        )
    assert not private.privacy.leaks
    process = algorithms.build_weighted_mime_lite(linear_functional(), optimizers.build_sgdm(0.1))
    assert_close(one_round(process, cohort())[0], linear_fed_avg(cohort()))


@pytest.mark.slow
def test_gradients_that_go_round_a_private_or_secure_aggregator_are_named():
    def private(**options):
        return algorithms.build_unweighted_mime_lite(
            linear_functional(), MOMENTUM, model_aggregator=noisy(1.0), **options
        ).privacy

    def noisy(multiplier):
        return tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(multiplier, 3, 1)

    with pytest.warns(UserWarning, match="private `full_gradient_aggregator`") as caught:
        assert "client_work" in private().leaks[0]
    assert caught[0].filename == __file__
    both = private(full_gradient_aggregator=noisy(2.0))
    assert (len(both.noises), both.leaks) == (2, ())
    secure = tff.aggregators.MeanFactory(tff.aggregators.SecureSumFactory(10.0))
    with pytest.warns(UserWarning, match="in the clear"):
        algorithms.build_weighted_mime_lite(linear_functional(), MOMENTUM, model_aggregator=secure)


@pytest.mark.slow
def test_the_gradients_pass_leaves_no_trace_in_statistics_or_a_stateful_layer():
    recurrent = keras.layers.SimpleRNN(1, None, False, "ones", "ones", stateful=True)
    layers = [keras.Input(batch_shape=[2, 1, 2]), keras.layers.BatchNormalization(), recurrent]
    network, spec = keras.Sequential(layers), (tf.TensorSpec([2, 1, 2]), tf.TensorSpec([2, 1]))
    clients = [[(x[:, None], y) for x, y in client(seed, 4)] for seed in range(2)]
    measured = tff.learning.add_debug_measurements(tff.aggregators.MeanFactory())
    process = algorithms.build_weighted_mime_lite(
        lambda: wrap(network, spec), MOMENTUM, full_gradient_aggregator=measured
    )
    weights, metrics = one_round(process, clients)
    # The velocity starts at zero, so the first round is FedAvg's.
    assert_close(weights, one_round(fed_avg(lambda: wrap(network, spec)), clients)[0])
    assert metrics["client_work"]["full_gradient_aggregator"]["server_update_norm"] > 0


def test_bad_arguments_are_named():
    model, scheduled = linear_functional(), algorithms.build_mime_lite_with_optimizer_schedule
    weighted, unweighted = (
        algorithms.build_weighted_mime_lite,
        algorithms.build_unweighted_mime_lite,
    )
    with pytest.raises(TypeError, match="`base_optimizer`"):
        weighted(model, keras.optimizers.SGD())
    with pytest.raises(TypeError, match="`server_optimizer`"):
        weighted(model, MOMENTUM, optimizers.build_sgdm)
    with pytest.raises(TypeError, match="`full_gradient_aggregator` must be a weighted"):
        weighted(model, MOMENTUM, full_gradient_aggregator=tff.aggregators.SumFactory())
    with pytest.raises(TypeError, match="full_gradient_aggregator must be an Unweighted"):
        unweighted(model, MOMENTUM, full_gradient_aggregator=tff.aggregators.MeanFactory())
    with pytest.raises(TypeError, match="`learning_rate_fn`"):
        scheduled(model, 0.1, MOMENTUM)
    with pytest.raises(ValueError, match="would have no effect"):
        scheduled(model, lambda _: 0.1, optimizers.schedule_learning_rate(MOMENTUM, lambda _: 1.0))
