"""Whatever changes a Keras model's variables, apart from the optimizer."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfbackend as tff
from tests.learning import custom_parts
from tests.learning.small_models import (
    SPEC,
    algorithms,
    assert_close,
    assert_identical,
    client,
    cohort,
    fed_avg,
    keras_sgd,
    linear_network,
    mean,
    models,
    one_round,
    optimizers,
    size,
    wrap,
)

slow = pytest.mark.slow
MSE = keras.losses.MeanSquaredError()
SGD = optimizers.build_sgdm(0.1)


def network_with(*inner, **options):
    start = keras.initializers.RandomUniform(0.1, 1, seed=1)
    first = layers.Dense(2, kernel_initializer=start, **options)
    return keras.Sequential([keras.Input([2]), first, *inner, layers.Dense(1, None, True, start)])


def by_keras(network, clients):
    """Keras's own training on each client from the same start, and then the weighted mean."""
    start, results = network.get_weights(), []
    for batches in clients:
        results.append(tf.nest.flatten(keras_sgd(network, batches)))
        network.set_weights(start)
    return mean(results, list(map(size, clients)))


@slow
@pytest.mark.parametrize(
    "layer",
    [
        custom_parts.Shrinking,
        lambda: layers.SpectralNormalization(layers.Dense(2)),
        custom_parts.Centred,
        custom_parts.CentredSometimes,
        custom_parts.CentredInPlace,
    ],
)
def test_what_a_layer_writes_is_trained_on_and_averaged(layer):
    network = network_with(layer(), kernel_constraint=keras.constraints.UnitNorm())
    before = network.get_weights()
    weights, _ = one_round(fed_avg(lambda: wrap(network)), cohort())
    assert_identical(network.get_weights(), before)
    assert_close(weights, by_keras(network, cohort()), rtol=1e-3)


def test_a_stateful_layer_goes_on_within_a_client_and_starts_afresh_for_the_next():
    adder = layers.SimpleRNN(1, None, False, "ones", "ones", stateful=True)
    network = keras.Sequential([keras.Input(batch_shape=[1, 1, 1]), adder])
    spec = (tf.TensorSpec([1, 1, 1]), tf.TensorSpec([1, 1]))
    process = fed_avg(lambda: wrap(network, spec), rate=0.0)
    batch = (np.ones([1, 1, 1], np.float32), np.zeros([1, 1], np.float32))
    _, measured = one_round(process, [[batch] * 3, [batch] * 2])
    assert measured["client_work"]["train"]["loss"] == pytest.approx((1 + 4 + 9 + 1 + 4) / 5)
    assert str(process.model_export.predict.type_signature.parameter[1]) == "float32[1,1,1]"


def unit_norm_model():
    return wrap(linear_network(kernel_constraint="unit_norm"))


@pytest.mark.parametrize(
    "build",
    [
        lambda: algorithms.build_fed_sgd(unit_norm_model, optimizers.build_sgdm(1.0)),
        pytest.param(lambda: fed_avg(unit_norm_model, server=optimizers.build_adam(1)), marks=slow),
        pytest.param(lambda: fed_avg(unit_norm_model, server=optimizers.build_sgdm(3)), marks=slow),
        pytest.param(
            lambda: algorithms.build_unweighted_fed_prox(
                unit_norm_model, 0.1, SGD, model_aggregator=tff.learning.dp_aggregator(1.0, 20)
            ),
            marks=slow,
        ),
    ],
    ids=["fed_sgd", "adam", "long_step", "noise"],
)
def test_a_server_step_that_is_no_plain_mean_is_constrained_too(build):
    weights, _ = one_round(build(), cohort())
    assert np.linalg.norm(weights.trainable[0]) == pytest.approx(1, rel=1e-5)


@slow
def test_mixed_precision_keeps_gradients_that_float16_would_round_to_zero():
    network = keras.Sequential([keras.Input([2]), layers.Dense(1, None, False, "zeros")])
    network.dtype_policy = network.layers[0].dtype_policy = "mixed_float16"
    process = fed_avg(lambda: wrap(network, loss=lambda y, output: y * output), rate=1.0)
    for slope in (1e-8, 100):  # The second overflows when it is scaled.
        batch = (np.ones((1, 2), np.float32), np.full((1, 1), slope, np.float32))
        weights, _ = one_round(process, [[batch]])
        np.testing.assert_allclose(weights.trainable[0], -slope, rtol=1e-2)


@slow
def test_a_functional_model_given_variables_keeps_what_keras_does():
    network = network_with(
        layers.BatchNormalization(), kernel_constraint="unit_norm", kernel_regularizer="l2"
    )
    model = models.functional_model_from_keras(network, MSE, SPEC)
    clients = [client(0, 6, batch=3)]
    weights, _ = one_round(fed_avg(lambda: models.model_from_functional(model)), clients)
    assert_close(weights, by_keras(network, clients), rtol=1e-3)


@slow
def test_a_loss_that_reads_a_weight_sees_it_change_and_trains_it():
    network, batches = linear_network(), client(0, 5)

    def loss(labels, predictions):
        return MSE(labels, predictions) + tf.reduce_sum(tf.square(network.layers[0].kernel))

    with pytest.raises(ValueError, match=r"kernel.*Use `from_keras_model`"):
        fed_avg(models.functional_model_from_keras(network, loss, SPEC))
    weights, _ = one_round(fed_avg(lambda: wrap(network, loss=loss)), [batches])
    assert_close(weights, keras_sgd(network, batches, loss=loss))


def test_a_call_with_no_training_argument_leaves_its_layers_in_inference_mode_as_fit_does():
    class Untold(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = network_with(layers.BatchNormalization())

        def call(self, x):
            return self.inner(x)

    network, batches = Untold(), client(0, 4)
    network(batches[0][0])
    weights, _ = one_round(fed_avg(lambda: wrap(network)), [batches])
    network.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=True)
    for batch in batches:
        network.train_on_batch(*batch)
    assert_close(weights, models.ModelWeights.from_model(network).convert_variables_to_arrays())


class Counting(layers.Layer):
    def build(self, _):
        self.steps = self.add_weight((), "zeros", "int32", trainable=False, name="steps")

    def call(self, x):
        self.steps.assign_add(1)
        return x


def test_an_integer_that_training_writes_is_named():
    with pytest.warns(UserWarning, match="steps.*make them floats"):
        fed_avg(lambda: wrap(network_with(Counting())))


def test_fed_sgd_refuses_a_layer_that_writes_its_trainable_weights():
    with pytest.raises(ValueError, match="writes its own trainable weights"):
        algorithms.build_fed_sgd(lambda: wrap(network_with(custom_parts.Shrinking())))


@pytest.mark.parametrize("hook", ["train_step", "test_step", "compute_loss", "compute_metrics"])
def test_a_method_that_only_fit_calls_is_refused_and_the_way_round_it_works(hook):
    network = type("Own", (keras.Sequential,), {hook: lambda *_: None})([layers.Dense(1)])
    with pytest.raises(ValueError, match=hook):
        wrap(network)
    with pytest.raises(ValueError, match=hook):
        models.functional_model_from_keras(network, MSE, SPEC)
    wrap(keras.Sequential([network]))


def test_float8_training_is_refused():
    network = linear_network()
    network.layers[0].quantize("float8")
    with pytest.raises(ValueError, match="overwrite_with_gradient"):
        wrap(network)
