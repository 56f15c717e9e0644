"""Users' own `VariableModel`s, and ours inside users' own computations."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import (
    BIAS,
    KERNEL,
    SPEC,
    algorithms,
    assert_close,
    client,
    cohort,
    fed_avg,
    linear_fed_avg,
    linear_functional,
    linear_keras,
    linear_sgd,
    mean,
    models,
    one_round,
    optimizers,
    wrap,
)


class Linear(models.VariableModel):
    """Least squares, which also tracks the last batch's mean feature as a moving statistic."""

    input_spec = SPEC

    def __init__(self):
        self.kernel, self.bias = tf.Variable(KERNEL), tf.Variable(BIAS)
        self.scale = tf.Variable(1.0, trainable=False)
        self.last_mean = tf.Variable(0.0, trainable=False)
        self.examples = tf.Variable(0, trainable=False)
        self.unlisted_batches = tf.Variable(0, trainable=False)

    trainable_variables = property(lambda self: [self.kernel, self.bias])
    non_trainable_variables = property(lambda self: [self.scale, self.last_mean])
    local_variables = property(lambda self: [self.examples])

    @tf.function
    def predict_on_batch(self, x, training=True):
        return self.scale * (x @ self.kernel + self.bias)

    def forward_pass(self, batch, training=True):
        x, y = batch
        predictions = self.predict_on_batch(x, training)
        if training:
            self.last_mean.assign(tf.reduce_mean(x))
        if tf.shape(x)[0] > 0:  # Needs AutoGraph.
            self.unlisted_batches.assign_add(1)
        self.examples.assign_add(tf.shape(x)[0])
        return models.BatchOutput(tf.reduce_mean(tf.square(predictions - y)), predictions)

    def report_local_unfinalized_metrics(self):
        return OrderedDict(examples=self.examples, batches=[self.unlisted_batches])

    def metric_finalizers(self):
        return OrderedDict(examples=lambda total: total, batches=lambda totals: totals[0])

    def reset_metrics(self):
        self.examples.assign(0)


def test_a_subclass_trains_with_fresh_local_variables_for_each_client():
    process, clients = fed_avg(Linear), cohort()
    weights, metrics = one_round(process, clients)
    assert_close(weights.trainable, linear_fed_avg(clients))
    last_means = [[batches[-1][0].mean()] for batches in clients]
    assert_close(weights.non_trainable, [1.0, *mean(last_means, [3, 1, 4])])
    assert metrics["client_work"]["train"] == OrderedDict(examples=8, batches=5)
    x = clients[0][0][0]
    kernel, bias = weights.trainable
    assert_close(process.model_export.predict(weights, x), x @ kernel + bias)


def test_a_subclass_is_evaluated():
    _, metrics = one_round(algorithms.build_fed_eval(Linear), cohort())
    figures = metrics["client_work"]["eval"]["current_round_metrics"]
    assert figures == OrderedDict(examples=8, batches=5)


def test_a_functional_model_given_variables_trains_alike():
    def model_fn():
        return models.model_from_functional(linear_functional(), [keras.metrics.MeanSquaredError])

    weights, metrics = one_round(fed_avg(model_fn), cohort())
    assert_close(weights.trainable, linear_fed_avg(cohort()))
    train = metrics["client_work"]["train"]
    assert train["loss"] == pytest.approx(train["mean_squared_error"])


def test_a_wrapped_keras_model_works_eagerly():
    model, ((x, y),) = linear_keras(), client(0, 2)
    output = model.forward_pass((x, y))
    assert_close(output, [np.mean((x @ KERNEL + BIAS - y) ** 2), x @ KERNEL + BIAS, 2])
    totals = model.report_local_unfinalized_metrics()
    model.reset_metrics()
    assert_close(model.metric_finalizers()["loss"](totals["loss"]), output.loss)
    assert model.report_local_unfinalized_metrics()["num_examples"] == [0]


def step_with_ours(variables):
    optimizer = optimizers.build_sgdm(0.1)
    state = optimizer.initialize([tf.TensorSpec(each.shape) for each in variables])

    def step(gradients):
        _, updated = optimizer.next(state, variables, gradients)
        tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, updated)

    return step


def step_with_keras(variables):
    optimizer = keras.optimizers.SGD(0.1)
    return lambda gradients: optimizer.apply_gradients(zip(gradients, variables, strict=True))


def own_client_update(model_fn, make_step):
    """A client's training as TFF's "build your own algorithm" tutorial writes it."""
    weights_type = models.weights_type_from_model(model_fn).trainable
    data_type = tff.SequenceType(tff.types.tensorflow_to_type(SPEC))

    @tf.function
    def train(model, step, dataset, weights):
        variables = model.trainable_variables
        tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, weights)
        for batch in dataset:
            with tf.GradientTape() as tape:
                output = model.forward_pass(batch)
            step(tape.gradient(output.loss, variables))
        return variables, model.report_local_unfinalized_metrics()

    @tff.tensorflow.computation(data_type, weights_type)
    def client_update(dataset, weights):
        model = model_fn()
        return train(model, make_step(model.trainable_variables), dataset, weights)

    @tff.federated_computation(
        tff.FederatedType(data_type, tff.CLIENTS), tff.FederatedType(weights_type, tff.SERVER)
    )
    def run_round(data, weights):
        trained, totals = tff.federated_map(client_update, (data, tff.federated_broadcast(weights)))
        aggregate = tff.learning.metrics.sum_then_finalize(model_fn().metric_finalizers())
        return trained, aggregate(totals)

    return run_round


@pytest.mark.parametrize("make_step", [step_with_ours, step_with_keras])
def test_a_keras_model_inside_the_users_own_computation(make_step):
    start = [np.ones((2, 1), np.float32), np.ones(1, np.float32)]
    trained, metrics = own_client_update(linear_keras, make_step)(cohort(), start)
    assert_close(trained, [linear_sgd(batches, start=start) for batches in cohort()])
    assert (metrics["num_examples"], metrics["num_batches"]) == (8, 5)


def test_dropout_differs_between_clients_in_the_users_own_computation():
    def model_fn():
        return wrap(keras.Sequential([keras.layers.Dropout(0.5, seed=1), keras.layers.Dense(1)]))

    run_round = own_client_update(model_fn, step_with_ours)
    (first, second), _ = run_round([client(0, 32, batch=32)] * 2, [KERNEL, BIAS])
    assert not np.allclose(first[0], second[0], rtol=0, atol=0)
