"""What a private aggregator covers, and what a process says goes round it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import (
    algorithms,
    client,
    fed_avg,
    linear_functional,
    optimizers,
    wrap,
)


def private_process(noise_multiplier, clip):
    def model_fn():
        hidden = [keras.layers.Dense(50), keras.layers.BatchNormalization(momentum=0.5)]
        return wrap(keras.Sequential([*hidden, keras.layers.Dense(1)]))

    factory = tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(noise_multiplier, 1, clip)
    sgd = optimizers.build_sgdm(0.1)
    return algorithms.build_unweighted_fed_avg(model_fn, sgd, model_aggregator=factory)


def weights_before_and_after(process):
    state = process.initialize()
    return state.global_model_weights, process.next(
        state, [client(0, 4)]
    ).state.global_model_weights


def test_the_clip_covers_the_whole_update_with_its_moving_statistics():
    process = private_process(0.0, clip=0.5)
    before, after = weights_before_and_after(process)
    change = tf.nest.map_structure(np.subtract, after, before)
    assert tf.linalg.global_norm(tf.nest.flatten(change)).numpy() == pytest.approx(0.5, rel=1e-4)
    assert tf.linalg.global_norm(change.non_trainable) > 0.01
    assert "the metrics under client_work" in process.privacy.not_private


def test_moving_statistics_get_noise_but_no_variance_becomes_negative():
    _, after = weights_before_and_after(private_process(100.0, clip=1.0))
    mean, variance = after.non_trainable
    assert 50 < mean.std() < 200
    assert variance.min() == 0


def test_a_process_without_noise_claims_no_privacy():
    assert fed_avg(linear_functional()).privacy is None
