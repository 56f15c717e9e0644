import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import (
    BIAS,
    KERNEL,
    assert_close,
    cohort,
    linear_fed_avg,
    linear_keras,
    models,
    optimizers,
    wrap,
)

templates = tff.learning.templates
FLOAT = tff.TensorType(np.float32)


@pytest.fixture(scope="module")
def parts():
    weights_type = models.weights_type_from_model(linear_keras)

    def reject_large(state, update):
        norm = tf.linalg.global_norm(update)
        return norm > 5, {"norm": norm}

    return [
        tff.tensorflow.computation(lambda: models.ModelWeights.from_model(linear_keras())),
        templates.build_broadcast_process(weights_type),
        templates.build_model_delta_client_work(
            linear_keras, optimizers.build_sgdm(0.1), tff.learning.ClientWeighting.NUM_EXAMPLES
        ),
        tff.aggregators.MeanFactory().create(weights_type.trainable, FLOAT),
        templates.build_apply_optimizer_finalizer(
            optimizers.build_sgdm(1.0), weights_type, reject_large
        ),
    ]


def test_composed_parts_are_fed_avg_with_the_users_rejection(parts):
    process = templates.compose_learning_process(*parts)
    first = process.initialize()
    state, metrics = process.next(first, cohort())
    assert isinstance(state, templates.LearningAlgorithmState)
    assert_close(process.get_model_weights(state), linear_fed_avg(cohort()))
    assert metrics["finalizer"]["norm"] < 5
    outsized = [[(x, 100 * y) for x, y in each] for each in cohort()]
    assert_close(process.next(first, outsized).state.global_model_weights, [KERNEL, BIAS])


@pytest.mark.parametrize(
    ("index", "build", "message"),
    [
        (0, lambda: tff.tensorflow.computation(lambda: 1.0), "given to the distributor"),
        (1, lambda: tff.aggregators.SumFactory().create(FLOAT), "DistributionProcess"),
        (3, lambda: tff.aggregators.SumFactory().create(FLOAT), "as_weighted_aggregator"),
        (3, lambda: tff.aggregators.MeanFactory().create(FLOAT, FLOAT), "given to the aggregator"),
    ],
)
def test_parts_that_do_not_fit_are_named(parts, index, build, message):
    with pytest.raises(TypeError, match=message):
        templates.compose_learning_process(*parts[:index], build(), *parts[index + 1 :])


def normalised_model():
    layers = [keras.layers.BatchNormalization(momentum=0.0), keras.layers.Dense(1)]
    return wrap(keras.Sequential([keras.Input([2]), *layers]))


@pytest.fixture(scope="module")
def normalised_parts():
    kind = models.weights_type_from_model(normalised_model)

    def reject_large(state, update):
        return tf.linalg.global_norm(update) > 1000, ()

    return [
        tff.tensorflow.computation(lambda: models.ModelWeights.from_model(normalised_model())),
        templates.build_broadcast_process(kind),
        templates.build_model_delta_client_work(
            normalised_model, optimizers.build_sgdm(0.1), tff.learning.ClientWeighting.NUM_EXAMPLES
        ),
        tff.aggregators.MeanFactory().create(kind.trainable, FLOAT),
        templates.build_apply_optimizer_finalizer(optimizers.build_adam(0.1), kind, reject_large),
    ]


def moving_mean(process, label=0.0):
    """After a round of one example at 10 and three at 20."""
    sizes = {10.0: 1, 20.0: 3}
    clients = [[(np.full((n, 2), x), np.full((n, 1), label))] for x, n in sizes.items()]
    return process.next(process.initialize(), clients).state.global_model_weights.non_trainable[0]


@pytest.mark.slow
def test_composed_parts_average_moving_statistics_unless_the_update_is_rejected(normalised_parts):
    process = templates.compose_learning_process(*normalised_parts)
    assert_close(moving_mean(process), np.full(2, 17.5))
    assert_close(moving_mean(process, label=1e6), np.zeros(2))


@pytest.mark.slow
def test_moving_statistics_are_averaged_under_a_finalizer_of_the_users_own(normalised_parts):
    *others, ours = normalised_parts
    own = templates.FinalizerProcess(ours.initialize, ours.next)
    assert_close(moving_mean(templates.compose_learning_process(*others, own)), np.full(2, 17.5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factory", "word"),
    [
        (lambda: tff.learning.dp_aggregator(1.0, 20), "private"),
        (lambda: tff.aggregators.SecureSumFactory(1.0), "secure"),
    ],
)
def test_moving_statistics_do_not_go_round_a_protecting_aggregator(normalised_parts, factory, word):
    *others, _, finalizer = normalised_parts
    kind = others[0].type_signature.result
    aggregator = tff.aggregators.as_weighted_aggregator(factory()).create(kind.trainable, FLOAT)
    with pytest.raises(ValueError, match=f"your {word} aggregator.*build_unweighted_fed_avg"):
        templates.compose_learning_process(*others, aggregator, finalizer)


def test_each_kind_of_part_checks_its_signature(parts):
    _, distributor, work, _, finalizer = parts
    with pytest.raises(TypeError, match="must take 3 arguments"):
        templates.ClientWorkProcess(distributor.initialize, distributor.next)
    with pytest.raises(TypeError, match=r"`weights` .* must be placed at SERVER"):
        templates.FinalizerProcess(work.initialize, work.next)
    with pytest.raises(TypeError, match="must take 2 arguments"):
        templates.DistributionProcess(finalizer.initialize, finalizer.next)


def test_a_learning_process_of_the_users_own():
    initialize = tff.federated_computation(lambda: tff.federated_value(0.0, tff.SERVER))
    placed = (initialize.type_signature.result, tff.FederatedType(FLOAT, tff.CLIENTS))
    get = tff.tensorflow.computation(lambda state: state, FLOAT)
    put = tff.tensorflow.computation(lambda state, weights: weights, FLOAT, FLOAT)

    def build(container, put=put):
        next_fn = tff.federated_computation(
            lambda state, data: container(tff.federated_mean(data), state), *placed
        )
        return templates.LearningProcess(initialize, next_fn, get, put)

    process = build(templates.LearningProcessOutput)
    assert process.next(process.initialize(), [1.0, 2.0]) == (1.5, 0.0)
    assert (process.get_hparams(1.5), process.privacy, process.model_export) == ({}, None, None)
    with pytest.raises(TypeError, match="LearningProcessOutput"):
        build(lambda *both: both)
    with pytest.raises(TypeError, match="set_model_weights"):
        build(templates.LearningProcessOutput, put=get)
