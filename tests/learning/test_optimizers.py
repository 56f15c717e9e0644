import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.learning.small_models import assert_close, optimizers

BUILDERS = {
    "sgd": lambda: optimizers.build_sgdm(0.1),
    "momentum": lambda: optimizers.build_sgdm(0.1, momentum=0.5),
    "adam": lambda: optimizers.build_adam(0.1),
    "adamw": lambda: optimizers.build_adamw(0.1),
    "adagrad": lambda: optimizers.build_adagrad(0.5),
    "adafactor": lambda: optimizers.build_adafactor(0.1),
    "yogi": lambda: optimizers.build_yogi(0.1),
    "rmsprop": lambda: optimizers.build_rmsprop(0.03),
}
every_optimizer = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def start(optimizer, weights):
    return optimizer.initialize(tf.nest.map_structure(tf.TensorSpec.from_tensor, weights))


@every_optimizer
def test_converges_and_keeps_structure_and_dtypes(build):
    optimizer = build()
    weights = {"b": tf.constant([1.0, -1.0]), "a": [tf.constant(1.0, tf.float64)]}
    state = first = start(optimizer, weights)
    for _ in range(60):
        state, weights = optimizer.next(state, weights, weights)  # The gradient of |w|^2 / 2.
    tf.nest.assert_same_structure(state, first)
    assert (weights["a"][0].dtype, weights["b"].dtype) == (tf.float64, tf.float32)
    assert max(np.abs(w).max() for w in tf.nest.flatten(weights)) < 0.1


@every_optimizer
def test_slices_act_as_their_dense_gradient_and_none_changes_nothing(build):
    optimizer = build()
    weights = [tf.ones([3, 2]), tf.ones([2])]
    slices = tf.IndexedSlices(tf.ones([3, 2]), tf.constant([2, 0, 2]), tf.constant([3, 2]))
    dense = tf.constant([[1.0, 1.0], [0.0, 0.0], [2.0, 2.0]])
    state = start(optimizer, weights)
    result = optimizer.next(state, weights, [slices, None])
    assert_close(result, optimizer.next(state, weights, [dense, None]))
    assert_close(result[1][1], weights[1])


@every_optimizer
def test_hyperparameters_live_in_the_state(build):
    optimizer, weights = build(), tf.ones([2])
    state = start(optimizer, weights)
    frozen = optimizer.set_hparams(state, {"learning_rate": 0.0})
    assert optimizer.get_hparams(state)["learning_rate"] > 0
    assert_close(optimizer.next(frozen, weights, weights)[1], weights)
    with pytest.raises(ValueError, match="learning_rat'"):
        optimizer.set_hparams(state, {"learning_rat": 0.0})


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("momentum", lambda: keras.optimizers.SGD(0.1, momentum=0.5)),
        ("adam", lambda: keras.optimizers.Adam(0.1)),
        ("adamw", lambda: keras.optimizers.AdamW(0.1)),
        ("adagrad", lambda: keras.optimizers.Adagrad(0.5)),
        ("rmsprop", lambda: keras.optimizers.RMSprop(0.03)),
    ],
)
def test_agrees_with_keras(name, peer):
    optimizer, peer = BUILDERS[name](), peer()
    weights, variable = tf.constant([1.0, -2.0]), keras.Variable([1.0, -2.0])
    state = start(optimizer, weights)
    for gradient in map(tf.constant, ([0.5, -1.0], [0.25, 0.0], [-1.5, 3.0])):
        state, weights = optimizer.next(state, weights, gradient)
        peer.apply([gradient], [variable])
    assert_close(weights, variable.numpy())


def halved_after_one_step(step):
    return 1.0 if step < 1 else 0.5


@pytest.mark.parametrize(
    "schedule",
    [
        halved_after_one_step,
        keras.optimizers.schedules.PiecewiseConstantDecay([0], [1.0, 0.5]),
    ],
)
def test_a_schedule_sets_the_rate_of_each_step(schedule):
    optimizer = optimizers.schedule_learning_rate(optimizers.build_sgdm(9.0), schedule)
    weight = tf.constant(0.0)
    state = start(optimizer, weight)
    for expected in (-1.0, -1.5, -2.0):
        state, weight = optimizer.next(state, weight, tf.constant(1.0))
        assert weight == expected


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: optimizers.build_sgdm(-1.0), ValueError, "learning_rate"),
        (lambda: optimizers.build_sgdm(np.nan), ValueError, "finite"),
        (lambda: optimizers.build_sgdm(0.1, momentum=1.5), ValueError, "between 0 and 1"),
        (
            lambda: optimizers.build_yogi(0.1, initial_preconditioner_value=-1),
            ValueError,
            "initial",
        ),
        (lambda: optimizers.build_adam(lambda step: 0.1), TypeError, "schedule_learning_rate"),
    ],
)
def test_bad_hyperparameters_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_mismatched_gradients_and_state_are_refused():
    optimizer, weights = optimizers.build_adam(0.1), [tf.ones([2])]
    state = start(optimizer, weights)
    with pytest.raises(ValueError, match="Weight 0"):
        optimizer.next(state, weights, [tf.ones([1])])
    with pytest.raises(ValueError, match="structure"):
        optimizer.next(state, weights, weights * 2)
    with pytest.raises(ValueError, match="accumulator"):
        optimizer.next(state, [tf.ones([3])], [tf.ones([3])])
