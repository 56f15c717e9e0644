import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.learning.small_models import (
    algorithms,
    assert_close,
    client,
    linear_functional,
    linear_gradients,
    one_round,
    optimizers,
)
from tests.learning.test_optimizers import start

build = optimizers.build_adafactor


def test_agrees_with_keras_and_keeps_only_rows_and_columns():
    random, shapes = np.random.default_rng(0), ([], [3], [4, 3], [2, 4, 3])
    weights = [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]
    optimizer, peer = build(0.6), keras.optimizers.Adafactor(0.6)
    state, variables = start(optimizer, weights), list(map(keras.Variable, weights))
    for _ in range(4):
        gradients = [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]
        state, weights = optimizer.next(state, weights, gradients)
        peer.apply(gradients, variables)
    assert_close(weights, [variable.numpy() for variable in variables])
    assert [each.shape for each in state["moments"][3]] == [[2, 4], [2, 3]]


@pytest.mark.parametrize("dtype", [tf.float16, tf.float32])
@pytest.mark.parametrize("epsilon_1", [0, 1e-30])
def test_an_idle_row_and_column_stay_and_a_fixed_rate_is_not_capped(dtype, epsilon_1):
    optimizer = build(2.0, epsilon_1=epsilon_1, relative_step=False)
    weights = [tf.ones([2, 2], dtype)] * 2
    gradients = [tf.constant([[300, 0], [0, 0]], dtype), tf.zeros([2, 2], dtype)]
    _, weights = optimizer.next(start(optimizer, weights), weights, gradients)
    assert_close(weights, [np.array([[-1, 1], [1, 1]]), np.ones([2, 2])])


@pytest.mark.slow
def test_serves_at_the_clients_and_under_a_schedule_at_the_server():
    model, batches, own = linear_functional(), client(0, 4), build(0.1)
    served = optimizers.schedule_learning_rate(build(9.0), lambda _: 0.1)
    first = weights = list(map(tf.constant, model.initial_weights[0]))
    state = start(own, weights)
    for batch in batches:
        gradients = linear_gradients([each.numpy() for each in weights], *batch)
        state, weights = own.next(state, weights, gradients)
    _, expected = own.next(start(own, first), first, list(map(tf.subtract, first, weights)))
    process = algorithms.build_weighted_fed_avg(model, own, served)
    assert_close(one_round(process, [batches])[0], expected)


def test_bad_arguments_are_named():
    for name, value in (("beta_2_decay", 0.8), ("clip_threshold", 0), ("epsilon_2", np.nan)):
        with pytest.raises(ValueError, match=name):
            build(0.1, **{name: value})
    with pytest.raises(TypeError, match="relative_step"):
        build(0.1, relative_step="no")
    with pytest.raises(ValueError, match="Call `initialize`"):
        build(0.1).next(start(build(0.1), tf.ones([2])), tf.ones([3]), tf.ones([3]))
