"""A model that is saved and loaded again gives the original's numbers."""

import json
import subprocess
from collections import OrderedDict, namedtuple
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import processes
from tests.learning.saved.saved_runs import numbers
from tests.learning.small_models import (
    BIAS,
    KERNEL,
    SPEC,
    assert_close,
    client,
    cohort,
    fed_avg,
    linear_fed_avg,
    linear_functional,
    linear_keras,
    models,
    one_round,
    wrap,
)
from tests.learning.test_variable_models import Linear

layers = keras.layers
Pair = namedtuple("Pair", "kernel bias")

# It imports none of the models' code.
FRESH = """
import json, sys, tfbackend as tff
from tests.learning.saved.saved_runs import numbers
models = tff.learning.models
loaded = lambda: models.load(sys.argv[1]), models.load_functional_model(sys.argv[2])
print(json.dumps(list(map(numbers, loaded))))
"""


class Doubled(layers.Layer):
    def call(self, x):
        return 2 * x


def network():
    start = keras.initializers.GlorotUniform(seed=0)
    first = layers.Dense(
        3, kernel_initializer=start, kernel_constraint="unit_norm", kernel_regularizer="l2"
    )
    inner = [layers.Dropout(0.3), layers.BatchNormalization(), Doubled(), layers.Dropout(0.3)]
    return keras.Sequential(
        [keras.Input([2]), first, *inner, layers.Dense(1, kernel_initializer=start)]
    )


@pytest.mark.slow
def test_keras_models_train_and_evaluate_alike_in_a_fresh_process(tmp_path):
    model = wrap(network(), metrics=[keras.metrics.MeanAbsoluteError()])
    pure = models.functional_model_from_keras(
        network(), keras.losses.Huber(), SPEC, {"gap": keras.metrics.MeanAbsoluteError}
    )
    model.forward_pass(client(0, 2)[0], training=False)  # No client may start from these totals.
    models.save(model, tmp_path / "a")
    models.save_functional_model(pure, tmp_path / "b")
    command = processes.fresh_python(FRESH, tmp_path / "a", tmp_path / "b")
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout
    for got, original in zip(json.loads(printed), (lambda: model, pure), strict=True):
        expected = numbers(original)
        # Normalising a batch of three magnifies rounding.
        assert_close(got.pop("values"), expected.pop("values"), rtol=1e-3)
        assert got == expected
    with pytest.raises(ValueError, match="would lose"):
        models.model_from_functional(models.load_functional_model(tmp_path / "b"))


@pytest.mark.slow
def test_a_subclass_keeps_its_statistics_and_unlisted_variables_when_saved_again(tmp_path):
    models.save(Linear(), tmp_path)
    models.save(models.load(tmp_path), tmp_path)
    loaded, (x, y) = models.load(tmp_path), client(0, 2)[0]
    weights, metrics = one_round(fed_avg(lambda: loaded), cohort())
    assert_close(weights.trainable, linear_fed_avg(cohort()))
    assert weights.non_trainable[1] != 0
    assert list(metrics["client_work"]["train"].items()) == [("examples", 8), ("batches", 5)]
    output = loaded.forward_pass((x, y))
    assert_close(output.predictions, x @ KERNEL + BIAS)
    assert (output.num_examples, loaded.local_variables[0].numpy()) == (None, 2)
    loaded.reset_metrics()
    assert loaded.report_local_unfinalized_metrics()["examples"] == 0


