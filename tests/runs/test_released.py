"""The parts of run format 2 that `run-v2` lacks, as the release that brought them wrote them."""

import shutil

import keras
import numpy as np
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import load_run, run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE
from tests.runs import stateful
from tests.runs.test_resume import RELEASED

WIDTH = 130
FIRST_DATA, NEW_DATA = programs.numbers(6), programs.numbers(9)
BATCHES = {"a": [(np.ones((1, WIDTH), "f"), np.ones((1, 1), "f"))]}


def frozen_backbone():
    """Each frozen unit gives 1 for an input of ones, so the head's kernel stays uniform."""
    even = keras.initializers.Constant(1 / WIDTH)
    layers = [
        keras.layers.Dense(WIDTH, kernel_initializer=even, use_bias=False, name="backbone"),
        keras.layers.Dense(1, kernel_initializer="zeros", use_bias=False, name="head"),
    ]
    layers[0].trainable = False
    spec = (tf.TensorSpec([None, WIDTH]), tf.TensorSpec([None, 1]))
    network = keras.Sequential([keras.Input([WIDTH]), *layers])
    model = tff.learning.models.from_keras_model(network, keras.losses.MeanSquaredError(), spec)
    sgd = tff.learning.optimizers.build_sgdm(0.25 / WIDTH)
    return tff.learning.algorithms.build_weighted_fed_avg(lambda: model, sgd)


def test_state_at_the_clients_and_new_data(tmp_path):
    """Two rounds of `diary` over the first data, and two over the new, with seed 1."""
    out = shutil.copytree(RELEASED / "client-state-v2", tmp_path / "run")
    run, history = load_run(out), [FIRST_DATA] * 2 + [NEW_DATA] * 3
    assert stateful.held_by(run) == stateful.simulate(history[:4], 3)
    assert run.status == "finished" and run.settings.data_of(3).population == 9
    options = {"seed": 1, "clients_per_round": 3, "pipeline_options": INLINE}
    resumed = run_rounds(run.package, NEW_DATA, 5, out, **options)
    assert stateful.held_by(resumed) == stateful.simulate(history, 3)


def test_frozen_weights_and_their_paths(tmp_path):
    """One round of `frozen_backbone`. Each round halves the distance of its prediction from 1."""
    out = shutil.copytree(RELEASED / "frozen-v2", tmp_path / "run")
    package = load_run(out).package
    assert package.model_export.weight_tree.paths() == {1: "backbone/kernel", 0: "head/kernel"}
    run = run_rounds(package, BATCHES, 2, out, pipeline_options=INLINE)
    for number, prediction in [(1, 0.5), (2, 0.75)]:
        [head], [backbone] = run.state(number)["global_model_weights"].values()
        np.testing.assert_allclose(np.ones(WIDTH) @ backbone @ head, prediction, rtol=1e-4)
