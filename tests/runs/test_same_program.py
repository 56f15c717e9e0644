"""A run that an earlier release started resumes with its program, and with no other."""

import pathlib
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import load_run, run_rounds
from mapreduce import Package

# Two rounds of `launch(fed_avg(), 2, out)`, by the release of commit 3b6cb94.
RELEASED = pathlib.Path(__file__).with_name("released") / "fed-avg-v1"
X = np.arange(10, dtype=np.float32).reshape(5, 2) / 10
CLIENTS = {"a": {"x": X[:3], "y": X[:3, :1]}, "b": {"x": X[3:], "y": X[3:, 1:]}}


def fed_avg(learning_rate=0.1, activation=None, aggregator=None):
    def model_fn():
        layer = keras.layers.Dense(1, activation, use_bias=False, kernel_initializer="ones")
        return tff.learning.models.from_keras_model(
            keras.Sequential([keras.Input([2]), layer]),
            loss=keras.losses.MeanSquaredError(),
            input_spec={"x": tf.TensorSpec([None, 2]), "y": tf.TensorSpec([None, 1])},
        )

    optimizer = tff.learning.optimizers.build_sgdm(learning_rate)
    if aggregator is not None:
        build = tff.learning.algorithms.build_unweighted_fed_avg
        return build(model_fn, optimizer, model_aggregator=aggregator)
    return tff.learning.algorithms.build_weighted_fed_avg(model_fn, optimizer)


def launch(program, rounds, out):
    inline = ["--runner=inline"]
    return run_rounds(
        program, CLIENTS, rounds, out, batch_size=3, xla=False, pipeline_options=inline
    )


def by_hand(rounds):
    kernel = np.ones((2, 1))
    for _ in range(rounds):
        kernel = (
            kernel - sum(0.2 * c["x"].T @ (c["x"] @ kernel - c["y"]) for c in CLIENTS.values()) / 5
        )
    return kernel


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "run")


def test_it_resumes_with_its_program_and_keeps_its_package(out):
    package, stored = Package.from_process(fed_avg()), load_run(out).package.fingerprint
    assert package.fingerprint != stored
    run = launch(package, 3, out)
    (kernel,) = package.get_model_weights(run.state()).trainable
    np.testing.assert_allclose(kernel, by_hand(3), 1e-5)
    assert run.package.fingerprint == stored
    assert launch(out / "package", 4, out).rounds == 4


@pytest.mark.slow
def test_it_resumes_on_beam_from_the_last_sound_checkpoint(out):
    max((out / "checkpoints").iterdir()).write_bytes(b"damaged")
    run = run_rounds(fed_avg(), CLIENTS, 3, out, batch_size=3)
    (kernel,) = run.package.get_model_weights(run.state())["trainable"]
    np.testing.assert_allclose(kernel, by_hand(3), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [({"learning_rate": 0.2}, "another program"), ({"activation": "tanh"}, "another result")],
)
def test_another_program_is_refused(out, change, message):
    with pytest.raises(ValueError, match=message):
        launch(fed_avg(**change), 3, out)
    assert load_run(out).rounds == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weights", "message"),
    [((1, 1), None), ((1, 9), "its own weights"), ((9, 1), "first: global_model_weights.non_tr")],
)
def test_a_resume_says_that_it_keeps_its_own_weights(tmp_path, caplog, weights, message):
    def pretrained(frozen, head):
        layers = [keras.layers.Dense(1, use_bias=False, trainable=bool(n)) for n in range(2)]
        network = keras.Sequential([keras.Input([2]), *layers])
        network.set_weights([np.full((2, 1), frozen), np.full((1, 1), head)])
        spec = {"x": tf.TensorSpec([None, 2]), "y": tf.TensorSpec([None, 1])}
        model = tff.learning.models.from_keras_model(network, keras.losses.MeanSquaredError(), spec)
        sgd = tff.learning.optimizers.build_sgdm(0.1)
        return tff.learning.algorithms.build_weighted_fed_avg(lambda: model, sgd)

    launch(pretrained(1, 1), 1, tmp_path)
    with caplog.at_level("INFO", "tfbackend.runs.same_program"):
        run = launch(pretrained(*weights), 2, tmp_path)
    assert run.package.get_model_weights(run.state())["non_trainable"][0].max() == 1
    said = [record.message for record in caplog.records if record.name.endswith("same_program")]
    assert [message in line for line in said] == [True] * (message is not None)