def test_a_functional_model_keeps_its_containers_sample_weights_and_metrics(tmp_path):
    def update(state, labels, output, sample_weight):
        return OrderedDict(z=state["z"] + tf.reduce_sum(sample_weight), a=state["a"] + 1)

    model = models.FunctionalModel(
        initial_weights=(Pair(KERNEL, BIAS), {"scale": np.float32(2)}),
        predict_on_batch_fn=lambda w, x, training: w[1]["scale"] * x @ w[0].kernel + w[0].bias,
        loss_fn=lambda output, y, weights: tf.reduce_mean(weights[:, None] * (output - y) ** 2),
        metrics_fns=(lambda: OrderedDict(z=0.0, a=0), update, lambda state: state),
        input_spec=OrderedDict(y=SPEC[1], x=SPEC[0], sample_weight=tf.TensorSpec([None])),
    )
    models.save_functional_model(model, tmp_path)
    loaded, (x, y) = models.load_functional_model(tmp_path), client(0, 2)[0]
    assert loaded.input_spec == model.input_spec
    assert_close(loaded.initial_weights[0].kernel, KERNEL)
    output, weights = loaded.predict_on_batch(model.initial_weights, x), np.float32([1, 3])
    assert_close(output, 2 * x @ KERNEL + BIAS)
    assert_close(loaded.loss(output, y, weights), model.loss(output, y, weights))
    state = loaded.update_metrics_state(
        loaded.initialize_metrics_state(), y, models.BatchOutput(predictions=output), weights
    )
    assert list(loaded.finalize_metrics(state).items()) == [("z", 4), ("a", 1)]
    with pytest.raises(ValueError, match="batches with sample weights"):
        loaded.loss(output, y)
    with pytest.raises(ValueError, match="Use `load_functional_model`"):
        models.load(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(b"cut")
    with pytest.raises(ValueError, match="is damaged"):
        models.load_functional_model(tmp_path)


def test_reads_what_tff_and_the_first_version_wrote():
    """Both hold Dense(2) with a kernel of 0.25, Dense(1) with one of 0.5, and squared error."""
    released = Path(__file__).parent / "released"
    x, y = np.float32([[1, 2], [3, -1]]), np.float32([[1], [0]])
    theirs = models.load(released / "tff_0_87")
    assert_close(list(theirs.forward_pass((x, y))), [0.15625, np.array([[0.75], [0.5]]), 2])
    totals = theirs.report_local_unfinalized_metrics()
    assert_close(theirs.metric_finalizers()["loss"](totals["loss"]), 0.15625)
    ours = models.load_functional_model(released / "model_v1")
    weights, _ = one_round(fed_avg(ours), [[(x, y)]])
    assert_close(weights.trainable[-1], np.array([-0.025]))


@pytest.mark.slow
def test_a_model_passes_through_a_bucket(s3):
    models.save_functional_model(linear_functional(), folder := s3.new_folder())
    assert_close(models.load_functional_model(folder).initial_weights, (KERNEL, BIAS))


def test_what_cannot_be_saved_or_loaded_is_named(tmp_path):
    with pytest.raises(TypeError, match="`save_functional_model`"):
        models.save(linear_functional(), tmp_path)
    with pytest.raises(TypeError, match="to `save`"):
        models.save_functional_model(Linear(), tmp_path)
    with pytest.raises(FileNotFoundError, match="no saved model"):
        models.load(tmp_path)
    with pytest.raises(ValueError, match="calls Python"):
        model = Linear()
        model.predict_on_batch = lambda x, training: tf.py_function(abs, [x], tf.float32)
        models.save(model, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="left as it is"):
        models.save(linear_keras(), tmp_path)


def test_reads_a_variable_model_of_the_first_version():
    """It holds `Linear`."""
    loaded = models.load(Path(__file__).parent / "released" / "variable_model_v1")
    weights, metrics = one_round(fed_avg(lambda: loaded), cohort())
    assert_close(weights.trainable, linear_fed_avg(cohort()))
    assert metrics["client_work"]["train"] == {"examples": 8, "batches": 5}


@pytest.mark.parametrize(("container", "width"), [(Pair, 2), (OrderedDict, 2), (Pair, 1)])
def test_unsorted_predictions_in_tffs_file_are_told_by_shape_or_refused(tmp_path, container, width):
    model = Linear()
    model.forward_pass = lambda batch, training: models.BatchOutput(
        0.0, model.predict_on_batch(batch[0], training), 1
    )
    model.predict_on_batch = lambda x, training: container(kernel=x[:, :1], bias=-x[:, :width])
    models.save(model, tmp_path)
    (tmp_path / "assets.extra" / "model.json").unlink()  # TFF writes the rest.
    if width == 1:
        with pytest.raises(ValueError, match="could be swapped"):
            models.load(tmp_path)
        return
    loaded, (x, y) = models.load(tmp_path), client(0, 2)[0]
    for got in loaded.predict_on_batch(x), loaded.forward_pass((x, y)).predictions:
        assert_close([got["kernel"], got["bias"]], [x[:, :1], -x])
