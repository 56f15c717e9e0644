from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.learning import custom_parts
from tests.learning.small_models import (
    SPEC,
    algorithms,
    assert_close,
    cohort,
    fed_avg,
    linear_network,
    models,
    one_round,
    wrap,
)

metrics = tff.learning.metrics
TOTALS = tff.to_type(OrderedDict(rate=[np.float32, np.float32], count=np.int32))
FINALIZERS = OrderedDict(rate=lambda totals: totals[0] / totals[1], count=lambda total: total)
CLIENTS = [OrderedDict(rate=[1.0, 1.0], count=1), OrderedDict(rate=[0.0, 9.0], count=9)]


def classifier():
    return wrap(linear_network(), metrics=[keras.metrics.BinaryAccuracy("accuracy")])


def one_right_and_nine_wrong():
    x = np.float32([[2, 0]])  # The model says 1.125 for this.
    return [[(x, np.float32([[1]]))], [(x.repeat(9, axis=0), np.zeros((9, 1), np.float32))]]


def test_accuracy_is_over_examples_not_clients():
    _, measured = one_round(fed_avg(classifier), one_right_and_nine_wrong())
    assert measured["client_work"]["train"]["accuracy"] == pytest.approx(0.1)


def test_each_clients_figures_on_request():
    process = fed_avg(classifier, metrics_aggregator=metrics.finalize_then_sample)
    train = one_round(process, one_right_and_nine_wrong())[1]["client_work"]["train"]
    assert sorted(zip(train["num_examples"], train["accuracy"], strict=True)) == [(1, 1), (9, 0)]


def test_metrics_with_vectors_or_late_variables_agree_with_keras():
    def build():
        f1_score = keras.metrics.F1Score(threshold=0.5)
        return [keras.metrics.AUC(num_thresholds=9), keras.metrics.AUC(curve="PR"), f1_score]

    network, expected = linear_network(activation="sigmoid"), build()
    clients = [[(x, np.float32(x[:, 1:] < 0.3)) for x, _ in each] for each in cohort()]
    _, measured = one_round(
        algorithms.build_fed_eval(lambda: wrap(network, metrics=build())), clients
    )
    for x, y in (batch for each in clients for batch in each):
        for metric in expected:
            metric.update_state(y, network(x))
    figures = measured["client_work"]["eval"]["current_round_metrics"]
    actual = [figures[name] for name in ("auc", "auc_1", "f1_score")]
    assert_close(actual, [metric.result() for metric in expected])


def own_metrics():
    return [
        custom_parts.PlainTotal(),
        custom_parts.PositiveBatches(),
        custom_parts.MeanPrediction(),
    ]


def test_metrics_of_the_users_own_agree_with_keras_and_a_mean_of_nothing_is_nan():
    network, expected = linear_network(), own_metrics()
    given = [*own_metrics(), keras.metrics.RootMeanSquaredError("rmse")]
    process = algorithms.build_fed_eval(lambda: wrap(network, metrics=given))
    state, measured = process.next(process.initialize(), cohort())
    for x, y in (batch for each in cohort() for batch in each):
        for metric in expected:
            metric.update_state(y, network(x))
    figures = measured["client_work"]["eval"]["current_round_metrics"]
    assert_close([figures[each.name] for each in expected], [each.result() for each in expected])

    nothing, so_far = process.next(state, [[]]).metrics["client_work"]["eval"].values()
    assert np.isnan([nothing[name] for name in ("loss", "rmse", "mean_prediction")]).all()
    assert (nothing["num_examples"], nothing["positive_batches"]) == (0, 0)
    assert so_far == figures


