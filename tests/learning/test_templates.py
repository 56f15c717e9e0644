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
