import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import (
    BIAS,
    KERNEL,
    algorithms,
    assert_close,
    assert_identical,
    client,
    cohort,
    fed_avg,
    linear_fed_avg,
    linear_functional,
    linear_gradients,
    linear_keras,
    linear_sgd,
    mean,
    models,
    one_round,
    optimizers,
    wrap,
)

SGD = optimizers.build_sgdm(0.1)


@pytest.fixture(scope="module")
def plain():
    return fed_avg(linear_keras)


def poisoned_client():
    batches = client(5, 4)
    batches[0][0][0, 0] = np.inf
    return batches


def test_fed_avg_weights_clients_by_their_examples(plain):
    weights, metrics = one_round(plain, cohort())
    assert_close(weights.trainable, linear_fed_avg(cohort()))
    assert metrics["client_work"]["rejected_clients"] == 0


def test_hyperparameters_and_weights_can_be_replaced(plain):
    start = models.ModelWeights([np.ones((2, 1), np.float32), np.ones(1, np.float32)], [])
    state = plain.set_model_weights(plain.initialize(), start)
    hparams = plain.get_hparams(state)
    hparams["client_work"]["learning_rate"] = 0.05
    hparams["finalizer"]["learning_rate"] = 0.5
    state = plain.next(plain.set_hparams(state, hparams), cohort()).state
    averaged = linear_fed_avg(cohort(), rate=0.05, start=start.trainable)
    assert_close(plain.get_model_weights(state), mean([start.trainable, averaged], [1, 1]))


def test_empty_clients_change_nothing_and_the_output_says_so():
    process = fed_avg(linear_keras, server=optimizers.build_adam(0.1))
    first = process.initialize()
    state = process.next(first, cohort()).state
    assert_close(process.next(first, [[], *cohort()]).state, state)
    for clients in ([[], []], []):
        after, metrics = process.next(state, clients)
        assert_identical(after, state)
        assert metrics["finalizer"]["update_non_finite"] == 1
        assert metrics["client_work"]["train"]["num_examples"] == 0
        assert metrics["client_work"]["rejected_clients"] == 0


@pytest.mark.parametrize(
    "build",
    [
        lambda: fed_avg(linear_keras),
        lambda: algorithms.build_unweighted_fed_avg(linear_keras, SGD),
        lambda: algorithms.build_fed_sgd(linear_keras),
    ],
    ids=["weighted", "unweighted", "fed_sgd"],
)
def test_a_client_with_an_infinite_feature_is_left_out_and_counted(build):
    process, (first, second, _) = build(), cohort()
    expected, expected_metrics = one_round(process, [first, second])
    weights, metrics = one_round(process, [first, poisoned_client(), second])
    assert_close(weights, expected)
    assert_close(metrics["client_work"]["train"], expected_metrics["client_work"]["train"])
    assert metrics["client_work"]["rejected_clients"] == 1


def test_unweighted_fed_prox_pulls_clients_back_and_counts_them_equally():
    process = algorithms.build_unweighted_fed_prox(linear_functional(), 3.0, SGD)
    weights, _ = one_round(process, cohort())
    assert_close(weights, mean([linear_sgd(each, pull=3.0) for each in cohort()], [1, 1, 1]))


def test_fed_prox_adds_its_term_to_the_loss():
    process = algorithms.build_weighted_fed_prox(linear_functional(), 3.0, SGD)
    assert_close(one_round(process, cohort())[0], linear_fed_avg(cohort(), pull=3.0))


def test_fed_sgd_steps_along_the_gradient_of_all_the_data():
    weights, metrics = one_round(algorithms.build_fed_sgd(linear_functional()), [*cohort(), []])
    x, y = map(np.concatenate, zip(*(batch for each in cohort() for batch in each), strict=True))
    kernel, bias = linear_gradients([KERNEL, BIAS], x, y)
    assert_close(weights, [KERNEL - 0.1 * kernel, BIAS - 0.1 * bias])
    assert metrics["client_work"]["rejected_clients"] == 0


def test_the_clients_rate_follows_the_round():
    process = algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        linear_functional(), lambda number: 0.1 if number < 1 else 0.02, optimizers.build_sgdm
    )
    state, expected = process.initialize(), [KERNEL, BIAS]
    for rate in (0.1, 0.02):
        state, metrics = process.next(state, cohort())
        expected = linear_fed_avg(cohort(), rate=rate, start=expected)
        assert metrics["client_work"]["client_learning_rate"] == pytest.approx(rate)
    assert_close(state.global_model_weights, expected)


def test_evaluation_has_no_dropout_and_totals_its_rounds():
    def model_fn():
        return wrap(keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(1)]))

    process = algorithms.build_fed_eval(model_fn)
    state = process.set_model_weights(process.initialize(), models.ModelWeights([KERNEL, BIAS], []))
    errors = []
    for batches in (client(0, 5), client(1, 3)):
        state, metrics = process.next(state, [batches])
        errors.append(np.concatenate([(x @ KERNEL + BIAS - y) ** 2 for x, y in batches]))
    figures = metrics["client_work"]["eval"]
    assert_close(figures["current_round_metrics"]["loss"], errors[1].mean())
    assert_close(figures["total_rounds_metrics"]["loss"], np.concatenate(errors).mean())


def test_k_means_counts_each_start_as_a_point_and_skips_bad_points():
    process = algorithms.build_fed_kmeans(3, (1, 2), random_seed=(1, 2))
    state = process.initialize()
    assert_close(state.global_model_weights, tf.random.stateless_normal((3, 1, 2), (1, 2)))
    state = process.set_model_weights(state, np.float32([[[0, 0]], [[10, 10]], [[-50, 0]]]))
    points = [np.float32([[[1, 2]], [[12, 10]]]), np.float32([[[2, 1]], [[np.nan, 0]]])]
    state, metrics = process.next(state, [list(each) for each in points])
    assert_close(state.global_model_weights, np.float32([[[1, 1]], [[11, 10]], [[-50, 0]]]))
    assert metrics["client_work"]["num_examples"] == 3


def test_an_aggregator_of_the_wrong_kind_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="build_unweighted_fed_avg"):
        fed_avg(linear_functional(), model_aggregator=tff.aggregators.SumFactory())
    with pytest.raises(TypeError, match="model_aggregator must be an Unweighted"):
        algorithms.build_unweighted_fed_avg(
            linear_functional(), SGD, model_aggregator=tff.aggregators.MeanFactory()
        )
