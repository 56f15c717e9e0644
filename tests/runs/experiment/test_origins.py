"""What a run that is started from Python records of itself."""

import datetime
import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from beam_pipelines import run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend import errors


def test_a_run_records_what_it_was_given(tmp_path):
    def launch(out, **arguments):
        program = package(programs.fed_adam)
        return run_rounds(
            program, programs.examples(), 1, out, pipeline_options=INLINE, **arguments
        )

    before = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    parent = launch(tmp_path / "parent")
    given = {"rate": np.float32(0.5), "layers": (8, 4), "activation": np.tanh, "bound": np.inf}
    recorded = launch(tmp_path / "child", initial_state=parent.path, settings=given).settings
    expected = {"rate": 0.5, "layers": [8, 4], "activation": "<tanh>", "bound": "inf"}
    assert recorded.program_settings == expected
    assert (recorded.initial_state, recorded.initial_round) == (parent.path, 1)
    assert recorded.hyperparameters["finalizer"]["learning_rate"] == pytest.approx(0.05)
    assert recorded.versions["tensorflow"] == tf.__version__
    assert datetime.datetime.fromisoformat(recorded.created) >= before


def test_functions_are_given_their_settings(tmp_path):
    rates = []

    def program(rate=1):
        rates.append(rate)
        return package(programs.running_total)

    def launch(rounds, **settings):
        arguments = {"settings": settings, "pipeline_options": INLINE}
        return run_rounds(program, programs.numbers, rounds, tmp_path, **arguments)

    run = launch(1, rate=2, count=3)
    assert (rates, run.state()) == ([2], 10)
    assert run.settings.program == f"{__name__}:program"
    with pytest.raises(errors.InputError, match=r"Unknown setting rat\. Did you mean rate"):
        launch(2, rat=2)
    with pytest.raises(errors.InputError, match="--set rate=2, and this launch has --set rate=3"):
        launch(2, rate=3, count=3)


def test_a_seed_fixes_a_functions_draws_and_not_the_callers(tmp_path):
    drawn, callers = [], []

    def program():
        kernel = keras.initializers.GlorotUniform()([1])
        draws = kernel, keras.random.normal([1]), tf.random.normal([1]), np.random.rand(1)
        drawn.append([float(draw[0]) for draw in draws])
        return package(programs.running_total)

    for out, seed in enumerate((1, 1, 2)):
        out = tmp_path / str(out)
        run_rounds(program, programs.numbers, 0, out, seed=seed, pipeline_options=INLINE)
        callers.append([random.random(), np.random.rand(), float(tf.random.normal([]))])
    assert drawn[0] == drawn[1] and all(np.not_equal(drawn[1], drawn[2]))
    assert all(np.not_equal(callers[0], callers[1]))
