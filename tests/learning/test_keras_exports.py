"""What layers know beside their weights, through training, a resume and both exports."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import beam_pipelines
import mapreduce
from tests.learning.small_models import SPEC, assert_close, fed_avg, keras_sgd, models, wrap

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:keras")

X = {
    "text": np.array([[b"red cat"], ["grün dog dog".encode()], [b"blue"]], object),
    "word": np.array([[b"two\nlines"], [b"unknown"], [b"cat"]], object),
    "code": np.int64([[20], [10], [99]]),
    "size": np.float32([[90], [101], [120]]),
}
Y = np.float32([[1], [0], [2]])


def tensors(values):
    return tf.nest.map_structure(tf.constant, values)


def tabular():
    sizes = np.float32([[95], [100], [105], [110]])
    encoders = [
        ("text", layers.TextVectorization(output_mode="tf_idf"), ["red dog", "grün dog"]),
        ("word", layers.StringLookup(output_mode="multi_hot"), ["two\nlines", "cat", "cat"]),
        ("code", layers.IntegerLookup(output_mode="count"), np.array([10, 20, 20])),
        ("size", layers.Discretization(num_bins=3, output_mode="multi_hot"), sizes),
        ("size", layers.Normalization(), sizes),
    ]
    x = {key: keras.Input([1], dtype=value.dtype, name=key) for key, value in tensors(X).items()}
    for _, layer, data in encoders:
        layer.adapt(data)
    start = keras.initializers.RandomNormal(seed=1)
    heads = [layers.Dense(1, None, True, start)(layer(x[key])) for key, layer, _ in encoders]
    return keras.Model(x, layers.Add()(heads))


def wrap_tabular():
    spec = tf.nest.map_structure(lambda x: tf.TensorSpec([None, 1], x.dtype), tensors((X, Y)))
    return wrap(tabular(), spec)


def exported(source, folder, state=None):
    """The SavedModel's signature, and the Keras model."""
    mapreduce.export_saved_model(source, folder, state)
    saved = tf.saved_model.load(str(folder))
    return (
        lambda **x: saved.signatures["serving_default"](**x),
        keras.models.load_model(folder / "model.keras"),
    )


@pytest.mark.slow
def test_adapted_layers_are_trained_through_resumed_and_exported(tmp_path):
    options = {"pipeline_options": ["--runner=inline"]}
    for rounds in (1, 2):
        process = fed_avg(wrap_tabular, rate=0.01)
        data = {"only": [(X, Y)]}
        run = beam_pipelines.run_rounds(process, data, rounds, tmp_path / "run", **options)
    keras_sgd(network := tabular(), [(X, Y)] * 2, rate=0.01)
    serve, loaded = exported(run, tmp_path / "out")
    served = serve(**{f"x_{key}": value for key, value in tensors(X).items()})
    assert_close([served, loaded(tensors(X))], [network(tensors(X))] * 2)


class Compiled(keras.Model):
    def __init__(self):
        super().__init__()
        self.scale, self.last = layers.Normalization(), layers.Dense(1)
        self.scale.build((None, 2))
        self.last.build((None, 2))

    @tf.function
    def call(self, x):
        return self.last(self.scale(x))


def normalising():
    return keras.Sequential([keras.Input([2]), layers.Normalization(), layers.Dense(1)])


@pytest.mark.parametrize("build", [normalising, pytest.param(Compiled, marks=pytest.mark.slow)])
def test_normalization_follows_the_weights_in_the_state(build):
    x, adapted = np.float32([[90, 1], [110, 5]]), normalising()
    adapted.layers[0].adapt(x)
    weights = models.ModelWeights.from_model(adapted).convert_variables_to_arrays()
    predict = fed_avg(lambda: wrap(build())).model_export.predict
    assert_close(predict(weights, x), adapted(x))


def with_lora():
    x, attention = keras.Input([2]), layers.MultiHeadAttention(1, 2)
    steps = layers.Reshape([2, 1])(x)
    network = keras.Model(x, layers.Flatten()(attention(steps, steps)))
    attention.value_dense.enable_lora(1, lora_alpha=3, b_initializer="ones")
    return network


def with_a_layer_in_two_models():
    x, shared = keras.Input([2]), layers.Dense(2)
    return keras.Model(x, keras.Sequential([shared])(layers.Dense(2)(shared(x))))


def with_ordered_outputs():
    x = keras.Input([2])
    return keras.Model(x, OrderedDict(price=layers.Dense(1)(x), demand=layers.Dense(1)(x)))


@pytest.mark.slow
@pytest.mark.parametrize("build", [with_lora, with_a_layer_in_two_models, with_ordered_outputs])
def test_model_keras_predicts_as_the_model_does(build, tmp_path):
    network, x = build(), tf.constant([[1.0, -2.0]])
    labels = tf.nest.map_structure(lambda y: tf.TensorSpec([None, y.shape[1]]), network(x))
    process = fed_avg(lambda: wrap(network, (SPEC[0], labels)))
    weights = tf.nest.flatten(process.initialize().global_model_weights)
    process.model_export.save_keras(weights, tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras")(x), network(x))


@keras.saving.register_keras_serializable("tests")
class Binned(layers.Layer):
    """Keras saves nothing of what the inner layer is adapted to."""

    def __init__(self, **options):
        super().__init__(**options)
        self.bins = layers.Discretization(bin_boundaries=[0.0])

    def call(self, x):
        return tf.cast(self.bins(x), tf.float32)


@pytest.mark.slow
def test_a_model_keras_that_would_be_wrong_is_left_out(tmp_path, caplog):
    network = keras.Sequential([keras.Input([2]), Binned(), layers.Dense(1)])
    network.layers[0].bins.bin_boundaries = [5.0]
    process = fed_avg(lambda: wrap(network))
    package = mapreduce.Package.from_process(process)
    mapreduce.export_saved_model(package, tmp_path, process.initialize())
    assert not (tmp_path / "model.keras").exists()
    assert "adapted to" in caplog.text
    assert "its code" not in caplog.text


def test_a_lookup_that_was_never_adapted_is_refused():
    network = keras.Sequential([keras.Input([1], dtype="string"), layers.StringLookup(name="town")])
    with pytest.raises(ValueError, match=r"'town' has no vocabulary.*adapt"):
        wrap(network, (tf.TensorSpec([None, 1], tf.string), SPEC[1]))
