"""Keras's random draws in a user's own computation are fresh, unless they are given a seed."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff

BATCHES = tff.SequenceType(tff.TensorType(np.float32, [None, 64]))
CLIENTS = [[np.ones((1, 64), np.float32)] * 2] * 3


def masks_of(get_layer):
    """Gives each client's sum of dropout masks, over two batches."""

    @tff.tensorflow.computation(BATCHES)
    def work(batches):
        layer = get_layer()
        return batches.reduce(tf.zeros([64]), lambda total, x: total + layer(x, training=True)[0])

    return tff.federated_computation(
        lambda data: tff.federated_map(work, data), tff.FederatedType(BATCHES, tff.CLIENTS)
    )


def distinct(arrays):
    return len({array.tobytes() for array in arrays})


@pytest.mark.parametrize("is_captured", [False, True])
def test_dropout_in_a_users_own_work_differs_by_client_round_and_batch(is_captured):
    outside = keras.layers.Dropout(0.5)
    masks = masks_of(lambda: outside if is_captured else keras.layers.Dropout(0.5))
    sums = masks(CLIENTS) + masks(CLIENTS)
    assert distinct(sums) == 6
    assert set(sums[0]) == {0, 2, 4}


def test_dropout_follows_the_contexts_seed():
    masks, results = masks_of(lambda: keras.layers.Dropout(0.5)), []
    for _ in range(2):
        context = tff.backends.native.create_sync_local_cpp_execution_context(seed=3)
        with tff.framework.get_context_stack().install(context):
            results.append(masks(CLIENTS))
    np.testing.assert_array_equal(*results)
    assert distinct(results[0]) == 3


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_layers_own_seed_is_kept(is_captured):
    layer, outside = (keras.layers.Dropout(0.5, seed=7) for _ in range(2))
    expected = sum(layer(x, training=True)[0] for x in CLIENTS[0])
    masks = masks_of(lambda: outside if is_captured else keras.layers.Dropout(0.5, seed=7))
    np.testing.assert_array_equal(masks(CLIENTS), [expected] * 3)


def test_noise_from_the_global_generator_is_fresh_and_leaves_it_usable():
    keras.backend.clear_session(free_memory=False)
    first, second = (tff.tensorflow.computation(lambda: keras.random.normal([4])) for _ in range(2))
    assert distinct([first(), first(), second(), keras.random.normal([4]).numpy()]) == 4