def test_functional_metrics_leave_a_plain_variable_as_it_was():
    initialize, update, finalize = metrics.create_functional_metric_fns(custom_parts.PlainTotal)
    output = models.BatchOutput(predictions=tf.constant([[1.0], [4.0]]))
    assert finalize(update(initialize(), None, output)) == 5
    assert initialize() == (0, 0)


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = self.add_weight(initializer="zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(tf.maximum(self.value, tf.reduce_max(y_true)))

    def result(self):
        return self.value


class WithSetting(custom_parts.PlainTotal):
    def __init__(self):
        super().__init__()
        self.threshold = tf.Variable(0.5)


@pytest.mark.parametrize(
    ("metric", "build", "message"),
    [
        (Largest, fed_avg, "'largest'.*other than add"),
        (WithSetting, algorithms.build_fed_eval, "does not start at zero"),
    ],
)
def test_a_metric_that_cannot_be_summed_over_clients_is_refused(metric, build, message):
    with pytest.raises(ValueError, match=message):
        build(lambda: wrap(linear_network(), metrics=[metric()]))


@pytest.mark.slow
def test_a_metric_that_cannot_be_summed_is_still_had_for_each_client():
    process = fed_avg(
        lambda: wrap(linear_network(), metrics=[Largest()]),
        metrics_aggregator=metrics.finalize_then_sample,
    )
    train = one_round(process, cohort())[1]["client_work"]["train"]
    expected = [max(0, *(y.max() for _, y in batches)) for batches in cohort()]
    assert_close(sorted(train["largest"]), sorted(expected))


def test_two_metrics_of_one_name_are_refused():
    with pytest.raises(ValueError, match="own `name`"):
        wrap(linear_network(), metrics=[keras.metrics.MeanSquaredError("e") for _ in range(2)])


@pytest.mark.parametrize(
    "constructor",
    [
        OrderedDict(error=keras.metrics.MeanAbsoluteError, seen=metrics.NumExamplesCounter),
        lambda: {"error": keras.metrics.MeanAbsoluteError(), "seen": metrics.NumExamplesCounter()},
    ],
)
def test_functional_metrics_keep_no_state_of_their_own(constructor):
    initialize, update, finalize = metrics.create_functional_metric_fns(constructor)
    output = models.BatchOutput(predictions=tf.constant([[1.0], [4.0]]))
    once = update(initialize(), tf.zeros([2, 1]), output)
    twice = update(once, tf.ones([2, 1]), output)
    assert finalize(twice) == {"error": 2.0, "seen": 4}
    assert finalize(once) == {"error": 2.5, "seen": 2}


def test_a_functional_model_from_keras_is_a_pure_function():
    model = models.functional_model_from_keras(
        linear_network(), keras.losses.MeanSquaredError(), SPEC, metrics.NumBatchesCounter
    )
    ones = tf.nest.map_structure(np.ones_like, model.initial_weights)
    predictions = model.predict_on_batch(ones, np.float32([[1, 2]]))
    assert model.loss(predictions, np.float32([[1]])) == 9
    output = models.BatchOutput(predictions=predictions)
    state = model.update_metrics_state(model.initialize_metrics_state(), predictions, output)
    assert model.finalize_metrics(state) == 1


def test_secure_sums_clip_to_the_given_ranges_and_count_it():
    ranges = OrderedDict(count=(0, 5), rate=[None, (0, 100)])
    figures = metrics.secure_sum_then_finalize(FINALIZERS, TOTALS, ranges)(CLIENTS)
    assert (figures["rate"], figures["count"]) == (pytest.approx(0.1, rel=1e-2), 6)
    assert figures["secure_sum_measurements"]["0/5/int32"]["secure_upper_clipped_count"] == 1
    with pytest.raises(TypeError, match="do not fit"):
        metrics.secure_sum_then_finalize(FINALIZERS, TOTALS, {"cuont": (0, 5)})


def test_totals_accumulate_over_rounds_from_their_start():
    start = OrderedDict(rate=[4.0, 10.0], count=10)
    factory = metrics.SumThenFinalizeFactory(FINALIZERS, start, metrics.SecureSumFactory())
    process = factory.create(TOTALS)
    current, total = process.next(process.initialize(), CLIENTS).result
    assert_close([current, total], [{"rate": 0.1, "count": 10}, {"rate": 0.25, "count": 20}])


def test_samples_accumulate_over_rounds_up_to_their_size():
    process = metrics.FinalizeThenSampleFactory(3).create(FINALIZERS, TOTALS)
    state = process.initialize()
    for expected in (2, 3):
        output = process.next(state, CLIENTS)
        state, (current, total) = output.state, output.result
        assert sorted(current["count"]) == [1, 9]
        assert len(total["count"]) == expected
        assert set(zip(total["count"], total["rate"], strict=True)) == {(1, 1), (9, 0)}


def test_finalizers_must_match_the_metrics():
    with pytest.raises(ValueError, match=r"finalizers for \['rate'\]"):
        metrics.sum_then_finalize({"rate": FINALIZERS["rate"]}, TOTALS)


def test_an_integer_total_that_overflows_over_rounds_is_an_error():
    factory = tff.learning.metrics.SumThenFinalizeFactory(OrderedDict(count=lambda total: total))
    process = factory.create(tff.to_type(OrderedDict(count=np.int32)))
    clients = [OrderedDict(count=1_500_000_000)]
    first = process.next(process.initialize(), clients)
    assert first.result[1]["count"] == 1_500_000_000
    with pytest.raises(RuntimeError, match="overflows int32"):
        process.next(first.state, clients)
