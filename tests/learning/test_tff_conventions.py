"""Forms of argument that TFF's learning API takes, beside the usual ones."""

import collections
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff

SPEC = (tf.TensorSpec([None, 1], tf.float32),) * 2
DATA = [[([[1.0]], [[2.0]])]]
SGD = tff.learning.optimizers.build_sgdm(0.1)
metrics, models = tff.learning.metrics, tff.learning.models


def line(spec=SPEC, **arguments):
    layers = [keras.Input([1]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
    loss = keras.losses.MeanSquaredError()
    return models.from_keras_model(keras.Sequential(layers), loss, spec, **arguments)


def fed_avg(model_fn=line, optimizer=SGD, **arguments):
    return tff.learning.algorithms.build_weighted_fed_avg(model_fn, optimizer, **arguments)


def test_metrics_may_be_constructors_and_the_spec_a_type():
    spec = tff.to_type(
        collections.OrderedDict.fromkeys("xy", tff.TensorType(np.float32, [None, 1]))
    )
    makers = [keras.metrics.MeanAbsoluteError, lambda: keras.metrics.MeanSquaredError("squares")]
    model = line(spec, metrics=makers)
    assert list(model.input_spec.values()) == list(SPEC)
    process = fed_avg(lambda: model)
    train = process.next(process.initialize(), DATA).metrics["client_work"]["train"]
    assert (train["mean_absolute_error"], train["squares"]) == (2, 4)


@pytest.mark.parametrize(
    ("aggregator", "loss"),
    [
        (lambda finalizers: metrics.sum_then_finalize(finalizers), 4),
        (lambda finalizers, size=1: metrics.finalize_then_sample(finalizers, None, size), [4]),
        (functools.partial(metrics.finalize_then_sample, sample_size=1), [4]),
    ],
)
def test_a_metrics_aggregator_need_not_take_the_type(aggregator, loss):
    process = fed_avg(metrics_aggregator=aggregator)
    train = process.next(process.initialize(), DATA).metrics["client_work"]["train"]
    np.testing.assert_array_equal(train["loss"], loss, strict=False)


def test_secure_aggregators_leave_no_plain_sum_and_still_count_rejections():
    secure = {"model_aggregator": tff.learning.secure_aggregator()}
    process = fed_avg(metrics_aggregator=metrics.secure_sum_then_finalize, **secure)
    tff.test.assert_not_contains_unsecure_aggregation(process.next)
    output = process.next(process.initialize(), [*DATA, [([[np.nan]], [[1.0]])]])
    assert output.metrics["client_work"]["rejected_clients"] == 1


class SignDescent(tff.learning.optimizers.Optimizer):
    def initialize(self, specs):
        return ()

    def next(self, state, weights, gradients):
        step = 1.0
        if tf.reduce_sum(gradients[0]) > 0:
            step = -1.0
        return state, tf.nest.map_structure(lambda weight: weight + step, weights)


def test_an_optimizer_may_branch_on_a_tensor():
    process = fed_avg(optimizer=SignDescent(), server_optimizer_fn=SignDescent())
    state = process.next(process.initialize(), DATA).state
    assert process.get_model_weights(state).trainable[0] == 1


@pytest.mark.parametrize(("update", "weight"), [(50.0, 1.0), (5.0, -4.0)])
def test_a_rejection_may_branch_on_a_tensor(update, weight):
    def too_large(state, update):
        if update[0] > 10:
            return tf.constant(True), ()
        return tf.constant(False), ()

    finalizer = tff.learning.templates.build_apply_optimizer_finalizer(
        tff.learning.optimizers.build_sgdm(1.0),
        tff.to_type(models.ModelWeights((np.float32,), ())),
        too_large,
    )
    output = finalizer.next(finalizer.initialize(), models.ModelWeights((1.0,), ()), (update,))
    assert output.result.trainable[0] == weight


class RowCounter(models.VariableModel):
    input_spec = SPEC
    trainable_variables = property(lambda self: [self._slope])
    non_trainable_variables = property(lambda self: [])
    local_variables = property(lambda self: [self._rows])

    def __init__(self):
        self._slope, self._rows = tf.Variable(1.0), tf.Variable(0)

    def predict_on_batch(self, x, training=True):
        return self._slope * x

    def forward_pass(self, batch, training=True):
        self._rows.assign_add(tf.shape(batch[0])[0])
        return models.BatchOutput(None, self.predict_on_batch(batch[0]), tf.shape(batch[0])[0])

    def report_local_unfinalized_metrics(self):
        return collections.OrderedDict(rows=self._rows.read_value())

    def metric_finalizers(self):
        return collections.OrderedDict(rows=lambda total: total if total > 0 else -1)

    def reset_metrics(self):
        self._rows.assign(0)


def test_a_model_with_no_loss_can_be_evaluated_but_not_trained():
    process = tff.learning.algorithms.build_fed_eval(RowCounter)
    figures = process.next(process.initialize(), DATA * 3).metrics["client_work"]["eval"]
    assert figures["current_round_metrics"]["rows"] == 3
    with pytest.raises(ValueError, match="must return a loss"):
        fed_avg(RowCounter)


def test_the_factories_of_metrics_name_their_input_as_tff_does():
    finalizers = collections.OrderedDict(hits=lambda total: total)
    totals = tff.to_type(collections.OrderedDict(hits=np.int32))
    processes = {
        "unfinalized_metrics": metrics.SumThenFinalizeFactory(finalizers).create(totals),
        "client_local_unfinalized_metrics": metrics.SecureSumFactory().create(totals),
        "client_unfinalized_metrics": metrics.FinalizeThenSampleFactory().create(
            finalizers, totals
        ),
    }
    for name, process in processes.items():
        output = process.next(state=process.initialize(), **{name: [{"hits": 2}]})
        assert tf.nest.flatten(output.result)[0] == 2


def test_functional_metrics_are_tf_functions():
    start, update, finish = metrics.create_functional_metric_fns(keras.metrics.MeanAbsoluteError)
    output = models.BatchOutput(predictions=tf.constant([[1.0], [5.0]]))
    state = update(start.get_concrete_function()(), tf.constant([[2.0], [2.0]]), output)
    assert finish(state) == 2


def test_weights_may_lie_in_a_struct():
    weights = models.ModelWeights(tff.structure.Struct.named(kernel=tf.constant([[3.0]])), ())
    assert isinstance(weights.convert_variables_to_arrays().trainable.kernel, np.ndarray)
    weights.assign_weights_to(model := line())
    assert model.trainable_variables[0].numpy() == 3


def test_the_aggregators_are_also_in_the_module_that_tutorials_name():
    assert tff.learning.model_update_aggregator.dp_aggregator is tff.learning.dp_aggregator
