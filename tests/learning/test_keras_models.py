"""Keras models of every kind, against Keras's own eager training on the same batches."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfbackend as tff
from tests.learning.small_models import (
    SPEC,
    algorithms,
    assert_close,
    assert_identical,
    client,
    fed_avg,
    keras_sgd,
    linear_keras,
    linear_network,
    linear_sgd,
    models,
    one_round,
    optimizers,
    wrap,
)


def assert_trains_like_keras(network, batches, spec=SPEC, loss=None):
    options = {} if loss is None else {"loss": loss}
    weights, _ = one_round(fed_avg(lambda: wrap(network, spec, **options)), [batches])
    assert_close(weights, keras_sgd(network, batches, loss=loss))


def test_one_client_at_server_rate_one_is_local_sgd():
    batches = client(0, 5)
    metrics = [keras.metrics.MeanAbsoluteError()]
    process = fed_avg(lambda: wrap(linear_network(), metrics=metrics))
    weights, measured = one_round(process, [batches])
    assert_close(weights.trainable, linear_sgd(batches))

    seen = [(linear_sgd(batches[:i]), x, y) for i, (x, y) in enumerate(batches)]
    errors = np.concatenate([x @ kernel + bias - y for (kernel, bias), x, y in seen])
    train = measured["client_work"]["train"]
    assert list(train) == ["mean_absolute_error", "loss", "num_examples", "num_batches"]
    assert_close(list(train.values()), [np.abs(errors).mean(), np.square(errors).mean(), 5, 3])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = layers.Dense(3, "tanh"), layers.Dense(1)

    def call(self, x):
        return self.last(self.hidden(x))


class SubclassedWithFunction(Subclassed):
    @tf.function
    def call(self, x):
        return self.last(self.hidden(x))


def sequential():
    return keras.Sequential([layers.Dense(3, "tanh"), layers.Dense(1)])


def functional():
    x = keras.Input([2])
    return keras.Model(x, layers.Dense(1)(layers.Dense(3, "tanh")(x)))


@pytest.mark.parametrize("build", [sequential, functional, Subclassed, SubclassedWithFunction])
def test_every_form_of_a_network_starts_from_its_weights_and_agrees(build):
    reference, network, batches = functional(), build(), client(0, 5)
    network(batches[0][0])
    network.set_weights(pretrained := reference.get_weights())
    process = fed_avg(lambda: wrap(network))
    state = process.initialize()
    assert_identical(state.global_model_weights, pretrained)
    trained = process.next(state, [batches]).state.global_model_weights
    assert_close(trained, keras_sgd(reference, batches))
    assert_identical(network.get_weights(), pretrained)


@pytest.mark.parametrize("build", [sequential, Subclassed])
def test_a_model_that_was_never_called_is_built_from_the_spec(build):
    weights_type = models.weights_type_from_model(lambda: wrap(build()))
    assert str(weights_type.trainable) == "<float32[2,3],float32[3],float32[3,1],float32[1]>"


def normalised_network():
    inner = keras.Sequential([layers.BatchNormalization(momentum=0.5)])
    return keras.Sequential([keras.Input([2]), inner, layers.Dense(1)])


def centred_client(centre, examples):
    spread = np.resize([[-centre / 10], [centre / 10]], (examples, 1))
    x = np.tile(centre + spread, (1, 2)).astype(np.float32)
    return [(x, np.zeros((examples, 1), np.float32))]


@pytest.mark.parametrize(
    "build",
    [
        lambda: fed_avg(lambda: wrap(normalised_network()), server=optimizers.build_adam(0.1)),
        lambda: algorithms.build_fed_sgd(
            models.functional_model_from_keras(
                normalised_network, keras.losses.MeanSquaredError(), SPEC
            )
        ),
    ],
    ids=["adam", "functional_fed_sgd"],
)
def test_moving_statistics_become_the_weighted_mean(build):
    weights, _ = one_round(build(), [centred_client(10, 2), centred_client(20, 6)])
    mean, variance = weights.non_trainable
    assert_close(mean, np.full(2, 0.5 * (10 + 3 * 20) / 4))
    assert_close(variance, np.full(2, 0.5 + 0.5 * (1 + 3 * 4) / 4))


def test_frozen_weights_stay_identical_and_return_to_their_own_variables():
    def build():
        frozen = [layers.Dense(2, trainable=False), layers.BatchNormalization(trainable=False)]
        return keras.Sequential([keras.Input([2]), *frozen, layers.Dense(2), layers.Dense(1)])

    network, batches = build(), client(0, 5)
    before = [weight.numpy() for weight in network.non_trainable_weights]
    process = fed_avg(lambda: wrap(network))
    weights, _ = one_round(process, [batches])
    assert_identical(weights.non_trainable, before)

    keras_sgd(network, batches)
    weights.assign_weights_to(assigned := build())
    assert_close(assigned.get_weights(), network.get_weights())
    exported = process.model_export.to_keras(tf.nest.flatten(weights))
    assert_close(exported.get_weights(), network.get_weights())
    x = batches[0][0]
    assert_close(process.model_export.predict(weights, x), network(x))


def test_an_adapted_normalization_comes_back_with_the_weights():
    def build():
        return keras.Sequential([keras.Input([2]), layers.Normalization(), layers.Dense(1)])

    network, assigned, ((x, _),) = build(), build(), centred_client(10, 2)
    network.layers[0].adapt(x)
    process = fed_avg(lambda: wrap(network))
    weights = process.initialize().global_model_weights
    weights.assign_weights_to(assigned)
    exported = process.model_export.to_keras(tf.nest.flatten(weights))
    assert_close([assigned(x), exported(x)], [network(x)] * 2)


def test_weights_that_do_not_fit_change_nothing():
    network = linear_network()
    before = network.get_weights()
    with pytest.raises(ValueError, match=r"\(1,\).*\(2,\)"):
        models.ModelWeights([np.zeros((2, 1)), np.zeros(2)], []).assign_weights_to(network)
    assert_identical(network.get_weights(), before)


def test_regularisers_are_trained_on():
    network = linear_network(
        kernel_regularizer=keras.regularizers.L2(0.5), activity_regularizer="l1"
    )
    assert_trains_like_keras(network, client(0, 5))


def test_an_embedding_under_a_masked_recurrent_layer():
    network = keras.Sequential(
        [
            keras.Input([None], dtype="int32"),
            layers.Embedding(6, 3, mask_zero=True),
            layers.LSTM(3, return_sequences=True),
            layers.Dense(6, "softmax"),
        ]
    )
    tokens = np.array([[1, 2, 2, 0], [3, 5, 0, 0], [4, 4, 1, 2]], np.int32)
    batches = [(tokens[:2, :-1], tokens[:2, 1:]), (tokens[2:, :2], tokens[2:, 1:3])]
    spec = (tf.TensorSpec([None, None], tf.int32),) * 2
    assert_trains_like_keras(network, batches, spec, keras.losses.SparseCategoricalCrossentropy())


def test_named_inputs_are_matched_by_name_and_may_be_text():
    a, b, word = keras.Input([1]), keras.Input([1]), keras.Input([], dtype="string")
    lookup = layers.StringLookup(vocabulary=["yes", "no"])
    joined = layers.Concatenate()([a, 3 * b, layers.Embedding(3, 1)(lookup(word))])
    network = keras.Model({"a": a, "b": b, "word": word}, layers.Dense(1)(joined))
    column = tf.TensorSpec([None, 1])
    features = OrderedDict(word=tf.TensorSpec([None], tf.string), b=column, a=column)
    batches = [
        ({"a": x[:, :1], "b": x[:, 1:], "word": np.array(["no", "what"], object)}, y)
        for x, y in client(0, 4)
    ]
    assert_trains_like_keras(network, batches, (features, column))


def test_listed_inputs_and_outputs_with_weighted_losses():
    inputs = [keras.Input([2]), keras.Input([2])]
    network = keras.Model(inputs, [layers.Dense(1)(each) for each in inputs])
    losses = [keras.losses.MeanSquaredError(), keras.losses.MeanAbsoluteError()]
    spec = {"x": [SPEC[0]] * 2, "y": [SPEC[1]] * 2}
    batches = [([x, -x], [y, 2 * y]) for x, y in client(0, 3)]
    process = fed_avg(lambda: wrap(network, spec, loss=losses, loss_weights=[1, 0.25]))
    weights, _ = one_round(process, [[{"x": x, "y": y} for x, y in batches]])

    def combined(y, predictions):
        return losses[0](y[0], predictions[0]) + 0.25 * losses[1](y[1], predictions[1])

    assert_close(weights, keras_sgd(network, batches, loss=combined))


def test_the_model_is_built_and_its_pass_traced_once():
    events = []

    class Noted(layers.Dense):
        def call(self, x):
            events.append("call")
            return super().call(x)

    def model_fn():
        events.append("build")
        return wrap(keras.Sequential([keras.Input([2]), Noted(1)]))

    fed_avg(model_fn)
    assert events == ["build", "call"]


def test_two_builds_serialize_alike_and_only_initialize_holds_the_weights():
    def build(seed):
        keras.utils.set_random_seed(seed)
        x = keras.Input([2])
        hidden = layers.Dropout(0.1)(normalised_network()(x))
        network = keras.Model(x, layers.Dense(1, "sigmoid")(hidden))
        process = fed_avg(lambda: wrap(network, metrics=[keras.metrics.Precision()]))
        initialize, next_fn = (
            tff.framework.serialize_computation(each).SerializeToString(deterministic=True)
            for each in (process.initialize, process.next)
        )
        return initialize, next_fn, process.model_export.keras_config

    try:
        first, again, other = build(1), build(1), build(2)
    finally:
        tf.random.set_seed(None)
    assert first == again
    assert first[0] != other[0]
    assert first[1:] == other[1:]
    assert len(keras.models.model_from_json(other[2]).weights) == 8


def test_a_lambda_layer_exports_predictions_but_no_python():
    network = keras.Sequential([linear_network(), layers.Lambda(lambda x: 2 * x)])
    process = fed_avg(lambda: wrap(network))
    x = client(0, 2)[0][0]
    assert process.model_export.keras_config is None
    weights = process.initialize().global_model_weights
    assert_close(process.model_export.predict(weights, x), network(x))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: fed_avg(linear_network), TypeError, "from_keras_model"),
        (lambda: wrap(layers.Dense(1)), TypeError, "Keras 3 model"),
        (lambda: wrap(linear_network(), loss="mse"), TypeError, "instance of a Keras loss"),
        (lambda: wrap(linear_network(), loss_weights=[1]), ValueError, "list of losses"),
        (lambda: wrap(linear_network(), {"a": SPEC[0]}), ValueError, "'x' and 'y'"),
        (lambda: wrap(linear_network(), metrics=["mae"]), TypeError, "Keras metric"),
        (lambda: fed_avg(lambda: wrap(linear_network(trainable=False))), ValueError, "frozen"),
        (
            lambda: algorithms.build_weighted_fed_avg(linear_keras, keras.optimizers.SGD),
            TypeError,
            "build_sgdm",
        ),
    ],
)
def test_mistakes_are_refused_with_the_fix(build, error, message):
    with pytest.raises(error, match=message):
        build()
