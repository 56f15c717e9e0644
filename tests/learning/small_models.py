"""Tiny models and clients, and FedAvg's arithmetic in NumPy to check them against."""

from collections import OrderedDict

import keras
import numpy as np
import tensorflow as tf

import tfbackend as tff

SPEC = (tf.TensorSpec([None, 2], tf.float32), tf.TensorSpec([None, 1], tf.float32))
KERNEL = np.array([[0.5], [-0.25]], np.float32)
BIAS = np.array([0.125], np.float32)

algorithms = tff.learning.algorithms
models = tff.learning.models
optimizers = tff.learning.optimizers


def client(seed, examples, batch=2):
    """A list of (x, y) batches; the last may be short."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(examples, 2)).astype(np.float32)
    y = (x @ [[2.0], [-1.0]] + 0.5).astype(np.float32)
    return [(x[i : i + batch], y[i : i + batch]) for i in range(0, examples, batch)]


def cohort():
    return [client(0, 3), client(1, 1), client(2, 4)]


def size(batches):
    return sum(len(y) for _, y in batches)


def wrap(network, spec=SPEC, **options):
    options.setdefault("loss", keras.losses.MeanSquaredError())
    return models.from_keras_model(network, input_spec=spec, **options)


def linear_network(**options):
    network = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, **options)])
    network.set_weights([KERNEL, BIAS])
    return network


def linear_keras():
    return wrap(linear_network())


def linear_functional():
    def update(state, labels, output, sample_weight=None):
        return OrderedDict(count=state["count"] + output.num_examples)

    return models.FunctionalModel(
        initial_weights=((KERNEL, BIAS), ()),
        predict_on_batch_fn=lambda weights, x, training: x @ weights[0][0] + weights[0][1],
        loss_fn=lambda output, label, sample_weight: tf.reduce_mean(tf.square(output - label)),
        metrics_fns=(lambda: OrderedDict(count=0), update, lambda state: state),
        input_spec=SPEC,
    )


def fed_avg(model_fn, rate=0.1, server=None, **options):
    return algorithms.build_weighted_fed_avg(
        model_fn, optimizers.build_sgdm(rate), server, **options
    )


def one_round(process, clients):
    """The model's weights, and the metrics, after the first round."""
    state, metrics = process.next(process.initialize(), clients)
    return state.global_model_weights, metrics


def linear_gradients(weights, x, y):
    error = 2 * (x @ weights[0] + weights[1] - y) / len(y)
    return [x.T @ error, error.sum(axis=0)]


def linear_sgd(batches, rate=0.1, start=(KERNEL, BIAS), pull=0.0):
    weights = list(start)
    for x, y in batches:
        steps = zip(weights, linear_gradients(weights, x, y), start, strict=True)
        weights = [w - rate * (g + pull * (w - w0)) for w, g, w0 in steps]
    return weights


def mean(weight_lists, factors):
    columns = zip(*weight_lists, strict=True)
    return [np.average(column, axis=0, weights=factors) for column in columns]


def linear_fed_avg(clients, **options):
    return mean([linear_sgd(each, **options) for each in clients], list(map(size, clients)))


def keras_sgd(network, batches, rate=0.1, loss=None):
    """Trains a network in place, eagerly and with its own variables."""
    loss = loss or keras.losses.MeanSquaredError()
    optimizer = keras.optimizers.SGD(rate)
    for x, y in batches:
        with tf.GradientTape() as tape:
            predictions = network(tf.nest.map_structure(tf.constant, x), training=True)
            total = loss(y, predictions) + sum(network.losses)
        optimizer.apply(tape.gradient(total, network.trainable_weights), network.trainable_weights)
    return models.ModelWeights.from_model(network).convert_variables_to_arrays()


def assert_close(actual, expected, rtol=1e-4):
    pairs = zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True)
    for left, right in pairs:
        assert np.all(np.isfinite(left))
        np.testing.assert_allclose(left, right, rtol=rtol, atol=1e-6)


def assert_identical(actual, expected):
    for left, right in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert np.asarray(left).tobytes() == np.asarray(right).tobytes()
