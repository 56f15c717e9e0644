"""Dropout's masks: different for each batch, client and round, and repeatable with a seed."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tests.learning.small_models import fed_avg, wrap
from tfbackend.graphs import inspection
from tfbackend.language import walks

WIDTH = 64
ONES = (np.ones((1, WIDTH), np.float32), np.zeros((1, 1), np.float32))


class UnseededDropout(keras.layers.Layer):
    """Draws from Keras's global generator."""

    def call(self, x, training=False):
        return keras.random.dropout(x, 0.5) if training else x


class TensorFlowDropout(keras.layers.Layer):
    def call(self, x, training=False):
        return tf.nn.dropout(x, 0.5) if training else x


@pytest.fixture
def global_seed():
    keras.utils.set_random_seed(0)
    yield
    tf.random.set_seed(None)


def mask_revealing(*dropouts, **options):
    """FedAvg in which a weight's update is how much of its input got through the dropout."""

    def model_fn():
        dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        spec = (tf.TensorSpec([None, WIDTH]), tf.TensorSpec([None, 1]))
        return wrap(keras.Sequential([*dropouts, dense]), spec, loss=lambda y, output: output)

    return fed_avg(model_fn, 1.0, **options)


def reporting_updates():
    return tff.aggregators.add_measurements(
        tff.aggregators.MeanFactory(),
        client_measurement_fn=lambda value, _: {"updates": tff.aggregators.federated_sample(value)},
    )


@pytest.mark.usefixtures("global_seed")
@pytest.mark.parametrize(
    "layer",
    [
        lambda: keras.layers.Dropout(0.5, seed=1),
        *(
            pytest.param(layer, marks=pytest.mark.slow)
            for layer in (UnseededDropout, TensorFlowDropout)
        ),
    ],
)
def test_masks_differ_between_clients_rounds_and_batches(layer):
    process = mask_revealing(layer(), model_aggregator=reporting_updates())
    state, updates = process.initialize(), []
    for _ in range(2):
        state, metrics = process.next(state, [[ONES, ONES]] * 2)
        updates += list(metrics["aggregator"]["updates"][0])
    assert not state.global_model_weights.non_trainable  # The seeds stay with the clients.
    assert len({update.round().tobytes() for update in updates}) == 4
    # A weight moves by 2 for each batch that keeps it. One mask for both would never give 2.
    assert all(set(update.round().ravel()) >= {2, 4} for update in updates)


def test_two_layers_have_their_own_masks():
    process = mask_revealing(*(keras.layers.Dropout(0.5, seed=1) for _ in range(2)))
    weights = process.next(process.initialize(), [[ONES] * 16]).state.global_model_weights
    assert -weights.trainable[0].mean() / 16 == pytest.approx(1, abs=0.35)  # One mask gives 2.


def test_with_a_seed_a_retry_sends_the_same_update(tmp_path):
    package = mapreduce.Package.from_process(mask_revealing(keras.layers.Dropout(0.5)))

    def weights(name, seed):
        data = {"only": tf.data.Dataset.from_tensor_slices(ONES)}
        options = {"seed": seed, "batch_size": 1, "pipeline_options": ["--runner=inline"]}
        run = beam_pipelines.run_rounds(package, data, 2, tmp_path / name, **options)
        return [package.get_model_weights(run.state(number))[0][0] for number in (1, 2)]

    first, retry, other = weights("first", 1), weights("retry", 1), weights("other", 2)
    np.testing.assert_array_equal(first, retry)
    assert not np.array_equal(first[0], other[0])
    assert not np.allclose(first[1], 2 * first[0])


def test_a_model_without_dropout_has_no_random_op_branch_or_variable():
    block = mask_revealing().next.to_building_block()
    operations = set()
    for node in walks.nodes(block):
        if isinstance(node, tff.framework.CompiledComputation):
            assert not inspection.is_random(node)
            operations |= inspection.operations(node)
    assert "ReduceDataset" in operations
    assert not operations & {"If", "StatelessIf", "VarHandleOp"}
